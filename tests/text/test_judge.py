import json

import pytest

from protonbs.text.judge import judge, judge_pairs, parse_verdict


@pytest.mark.parametrize(
    "reply",
    [
        "A",
        '{"concepts_in_a": "many", "concepts_in_b": 1, "more_similar": "A"}',
        '{"concepts_in_a": 1, "concepts_in_b": 1}',
    ],
)
def test_incomplete_verdict_is_unusable(reply):
    assert parse_verdict(reply) is None


def test_judge_restores_order_and_counts_failures(classifiers_by_recipe, text_classifier, make_fake_llm, held_out):
    for index in range(12):
        text_classifier.set_prototype(index, f"MARKED {index}")

    def prefer_marked_prototype(request):
        first = "Prototype A: MARKED" in request.messages[0]["content"]
        verdict = {"concepts_in_a": 1 if first else 9, "concepts_in_b": 9 if first else 1, "more_similar": "BA"[first]}
        return ["I cannot say."] if request.seed % 4 == 0 else [json.dumps(verdict)]

    llm = make_fake_llm(prefer_marked_prototype)
    llm.is_remote = False
    verdicts = judge(text_classifier, classifiers_by_recipe["default"], held_out.text, llm)
    usable = verdicts[verdicts.usable]
    assert 40 < len(usable) < len(verdicts) == 80 and set(usable.swapped) == {True, False}
    assert usable.first_preferred.all() and set(usable.concepts_first) == {1} and set(usable.concepts_second) == {9}


@pytest.mark.parametrize("is_remote", [True, False])
def test_only_remote_judge_gets_masked_texts(make_fake_llm, is_remote):
    llm = make_fake_llm(lambda _: ['{"concepts_in_a": 1, "concepts_in_b": 1, "more_similar": "A"}'])
    llm.is_remote = is_remote
    texts = ["My name is Maria Kowalski and my parcel is late."]
    judge_pairs(texts, ["Send the invoice to me@example.com."], ["John Miller was charged twice."], llm)
    prompt = llm.requests[0].messages[0]["content"]
    assert [detail in prompt for detail in ("Kowalski", "me@example.com", "Miller")] == [not is_remote] * 3
    assert all(phrase in prompt for phrase in ("my parcel is late", "Send the invoice", "was charged twice"))
