"""vLLM's real configuration, request and result types around a mock engine. `make test-vllm` fetches them."""

import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from protonbs import LLMError
from protonbs.text.llm import CachedLLMClient, Reply, Request
from protonbs.text.llm_parsing import LIST_SCHEMA
from protonbs.text.local_llms import VLLM
from protonbs.text.remote_llms import resolve_llm

outputs = pytest.importorskip("vllm.outputs", reason="run by make test-vllm")
SMALL_LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [{"role": "user", "content": "Hello"}]


def test_requests_and_results_match_vllm_types():
    calls = []

    def chat(messages, sampling_params, **_):
        calls.extend(sampling_params)
        samples = [
            outputs.CompletionOutput(index, text, [1, 2], None, None, finish_reason=reason)
            for index, (text, reason) in enumerate([("whole", "stop"), ("cut o", "length")])
        ]
        return [outputs.RequestOutput("1", None, [5, 6, 7], None, samples, finished=True) for _ in messages]

    llm = resolve_llm("vllm:some/model")
    llm._loaded = SimpleNamespace(chat=chat)
    requests = [
        Request(MESSAGES, 3, 40, samples=2, schema=LIST_SCHEMA),
        Request(MESSAGES, 4, 40, samples=2, temperature=0),
    ]
    assert list(llm.generate(requests)) == [Reply(["whole"], 3, 4)] * 2
    assert (calls[0].n, calls[0].seed, calls[0].max_tokens, calls[0].structured_outputs.json) == (2, 3, 40, LIST_SCHEMA)
    assert calls[1].n == 1 and calls[1].structured_outputs is None


def test_engine_gets_options_and_leaves_random_state(monkeypatch):
    from vllm.utils.torch_utils import set_random_seed

    def create_engine(model, **options):
        set_random_seed(0)
        return SimpleNamespace(model=model, options=options)

    def draw_numbers(callback):
        random.seed(1)
        np.random.seed(1)
        torch.manual_seed(1)
        callback()
        return random.random(), np.random.random(), torch.rand(1).item()

    monkeypatch.setattr("vllm.platforms.current_platform.manual_seed_all", lambda _: None)
    monkeypatch.setitem(vars(pytest.importorskip("vllm")), "LLM", create_engine)
    llm = resolve_llm("vllm:some/model?gpu_memory_utilization=0.5&dtype=half")
    assert draw_numbers(lambda: llm._loaded) == draw_numbers(lambda: None)
    assert llm._loaded.model == "some/model"
    assert llm._loaded.options == {"gpu_memory_utilization": 0.5, "max_model_len": -1, "dtype": "half"}


def test_pickle_holds_no_engine_and_no_token():
    llm = VLLM("some/model", hf_token="secret", dtype="half")
    llm._loaded = lambda: None
    content = pickle.dumps(llm)
    assert b"secret" not in content and pickle.loads(content).engine_options["dtype"] == "half"


def test_unknown_option_fails_probe():
    with pytest.raises(LLMError, match="max_model_length"):
        CachedLLMClient(VLLM(SMALL_LLM, max_model_length=100))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_missing_gpu_fails_probe():
    with pytest.raises(LLMError, match="(?i)device"):
        CachedLLMClient(VLLM(SMALL_LLM))
