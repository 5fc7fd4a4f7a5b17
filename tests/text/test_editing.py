import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

TEXT = "Hello, I think that my card was charged twice yesterday."


def test_set_prototype_takes_effect(classifier_per_recipe):
    classifier_per_recipe.set_prototype(3, TEXT)
    assert classifier_per_recipe.explain(TEXT).contributions.set_index("prototype").similarity[3] == pytest.approx(
        1, abs=1e-4
    )
    assert classifier_per_recipe.prototypes_.source[3] == "user"
    assert classifier_per_recipe.prototypes_[["share", "precision"]].isna().all(axis=None)


def test_add_then_remove_restores_predictions(classifier_per_recipe, held_out):
    before = classifier_per_recipe.predict_proba(held_out.text)
    classifier_per_recipe.add_prototype("billing", TEXT)
    assert classifier_per_recipe.prototypes_.iloc[-1][["label", "text"]].tolist() == ["billing", TEXT]
    assert not np.allclose(classifier_per_recipe.predict_proba(held_out.text), before)
    classifier_per_recipe.remove_prototype(12)
    np.testing.assert_allclose(classifier_per_recipe.predict_proba(held_out.text), before, atol=1e-6)


def test_edit_report_matches_score(text_classifier, held_out):
    before = text_classifier.score(held_out.text, held_out.label)
    is_correct = text_classifier.predict(held_out.text) == held_out.label
    text = held_out.text[is_correct & (held_out.label != text_classifier.prototypes_.label[0])].iloc[0]
    report = text_classifier.set_prototype(0, text, held_out.text, held_out.label)
    assert (report.before, report.after) == (before, text_classifier.score(held_out.text, held_out.label))
    assert report.change < 0 and text_classifier.prototypes_.share.notna().all()


def test_shares_sum_to_class_recall(text_classifier, held_out):
    shares = text_classifier.measure(held_out.text, held_out.label).groupby("label").share.sum()
    np.testing.assert_allclose(
        shares, (held_out.label == text_classifier.predict(held_out.text)).groupby(held_out.label).mean(), atol=1e-6
    )


def test_rejected_edit_keeps_model(text_classifier):
    text_classifier.remove_prototype(0)
    model = text_classifier.model_
    for error, edit in [
        (ValueError, lambda: text_classifier.remove_prototype(0)),
        (IndexError, lambda: text_classifier.set_prototype(11, TEXT)),
        (ValueError, lambda: text_classifier.set_prototype(0, " ")),
        (ValueError, lambda: text_classifier.set_prototype(0, text_classifier.prototypes_.text[5])),
        (ValueError, lambda: text_classifier.add_prototype("Billing", TEXT)),
        (ValueError, lambda: text_classifier.add_prototype("billing", TEXT, ["a text"], ["unknown"])),
    ]:
        with pytest.raises(error):
            edit()
        assert text_classifier.model_ is model


def test_rewrite_starts_from_learned_vectors(classifier_per_recipe, train):
    before = classifier_per_recipe.predict_proba(train.text[:20])
    classifier_per_recipe.remove_prototype(int(classifier_per_recipe.prototypes_.label.duplicated().idxmax()))
    assert set(classifier_per_recipe.rewrite(train.text, train.label, search="excerpt").prototypes_.source) == {
        "excerpt"
    }
    np.testing.assert_allclose(
        classifier_per_recipe.rewrite(train.text, train.label).predict_proba(train.text[:20]), before, atol=1e-5
    )


def test_edit_recalibrates_downward_only(text_classifier, train, held_out):
    scale = float(text_classifier.model_.head.scale)
    underconfident = text_classifier.model_.network.clone()
    underconfident.head.scale_logits(0.5)
    text_classifier.model_ = replace(text_classifier.model_, network=underconfident)
    text_classifier.add_prototype("billing", TEXT, train.text, train.label)
    assert float(text_classifier.model_.head.scale) == pytest.approx(scale / 2)
    shuffled_labels = np.random.default_rng(0).permutation(held_out.label)
    text_classifier.remove_prototype(12, held_out.text, shuffled_labels)
    assert float(text_classifier.model_.head.scale) < scale / 4


def test_edit_does_not_calibrate_paper_recipe(classifiers_by_recipe, held_out):
    classifier = copy.copy(classifiers_by_recipe["paper"])
    expected = classifier.model_.head.weight.clone()
    classifier.set_prototype(0, TEXT, held_out.text, np.random.default_rng(0).permutation(held_out.label))
    assert torch.equal(classifier.model_.head.weight, expected)
