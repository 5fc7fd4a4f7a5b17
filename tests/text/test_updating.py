from pathlib import Path

import numpy as np
import pytest

from protonbs import LLMError, load
from protonbs.text.models.encoder import TextEncoder

EXAMPLES = ["Are you hiring?", "I would like to apply for the vacancy.", "Where do I send my CV?"]


def respond_with_error(*args):
    raise LLMError("The server is unavailable.")


def test_corrections_fix_their_rows_and_few_others(text_classifier, train, held_out):
    before = text_classifier.predict(held_out.text)
    texts = [text for text in train.text[:30] if text not in set(text_classifier.prototypes_.text)][:10]
    labels = ["billing" if label != "billing" else "delivery" for label in text_classifier.predict(texts)]
    for label, text in zip(labels, texts, strict=True):
        text_classifier.add_prototype(label, text)
    assert text_classifier.predict(texts).tolist() == labels
    assert (text_classifier.predict(held_out.text) != before).sum() <= 1
    explanation = text_classifier.explain(texts[0])
    assert explanation.contrast.for_label.sum() == pytest.approx(explanation.probability, abs=1e-4)


def test_correction_with_data_fixes_more_than_it_breaks(text_classifier, held_out):
    row = held_out[text_classifier.predict(held_out.text) != held_out.label].iloc[0]
    report = text_classifier.add_prototype(row.label, row.text, held_out.text, held_out.label)
    assert report.fixed_count > report.broken_count and text_classifier.predict([row.text]) == [row.label]


def test_added_class_is_predicted_and_saved(text_classifier, train, held_out, tmp_path):
    before = text_classifier.score(held_out.text, held_out.label)
    text_classifier.add_class("careers", EXAMPLES)
    text_classifier.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.classes_.tolist() == sorted({*train.label, "careers"})
    assert set(loaded.predict([*EXAMPLES, "Can I apply for a vacancy?"])) == {"careers"}
    assert loaded.score(held_out.text, held_out.label) >= before - 0.03
    with pytest.raises(ValueError, match="update first"):
        loaded.rewrite(train.text, train.label)


@pytest.mark.parametrize(
    ("label", "examples", "message"),
    [
        ("billing", EXAMPLES, "already has"),
        (7, EXAMPLES, "mix"),
        ("careers", [], "at least one"),
        ("careers", "one text", "not one str"),
        ("careers", EXAMPLES * 2, "already has the text"),
    ],
)
def test_invalid_class_keeps_model(text_classifier, label, examples, message):
    model = text_classifier.model_
    with pytest.raises(ValueError, match=message):
        text_classifier.add_class(label, examples)
    assert text_classifier.model_ is model and model.head.class_count == 6


def test_update_keeps_edits_and_encodes_only_new_rows(make_text_classifier, train, empty_cache, monkeypatch):
    old = train[train.label != "billing"]
    classifier = make_text_classifier().fit(old.text, old.label)
    classifier.remove_prototype(0)
    classifier.add_prototype("delivery", "my card")
    classifier.add_class("careers", ["the app", "my order"])
    expected = classifier.prototypes_[["label", "text", "source"]]
    encoded_rows = set()
    encode_batch = TextEncoder.encode_batch

    def record_batch(encoder, ids):
        encoded_rows.update(row.numpy().tobytes() for row in ids)
        return encode_batch(encoder, ids)

    monkeypatch.setattr(TextEncoder, "encode_batch", record_batch)
    prototypes = classifier.update(train.text, train.label).prototypes_
    old_ids = classifier.model_.encoder.tokenize(list(set(old.text) - set(prototypes.text)))
    assert not encoded_rows & {row.numpy().tobytes() for row in old_ids}
    assert prototypes[expected.columns][: len(expected)].to_numpy().tolist() == expected.to_numpy().tolist()
    assert set(prototypes.label[len(expected) :]) == {"billing"} and len(classifier.model_.edit_ids) == 4
    assert classifier.predict(["my card", "my order"]).tolist() == ["delivery", "careers"]
    np.testing.assert_allclose(classifier.transform(prototypes.text).diagonal(), 1, atol=1e-4)


def test_update_calls_llm_only_for_new_classes(make_text_classifier, make_fake_llm, train):
    old = train[train.label != "billing"]
    classifier = make_text_classifier().fit(old.text, old.label)
    classifier.set_params(search="guided", llm=make_fake_llm(respond_with_error))
    model = classifier.update(old.text, old.label).model_
    with pytest.raises(LLMError):
        classifier.update(train.text, train.label)
    assert classifier.model_ is model
    assert "billing" in classifier.set_params(llm=make_fake_llm()).update(train.text, train.label).classes_


def test_update_rejects_partial_data(text_classifier, train):
    for rows, message in [(train[train.label != "billing"], "no rows of"), (train[:60], "fitted on 240")]:
        with pytest.raises(ValueError, match=message):
            text_classifier.update(rows.text, rows.label)


def test_update_drops_vocabulary_of_format_1(train, tmp_path):
    classifier = load(Path(__file__).parents[1] / "fixtures" / "text-default-format-1")
    for has_vocabulary in (True, False):
        classifier.save(tmp_path / "model")
        assert (b"token_rows" in (tmp_path / "model" / "weights.safetensors").read_bytes()) == has_vocabulary
        assert ("lists the tokens" in (tmp_path / "model" / "README.md").read_text()) == has_vocabulary
        classifier.set_params(epochs=1).update(train.text, train.label)
