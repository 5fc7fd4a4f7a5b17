from concurrent.futures import ThreadPoolExecutor

from tiny_models import save_tiny_encoder
from transformers import PreTrainedModel

from protonbs.text.models.encoder import TextEncoder


def test_concurrent_loading_leaves_transformers_unpatched(tmp_path, monkeypatch):
    tie_weights = PreTrainedModel.tie_weights
    monkeypatch.setattr(PreTrainedModel, "tie_weights", tie_weights)  # a failure must not affect later tests
    directory = save_tiny_encoder("bert", tmp_path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(TextEncoder, [directory] * 24))
    assert PreTrainedModel.tie_weights is tie_weights
