import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import save_tiny_encoder

from protonbs import clear_cache
from protonbs.core.feature_cache import load_or_compute_features
from protonbs.core.files import get_cache_directory
from protonbs.standalone import batch_by_length

LENGTHS = [5, 1, 4, 2, 3, 3]


class FeatureSpy:
    """Computes features that hold their row index, and records the rows."""

    def __init__(self, max_rows=None):
        self.rows = []
        self.max_rows = max_rows

    def __call__(self, indices):
        if len(self.rows) == self.max_rows:
            raise KeyboardInterrupt
        self.rows.extend(indices)
        return torch.cat([torch.full((LENGTHS[index], 2), float(index)) for index in indices])


EXPECTED = FeatureSpy()(range(6)).tolist()


def load_features(compute_batch, model_key="model", row_count=6, **options):
    inputs = [bytes([index]) for index in range(row_count)]
    return load_or_compute_features(model_key, inputs, LENGTHS[:row_count], 2, compute_batch, **options)


def read_values(features):
    states, mask = features.to_padded(torch.device("cpu"))
    return states[mask].tolist()


@given(st.lists(st.integers(1, 40), max_size=50), st.integers(1, 100))
def test_batches_cover_each_row_once_within_the_limit(lengths, max_batch_tokens):
    batches = [batch.tolist() for batch in batch_by_length(lengths, max_batch_tokens)]
    assert sorted(sum(batches, [])) == list(range(len(lengths)))
    assert all(
        len(batch) == 1 or len(batch) * max(lengths[row] for row in batch) <= max_batch_tokens for batch in batches
    )


def test_interrupted_pass_resumes_and_discards_a_partial_batch(empty_cache):
    interrupted, resumed = FeatureSpy(max_rows=2), FeatureSpy()
    with pytest.raises(KeyboardInterrupt):
        load_features(interrupted, max_batch_tokens=5)
    with next(empty_cache.rglob("*.bf16")).open("ab") as file:
        file.write(b"\xff" * 7)
    features = load_features(resumed, max_batch_tokens=5)
    assert sorted(interrupted.rows + resumed.rows) == list(range(6))
    assert read_values(features) == EXPECTED


def test_concurrent_calls_compute_each_row_once(empty_cache):
    spy, barrier = FeatureSpy(), threading.Barrier(2)

    def fill_cache(_):
        barrier.wait()
        return read_values(load_features(spy, max_batch_tokens=5))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(fill_cache, range(2))) == [EXPECTED] * 2
    assert len(spy.rows) == 6


@pytest.mark.parametrize("pattern", ["*.bf16", "*.index"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[:20] + bytes(len(content) - 20),
        lambda content: content[::-1],
        lambda content: content[:9],
    ],
)
@pytest.mark.parametrize("reuse_rows", [False, True])
def test_corrupt_files_are_recomputed_and_repaired(empty_cache, pattern, corrupt, reuse_rows):
    load_features(FeatureSpy(), max_batch_tokens=5)
    path = next(empty_cache.rglob(pattern))
    path.write_bytes(corrupt(path.read_bytes()))
    spies = FeatureSpy(), FeatureSpy()
    for spy in spies:
        assert read_values(load_features(spy, max_batch_tokens=5, reuse_rows=reuse_rows)) == EXPECTED
    assert spies[0].rows and not spies[1].rows


def test_reuse_computes_only_new_rows_of_the_same_model(empty_cache):
    load_features(FeatureSpy(), row_count=4)
    same_model, other_model = FeatureSpy(), FeatureSpy()
    assert read_values(load_features(same_model, reuse_rows=True)) == EXPECTED
    load_features(other_model, "other", reuse_rows=True)
    assert sorted(same_model.rows) == [4, 5] and len(other_model.rows) == 6


def test_unusable_cache_directory_names_the_variable(empty_cache):
    empty_cache.write_text("a file")
    with pytest.raises(OSError, match="PROTONBS_CACHE"):
        load_features(FeatureSpy())


def test_clear_cache_keeps_downloaded_data(empty_cache):
    (get_cache_directory("data") / "birds.txt").touch()
    load_features(FeatureSpy())
    clear_cache()
    assert [path.name for path in empty_cache.rglob("*.*")] == ["birds.txt"]


def test_size_limit_evicts_old_features(empty_cache, monkeypatch):
    monkeypatch.setenv("PROTONBS_CACHE_GB", "100e-9")  # one file has 72 bytes
    first = load_features(FeatureSpy(), "first")
    load_features(FeatureSpy(), "second")
    load_features(FeatureSpy(max_rows=0), "second")
    assert len(list(empty_cache.rglob("*.bf16"))) == 1
    assert read_values(first) == EXPECTED


def test_warm_cache_gives_the_cold_result_and_is_private(make_text_classifier, make_fake_llm, train, empty_cache):
    cold, warm = (
        make_text_classifier(search="guided", llm=make_fake_llm(), rounds=1).fit(train.text, train.label)
        for _ in range(2)
    )
    assert cold.usage_.cached == 0
    assert warm.usage_.cached == warm.usage_.requests == cold.usage_.requests
    assert cold.llm.requests and not warm.llm.requests
    np.testing.assert_array_equal(cold.predict_proba(train.text), warm.predict_proba(train.text))
    assert not any(path.stat().st_mode & 0o077 for path in empty_cache.rglob("*"))


def test_prediction_writes_nothing(text_classifier, held_out, empty_cache):
    text_classifier.predict(held_out.text)
    repr(text_classifier.explain(held_out.text.iloc[0]))
    assert not empty_cache.exists()


def test_cache_key_depends_on_weights_and_tokens(make_text_classifier, train, tmp_path, empty_cache):
    file_counts = []
    for seed, max_length in [(0, 64), (0, 64), (1, 64), (1, 8)]:
        encoder = save_tiny_encoder("bert", tmp_path / "encoder", seed)
        make_text_classifier(encoder=encoder, max_length=max_length).fit(train.text[:20], train.label[:20])
        file_counts.append(len(list(empty_cache.rglob("*.bf16"))))
    assert file_counts == [1, 1, 2, 3]


def test_clear_cache_keeps_other_files(empty_cache):
    load_features(FeatureSpy())
    (empty_cache / "notes.txt").write_text("mine")
    clear_cache()
    assert [path.name for path in empty_cache.rglob("*")] == ["notes.txt"]
