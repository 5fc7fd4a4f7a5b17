import copy
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cli_runner import run_cli
from hypothesis import given
from hypothesis import strategies as st

from protonbs import ImageClassifier, LLMError, TextClassifier, load, report
from protonbs.core.label_sets import decode_label_sets, encode_label_sets, validate_label_sets

PHRASES = {
    "billing": ["the invoice is wrong", "my card was charged", "the fee is high"],
    "delivery": ["the parcel is late", "the courier never came", "my package is lost"],
    "login": ["my password is wrong", "the account is locked", "reset my password"],
}


def create_rows(row_count, seed, labels=tuple(PHRASES)):
    rng = np.random.default_rng(seed)
    label_sets = [[label for label in labels if rng.random() < 0.4] for _ in range(row_count)]
    openings = rng.choice(
        ["hello", "please help", "hi there", "thanks", "today", "again", "so", "well"], (row_count, 2)
    )
    texts = [
        " ".join([*opening, *(rng.choice(PHRASES[label]) for label in labels)])
        for opening, labels in zip(openings, label_sets, strict=True)
    ]
    return texts, label_sets


TRAIN, TEST = create_rows(90, 0), create_rows(40, 1)


@pytest.fixture(scope="module")
def fitted_classifier():
    return TextClassifier(search="nearest", prototypes_per_class=2, epochs=8).fit(*TRAIN)


@pytest.fixture
def classifier(fitted_classifier):
    return copy.copy(fitted_classifier)


@given(st.lists(st.sets(st.integers(0, 4)).map(sorted), min_size=1))
def test_label_sets_survive_encoding(label_sets):
    classes = np.arange(5)
    indicators = encode_label_sets(validate_label_sets(label_sets, len(label_sets)), classes)
    assert decode_label_sets(indicators, classes).tolist() == label_sets
    assert validate_label_sets(indicators.numpy(), len(label_sets)) == label_sets


def test_label_sets_are_learned_including_empty_ones(classifier):
    predicted = classifier.predict(TEST[0]).tolist()
    assert classifier.score(*TEST) == np.mean([a == b for a, b in zip(predicted, TEST[1], strict=True)]) >= 0.85
    assert {0, 1, 2} <= set(map(len, predicted)) and classifier.predict([]).shape == (0,)
    decisions = classifier.decide(TEST[0])
    assert decisions.label.tolist() == predicted and list(classifier.decide([])) == list(decisions)
    assert [classifier.prototypes_.label[indices].tolist() for indices in decisions.prototype] == predicted


def test_each_label_is_explained_by_its_own_prototypes(classifier):
    text = "hello the parcel is late my card was charged"
    explanation = classifier.explain(text)
    assert explanation.label == ["billing", "delivery"] and explanation.versus_label == "login"
    totals = explanation.contributions.groupby("label").contribution.sum()
    np.testing.assert_allclose(totals, classifier.predict_proba([text])[0], atol=1e-4)
    assert "Not login" in repr(explanation) and "<b id" not in classifier.explain("<b id=x> late")._repr_html_()
    vectors = classifier.model_.map_features(classifier.model_.network.embedder, list(classifier.prototypes_.text))
    np.testing.assert_allclose(vectors, classifier.model_.network.prototypes.data, atol=1e-4)


def test_the_end_of_a_long_text_is_read(classifier):
    assert "delivery" in classifier.predict(["thanks " * 400 + "the parcel is late", "thanks"])[0]


def test_edits_apply_and_survive_saving_and_update(classifier, tmp_path):
    assert "billing" not in classifier.predict(["cancel the gold plan"])[0]
    edit = classifier.add_prototype("billing", "cancel the gold plan", *TEST)
    assert edit.after >= edit.before
    classifier.add_class("app", ["the app crashes", "the screen is blank"])
    classifier.remove_prototype(len(classifier.prototypes_) - 1)
    classifier.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(TEST[0]), classifier.predict_proba(TEST[0]), atol=1e-6)
    for model in (classifier, loaded.update(*TRAIN)):
        assert list(model.prototypes_.text) == list(classifier.prototypes_.text)
        first, second = model.predict(["cancel the gold plan", "the app crashes"])
        assert "billing" in first and "app" in second and model.score(*TEST) >= 0.8


def test_report_shows_metrics_and_errors(classifier):
    page = report(classifier, TEST[0], [[], *TEST[1][:-1]])
    assert "Macro-F1" in page and "Routing" in page and page.count("<article>") == 10 and "Confusions" not in page


def test_a_dropped_label_is_found(classifier):
    texts, label_sets = create_rows(200, 2)
    row = label_sets.index(["billing", "delivery"])
    label_sets[row] = ["billing"]
    errors = TextClassifier().find_label_errors(texts, label_sets)
    assert errors[:3].set_index("row_index").suggested_label[row] == ["billing", "delivery"]


def test_llm_failure_leaves_a_multilabel_fallback(make_text_classifier, make_fake_llm):
    with pytest.raises(LLMError) as caught:
        make_text_classifier(search="guided", llm=make_fake_llm(lambda _: [""])).fit(*TRAIN)
    assert isinstance(caught.value.classifier.rewrite(*TRAIN, search="nearest").predict(TEST[0])[0], list)


def test_invalid_label_sets_are_named(make_text_classifier, shapes):
    for y, message in [([["a"], [None]], "row 1"), ([["a"], ["a"]], "two classes"), (np.full((2, 3), 2), "0 and 1")]:
        with pytest.raises(ValueError, match=message):
            make_text_classifier().fit(["one", "two"], y)
    with pytest.raises(ValueError, match="recipe='default'"):
        make_text_classifier(recipe="paper").fit(*TRAIN)
    with pytest.raises(ValueError, match="one string or number"):
        ImageClassifier().fit(shapes.picture[:2], [["a", "b"], []])


def test_commands_read_and_write_joined_labels(tiny_encoder, tmp_path):
    data, model = tmp_path / "rows.csv", tmp_path / "model"
    pd.DataFrame({"text": TRAIN[0], "label": ["; ".join(labels) for labels in TRAIN[1]]}).to_csv(data, index=False)
    result = run_cli("fit", data, "--out", model, "--encoder", tiny_encoder, "--search", "nearest", "--epochs", 8)
    assert "90 texts in 3 classes" in result.stderr and "every label right" in result.stdout
    output = pd.read_csv(io.StringIO(run_cli("predict", model, data).stdout), keep_default_na=False)
    assert list(output.predicted_label) == ["; ".join(labels) for labels in load(model).predict(TRAIN[0])]
    run_cli("predict", model, data, "--out", tmp_path / "out.parquet")
    assert "Accuracy on 90 texts" in run_cli("add-prototype", model, "login", "sign in", "--data", data).stdout
    assert run_cli("audit", data, "--model", model).stdout.startswith("row,text,label,suggested_label")


def test_correction_with_data_breaks_no_row_of_an_uncertain_model(classifier):
    classifier.model_ = replace(classifier.model_, network=classifier.model_.network.clone())
    classifier.model_.head.get_buffer("scale").fill_(4)  # as calibration on very few rows leaves it
    edit = classifier.add_prototype("billing", "hello please help today", *TEST)
    assert edit.broken_count == 0 and "billing" in classifier.predict(["hello please help today"])[0]


def test_score_rejects_labels_of_another_type(classifier):
    with pytest.raises(ValueError, match="no class 0"):
        classifier.score(TEST[0][:3], np.eye(3))
