"""Training reads the training split, evaluation a held-out one, and prediction drops none silently."""

import json

import datasets
import pandas as pd
import pytest
from data_files import ROWS, TEXTS, read_columns, read_texts, save_rows, save_text

from protonbs.cli import editing, inference, inputs
from protonbs.data.read_options import ReadOptions, ReadRequest
from protonbs.data.tables import Table

FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
SPLITS = {"test": FRAME[4:], "train": FRAME[:2], "validation": FRAME[2:4]}


@pytest.fixture(params=["json", "workbook", "tables", "shards", "hub"])
def save_splits(request, tmp_path, monkeypatch):
    def save(*names):
        splits = {name: SPLITS[name] for name in names}
        match request.param:
            case "json":
                document = {"data": {name: frame.to_dict("records") for name, frame in splits.items()}}
                return save_text(tmp_path / "a.json", json.dumps(document))
            case "workbook":
                with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
                    for name, frame in splits.items():
                        frame.to_excel(writer, sheet_name=name, index=False)
                return tmp_path / "a.xlsx"
            case "hub":
                hub = datasets.DatasetDict({name: datasets.Dataset.from_pandas(splits[name]) for name in splits})
                monkeypatch.setattr(datasets, "load_dataset", lambda name, split: hub[split] if split else hub)
                return "someone/tickets"
        for name, frame in splits.items():
            if request.param == "tables":
                frame.to_csv(tmp_path / f"tickets_{name}.csv", index=False)
            else:
                frame.to_parquet(tmp_path / f"{name}-00000-of-00001.parquet", index=False)
        return tmp_path

    return save


def read_first_column(name, **fields):
    return [cells[0] for _, cells in Table(str(name), ReadRequest(input_type="text", **fields))]


def test_the_default_split_depends_on_the_command(save_splits):
    name = save_splits("test", "train", "validation")
    assert read_columns(name)[0] == TEXTS[:2]
    assert read_first_column(name, is_labelled=True, is_evaluation=True) == TEXTS[2:4]
    with pytest.raises(ValueError, match="test.*train.*validation.*--split"):
        read_first_column(name)
    assert read_texts(name, sheet="test") == TEXTS[4:]


def test_evaluation_falls_back_to_the_test_split(save_splits):
    assert read_first_column(save_splits("train", "test"), is_labelled=True, is_evaluation=True) == TEXTS[4:]


@pytest.mark.parametrize(
    "run_command",
    [
        lambda data: inference.write_report("model", data, read_options=ReadOptions()),
        lambda data: editing.set_review_threshold("model", 0.9, data, read_options=ReadOptions()),
        lambda data: editing.remove_prototype("model", 0, editing.EditOptions(data), ReadOptions()),
    ],
)
def test_evaluating_commands_do_not_default_to_the_training_split(tmp_path, monkeypatch, run_command):
    manifest = {"input_type": "text", "columns": {}, "classes": [], "prototypes": [{}]}
    for module in (inputs, editing):
        monkeypatch.setattr(module, "read_manifest", lambda model: manifest)
    with pytest.raises(ValueError, match="no validation or test split"):
        run_command(str(save_text(tmp_path / "a.json", json.dumps({"train": ROWS, "extra": ROWS}))))


def test_one_shard_is_not_taken_for_a_whole_split(tmp_path):
    for name in ("train-0-of-2.csv", "train-1-of-2.csv", "test-0-of-1.csv"):
        save_rows(tmp_path / name, ROWS)
    with pytest.raises(ValueError, match="more than one training split"):
        read_columns(tmp_path)


@pytest.mark.parametrize(("name", "method"), [("a.csv", "to_csv"), ("a.json", "to_json"), ("a.parquet", "to_parquet")])
def test_a_requested_split_is_never_ignored(tmp_path, name, method):
    getattr(FRAME, method)(tmp_path / name)
    with pytest.raises(ValueError, match="no split or sheet 'test'"):
        read_columns(tmp_path / name, sheet="test")
