import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import protonbs
from protonbs.standalone import Predictor
from protonbs.text.models.centroid_embedder import CentroidEmbedder, compute_class_means


@pytest.fixture(scope="module")
def rows(train):
    return train[train.label.isin(["billing", "delivery", "account"])].groupby("label").head(12)


@pytest.fixture(scope="module")
def classifier(rows):
    classifier = protonbs.TextClassifier(search="nearest", epochs=2).fit(rows.text, rows.label)
    assert isinstance(classifier.model_.network.embedder, CentroidEmbedder)
    return classifier


@given(st.integers(0, 10_000))
def test_class_means_equal_those_of_each_class(seed):
    embeddings, labels = torch.randn(8, 4, generator=torch.Generator().manual_seed(seed)), torch.arange(8) % 3
    expected = torch.stack([embeddings[labels == label].mean(0) for label in range(3)])
    torch.testing.assert_close(compute_class_means(embeddings, labels), expected)


def test_class_of_one_row_is_not_disclosed_by_a_centroid(rows):
    classifier = protonbs.TextClassifier(search="nearest", epochs=1)
    classifier.fit([*rows.text, "I have been ill for a month."], [*rows.label, "health"])
    assert not isinstance(classifier.model_.network.embedder, CentroidEmbedder)


def test_unrelated_labels_get_no_centroids(train):
    classifier = protonbs.TextClassifier(search="nearest", epochs=1).fit(train.text[:30], list("abc") * 10)
    assert not isinstance(classifier.model_.network.embedder, CentroidEmbedder)


def test_edited_model_is_saved_and_exported_whole(classifier, held_out, tmp_path):
    classifier.add_class("jobs", ["Are you hiring?"])
    texts = [*held_out.text[:10], " ".join(held_out.text[:40]), "Are you hiring?"]
    expected = classifier.predict_proba(texts)
    assert classifier.classes_[expected[-1].argmax()] == "jobs"
    np.testing.assert_allclose(classifier.transform(classifier.prototypes_.text).diagonal(), 1, atol=1e-4)
    classifier.save(tmp_path / "model")
    np.testing.assert_allclose(protonbs.load(tmp_path / "model").predict_proba(texts), expected, atol=1e-5)
    classifier.export_onnx(tmp_path / "export")
    np.testing.assert_allclose(Predictor(tmp_path / "export").predict_proba(texts), expected, atol=1e-3)
