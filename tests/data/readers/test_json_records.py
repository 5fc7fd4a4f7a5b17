import json
import zipfile

import pandas as pd
import pytest
from data_files import LABELS, ROWS, TEXTS, open_table, read_columns, read_texts, save_text

from protonbs.data.labelled_data import read_labelled_data

RECORDS = [{"text": text, "label": label} for text, label in ROWS]
DOCUMENTS = {
    "records": RECORDS,
    "wrapped": {"message": "ok", "tags": ["export"], "result": {"items": RECORDS}},
    "columns": {"text": TEXTS, "label": LABELS},
    "pairs": ROWS,
    "keyed by id": {
        f"t{index}": record | {"events": [{"day": 1}] * (index == 2)} for index, record in enumerate(RECORDS)
    },
    "label objects": [{"text": text, "labels": [{"id": 1, "name": label}]} for text, label in ROWS],
    "label studio taxonomy": [
        {"data": {"text": text}, "completions": [{"result": [{"from_name": "a", "value": {"taxonomy": [[label]]}}]}]}
        for text, label in ROWS
    ],
    "doccano": [
        {"id": index, "text": text, "label": [label], "Comments": []} for index, (text, label) in enumerate(ROWS)
    ],
    "spacy": [{"text": text, "cats": {name: float(name == label) for name in LABELS}} for text, label in ROWS],
    "spacy pairs": [[text, {"cats": {name: name == label for name in LABELS}}] for text, label in ROWS],
    **{orient: json.loads(pd.DataFrame(RECORDS).to_json(orient=orient)) for orient in ("split", "index", "table")},
    "pandas default": json.loads(pd.DataFrame(RECORDS).to_json()),
}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("layout", DOCUMENTS)
def test_document_layouts(tmp_path, layout, indent):
    path = save_text(tmp_path / "a.json", json.dumps(DOCUMENTS[layout], indent=indent))
    assert read_columns(path) == (TEXTS, LABELS) and read_texts(path) == TEXTS


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("layout", ["records", "pairs", "doccano", "spacy"])
def test_json_lines(tmp_path, name, layout):
    assert read_columns(save_text(tmp_path / name, "\n".join(map(json.dumps, DOCUMENTS[layout])))) == (TEXTS, LABELS)


@pytest.mark.parametrize("document", [TEXTS[:1], {"texts": TEXTS[:1]}, {"text": TEXTS[0], "spans": [{"start": 0}]}])
def test_a_single_text(tmp_path, document):
    assert read_texts(save_text(tmp_path / "a.json", json.dumps(document))) == TEXTS[:1]


def test_splits_are_selected_or_listed(tmp_path):
    path = save_text(tmp_path / "a.json", json.dumps({"march": RECORDS, "april": RECORDS[:4]}))
    with pytest.raises(ValueError, match=r"\['march', 'april'\].*--split"):
        read_columns(path)
    assert read_columns(path, sheet="april")[0] == TEXTS[:4]


def create_annotation(label, **fields):
    return {"result": [{"from_name": "team", "type": "choices", "value": {"choices": [label]}}], **fields}


def test_label_studio_uses_the_ground_truth_or_the_majority_of_valid_annotations(tmp_path):
    annotations = [
        [create_annotation("faulty")],
        [create_annotation("faulty", was_cancelled=True), create_annotation("account")],
        [create_annotation("account"), create_annotation("faulty"), create_annotation("faulty")],
        [create_annotation("faulty"), create_annotation("account", ground_truth=True)],
        [create_annotation("faulty"), create_annotation("account")],
        [],
    ]
    tasks = [
        {"project": 3, "data": {"review": text}, "annotations": items}
        for text, items in zip(TEXTS, annotations, strict=True)
    ]
    table = open_table(save_text(tmp_path / "a.json", json.dumps(tasks)))
    data = read_labelled_data(table)
    assert (data.inputs, data.labels) == (TEXTS[:4], LABELS[:4]) and "Skipped, with no label: rows 5, 6." in table.notes
    assert data.columns["text"] == "data.review" and read_texts(tmp_path / "a.json") == TEXTS


def test_prodigy_labels_only_accepted_tasks(tmp_path):
    tasks = [
        {"text": TEXTS[0], "label": "faulty", "answer": "accept"},
        {"text": TEXTS[1], "accept": ["account"], "answer": "accept"},
        {"text": TEXTS[2], "label": "account", "answer": "reject"},
        {"text": TEXTS[3], "accept": ["faulty"], "answer": "ignore"},
    ]
    path = save_text(tmp_path / "a.jsonl", "\n".join(json.dumps(task | {"_task_hash": 1}) for task in tasks))
    assert read_columns(path) == (TEXTS[:2], LABELS[:2])


def test_a_zip_is_read_by_the_suffix_of_its_member(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("all.jsonl", "\n".join(map(json.dumps, DOCUMENTS["doccano"])))
    assert read_columns(tmp_path / "export.zip") == (TEXTS, LABELS)
