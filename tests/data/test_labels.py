import json

import pandas as pd
import pytest
from data_files import LABELS, ROWS, TEXTS, open_table, read_columns, save_rows, save_text

from protonbs.data.labelled_data import read_labelled_data
from protonbs.data.labels import parse_label_cell, parse_label_column, unify_labels


@pytest.mark.parametrize(
    "cell",
    [
        "faulty; account",
        "faulty|account",
        "faulty,account",
        "faulty#account",
        "['faulty', 'account']",
        '{"choices": ["faulty", "account"]}',
    ],
)
def test_several_labels_in_a_cell_give_label_sets(tmp_path, cell):
    assert parse_label_column([*LABELS, cell, ""])[-3:] == [["account"], ["faulty", "account"], None]
    rows = [["text", "team"], *ROWS, ["Both went wrong today", cell], ["Nothing went wrong today", ""]]
    path = save_rows(tmp_path / "a.csv", rows)
    assert read_columns(path)[1] == [*([label] for label in LABELS), ["faulty", "account"], []]
    with pytest.raises(ValueError, match=r"several labels in row 8 .*\['faulty', 'account'\]"):
        read_labelled_data(open_table(path), is_multilabel=False)


def test_two_overlapping_flags_are_ambiguous(tmp_path):
    rows = [[text, index % 2, int(index < 3)] for index, (text, _) in enumerate(ROWS)]
    path = save_rows(tmp_path / "a.csv", [["text", "is_spam", "verified"], *rows])
    with pytest.raises(ValueError, match="'is_spam', 'verified' or both"):
        read_columns(path)
    assert read_columns(path, label_column="is_spam,verified")[1][:2] == [["verified"], ["is_spam", "verified"]]


@pytest.mark.parametrize(
    "labels", [["Food, fresh", "Food, frozen", "Food"], ["C#", "C", "F#"], ["a|b", "c|d"], ["[deleted]", "x"]]
)
def test_punctuation_inside_a_class_name_is_kept(labels):
    assert parse_label_column(labels) == [[label] for label in labels]


def test_a_class_of_the_model_is_not_split():
    assert parse_label_column(["a", "a; b"], classes=["a", "a; b"]) == [["a"], ["a; b"]]


def test_rows_with_an_empty_label_list_are_skipped_and_named(tmp_path):
    records = [
        {"text": "Good morning to you", "label": []},
        *({"text": text, "label": [label]} for text, label in ROWS),
    ]
    table = open_table(save_text(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records))))
    assert read_labelled_data(table).labels == LABELS and "Skipped, with no label: row 1." in table.notes


def test_span_annotations_are_not_labels(tmp_path):
    path = save_text(
        tmp_path / "a.json", json.dumps([{"text": text, "label": [[0, 3, label]]} for text, label in ROWS])
    )
    with pytest.raises(ValueError, match="is not a label"):
        read_columns(path, label_column="label")


@pytest.mark.parametrize("dtype", [int, bool, float])
def test_indicator_columns(tmp_path, dtype):
    frame = pd.get_dummies(pd.DataFrame(ROWS, columns=["text", "team"]), columns=["team"], dtype=dtype)
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert read_columns(tmp_path / "a.csv") == (TEXTS, LABELS)
    frame.assign(shop=list("aaabbb")).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match=r"\['shop', 'team_account,team_faulty'\]"):
        read_columns(tmp_path / "a.csv")
    assert read_columns(tmp_path / "a.csv", label_column="team_account,team_faulty") == (TEXTS, LABELS)


def test_a_named_binary_label_column_is_not_an_indicator(tmp_path):
    rows = [[text, index % 2, index // 3] for index, text in enumerate(TEXTS)]
    assert read_columns(save_rows(tmp_path / "a.csv", [["text", "label", "verified"], *rows]))[1] == ["0", "1"] * 3


def test_spellings_are_merged_and_named():
    labels, notes = unify_labels(["fees", "fees", "fees.", "ＦＥＥＳ", "C", "C++", "1", "1", "1.0", "1.5", "..."])
    assert labels == ["fees"] * 4 + ["C", "C++", "1", "1", "1", "1.5", "..."] and "'fees.' into 'fees'" in notes[0]


def test_a_printed_numpy_array_is_a_list_of_labels():
    assert parse_label_cell("['faulty' 'account']") == ["faulty", "account"]
