import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from protonbs import LLMError, TextClassifier


def fit_probe(classifier, rows, **options):
    """Return a function that predicts labels by logistic regression on the classifier's frozen encoder."""
    encoder = classifier.model_.encoder

    def embed_texts(texts):
        return encoder.map_batches(encoder.embed_mean_pooled, list(texts)).numpy()

    probe = LogisticRegression(alpha=0.1, **options).fit(embed_texts(rows.text), rows.label)
    return lambda texts: probe.predict(embed_texts(texts))


def test_rare_class_has_recall_of_balanced_probe(train):
    rare = train[train.label == "billing"]
    rows = pd.concat([train[train.label != "billing"], rare[:3]])
    classifier = TextClassifier(search="nearest").fit(rows.text, rows.label)
    expected = (fit_probe(classifier, rows, class_weight="balanced")(rare.text[3:]) == "billing").mean()
    assert classifier.score(rare.text[3:], rare.label[3:]) >= expected > 0


def test_sample_weight_decides_conflicting_rows(make_text_classifier, train):
    texts = [*train.text[:20], "my order", "my order"]
    for label, weights in enumerate([[5, 0.2], [0.2, 5]]):
        classifier = make_text_classifier(epochs=60, prototypes_per_class=1)
        with pytest.warns(UserWarning, match="same label"):
            classifier.fit(texts, [0, 1] * 11, [1] * 20 + weights)
        assert classifier.predict(["my order"]) == [label]


def test_rows_of_zero_weight_are_left_out(make_text_classifier, train):
    weighted = make_text_classifier().fit(train.text[:60], train.label[:60], [2] * 40 + [0] * 20)
    expected = make_text_classifier().fit(train.text[:40], train.label[:40])
    np.testing.assert_array_equal(weighted.predict_proba(train.text), expected.predict_proba(train.text))


@pytest.mark.parametrize("weights", [[1], [1, -1], [1, float("nan")], [1, "heavy"], [0, 0]])
def test_invalid_sample_weight_is_rejected(make_text_classifier, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        make_text_classifier().fit(["late", "card"], [0, 1], weights)


def test_bag_of_tokens_does_not_reveal_vocabulary(text_classifier, train):
    model = text_classifier.model_
    is_trained = model.network.embedder.base.bag_of_tokens.weight[1:].any(1)
    assert is_trained.float().mean() > 0.9 and len(is_trained) < len(model.encoder.tokenizer) / 50


def test_failed_fit_keeps_fitted_model(make_text_classifier, make_fake_llm, train, monkeypatch):
    classifier = make_text_classifier().fit(train.text[:40], train.label[:40])
    model = classifier.model_

    def fail_search(*args, **options):
        raise LLMError("The server is unavailable.")

    monkeypatch.setattr("protonbs.text.optimization.searches._LLM_SEARCHES", {"guided": fail_search})
    with pytest.raises(LLMError) as error:
        classifier.set_params(search="guided", llm=make_fake_llm()).fit(train.text[:40], train.label[:40])
    assert classifier.model_ is model and set(error.value.classifier.prototypes_.source) == {"excerpt"}


def test_nearest_text_of_another_class_is_marked(make_text_classifier, train):
    prototypes = make_text_classifier(recipe="paper").fit(train.text[:60], train.label[:60]).prototypes_
    text_labels = prototypes.text.map(dict(zip(train.text, train.label, strict=True)))
    expected = ("nearest, labelled " + text_labels).where(text_labels != prototypes.label, "nearest")
    assert prototypes.source.tolist() == expected.tolist() and prototypes.source.nunique() > 1
