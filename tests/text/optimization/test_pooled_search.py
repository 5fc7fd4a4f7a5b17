import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protonbs import TextClassifier
from protonbs.text.llm import CachedLLMClient, LLMError
from protonbs.text.optimization.filters import CandidateFilter
from protonbs.text.optimization.pooled_search import MAX_CHARACTERS, SharedPool, run_pooled_search, splice_texts

SENTENCES = [
    "My zebra is late again today.",
    "Our invoice is wrong as usual.",
    "The walrus app keeps freezing up.",
    "Nobody refunds the purple sandals.",
]


@pytest.fixture(scope="module")
def context(tiny_encoder, train):
    classifier = TextClassifier(tiny_encoder, 1, "paper", "nearest", epochs=1).fit(train.text, train.label)
    return classifier.build_search_context(train.text, train.label)


def search_with_nll(context, make_fake_llm, compute_rate):
    llm = make_fake_llm(lambda request: [json.dumps(SENTENCES)])
    if compute_rate:
        llm.compute_nll = lambda texts, *arguments: ([compute_rate(text) * len(text) for text in texts], 0)
    return run_pooled_search(context, CachedLLMClient(llm), rounds=2, allow_pii=True), llm


def is_spliced(text):
    return any(f"{sentence.strip()}." not in SENTENCES for sentence in text.split(".")[:-1]) or text[-1] != "."


@given(*[st.lists(st.sampled_from("abcd"), min_size=1, max_size=6)] * 2)
def test_splice_has_only_bigrams_of_its_parents(first, second):
    bigrams = {pair for words in (first, second) for pair in zip(words, words[1:], strict=False)}
    for words in map(str.split, splice_texts(" ".join(first), " ".join(second))):
        assert set(zip(words, words[1:], strict=False)) <= bigrams and (words[0], words[-1]) == (first[0], second[-1])


def test_recombination_improves_on_generated_texts_without_copying(context, make_fake_llm):
    result, llm = search_with_nll(context, make_fake_llm, lambda text: 1.0)
    curves = np.array([step["similarity"] for step in result.trace]).reshape(2, -1)
    best_generated = context.score_texts(SENTENCES)[0].amax(0).numpy()
    assert len(llm.requests) == 2 * len(result.texts) and any(map(is_spliced, result.texts))
    assert (np.diff([best_generated, *curves], axis=0) > -1e-5).all() and (curves[1] > best_generated + 1e-4).any()
    distances = 1 - context.score_texts(result.texts)[0].diagonal().numpy()
    assert (0.9 * distances <= 1 - curves[1] + 1e-5).all()
    assert "copied" not in map(CandidateFilter(context.texts).find_rejection_reason, result.texts)
    assert max(map(len, result.texts)) <= MAX_CHARACTERS


def test_unlikely_splices_are_rejected(context, make_fake_llm):
    def compute_rate(text):
        return 1.0 if not is_spliced(text) or any(text in row for row in context.texts) else 2.0

    assert not any(map(is_spliced, search_with_nll(context, make_fake_llm, compute_rate)[0].texts))


def test_back_end_without_likelihoods_gets_no_splices(context, make_fake_llm):
    assert not any(map(is_spliced, search_with_nll(context, make_fake_llm, None)[0].texts))


def test_copying_llm_gives_excerpts_and_unusable_llm_raises(context, make_fake_llm):
    copying = make_fake_llm(lambda request: [json.dumps(context.texts[:3])])
    result = run_pooled_search(context, CachedLLMClient(copying), prototype_indices=[4, 1], allow_pii=True)
    assert result.sources == ["excerpt"] * 2 and [step["prototype"] for step in result.trace] == [4, 1] * 5
    silent = make_fake_llm(lambda request: [""])
    silent.name = "silent"  # so that it does not answer from the other's cache
    with pytest.raises(LLMError):
        run_pooled_search(context, CachedLLMClient(silent), allow_pii=True)


def test_prototype_that_matches_its_best_excerpt_stops_after_two_rounds(context, make_fake_llm, monkeypatch):
    monkeypatch.setattr(SharedPool, "is_eligible", lambda pool, text: True)
    sentences = re.split(r"(?<=[.!?])\s+", " ".join(context.texts))
    best_excerpts = [context.texts[row] for row in context.similarity[:, 0].topk(10).indices] + sentences
    llm = make_fake_llm(lambda request: [json.dumps(best_excerpts)])
    run_pooled_search(context, CachedLLMClient(llm), prototype_indices=[0], allow_pii=True)
    assert len(llm.requests) == 2
