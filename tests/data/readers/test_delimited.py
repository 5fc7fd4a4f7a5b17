import bz2
import csv
import gzip
import lzma
import zipfile
from compression import zstd

import pytest
from data_files import LABELS, ROWS, TEXTS, open_table, read_columns, read_texts, save_rows, save_text
from hypothesis import given
from hypothesis import strategies as st

from protonbs.data.readers import text_files


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)])
def test_compressed_file(tmp_path, suffix, module):
    content = module.compress(save_rows(tmp_path / "a.csv", [["text", "label"], *ROWS]).read_bytes())
    path = tmp_path / f"a.csv.{suffix}"
    path.write_bytes(content)
    assert read_columns(path) == (TEXTS, LABELS)
    path.write_bytes(content[:-20])
    with pytest.raises(ValueError, match="damaged"):
        read_columns(path)


def test_zip_archive_must_hold_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "w") as archive:
        archive.write(save_rows(tmp_path / "a.csv", ROWS), "a.csv")
    assert read_columns(tmp_path / "a.csv.zip") == (TEXTS, LABELS)
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "a") as archive:
        archive.writestr("b.csv", "")
    with pytest.raises(ValueError, match="2 files"):
        read_columns(tmp_path / "a.csv.zip")


def test_line_length_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_LENGTH", 100)
    with pytest.raises(ValueError, match="limit of 100 characters"):
        read_texts(save_text(tmp_path / "a.txt", "word " * 30))


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("header", ["", "text\n"])
def test_commas_in_a_list_of_texts_are_not_delimiters(tmp_path, name, header):
    texts = [f"Hi, {text.lower()}" for text in TEXTS] + ["It cost 1,000 pounds"]
    assert read_texts(save_text(tmp_path / name, header + "\n".join(texts))) == texts


def test_a_txt_file_with_a_header_or_labels_is_a_table(tmp_path):
    assert read_texts(save_rows(tmp_path / "a.txt", [["text", "team"], *ROWS])) == TEXTS
    assert read_columns(save_rows(tmp_path / "a.txt", ROWS)) == (TEXTS, LABELS)


@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.csv", ","), ("a.csv", ";")])
@pytest.mark.parametrize("last_text", ['The screen is 15"', "The screen is small"])
def test_an_unmatched_quotation_mark_merges_no_rows(tmp_path, name, delimiter, last_text):
    texts = ['"It never came', *TEXTS[:4], last_text]
    lines = [delimiter.join(row) for row in [("text", "label"), *zip(texts, LABELS, strict=True)]]
    assert read_columns(save_text(tmp_path / name, "\n".join(lines))) == (texts, LABELS)


def test_a_txt_file_has_no_quoting(tmp_path):
    texts = ['"It never came', "Where is it", 'The screen is 15"']
    assert read_texts(save_text(tmp_path / "a.txt", "\n".join(texts))) == texts


@pytest.mark.parametrize(
    "dialect",
    [
        {},
        {"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"},
        {"quoting": csv.QUOTE_ALL, "quotechar": "'"},
    ],
)
def test_quoting_styles(tmp_path, dialect):
    texts = ['It says "sold", but it isn\'t', "Hello,\nplease call me", *TEXTS[2:]]
    path = save_rows(tmp_path / "a.csv", [("text", "label"), *zip(texts, LABELS, strict=True)], **dialect)
    assert read_columns(path) == (texts, LABELS)


@given(st.lists(st.text("ab ,;|\t\n\"'\\"), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_standard_csv_round_trips(tmp_path_factory, texts, delimiter):
    rows = [[str(index), f"x{text}", "ab"[index % 2]] for index, text in enumerate(texts)]
    path = save_rows(tmp_path_factory.mktemp("csv") / "a.csv", [["id", "text", "label"], *rows], delimiter=delimiter)
    assert [cells for _, cells in open_table(path)] == rows


def test_fasttext_lines(tmp_path):
    path = save_text(tmp_path / "a.txt", "".join(f"__label__{label} {text}, sadly\n" for text, label in ROWS))
    assert read_columns(path) == ([f"{text}, sadly" for text in TEXTS], LABELS)
    save_text(path, path.read_text() + "__label__faulty __label__account Both went wrong")
    assert read_columns(path)[1][-2:] == [[LABELS[-1]], ["faulty", "account"]]


def test_a_multiline_cell_that_resembles_rows_is_kept_in_a_file_that_quotes(tmp_path):
    texts = ["Sizes S,M\nare sold out", "Sadly, it broke", *TEXTS[2:]]
    path = save_rows(tmp_path / "a.csv", [("text", "label"), *zip(texts, LABELS, strict=True)])
    assert read_columns(path) == (texts, LABELS)


def test_fasttext_comma_after_the_label(tmp_path):
    path = save_text(tmp_path / "a.txt", "".join(f"__label__{label} , {text}\n" for text, label in ROWS))
    assert read_columns(path) == (TEXTS, LABELS)
