"""A model recognizes the rows that it was not fitted on."""

import json

from hypothesis import given
from hypothesis import strategies as st

import protonbs
from protonbs.core.model_directory import MANIFEST, WEIGHTS, compute_checksum
from protonbs.core.row_filter import add_to_row_filter, create_row_filter, find_new_rows
from protonbs.data.images import hash_images

SAMPLE = protonbs.load_sample()


def compute_new_fraction(classifier, contents):
    return find_new_rows(classifier.model_.training_row_filter, list(contents)).mean()


@given(st.lists(st.text()), st.lists(st.text()))
def test_filter_has_no_false_negatives(first, second):
    assert not find_new_rows(add_to_row_filter(create_row_filter(first), second), first + second).any()


def test_text_filter_follows_update_and_rewrite(make_text_classifier):
    classifier = make_text_classifier().fit(SAMPLE.text[:40], SAMPLE.label[:40])
    assert compute_new_fraction(classifier, SAMPLE.text[:40]) == 0
    classifier.update(SAMPLE.text[:60], SAMPLE.label[:60]).rewrite(SAMPLE.text[30:80], SAMPLE.label[30:80])
    assert compute_new_fraction(classifier, SAMPLE.text[:80]) == 0
    assert compute_new_fraction(classifier, SAMPLE.text[80:]) > 0.75


def test_filter_is_saved_and_a_model_without_one_loads(make_image_classifier, shapes, tmp_path):
    classifier = make_image_classifier().fit(shapes.picture[:16], shapes.label[:16])
    classifier.save(tmp_path)
    hashes = hash_images(list(shapes.picture))
    loaded = protonbs.load(tmp_path)
    assert compute_new_fraction(loaded, hashes[:16]) == 0 and compute_new_fraction(loaded, hashes[16:]) > 0.6

    manifest = json.loads((tmp_path / MANIFEST).read_text())
    del manifest["training_row_filter"]
    manifest["checksum"] = compute_checksum(manifest, (tmp_path / WEIGHTS).read_bytes())
    (tmp_path / MANIFEST).write_text(json.dumps(manifest))
    loaded = protonbs.load(tmp_path)
    assert compute_new_fraction(loaded, hashes) == 0
    assert (loaded.predict_proba(shapes.picture[:4]) == classifier.predict_proba(shapes.picture[:4])).all()
