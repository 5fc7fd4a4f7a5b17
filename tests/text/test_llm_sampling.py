import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from protonbs.text.llm import Request
from protonbs.text.llm_sampling import (
    FlatKVCache,
    SplitKVCache,
    count_shared_tokens,
    enable_tree_attention,
    prefill_prefix,
    sample_tree,
)

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.5}


@pytest.mark.parametrize("cache_class", [SplitKVCache, FlatKVCache])
@pytest.mark.parametrize("architecture", ["llama", "mistral", "qwen2", "qwen3", "smollm3"])
def test_samples_attend_only_to_their_own_tokens(architecture, cache_class, monkeypatch):
    monkeypatch.setattr("protonbs.text.llm_sampling._create_cache", lambda model, *arguments: cache_class(*arguments))
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        architecture,
        **SIZES,
        vocab_size=60,
        intermediate_size=48,
        num_key_value_heads=2,
        sliding_window=None,
        pad_token_id=None,
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    prompts = [[5, 6, 7, 8], [5, 6, 30]]
    stop_ids = list(range(50, 60))
    assert enable_tree_attention(model)
    requests = [Request([], seed, max_tokens=8, samples=5, top_p=0.6) for seed in range(2)]
    outputs = sample_tree(
        model, prefill_prefix(model, prompts[0][: count_shared_tokens(prompts)]), prompts, requests, stop_ids
    )
    assert outputs[1:] == sample_tree(model, prefill_prefix(model, []), prompts[1:], requests[1:], stop_ids)

    model.set_attn_implementation("sdpa")
    for prompt, samples in zip(prompts, outputs, strict=True):
        assert len(set(map(tuple, samples))) > 1
        for sample in samples:
            probabilities = model(torch.tensor([prompt + sample])).logits[0, len(prompt) - 1 : -1].softmax(1)
            likelier = probabilities * (probabilities > probabilities[range(len(sample)), sample][:, None])
            assert likelier.sum(1).max() < 0.601  # every token lies in the nucleus of its own context


@pytest.mark.parametrize("cache_class", [SplitKVCache, FlatKVCache])
def test_consecutive_prompts_compute_their_common_start_once(cache_class, monkeypatch):
    monkeypatch.setattr("protonbs.text.llm_sampling._create_cache", lambda model, *arguments: cache_class(*arguments))
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model("llama", **SIZES, vocab_size=60, intermediate_size=48)
    )
    assert enable_tree_attention(model.eval())
    first, second = ([5, 6, *torch.randint(60, (40,)).tolist()] for _ in range(2))
    prompts = [first + [1, 2], first + [3], [5, 6, 7], second + [4], second + [8, 9, 10], second + [4]]
    requests = [Request([], seed, max_tokens=5, samples=2) for seed in range(len(prompts))]
    prefix_cache = prefill_prefix(model, [5, 6])
    expected = [
        sample_tree(model, prefix_cache, [prompt], [request], [60])[0]
        for prompt, request in zip(prompts, requests, strict=True)
    ]
    token_counts = []
    model.get_input_embeddings().register_forward_hook(
        lambda module, args, output: token_counts.append(output.shape[1])
    )
    assert sample_tree(model, prefix_cache, prompts, requests, [60]) == expected
    assert token_counts[:2] == [42 + 1 + 41, 1 + 3 + 1]
