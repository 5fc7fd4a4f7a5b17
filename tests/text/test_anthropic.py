"""Anthropic's real client, with its HTTP transport replaced."""

import json
import pickle
from typing import get_args

import anthropic
import httpx2
import pytest
from anthropic.resources.messages.messages import DEPRECATED_MODELS
from pydantic import TypeAdapter
from sklearn.base import clone

from protonbs import LLMError, TextClassifier
from protonbs.experiments.presets import list_paper_runs
from protonbs.text.llm import CachedLLMClient, Request
from protonbs.text.llm_parsing import LIST_SCHEMA, parse_list
from protonbs.text.remote_llms import AnthropicLLM

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "List two things."}]


def make_claude(respond, **options):
    client = httpx2.Client(transport=httpx2.MockTransport(respond))
    return AnthropicLLM(
        "claude-test", workers=1, api_key="secret", base_url="http://127.0.0.1", http_client=client, **options
    )


def make_response(stop_reason):
    content = [
        {"type": "thinking", "thinking": '["no"]', "signature": ""},
        {"type": "text", "text": '{"texts": ["a", "b"]}'},
    ]
    body = anthropic.types.Message(
        id="1",
        type="message",
        role="assistant",
        model="claude-test",
        content=content,
        stop_reason=stop_reason,
        usage={"input_tokens": 7, "output_tokens": 3},
    )
    return httpx2.Response(200, json=body.to_dict())


def test_requests_and_responses_match_client_types(empty_cache):
    sent = []
    stop_reasons = iter(["end_turn", "end_turn", "max_tokens", "refusal"])  # the first is for the probe
    client = CachedLLMClient(
        make_claude(
            lambda request: sent.append(json.loads(request.content)) or make_response(next(stop_reasons)),
            reasoning_effort="low",
            request_options={"service_tier": "standard_only"},
        )
    )
    assert client.query([Request(MESSAGES, 0, 50, samples=3, schema=LIST_SCHEMA)], parse_list) == [[["a", "b"]]]
    assert (client.usage.unusable, client.usage.prompt_tokens, client.usage.output_tokens) == (2, 21, 9)
    assert sent[1]["system"] == "Be brief." and sent[1]["messages"] == MESSAGES[1:]
    checked = TypeAdapter(anthropic.types.OutputConfigParam).validate_python(sent[1]["output_config"])
    assert checked["format"]["schema"] == LIST_SCHEMA and checked["effort"] == "low"
    assert sent[1]["service_tier"] == "standard_only"


def test_authentication_error_is_reported(empty_cache):
    refusal = {"type": "error", "error": {"type": "authentication_error", "message": "invalid x-api-key"}}
    with pytest.raises(LLMError, match="claude-test.*invalid x-api-key"):
        CachedLLMClient(make_claude(lambda _: httpx2.Response(401, json=refusal)))


def test_classifier_with_remote_llm_can_be_cloned_and_pickled():
    llm = make_claude(lambda _: make_response("end_turn"))
    assert clone(TextClassifier(llm=llm)).llm is llm
    content = pickle.dumps(TextClassifier(llm=llm))
    assert b"secret" not in content and pickle.loads(content).llm.client.base_url == llm.client.base_url


def test_truncated_reasoning_raises_token_limit():
    def respond(request):
        response = make_response("end_turn").json()
        if json.loads(request.content)["max_tokens"] < 25_000:
            response |= {"content": response["content"][:1], "stop_reason": "max_tokens"}
        return httpx2.Response(200, json=response)

    [reply] = make_claude(respond).generate([Request(MESSAGES, 0, 50)])
    assert reply.texts == ['{"texts": ["a", "b"]}'] and reply.output_tokens == 6


def test_paper_preset_judge_is_a_current_model():
    judges = {run.parameters.get("judge") for run in list_paper_runs()} - {None}
    current_models = set(get_args(get_args(anthropic.types.Model)[0])) - set(DEPRECATED_MODELS)
    assert judges and judges <= {f"anthropic:{model}" for model in current_models}
