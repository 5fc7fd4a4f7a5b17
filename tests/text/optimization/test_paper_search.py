import json
import re

import numpy as np

from protonbs.text.llm import CachedLLMClient
from protonbs.text.optimization.paper_search import run_paper_search


def get_prompts(llm):
    return [request.messages[-1]["content"] for request in llm.requests]


def respond_with_neighbor_fragments(request):
    """A list of guesses for the paper's prompts, cut from the examples that they quote."""
    neighbors = json.loads(re.findall(r"^\[.*\]$", request.messages[0]["content"], re.MULTILINE)[-1])
    return [json.dumps([" ".join(text.split()[start:][:6]) for text in neighbors for start in (0, 3)])]


def test_three_calls_per_round_and_monotonic_scores(classifiers_by_recipe, make_fake_llm, train):
    llm = make_fake_llm(respond_with_neighbor_fragments)
    context = classifiers_by_recipe["paper"].build_search_context(train.text, train.label)
    result = run_paper_search(context, CachedLLMClient(llm), rounds=2, allow_pii=True)
    scores = np.array([row["similarity"] for row in result.trace]).reshape(3, 12)
    assert len(llm.requests) == len({request.seed for request in llm.requests}) == 12 * 3 * 3
    assert (np.diff(scores, axis=0) >= 0).all() and (scores[2] > scores[0]).any()
    np.testing.assert_allclose(context.score_texts(result.texts)[0].diagonal(), scores[2], atol=1e-4)
    assert all(result.trace[0]["text"] in prompt for prompt in get_prompts(llm)[36:39])


def test_prototype_stops_at_stop_similarity(classifiers_by_recipe, make_fake_llm, train):
    context = classifiers_by_recipe["paper"].build_search_context(train.text, train.label)
    first = [
        row["similarity"]
        for row in run_paper_search(
            context, CachedLLMClient(make_fake_llm(respond_with_neighbor_fragments)), 0, allow_pii=True
        ).trace
    ]
    client = CachedLLMClient(make_fake_llm(respond_with_neighbor_fragments))
    run_paper_search(context, client, rounds=1, stop_similarity=float(np.median(first)), allow_pii=True)
    assert client.usage.requests == 36 + 18


def test_controls_differ_only_in_feedback(classifiers_by_recipe, make_fake_llm, train):
    context = classifiers_by_recipe["paper"].build_search_context(train.text, train.label)
    sent_prompts = {}
    result = {}
    for feedback in ("scores", "shuffled", "none"):
        llm = make_fake_llm(respond_with_neighbor_fragments)
        llm.name = feedback  # so that none answers from another's cache
        result[feedback] = run_paper_search(
            context, CachedLLMClient(llm), 1, prototype_indices=[7, 2], feedback=feedback, allow_pii=True
        )
        sent_prompts[feedback] = get_prompts(llm)
    assert (
        sent_prompts["scores"][:6] == sent_prompts["shuffled"][:6] == sent_prompts["none"][:6]
        and len(sent_prompts["none"]) == 12
    )
    assert not any("scores" in prompt for prompt in sent_prompts["none"])
    for true, shuffled in zip(sent_prompts["scores"][6:], sent_prompts["shuffled"][6:], strict=True):
        assert true != shuffled and sorted(true) == sorted(shuffled)
    unrestricted = run_paper_search(
        context, CachedLLMClient(make_fake_llm(respond_with_neighbor_fragments)), 1, allow_pii=True
    )
    assert result["scores"].texts == [unrestricted.texts[7], unrestricted.texts[2]]
