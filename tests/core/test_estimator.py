"""The methods that both classifiers inherit."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

from protonbs import TextClassifier, load
from protonbs.core.metrics import compute_class_metrics
from protonbs.core.review import fit_review_threshold


@pytest.fixture(scope="module")
def image_classifier(make_image_classifier, shapes):
    return make_image_classifier().fit(shapes.picture, shapes.label)


@pytest.fixture(params=["text", "image"])
def classifier_and_inputs(request):
    if request.param == "text":
        return request.getfixturevalue("text_classifier"), list(request.getfixturevalue("held_out").text[:20])
    return request.getfixturevalue("image_classifier"), list(request.getfixturevalue("shapes").picture[:6])


def test_decide_gives_the_two_most_probable_labels(classifier_and_inputs):
    classifier, X = classifier_and_inputs
    decisions, probabilities = classifier.decide(X=X), classifier.predict_proba(X=X)
    ranks = np.argsort(-probabilities, 1)[:, :2]
    assert decisions[["label", "second_label"]].to_numpy().tolist() == classifier.classes_[ranks].tolist()
    expected = np.take_along_axis(probabilities, ranks, 1)
    np.testing.assert_allclose(decisions[["probability", "second_probability"]], expected, atol=1e-6)
    assert list(decisions.needs_review) == list(decisions.is_out_of_scope | (decisions.probability < 0.5))
    assert list(classifier.decide([])) == list(decisions)


def test_contrast_adds_up_for_the_runner_up_and_for_a_named_class(classifier_and_inputs):
    classifier, X = classifier_and_inputs
    probabilities = dict(zip(classifier.classes_, classifier.predict_proba(X[:1])[0], strict=True))
    ranked = sorted(probabilities, key=probabilities.get, reverse=True)
    for versus, expected in [(None, ranked[1]), (ranked[0], ranked[1]), (ranked[-1], ranked[-1])]:
        explanation = classifier.explain(X[0], versus=versus)
        assert explanation.versus_label == expected
        ours, theirs = probabilities[ranked[0]], probabilities[expected]
        margin = ours - theirs if explanation.unit == "probability" else np.log(ours / theirs)
        assert explanation.contrast.difference.sum() == pytest.approx(margin, abs=1e-4)
    with pytest.raises(ValueError, match="no class 'unknown'"):
        classifier.explain(X[0], versus="unknown")


def test_transform_gives_the_similarities_of_the_explanation(classifier_and_inputs):
    classifier, X = classifier_and_inputs
    expected = classifier.explain(X[0]).contributions.sort_values("prototype").similarity
    np.testing.assert_allclose(classifier.transform(X)[0], expected, atol=1e-4)


def test_classifier_is_a_pipeline_step(make_text_classifier, train):
    pipeline = make_pipeline(make_text_classifier(), LogisticRegression()).fit(train.text[:60], train.label[:60])
    assert pipeline[-1].n_features_in_ == len(pipeline[0].prototypes_) == len(pipeline[:-1].get_feature_names_out())
    assert set(pipeline.predict(train.text[:9])) <= set(train.label)
    assert not get_tags(clone(pipeline[0])).input_tags.two_d_array


@pytest.mark.parametrize("seed", range(3))
def test_class_metrics_equal_scikit_learns(seed):
    predicted, labels = torch.randint(4, (2, 50), generator=torch.Generator().manual_seed(seed))
    metrics = compute_class_metrics(predicted, labels, np.arange(4))
    np.testing.assert_allclose(metrics.recall, recall_score(labels, predicted, average=None))
    assert metrics.f1.mean() == pytest.approx(f1_score(labels, predicted, average="macro"))


def test_review_threshold_holds_on_unseen_rows_in_most_samples():
    rng = np.random.default_rng(0)
    population = rng.beta(4, 0.6, 100_000)  # calibrated: a row is correct with its probability
    true_accuracies = []
    for _ in range(100):
        probabilities = rng.choice(population, 1500)
        threshold = fit_review_threshold(probabilities, rng.random(1500) < probabilities, 0.95)
        true_accuracies.append(population[population >= threshold].mean())
    assert np.mean(np.array(true_accuracies) >= 0.95) >= 0.85 and np.mean(true_accuracies) < 0.98


def test_review_threshold_is_used_and_saved(text_classifier, held_out, tmp_path):
    for accuracy, message in [(97, "between 0 and 1"), (0.999, "give more rows")]:
        with pytest.raises(ValueError, match=message):
            text_classifier.set_review_threshold(accuracy, held_out.text, held_out.label)
    assert text_classifier.review_threshold_ == 0.5
    result = text_classifier.set_review_threshold(0.88, held_out.text, held_out.label)
    text_classifier.save(tmp_path / "model")
    decisions = load(tmp_path / "model").decide(held_out.text)
    is_accepted = ~decisions.needs_review.to_numpy()
    assert is_accepted.mean() == result.coverage
    assert (decisions.label.to_numpy() == held_out.label)[is_accepted].mean() == result.accuracy >= 0.88


def test_flipped_labels_are_ranked_first_without_a_fit(train):
    labels = train.label.copy()
    flipped = labels.index[labels == "billing"][:3].union(labels.index[labels == "delivery"][:3])
    labels[flipped] = "account"
    errors = TextClassifier().find_label_errors(train.text, labels)
    assert sorted(errors.row_index) == list(train.index) and errors.score.is_monotonic_decreasing
    suggestions = errors[:24].set_index("row_index").suggested_label
    assert sum(suggestions.get(row) == train.label[row] for row in flipped) >= 5


def test_duplicates_do_not_vouch_for_each_other(train):
    text = train.text[train.label == "delivery"].iloc[0]
    errors = TextClassifier().find_label_errors([text] * 5 + list(train.text), ["account"] * 5 + list(train.label))
    assert (errors.set_index("row_index").score[range(5)] > 0.5).all()


def test_edit_report_lists_exactly_the_changed_rows(text_classifier, held_out):
    before = text_classifier.predict(held_out.text)
    delivery_text = held_out.text[before == "delivery"].iloc[0]
    report = text_classifier.add_prototype("billing", delivery_text, X=held_out.text, y=held_out.label)
    after = text_classifier.predict(held_out.text)
    assert list(report.changed_rows.row_index) == list(np.flatnonzero(before != after)) != []
    assert report.fixed_count - report.broken_count == round(report.change * len(held_out))
