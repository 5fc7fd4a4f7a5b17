"""A small labelled table, and functions that write and read it as files."""

import csv

import openpyxl

from protonbs.data.labelled_data import read_labelled_data
from protonbs.data.read_options import ReadOptions, ReadRequest
from protonbs.data.tables import Table

TEXTS = [
    "The kettle arrived with a cracked lid",
    "How do I reset my password",
    "The lamp flickers after an hour",
    "I cannot sign in on my phone",
    "One wheel fell off the chair",
    "My account shows the wrong name",
]
LABELS = ["faulty", "account"] * 3
ROWS = [list(row) for row in zip(TEXTS, LABELS, strict=True)]


def open_table(path, is_labelled=True, **options):
    return Table(str(path), ReadRequest(ReadOptions(**options), is_labelled=is_labelled))


def read_columns(path, **options):
    """Return the inputs and labels that `fit` reads."""
    table = open_table(path, **options)
    data = read_labelled_data(table, table.infer_input_type())
    return data.inputs, data.labels


def read_texts(path, **options):
    """Return the texts that `predict` reads."""
    table = open_table(path, is_labelled=False, **options)
    index = table.find_input_column("text")
    return [table.parse_input("text", cells[index]) for _, cells in table]


def save_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def save_rows(path, rows, encoding="utf-8", **dialect):
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.create_sheet("Notes").append(["Exported on Monday"])
        workbook.save(path)
    else:
        with path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, **dialect).writerows(rows)
    return path
