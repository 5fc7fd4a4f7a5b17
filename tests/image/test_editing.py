import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from protonbs import ImageClassifier, load, make_shapes
from protonbs.image.attribution import get_cell_region
from protonbs.image.training.dataset import ImageCollection


def test_remove_prototype_rescales_weights_and_keeps_the_last_of_a_class(make_image_classifier, shapes):
    classifier = make_image_classifier(method="protopnet").fit(shapes.picture, shapes.label)
    original = classifier.model_
    accuracy_before = classifier.score(shapes.picture, shapes.label)
    report = classifier.remove_prototype(0, shapes.picture, shapes.label)
    assert (report.before, report.after) == (accuracy_before, classifier.score(shapes.picture, shapes.label))
    torch.testing.assert_close(classifier.model_.head.weight.sum(0), original.head.weight.sum(0))
    assert torch.equal(classifier.model_.patches, original.patches[1:]) and classifier.validation_accuracy_ is None
    with pytest.raises(ValueError, match="last one"):
        classifier.remove_prototype(0)
    assert len(classifier.prototypes_) == 7


def test_tree_rejects_removal(make_image_classifier, shapes):
    classifier = make_image_classifier(method="tree").fit(shapes.picture, shapes.label)
    original = classifier.model_
    with pytest.raises(ValueError, match="tree needs every one"):
        classifier.remove_prototype(0)
    assert classifier.model_ is original


@pytest.fixture(scope="module")
def fitted_classifier(shapes):
    """A classifier on the default backbone that lacks the class "disc"."""
    rows = shapes[shapes.label != "disc"]
    return ImageClassifier(prototypes_per_class=3).fit(rows.picture, rows.label)


@pytest.fixture
def classifier(fitted_classifier):
    return copy.copy(fitted_classifier)


@pytest.fixture(scope="module")
def held_out():
    return make_shapes(12, seed=1)


def test_correction_changes_its_image_and_no_other_class(classifier, held_out, tmp_path):
    rows = held_out[held_out.label != "disc"]
    image = rows.picture[rows.label == "cross"].iloc[0]
    original = classifier.model_
    classifier.add_prototype("square", image)
    assert classifier.predict([image])[0] == "square" and classifier.prototypes_.row.iloc[-1] == -1
    assert classifier.score(rows.picture[rows.label != "cross"], rows.label[rows.label != "cross"]) == 1
    explanation = classifier.explain(image)
    logit = float(classifier.model_.compute_logits([image]).max())
    assert explanation.contributions.contribution.sum() == pytest.approx(logit, abs=1e-4)
    assert classifier.gallery().html.count("<img") == len(classifier.prototypes_)
    with pytest.raises(ValueError, match="already prototype"):
        classifier.add_prototype("square", image)
    classifier.save(tmp_path / "model")
    assert load(tmp_path / "model").predict([image])[0] == "square"
    classifier.remove_prototype(len(original.prototypes))
    torch.testing.assert_close(classifier.model_.head.weight, original.head.weight)


@pytest.mark.parametrize("parameters", [{}, {"views": 2}, {"pooling": "focal"}, {"recipe": "paper"}], ids=str)
def test_correction_is_cut_from_its_region_and_wins(make_image_classifier, shapes, held_out, parameters):
    classifier = make_image_classifier(**parameters).fit(shapes.picture, shapes.label)
    image = held_out.picture[0]
    label = next(label for label in classifier.classes_ if label != classifier.predict([image])[0])
    report = classifier.add_prototype(label, image, shapes.picture, shapes.label, region=(0.9, 0, 1, 0.1))
    assert classifier.prototypes_.cell.iloc[-1] == 6 and classifier.predict([image])[0] == label
    assert np.array_equal(classifier.model_.patches[-1], image.crop(get_cell_region(6, 7)))
    assert report.after == classifier.score(shapes.picture, shapes.label)


