"""Files as people save them give the clean file's result, or a message that names the cause."""

import json

import datasets
import pandas as pd
import pytest
from data_files import open_table, read_columns, read_texts, save_rows, save_text

from protonbs import load_sample
from protonbs.data import labelled_data
from protonbs.data.labelled_data import read_labelled_data

TEXTS = [*load_sample().text[:20], 'It says "déjà payé"; très étrange,\nsince the café\'s card was refusée.']
LABELS = ["NA", "007", "None"] * 7
ROWS = [list(row) for row in zip(TEXTS, LABELS, strict=True)]
CLEAN = [["text", "label"], *ROWS]


LAYOUTS = {
    "clean": CLEAN,
    "title": [["Tickets for March"], [], *CLEAN],
    "title in two cells": [["Exported", "2027-01-02"], *CLEAN],
    "title and other names": [["Tickets", ""], ["What they wrote", "Team"], *ROWS],
    "repeated header": [*CLEAN[:8], CLEAN[0], *CLEAN[8:]],
    "google forms": [
        ["Timestamp", "Please tell us in your own words what went wrong.", "Which team?"],
        *([f"3/{day}/2026 9:00:00 AM", *row] for day, row in enumerate(ROWS, 1)),
    ],
    "qualtrics": [["Q1", "Q2"], ["What went wrong?", "Team"], ['{"ImportId":"QID1"}', '{"ImportId":"QID2"}'], *ROWS],
    "surveymonkey": [["Tell us what went wrong.", "Which team?"], ["Open-Ended Response", "Response"], *ROWS],
    "no header": ROWS,
    "no header but ids": [[number, *row] for number, row in enumerate(ROWS)],
    "empty rows": [*CLEAN[:5], [], ["", ""], *CLEAN[5:], ["", ""]],
    "empty columns": [["", text, "", label, ""] for text, label in CLEAN],
    "ids and label first": [["", "Kategorie", "Inhalt"], *([f"T-{n}", row[1], row[0]] for n, row in enumerate(ROWS))],
    "case and spaces": [[" TEXT ", "Label "], [TEXTS[0], " na "], *ROWS[1:]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.CSV", ";"), ("a.tsv", "\t"), ("a.xlsx", ",")])
def test_layouts(tmp_path, layout, name, separator):
    assert read_columns(save_rows(tmp_path / name, LAYOUTS[layout], delimiter=separator)) == (TEXTS, LABELS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    assert read_columns(save_rows(tmp_path / "a.csv", CLEAN, encoding)) == (TEXTS, LABELS)


def test_other_formats(tmp_path, monkeypatch):
    frame = pd.DataFrame(ROWS, columns=["body", "team"])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_json(tmp_path / "a.json", orient="records", indent=1)
    for number, (text, label) in enumerate(ROWS):
        (tmp_path / "directory" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "directory" / label / f"{number}.txt").write_text(text, "utf-8")
    hub = datasets.Dataset.from_pandas(frame).class_encode_column("team")
    monkeypatch.setattr(datasets, "load_dataset", lambda name, split: hub)
    for source in [*(tmp_path / name for name in ("a.parquet", "a.jsonl", "a.json", "directory")), "someone/tickets"]:
        assert sorted(zip(*read_columns(source), strict=True)) == sorted(map(tuple, ROWS))


def test_a_file_sorted_by_class(tmp_path):
    rows = [["Said", "Team"], *([f"this is message {n}", "ab"[n >= 1500]] for n in range(1600))]
    assert read_columns(save_rows(tmp_path / "a.csv", rows))[1].count("b") == 100


def test_tsv_without_quoting(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\n"Great" is the word\tgood\nA 5" screen\tbad\n"So it begins\tbad\n')
    assert read_columns(tmp_path / "a.tsv")[0] == ['"Great" is the word', 'A 5" screen', '"So it begins']


def test_rows_without_text_or_label_are_named(tmp_path):
    table = open_table(save_rows(tmp_path / "a.csv", [*CLEAN[:3], ["", "NA"], [], ["No label here."], *CLEAN[3:]]))
    assert read_labelled_data(table).inputs == TEXTS
    assert table.notes[-2:] == ["Skipped, with no text: row 4.", "Skipped, with no label: row 6."]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no rows"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "text,label\nit is fine,a\nwell, not quoted,b\nit is good,a\n", "Row 3 .* 3 cells"),
        ("a.csv", 'text,label\nit is fine,a\n"never, closed,b\nit is good,a\n', "Row 3 .* quotation"),
        (
            "a.csv",
            "text,team,urgent\n" + "it is late,a,y\nit is lost,b,n\n" * 3,
            r"\['team', 'urgent'\].*--label-column",
        ),
        ("a.csv", "asked,answered,label\nis it late,it is not,a\nis it lost,it is so,b\n", "--text-column"),
        ("a.jsonl", '{"text": "a"}\n{broken\n', "Line 2"),
        ("a.xlsx", "not a workbook", "damaged"),
        ("a.parquet", "not parquet", "damaged"),
        ("a.xls", "not a workbook", "damaged"),
        ("a.ods", "not a workbook", "damaged"),
        ("a.csv", "text,label\nit is fine,\n,a\n", "No row .* has both"),
        ("a.csv.gz", "not gzip", "damaged"),
        ("a.pdf", "", "Save it as"),
        ("a.json", "[" * 200_000, "nested too deeply|not valid JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_file_raises_with_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        read_columns(tmp_path / name)


def test_columns_by_name_or_number(tmp_path):
    path = save_rows(tmp_path / "a.csv", CLEAN)
    assert read_columns(path, text_column="2", label_column="TEXT")[0] == LABELS
    with pytest.raises(ValueError, match=r"No column is called 'body'; the columns are \['text', 'label'\]"):
        read_columns(path, text_column="body")


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(labelled_data, "MAX_ROW_COUNT", 10)
    with pytest.raises(ValueError, match="limit of 10 rows"):
        read_columns(save_rows(tmp_path / "a.csv", CLEAN))


def test_total_text_length_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(labelled_data, "MAX_TOTAL_LENGTH", 100)
    with pytest.raises(ValueError, match="limit of 100 characters"):
        read_columns(save_rows(tmp_path / "a.csv", CLEAN))


@pytest.mark.parametrize("name", ["content", "Said"])
def test_a_longer_prose_column_does_not_win(tmp_path, name):
    rows = [
        [text, f"Thank you for writing to us. We have opened case {index}. " * 4, label]
        for index, (text, label) in enumerate(ROWS)
    ]
    path = save_rows(tmp_path / "a.csv", [[name, "reply", "topic"], *rows])
    with pytest.raises(ValueError, match=rf"\['{name}', 'reply'\].*--text-column"):
        read_columns(path)
    assert read_columns(path, text_column=name) == (TEXTS, LABELS)
    assert read_columns(save_rows(path, [["text", "reply", "topic"], *rows])) == (TEXTS, LABELS)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_short_rows_at_the_top_of_a_file_without_a_header_are_data(tmp_path, name):
    path = save_rows(tmp_path / name, [["Nobody labelled this one"], ["Nor this one"], *ROWS])
    assert read_texts(path) == ["Nobody labelled this one", "Nor this one", *TEXTS]
    table = open_table(path)
    assert read_labelled_data(table).inputs == TEXTS and "Skipped, with no label: rows 1, 2." in table.notes


def test_a_first_row_that_could_be_header_or_data_is_an_error(tmp_path):
    rows = [["Please refund the red kettle", "refund"], *([f"Where is parcel {name} now", "post"] for name in "abcd")]
    path = save_rows(tmp_path / "a.csv", rows)
    with pytest.raises(ValueError, match="--header or --no-header"):
        read_texts(path)
    assert len(read_texts(path, header=False)) == 5 and len(read_texts(path, header=True)) == 4


@pytest.mark.parametrize(("first_line", "row_count"), [("Thanks", 3), ("Comments", 2)])
def test_a_single_column_has_a_header_only_if_its_name_is_conventional(tmp_path, first_line, row_count):
    assert len(read_texts(save_text(tmp_path / "a.csv", f"{first_line}\nIt is late\nIt is lost\n"))) == row_count


def test_nested_fields_are_columns_in_any_format(tmp_path):
    records = [
        {"id": index, "ticket": {"body": text, "route": {"team": label}}} for index, (text, label) in enumerate(ROWS)
    ]
    pd.DataFrame(records).to_parquet(tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", save_text(tmp_path / "a.json", json.dumps(records))):
        assert read_columns(path) == (TEXTS, LABELS)
        assert read_columns(path, text_column="ticket.route.team", label_column="ticket.body")[0] == LABELS


def test_a_row_of_group_names_above_the_header_is_skipped(tmp_path):
    rows = [["Ticket", "", "Outcome"], ["No.", "Said", "Team"], *([index, *row] for index, row in enumerate(ROWS))]
    assert read_columns(save_rows(tmp_path / "a.csv", rows)) == (TEXTS, LABELS)


def test_labels_are_not_taken_for_texts_when_the_texts_are_missing(tmp_path):
    with pytest.raises(ValueError, match="No column looks like the text"):
        read_texts(save_rows(tmp_path / "a.csv", [["id", "Team"], *enumerate(LABELS)]))
