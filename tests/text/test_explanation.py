import numpy as np
import pytest

TEXT = "Hello, I think that my card was charged twice yesterday."


def test_contributions_sum_to_score(classifier_per_recipe):
    explanation = classifier_per_recipe.explain(TEXT)
    logits = classifier_per_recipe.model_.compute_logits([TEXT])
    rows = explanation.contributions
    assert explanation.label == classifier_per_recipe.predict([TEXT])[0]
    assert explanation.probability == pytest.approx(classifier_per_recipe.predict_proba([TEXT]).max(), abs=1e-4)
    if classifier_per_recipe.recipe == "paper":
        assert rows.contribution.sum() == pytest.approx(float(logits.max()), abs=1e-4)
    else:
        np.testing.assert_allclose(
            rows.groupby("label").contribution.sum(), classifier_per_recipe.predict_proba([TEXT])[0], atol=1e-4
        )


@pytest.mark.parametrize("text", [TEXT, "Good morning to you all, and I hope that you are well. " * 4 + TEXT])
def test_word_importance_equals_similarity_drop(text_classifier, text):
    explanation = text_classifier.explain(text)
    prototype, similarity = explanation.contributions.iloc[0][["prototype", "similarity"]]
    assert {"charged", "card"} & set(explanation.words.word)
    for word in explanation.words.itertuples():
        after = text_classifier.model_.compute_similarity([text[: word.start] + text[word.end :]])[0, prototype]
        assert similarity - float(after) == pytest.approx(word.fall, abs=1e-4)


def test_off_topic_texts_are_out_of_scope(text_classifier, held_out):
    off_topic = [
        "Mitochondria make energy for the cell by oxidising glucose.",
        "The violinist played a sonata in the old cathedral.",
        "Who was the first emperor of Rome?",
        "The striker scored twice in the cup final.",
        "Parliament passed the fisheries treaty after a long debate.",
        "Glaciers carved these valleys during the last ice age.",
    ]
    far = [explanation for explanation in map(text_classifier.explain, off_topic) if explanation.far]
    assert len(far) > len(off_topic) / 2
    assert "far from every prototype" in repr(far[0]) and "far from every prototype" in far[0]._repr_html_()
    assert sum(text_classifier.explain(text).far for text in held_out.text) < 10


@pytest.mark.parametrize("text", ["?!", "refund", "请退款", "card " * 2000])
def test_unusual_texts_render(make_text_classifier, train, text):
    explanation = make_text_classifier().fit(train.text[:20], train.label[:20]).explain(text)
    assert explanation.label in repr(explanation) and explanation.label in explanation._repr_html_()


def test_user_text_is_escaped(text_classifier):
    text_classifier.set_prototype(0, "<img src=x onerror=alert(1)>")
    explanation = text_classifier.explain("<img src=x onerror=alert(1)> \x1b[2J")
    assert (
        "<img" not in explanation._repr_html_()
        and "&lt;img" in explanation._repr_html_()
        and "\x1b" not in repr(explanation)
    )