def test_added_class_is_sorted_in_and_recognizes_its_examples(classifier, shapes, held_out):
    examples = shapes.picture[shapes.label == "disc"][:3]
    report = classifier.add_class("disc", examples, held_out.picture, held_out.label)
    assert classifier.classes_.tolist() == ["cross", "disc", "square", "triangle"]
    assert set(classifier.predict(examples)) == {"disc"} and report.fixed_count > report.broken_count


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda clf, rows: clf.add_prototype("oval", rows.picture[0]), "no class 'oval'"),
        (lambda clf, rows: clf.add_prototype("cross", "missing.png"), "missing.png"),
        (lambda clf, rows: clf.add_prototype("cross", rows.picture[0], region=(0, 0, 72, 72)), "fractions"),
        (lambda clf, rows: clf.add_class("cross", rows.picture[:3]), "already has"),
        (lambda clf, rows: clf.add_class(7, rows.picture[:3]), "type"),
        (lambda clf, rows: clf.add_class("oval", []), "from 1 to 100"),
        (lambda clf, rows: clf.update(rows.picture[:4], rows.label[:4]), "all the data"),
        (lambda clf, rows: clf.update(rows.picture[:2], rows.label[:2]), "no row of the class"),
    ],
)
def test_invalid_edit_leaves_the_model_unchanged(classifier, fitted_classifier, held_out, edit, message):
    with pytest.raises(ValueError, match=message):
        edit(classifier, held_out)
    assert classifier.model_ is fitted_classifier.model_


def test_update_keeps_prototypes_and_edits_and_encodes_only_new_rows(
    classifier, shapes, held_out, monkeypatch, empty_cache
):
    old_rows = shapes[shapes.label != "disc"]
    classifier.find_label_errors(old_rows.picture, old_rows.label)  # fills this test's cache
    corrected = held_out[held_out.label == "cross"][:1].assign(label="square")
    stripes = [Image.fromarray(np.tile(np.uint8([0] * width + [255] * width), (224, 20))) for width in (5, 6, 7)]
    classifier.remove_prototype(0)
    classifier.add_prototype("square", corrected.picture.iloc[0])
    classifier.add_class("stripes", stripes)
    before = classifier.model_ = replace(classifier.model_, review_threshold=0.9)
    encoded_rows = []
    load_pixels = ImageCollection.load_pixels
    monkeypatch.setattr(
        ImageCollection,
        "load_pixels",
        lambda self, rows: encoded_rows.extend(rows) or load_pixels(self, rows),
    )
    rows = pd.concat([shapes[::-1], corrected], ignore_index=True)
    classifier.update(rows.picture, rows.label)
    kept, added = np.split(classifier.prototypes_.label.to_numpy(), [len(before.prototypes)])
    assert len(encoded_rows) == len(rows) - len(old_rows)
    assert list(kept) == list(before.prototypes.label) and set(added) == {"disc"}
    assert torch.equal(classifier.model_.patches[: len(kept)], before.patches)
    assert classifier.review_threshold_ == 0.9 and classifier.model_.edit_ids[:-1] == before.edit_ids
    for row in classifier.prototypes_.query("row >= 0").itertuples():
        expected = rows.picture[row.row].crop(get_cell_region(row.cell, 16))
        assert np.array_equal(classifier.model_.patches[row.Index], expected)
    assert list(classifier.predict([*corrected.picture, stripes[1]])) == ["square", "stripes"]
    others = held_out[held_out.label != "cross"]
    assert classifier.score(others.picture, others.label) == 1


def test_update_recovers_source_features_that_format_1_lacks(make_image_classifier, shapes):
    classifier = make_image_classifier().fit(shapes.picture, shapes.label)
    expected = classifier.model_.source_features
    classifier.model_ = replace(classifier.model_, source_features=expected * torch.nan)
    torch.testing.assert_close(classifier.update(shapes.picture, shapes.label).model_.source_features, expected)


@pytest.mark.parametrize("parameters", [{"method": "tree"}, {"recipe": "paper"}], ids=str)
def test_update_requires_the_default_recipe(make_image_classifier, shapes, parameters):
    with pytest.raises(ValueError, match="default recipe"):
        make_image_classifier(**parameters).fit(shapes.picture, shapes.label).update(shapes.picture, shapes.label)
