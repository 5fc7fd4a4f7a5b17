"""The text paper's checkpoints, judge and subsets."""

import json
import os
import re

import pandas as pd
import pytest
import torch

from protonbs import TextClassifier, load_sample
from protonbs.experiments.datasets import text_subsets
from protonbs.experiments.datasets.text import load_benchmark_split, load_text_dataset
from protonbs.experiments.evaluation import text_training
from protonbs.experiments.evaluation.text_judge import TokenProbabilityJudge, check_judge, create_judge
from protonbs.text.models.encoder import TextEncoder


def test_manuscript_variant_equals_paper_recipe(tiny_encoder, train):
    context, _ = text_training.train_published_network(TextEncoder(tiny_encoder), train, "manuscript", 1, 2, seed=3)
    classifier = TextClassifier(tiny_encoder, 1, "paper", "nearest", epochs=2, random_state=3)
    expected = classifier.fit(train.text, train.label).model_.learned_network
    torch.testing.assert_close(context.network.prototypes, expected.prototypes)


def test_checkpoint_is_reused_unless_corrupt_or_settings_differ(tiny_encoder, train, empty_cache, monkeypatch):
    encoder = TextEncoder(tiny_encoder)
    calls = []
    train_network = text_training.train_network
    monkeypatch.setattr(text_training, "train_network", lambda *args: calls.append(args) or train_network(*args))

    def compute_logits(seed=0):
        context, _ = text_training.train_published_network(encoder, train[:60], "code", 1, 1, seed)
        assert context.network.prototypes.shape[1] == encoder.hidden_size
        return context.dataset.encoded.map_batches(context.network)

    expected = compute_logits()
    assert torch.equal(compute_logits(), expected) and len(calls) == 1
    [path] = empty_cache.rglob("weights.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"\0\0\0\1")
    assert torch.equal(compute_logits(), expected) and len(calls) == 2
    assert not torch.equal(compute_logits(seed=1), expected)


class BiasedJudge(TokenProbabilityJudge):
    """Always answers A, but its log-odds follow the sample's labels with the given `skill`."""

    def __init__(self, skill):
        super().__init__(None, "message")
        self.skill = skill
        self.labels = {" ".join(row.text.split()): row.label for row in load_sample().itertuples()}

    def compute_choice_logits(self, prompt, prefill, choices):
        if len(choices) > 2:
            return self.skill * torch.eye(9)[min(8, len(set(prompt.splitlines()[0].split())) // 8)]
        text, prototype_a, _ = (self.labels[line.partition(": ")[2]] for line in prompt.split("\n\n")[:3])
        return torch.tensor([9.0 + self.skill * (text == prototype_a), 0.0])


def test_both_orders_cancel_position_bias():
    skilled, blind = (check_judge(BiasedJudge(skill), 10, seed=0) for skill in (1, 0))
    assert (skilled["preferred"], skilled["position_a"]) == (100, 100) and skilled["concepts"] >= 90
    assert (blind["preferred"], blind["concepts"]) == (50, 0)


def test_generative_judge_that_always_answers_a_fails_check(make_fake_llm):
    verdict = {"reasoning": "", "concepts_in_a": 2, "concepts_in_b": 2, "more_similar": "A"}
    llm = make_fake_llm(lambda request: [json.dumps(verdict)])
    llm.is_remote = False
    values = check_judge(create_judge(llm, "message", 0), 20, seed=0)
    assert values["position_a"] == 100 and 20 < values["preferred"] < 80 and values["concepts"] == 0


def test_subsets_are_rebuilt_from_shuffled_source(train, tmp_path, monkeypatch):
    monkeypatch.setattr(text_subsets, "get_hash_path", lambda name, split: tmp_path / f"{split}.txt")
    text_subsets.write_row_hashes("sample")
    source = load_sample().sample(frac=1, random_state=0)
    monkeypatch.setattr(text_subsets, "download_all_rows", lambda name: source if name == "imdb" else source[3:])
    with pytest.raises(ValueError, match=r"amazon was not written: \d of \d+ rows"):
        text_subsets.rebuild_subsets(tmp_path / "data", ("amazon", "imdb"))
    monkeypatch.setenv("PROTONBS_DATA", str(tmp_path / "data"))
    assert load_text_dataset("imdb", "train")[:240].equals(train[["text", "label"]])
    assert not (tmp_path / "data" / "text" / "amazon").exists()


@pytest.mark.parametrize("name", text_subsets.SUBSET_NAMES)
def test_committed_hashes_match_data_directory(name):
    hashes = text_subsets.get_hash_path(name, "test").read_text().split()
    assert all(re.fullmatch("[0-9a-f]{10}", value) for value in hashes)
    if not os.environ.get("PROTONBS_DATA"):
        pytest.skip("needs PROTONBS_DATA")
    assert hashes[:200] == list(map(text_subsets.hash_text, load_text_dataset(name, "test").text[:200]))


def test_full_refuses_incomplete_directory(tmp_path, monkeypatch):
    (tmp_path / "text" / "trec").mkdir(parents=True)
    for split in ("train", "test"):
        pd.DataFrame({"text": ["Who?"], "label": ["HUM:ind"]}).to_parquet(
            tmp_path / "text" / "trec" / f"{split}.parquet"
        )
    monkeypatch.setenv("PROTONBS_DATA", str(tmp_path))
    with pytest.raises(ValueError, match="5452"):
        load_benchmark_split("trec", full=True)
