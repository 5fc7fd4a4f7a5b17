import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from protonbs import TextClassifier, load


def test_accuracy_and_calibration(text_classifier, held_out):
    accuracy = text_classifier.score(held_out.text, held_out.label)
    assert accuracy > 0.8
    assert text_classifier.predict_proba(held_out.text).max(1).mean() == pytest.approx(accuracy, abs=0.1)


def test_prototypes_are_distinct_and_used(text_classifier):
    assert len(text_classifier.prototypes_) == 12 and text_classifier.prototypes_.text.is_unique
    assert text_classifier.prototypes_.share.min() > 0.1


def test_prototype_vectors_embed_prototype_texts(classifier_per_recipe):
    similarity = classifier_per_recipe.model_.compute_similarity(
        list(classifier_per_recipe.prototypes_.text)
    ).diagonal()
    np.testing.assert_allclose(similarity.cpu(), 1, atol=1e-4)


def test_paper_recipe_projects_onto_nearest_training_row(classifiers_by_recipe, train):
    classifier = classifiers_by_recipe["paper"]
    context = classifier.build_search_context(train.text, train.label)
    model = classifier.model_
    best = model.encoder.map_batches(model.learned_network.compute_similarity, context.texts).amax(0)
    np.testing.assert_allclose(classifier.prototypes_.similarity, best, atol=1e-3)
    assert torch.equal(model.network.head.weight, model.learned_network.head.weight)


def test_prediction_is_independent_of_batch(classifier_per_recipe, held_out):
    individual = np.concatenate([classifier_per_recipe.predict_proba([text]) for text in held_out.text[:8]])
    np.testing.assert_allclose(classifier_per_recipe.predict_proba(held_out.text)[:8], individual, atol=1e-4)


def test_empty_input_gives_empty_arrays(text_classifier):
    assert text_classifier.predict([]).shape == (0,) and text_classifier.predict_proba([]).shape == (0, 6)


@pytest.mark.parametrize("names", [["zebra", "007", "NA"], [30, -1, 7], [True, False], [2.0, 0.5]])
def test_label_types_are_preserved(make_text_classifier, train, names, tmp_path):
    labels = [names[row % len(names)] for row in range(30)]
    classifier = make_text_classifier().fit(train.text[:30], labels)
    classifier.save(tmp_path / "model")
    for candidate in (classifier, load(tmp_path / "model")):
        assert candidate.classes_.tolist() == sorted(names)
        assert {type(label) for label in candidate.predict(train.text).tolist()} == {type(names[0])}
        assert (
            candidate.predict(train.text) == candidate.classes_[candidate.predict_proba(train.text).argmax(1)]
        ).all()
        assert candidate.explain("hello there").label in names


