import json

import numpy as np
import pytest

from protonbs import LLMError, TextClassifier
from protonbs.text.llm import CachedLLMClient, Reply, Request, Usage

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
REQUESTS = [Request(MESSAGES, seed, max_tokens=5) for seed in range(2)]


class MinimalLLM:
    """The documented back end, with only `name` and `generate`."""

    name = "minimal"

    def __init__(self, respond=lambda request: Reply([f"reply {request.seed}"], np.int64(2), 1)):
        self.respond = respond
        self.requests = []

    def generate(self, requests):
        self.requests += requests
        return map(self.respond, requests)


def test_custom_backend_is_probed_once_and_remote_by_default(empty_cache):
    llm = MinimalLLM()
    client = CachedLLMClient(llm)
    assert len(llm.requests) == 1 and client.usage == Usage() and client.is_remote
    assert client.query(REQUESTS, str) == [["reply 0"], ["reply 1"]] and llm.requests[1:] == REQUESTS
    llm.is_remote = False
    assert not CachedLLMClient(llm).is_remote


@pytest.mark.parametrize(
    ("respond", "message"),
    [(lambda _: 1 / 0, "ZeroDivisionError"), (lambda _: "text", "Reply objects"), (lambda _: Reply("text"), "a list")],
)
def test_broken_backend_fails_before_training(tmp_path, respond, message):
    with pytest.raises(LLMError, match=message):
        TextClassifier(encoder=tmp_path, llm=MinimalLLM(respond)).fit(["a", "b"], [0, 1])


def test_rejected_system_message_is_merged(empty_cache):
    def echo_user_message(request):
        if request.messages[0]["role"] == "system":
            raise ValueError("System role not supported")
        return Reply([request.messages[0]["content"]])

    assert CachedLLMClient(MinimalLLM(echo_user_message)).query(REQUESTS[:1], str) == [["Be brief.\n\nHello"]]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content, _: content[: len(content) // 2],
        lambda content, _: bytes(len(content)),
        lambda content, _: content.replace(b"reply", b"rep1y"),
        lambda _, other_content: other_content,
        lambda *_: b"\xff\xfe\xfd",
        lambda *_: b"[1, 2]",
        lambda *_: b'{"texts": "abc"}',
        lambda content, _: json.dumps(json.loads(content) | {"value": {"texts": 3}}).encode(),
    ],
)
def test_corrupt_cache_entry_is_requested_again(empty_cache, corrupt):
    expected = CachedLLMClient(MinimalLLM()).query(REQUESTS, str)
    path, other_path = empty_cache.glob("*/replies/*")
    path.write_bytes(corrupt(path.read_bytes(), other_path.read_bytes()))
    for cached_count in (1, 2):
        client = CachedLLMClient(MinimalLLM())
        assert client.query(REQUESTS, str) == expected and client.usage.cached == cached_count


def test_corrupt_nll_entry_is_computed_again(empty_cache):
    llm = MinimalLLM()
    llm.compute_nll = lambda texts, prefix: ([1.25] * len(texts), 4)
    client = CachedLLMClient(llm)
    client.compute_nll(["a"])
    [path] = empty_cache.glob("*/replies/*")
    path.write_text(path.read_text().replace("1.25", "7.25"))
    assert client.compute_nll(["a"]) == [1.25]
    llm.compute_nll = None
    assert client.compute_nll(["a"]) == [1.25]
