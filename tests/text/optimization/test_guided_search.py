import numpy as np
import pytest

from protonbs import LLMError, TextClassifier
from protonbs.text.llm import CachedLLMClient
from protonbs.text.local_llms import TransformersLLM
from protonbs.text.optimization import verification
from protonbs.text.optimization.filters import find_form_error
from protonbs.text.optimization.guided_search import run_guided_search
from protonbs.text.optimization.verification import compute_entailment


def get_prompts(llm):
    return [request.messages[-1]["content"] for request in llm.requests]


def test_prototypes_are_distinct_sentences_in_use(text_classifier, make_fake_llm, train):
    llm = make_fake_llm(structured=True)
    prototypes = text_classifier.set_params(llm=llm, rounds=1).rewrite(train.text, train.label, "guided").prototypes_
    model = text_classifier.model_
    assert prototypes.text.is_unique and not any(map(find_form_error, prototypes.text))
    assert (prototypes.share > 0).all() and set(text_classifier.trace_.text) == set(prototypes.text)
    assert len(llm.requests) == 12
    np.testing.assert_allclose(model.compute_similarity(list(prototypes.text)).diagonal().cpu(), 1, atol=1e-4)


@pytest.mark.parametrize(
    ("reply", "is_accepted"),
    [
        ("My parcel is late.", True),
        ("My parcel came on time.", False),
        ("The parcel that I ordered last week came on time.", False),  # shares six words, so it counts as a copy
    ],
)
def test_generated_text_must_not_contradict_its_passages(make_fake_llm, monkeypatch, recwarn, reply, is_accepted):
    monkeypatch.setattr(verification, "compute_entailment", compute_entailment)
    texts = [
        "Hello, the parcel that I ordered last week is very late and still has not come, so where on earth is it?",
        "You took the money from my card twice.",
    ]
    llm = make_fake_llm(lambda request: [reply if "parcel" in request.messages[-1]["content"] else "Not valid"])
    classifier = TextClassifier(search="guided", llm=llm, rounds=1, epochs=1)
    prototypes = classifier.fit(texts, ["delivery", "billing"]).prototypes_
    assert classifier.usage_.rejected == 2 - is_accepted
    assert (reply in set(prototypes.text)) == is_accepted
    assert any("passed the filters" in str(warning.message) for warning in recwarn) != is_accepted


def test_malformed_texts_are_rejected_and_counted(make_text_classifier, make_fake_llm, train):
    invalid_texts = ["Send my invoice to me@example.com.", "Card card card refund.", "I was charged for the", ""]
    classifier = make_text_classifier(search="guided", llm=make_fake_llm(lambda _: invalid_texts), rounds=1)
    with pytest.warns(UserWarning, match="prototypes are excerpts"):
        usage = classifier.fit(train.text[:60], train.label[:60]).usage_
    assert usage.rejected == 3 * usage.requests and usage.output_tokens == 5 * usage.requests
    assert set(classifier.prototypes_.source) == {"excerpt"}


def test_truncated_samples_are_counted(make_text_classifier, make_fake_llm, train):
    llm = make_fake_llm(lambda request: ["My parcel is lost again."] * (request.samples - (len(llm.requests) <= 3)))
    classifier = make_text_classifier(search="guided", llm=llm, rounds=1)
    assert classifier.fit(train.text[:60], train.label[:60]).usage_.unusable == 3


def test_subset_search_sends_only_its_own_class(text_classifier, make_fake_llm, train):
    context = text_classifier.build_search_context(train.text, train.label)
    llm = make_fake_llm()
    result = run_guided_search(context, CachedLLMClient(llm), rounds=1, prototype_indices=[5, 4])
    assert context.prototype_classes[[5, 4]].tolist() == [2, 2] and len(llm.requests) == 2
    assert all(prompt.startswith(f"Category: {context.class_names[2]}\n") for prompt in get_prompts(llm))
    assert context.predict_classes(context.score_texts(result.texts)[0]).tolist() == [2, 2]
    assert [row["prototype"] for row in result.trace] == [5, 4]


def test_real_llm_generates_a_prototype(text_classifier, train):
    context = text_classifier.build_search_context(train.text, train.label)
    client = CachedLLMClient(TransformersLLM("HuggingFaceTB/SmolLM2-135M-Instruct"))
    result = run_guided_search(context, client, rounds=1, prototype_indices=[4, 5])
    assert client.usage.unusable + client.usage.rejected < client.usage.samples
    assert not any(map(find_form_error, result.texts))


@pytest.mark.parametrize("search", ["guided", "paper"])
def test_total_llm_failure_keeps_trained_network(make_text_classifier, make_fake_llm, train, search):
    classifier = make_text_classifier(search=search, llm=make_fake_llm(lambda _: [""]), prototypes_per_class=1)
    with pytest.raises(LLMError, match="empty, cut off or malformed") as caught:
        classifier.fit(train.text[:60], train.label[:60])
    assert caught.value.classifier is classifier and set(classifier.prototypes_.source) == {"excerpt"}
    learned = classifier.model_.learned_network
    assert (
        classifier.set_params(llm=make_fake_llm())
        .rewrite(train.text[:60], train.label[:60], "guided")
        .model_.learned_network
        is learned
    )


def test_interrupted_search_resumes_from_cache(make_text_classifier, make_fake_llm, train):
    resumed_llm = make_fake_llm()

    def respond_until_interrupted(request):
        if len(interrupted_llm.requests) > 5:
            raise KeyboardInterrupt
        return resumed_llm.respond(request)

    interrupted_llm = make_fake_llm(respond_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        make_text_classifier(search="guided", llm=interrupted_llm, rounds=1).fit(train.text[:60], train.label[:60])
    assert (
        make_text_classifier(search="guided", llm=resumed_llm, rounds=1)
        .fit(train.text[:60], train.label[:60])
        .usage_.cached
        == 5
    )
    assert not set(get_prompts(resumed_llm)) & set(get_prompts(interrupted_llm)[:5])


@pytest.mark.parametrize("invalid_reply", ["upstream overloaded", None])
def test_unparsable_llm_response_is_not_cached(make_text_classifier, make_fake_llm, train, invalid_reply):
    classifier = make_text_classifier(
        search="guided", llm=make_fake_llm(lambda _: [invalid_reply], structured=True), rounds=1
    )
    with pytest.raises(LLMError):
        classifier.fit(train.text[:60], train.label[:60])
    assert classifier.usage_.unusable == classifier.usage_.samples > 0
    usage = classifier.set_params(llm=make_fake_llm(structured=True)).rewrite(train.text[:60], train.label[:60]).usage_
    assert usage.cached == usage.unusable == 0
