import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from protonbs import TextClassifier
from protonbs.experiments.datasets.images import load_cub
from protonbs.experiments.datasets.text import DBPEDIA_CLASSES, load_benchmark_split, load_text_dataset

requires_data = pytest.mark.skipif(not os.environ.get("PROTONBS_DATA"), reason="needs PROTONBS_DATA")


@requires_data
@pytest.mark.parametrize(
    ("name", "class_count"),
    {"trec": 47, "ag_news": 4, "imdb": 2, "newsgroups": 20, "amazon": 3, "dbpedia_l2": 70}.items(),
)
def test_dataset_has_expected_class_count(name, class_count):
    assert load_text_dataset(name, "train").label.nunique() == class_count


@requires_data
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_both_recipes_learn_ag_news(recipe):
    rows = load_text_dataset("ag_news", "train").sample(1300, random_state=0)
    classifier = TextClassifier(recipe=recipe, search="excerpt", epochs=4).fit(rows.text[:1000], rows.label[:1000])
    assert classifier.score(rows.text[1000:], rows.label[1000:]) > 0.8


def test_hub_label_indices_become_names(monkeypatch):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"]))
    rows = datasets.Dataset.from_dict({"text": ["good", "bad"], "label": [1, 0]}, features)
    monkeypatch.delenv("PROTONBS_DATA", raising=False)
    monkeypatch.setattr(datasets, "load_dataset", lambda hub_id, split: rows)
    assert load_text_dataset("imdb", "test").label.tolist() == ["pos", "neg"]


@requires_data
def test_cub_has_boxes_and_parts():
    train, test = load_cub("train"), load_cub("test")
    assert set(train.label) == set(test.label) and not set(train.image) & set(test.image)
    assert all(bird.label.replace(" ", "_") in str(bird.image.image) for bird in train.itertuples())
    assert np.isfinite(np.stack(list(train.parts))).mean() > 0.7


@requires_data
def test_dbpedia_class_indices_match_sorted_names():
    names = sorted(Path(os.environ["PROTONBS_DATA"], "text", "dbpedia", "l3_classes.txt").read_text().split())
    assert {index: names[index] for index in DBPEDIA_CLASSES} == DBPEDIA_CLASSES
    assert set(load_text_dataset("dbpedia", "train").label) <= set(DBPEDIA_CLASSES.values())


def test_full_dbpedia_keeps_hard_classes_and_tests_on_last_tenth(monkeypatch):
    rows = datasets.Dataset.from_dict({"text": list(map(str, range(40))), "l3": ["Senator", "Planet"] * 20})
    monkeypatch.setenv("PROTONBS_DATA", "is not read")
    monkeypatch.setattr(datasets, "load_dataset", lambda hub_id, split: rows)
    train, test = load_benchmark_split("dbpedia", full=True)
    assert len(train) == 18 and test.to_numpy().tolist() == [["36", "Senator"], ["38", "Senator"]]


def test_downloaded_amazon_is_sampled_to_benchmark_size(monkeypatch, tmp_path):
    reviews = pd.DataFrame({"reviewText": [f"Review {row}" for row in range(6000)], "overall": [1.0, 3.0, 5.0] * 2000})
    reviews.to_json(tmp_path / "reviews.json.gz", orient="records", lines=True)
    monkeypatch.delenv("PROTONBS_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/reviews.json.gz"
        monkeypatch.setattr("protonbs.experiments.datasets.text.AMAZON_URL", url)
        train, test = load_benchmark_split("amazon")
        server.shutdown()
    assert (len(train), len(test), train.label.nunique()) == (4743, 526, 3) and not set(train.text) & set(test.text)