@pytest.mark.parametrize(
    "container",
    [
        tuple,
        np.array,
        lambda values: pd.Series(values, index=range(len(values), 0, -1), dtype="category"),
        lambda values: pd.DataFrame({"column": values}),
        lambda values: datasets.Dataset.from_dict({"column": values})["column"],
    ],
)
def test_column_container_does_not_change_model(make_text_classifier, train, container):
    texts = list(train.text[:40])
    labels = list(train.label[:40])
    expected = make_text_classifier().fit(texts, labels).predict_proba(texts)
    np.testing.assert_array_equal(
        make_text_classifier().fit(container(texts), container(labels)).predict_proba(container(texts)), expected
    )


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        (["a", None, float("nan")], [0, 1, 0], "rows 1, 2"),
        (["a", "  "], [0, 1], "row 1"),
        (["a", "b", "c"], ["x", None, "y"], "label .* row 1"),
        (["a", "b"], [0], "2 inputs but 1 labels"),
        (["a", "b"], ["x", "x"], "two classes"),
        ([], [], "two classes"),
        (["a", "b"], ["x", 1], "mix"),
        ("ab", [0, 1], "not one str"),
        (pd.DataFrame({"a": ["x", "y"], "b": ["x", "y"]}), [0, 1], "one column"),
        (["a"] * 40, [f"free text {row}" for row in range(40)], "free text"),
        (["a" * 1_000_001, "b"], [0, 1], "at most"),
    ],
)
def test_invalid_data_is_rejected_before_training(texts, labels, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        TextClassifier(encoder=tmp_path, search="nearest").fit(texts, labels)


@pytest.mark.parametrize(
    "setting",
    [
        {"recipe": "best"},
        {"search": "llm"},
        {"epochs": 0},
        {"rounds": -1},
        {"prototypes_per_class": 1.5},
        {"max_length": 1},
    ],
)
def test_invalid_parameter_keeps_fitted_model(text_classifier, train, setting):
    before = text_classifier.model_
    with pytest.raises(ValueError, match=next(iter(setting))):
        text_classifier.set_params(**setting).fit(train.text, train.label)
    assert text_classifier.model_ is before


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("search", ["nearest", "excerpt", "guided"])
def test_class_with_one_row(make_text_classifier, make_fake_llm, recipe, search):
    classifier = make_text_classifier(recipe=recipe, search=search, llm=make_fake_llm()).fit(
        ["late parcel", "wrong card"], ["a", "b"]
    )
    assert len(classifier.prototypes_) == 2 and classifier.validation_accuracy_ is None
    assert np.isfinite(classifier.predict_proba(["late"])).all()


def test_seed_makes_fit_reproducible(make_text_classifier, train):
    classifier = make_text_classifier()
    state = torch.get_rng_state()
    first = classifier.fit(train.text, train.label).predict_proba(train.text)
    assert torch.equal(state, torch.get_rng_state())
    classifier.fit(train.text[:30], np.arange(30) % 2)
    np.testing.assert_array_equal(classifier.fit(train.text, train.label).predict_proba(train.text), first)
    assert not np.allclose(
        make_text_classifier(random_state=1).fit(train.text, train.label).predict_proba(train.text), first
    )


def test_truncation_warns_and_max_length_is_saved(make_text_classifier, tmp_path):
    with pytest.warns(UserWarning, match=r"1 of 4 texts \(25%\) reach the limit of 8"):
        classifier = make_text_classifier(max_length=8).fit(["card " * 20, "fee", "late", "parcel"], [0, 0, 1, 1])
    classifier.save(tmp_path / "model")
    first, second = load(tmp_path / "model").predict_proba(["card " * 6 + "late", "card " * 6 + "fee"])
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_label_conflicts_and_chance_accuracy_warn(make_text_classifier, train):
    with pytest.warns(UserWarning, match="same label.* row 2"):
        make_text_classifier().fit(["late", "card", "late"], [0, 1, 1])
    with pytest.warns(UserWarning, match="always predicting the majority class"):
        make_text_classifier().fit(train.text, np.random.default_rng(0).permutation(train.label))


def test_score_rejects_mismatched_label_type(text_classifier):
    with pytest.raises(ValueError, match="no class 0"):
        text_classifier.score(["late parcel"], [0])


def test_scikit_learn_compatibility(make_text_classifier, train):
    texts = list(train.text[:60])
    labels = list(train.label[:60])
    with pytest.raises(NotFittedError):
        clone(make_text_classifier().fit(texts, labels)).predict(texts)
    pipeline = make_pipeline(FunctionTransformer(lambda rows: [text.lower() for text in rows]), make_text_classifier())
    assert np.isfinite(cross_val_score(pipeline, texts, labels, cv=2, error_score="raise")).all()
    search = GridSearchCV(
        make_text_classifier(), {"prototypes_per_class": [1, 2]}, cv=2, scoring="neg_log_loss", error_score="raise"
    )
    assert search.fit(texts, labels).predict(texts).shape == (60,)


def test_search_context_reuses_validation_split(make_text_classifier, train):
    classifier = make_text_classifier(random_state=None).fit(train.text, train.label)
    first, second = (
        classifier.build_search_context(train.text, train.label).dataset.validation_indices.tolist() for _ in range(2)
    )
    assert first == second
