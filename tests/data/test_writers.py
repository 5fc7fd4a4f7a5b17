"""Predictions return each cell as it was displayed, in a valid file."""

import csv
import io
import json
from datetime import datetime
from types import SimpleNamespace

import openpyxl
import pandas as pd
import pytest
from data_files import open_table, save_text
from hypothesis import given
from hypothesis import strategies as st

from protonbs.data.predictions import PREDICTION_TYPES, write_predictions
from protonbs.data.writers import write_table


def create_classifier(decide):
    return SimpleNamespace(input_type="text", model_=SimpleNamespace(is_multilabel=False), decide=decide)


def predict_file(input_path, output_path):
    """Write a constant prediction for a file of one row."""
    decision = pd.DataFrame([dict.fromkeys(PREDICTION_TYPES)])
    classifier = create_classifier(lambda texts: decision)
    table = open_table(input_path, is_labelled=False)
    write_predictions(classifier, table, table.find_input_column("text"), output_path, 1)
    return output_path


def read_first_row(path):
    return list(open_table(path, is_labelled=False))[0][1][: -len(PREDICTION_TYPES)]


def test_number_formats_survive(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["code", "rate", "day", "text"])
    workbook.active.append([42, -0.5, datetime(2026, 3, 1), "It is late"])
    workbook.active["A2"].number_format = "0000"
    workbook.active["B2"].number_format = "0%"
    workbook.save(tmp_path / "in.xlsx")
    for name in ("out.csv", "out.jsonl", "out.parquet"):
        assert read_first_row(predict_file(tmp_path / "in.xlsx", tmp_path / name)) == [
            "0042",
            "-50%",
            "2026-03-01",
            "It is late",
        ]
    cell = openpyxl.load_workbook(predict_file(tmp_path / "in.xlsx", tmp_path / "out.xlsx")).active["A2"]
    assert (cell.value, cell.number_format) == (42, "0000")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_long_ids_and_unusual_characters_give_a_valid_file(tmp_path, suffix):
    record = {
        "id": 9007199254740993123,
        "text": "half \ud83d of it \ufffe",
        "score": float("nan"),
        "limit": float("inf"),
    }
    path = predict_file(save_text(tmp_path / "in.jsonl", json.dumps(record)), tmp_path / f"out.{suffix}")
    identifier, text, score, _ = read_first_row(path)
    assert str(identifier) == "9007199254740993123" and text.startswith("half \ufffd of it") and not score


def test_nested_cells_are_returned_whole_as_strict_json(tmp_path):
    record = {"data": {"text": "It is late", "scores": [float("nan"), 1.5]}}
    path = predict_file(save_text(tmp_path / "in.jsonl", json.dumps(record)), tmp_path / "out.jsonl")
    output = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert output["data"] == {"text": "It is late", "scores": [None, 1.5]} and list(output) == [
        "data",
        *PREDICTION_TYPES,
    ]


@given(st.lists(st.text('=+-@\t\r\n ,"a1(é'), min_size=1, max_size=4))
def test_written_text_stays_text(tmp_path_factory, cells):
    directory = tmp_path_factory.mktemp("out")
    header = [f"c{index}" for index in range(len(cells))]
    for name in ("a.csv", "a.xlsx", "a.jsonl"):
        write_table(directory / name, header, [cells], [None] * len(cells))
    written = list(csv.reader(io.StringIO((directory / "a.csv").read_bytes().decode(), newline="")))[1]
    assert [cell.removeprefix("'") for cell in written] == cells
    assert not any(cell.lstrip()[:1] in tuple("=+-@") and set(cell[1:]) - set("1,") for cell in written)
    assert all(cell.data_type != "f" for cell in openpyxl.load_workbook(directory / "a.xlsx").active[2])
    assert list(json.loads((directory / "a.jsonl").read_bytes()).values()) == cells


def test_a_text_past_the_limit_is_left_blank_rather_than_truncated(tmp_path, monkeypatch):
    monkeypatch.setattr("protonbs.data.predictions.MAX_CHARACTERS", 12)
    table = open_table(save_text(tmp_path / "in.csv", "text\nIt is late\nIt is very late\n"), is_labelled=False)
    classifier = create_classifier(
        lambda texts: pd.DataFrame([dict.fromkeys(PREDICTION_TYPES, text) for text in texts])
    )
    notes = write_predictions(classifier, table, 0, tmp_path / "out.csv", 2)
    assert pd.read_csv(tmp_path / "out.csv").predicted_label.fillna("").tolist() == ["It is late", ""]
    assert "row 3" in notes[0] and "at most 12 characters" in notes[1]
