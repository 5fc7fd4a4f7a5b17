from pathlib import Path

import odfdo
import openpyxl
import pytest
from data_files import LABELS, ROWS, TEXTS, open_table, read_columns, save_rows, save_text

from protonbs.data.cells import format_cell
from protonbs.data.readers.workbooks import FormattedNumber


def test_xls():
    assert read_columns(Path(__file__).with_name("tickets.xls")) == (TEXTS, LABELS)


def test_xls_cells_are_read_as_displayed():
    ((_, cells),) = open_table(Path(__file__).with_name("number_formats.xls"))
    assert list(map(format_cell, cells)) == ["It is late", "02134", "25%", "7", "2026-03-01", "True"]


def save_ods(path, rows):
    """Save `rows`, padded to the full sheet size as LibreOffice pads them."""
    table = odfdo.Table("Tickets")
    for cells in rows:
        row = odfdo.Row()
        row.extend_cells([cell if isinstance(cell, odfdo.Cell) else odfdo.Cell(cell) for cell in cells])
        row.append_cell(odfdo.Cell(repeated=16_000))
        table.append_row(row)
    table.append_row(odfdo.Row(width=1, repeated=1_000_000))
    document = odfdo.Document("spreadsheet")
    document.body.clear()
    document.body.append(table)
    document.save(path)
    return path


def test_ods(tmp_path):
    assert read_columns(save_ods(tmp_path / "a.ods", [*ROWS[:2], [], *ROWS[2:]])) == (TEXTS, LABELS)


def test_ods_cells_are_read_as_displayed(tmp_path):
    cells = [
        "It is  late\nagain",
        odfdo.Cell(2134, text="02134"),
        odfdo.Cell(0.25, text="25%"),
        odfdo.Cell(1234567890123456, text="1.23E+15"),
        odfdo.Cell(1.5, repeated=2),
    ]
    rows = list(open_table(save_ods(tmp_path / "a.ods", [["text", *"abcde"], [], cells])))
    assert rows == [(3, ["It is  late\nagain", "02134", "25%", 1234567890123456, 1.5, 1.5])]


def test_other_formats_named_xls(tmp_path):
    path = save_rows(tmp_path / "a.xlsx", ROWS).rename(tmp_path / "a.xls")
    assert read_columns(path) == (TEXTS, LABELS)
    assert read_columns(save_rows(path, ROWS, "utf-16", delimiter="\t")) == (TEXTS, LABELS)
    with pytest.raises(ValueError, match="HTML or XML"):
        read_columns(save_text(path, "<html><table></table></html>"))


def test_escaped_carriage_returns_and_error_values(tmp_path):
    rows = [["text", "label"], ["It broke_x000D_\nagain", "faulty"], ["The lookup failed", "#N/A"], *ROWS]
    assert read_columns(save_rows(tmp_path / "a.xlsx", rows)) == (["It broke\r\nagain", *TEXTS], ["faulty", *LABELS])


def test_several_visible_sheets_of_data_are_listed(tmp_path):
    workbook = openpyxl.load_workbook(path := save_rows(tmp_path / "a.xlsx", ROWS))
    copy = workbook.copy_worksheet(workbook.active)
    workbook.save(path)
    with pytest.raises(ValueError, match="Sheet Copy.*--sheet"):
        read_columns(path)
    copy.sheet_state = "hidden"
    workbook.save(path)
    assert read_columns(path) == read_columns(path, sheet="Sheet Copy") == (TEXTS, LABELS)


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (7, "000", "007"),
        (12345, "000", "12345"),
        (0, "0", "0"),
        (2.5, "0", "3"),
        (0.1255, "0.0%", "12.6%"),
        (-1234567.891, "#,##0.00", "-1,234,567.89"),
        (1.5, "0.###", "1.5"),
        (3, "#,##0.00\\ [$€-407]", "3.00 €"),
        (-3, "#,##0_);[Red](#,##0)", "(3)"),
        (12, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$12.00"),
        (42, '"No. 0-"0000', "No. 0-0042"),
        (1250, "0.00E+00", "1250"),
        (0.5, "# ?/?", "0.5"),
        (7, "@", "7"),
    ],
)
def test_number_formats(value, number_format, expected):
    assert str(FormattedNumber(value, number_format)) == expected
