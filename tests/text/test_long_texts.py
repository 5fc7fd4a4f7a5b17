import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from protonbs import load
from protonbs.standalone import split_passages, split_windows
from protonbs.text.models.encoder import TextEncoder

FILLER = "Hello again, I hope that you are all keeping well this week. " * 20


@given(st.integers(1, 3000), st.integers(1, 300))
def test_windows_cover_every_token(token_count, max_length):
    windows = split_windows(token_count, max_length)
    assert set(windows.flat) == set(range(token_count))
    assert windows.shape[1] <= max_length and windows.size < token_count + len(windows)


def test_cached_windows_match_direct_ones(tiny_encoder):
    encoder = TextEncoder(tiny_encoder, max_length=None)
    texts = [FILLER + "late parcel", "card", FILLER[:700]]
    individual = torch.cat([encoder.map_batches(encoder.embed_pretrained, [text]) for text in texts])
    torch.testing.assert_close(encoder.map_batches(encoder.embed_pretrained, texts), individual, atol=1e-4, rtol=0)
    cached = encoder.encode_cached(texts)
    torch.testing.assert_close(cached.map_batches(encoder.embed_pretrained), individual, atol=0.02, rtol=0)
    assert len(cached[torch.tensor([0])].to_batch(max_windows=2).ids) == 2


def test_batch_size_is_independent_of_text_count(tiny_encoder):
    encoder = TextEncoder(tiny_encoder, max_length=None)
    token_counts = encoder.map_batches(
        lambda tokens: torch.full((len(tokens.pooling),), tokens.ids.numel()), [FILLER * 10] * 8
    )
    assert token_counts.max() == encoder.tokenize([FILLER * 10])[0].numel()


def test_end_of_long_text_decides_and_is_shown(text_classifier, tmp_path):
    text_classifier.save(tmp_path / "model")
    classifier = load(tmp_path / "model")
    for sentence, label in [("You charged my card twice. ", "billing"), ("My parcel never arrived. ", "delivery")]:
        text = FILLER + sentence * 70
        explanation = classifier.explain(text)
        assert explanation.label == label
        assert explanation.probability == pytest.approx(classifier.predict_proba([text]).max(), abs=1e-4)
        assert sentence in explanation.passage and explanation.passage_span[0] > len(FILLER) / 2
    assert all(text[word.start : word.end] == word.word for word in explanation.words.itertuples())
    assert "deciding passage" in repr(explanation)


def test_short_ending_outweighs_long_filler(text_classifier):
    filler = "We have known your shop for a long while, and we took some days before sending this letter. " * 20
    endings = [
        "My credit card was billed two times for a single invoice.",
        "The courier has still not brought my parcel.",
    ]
    assert list(text_classifier.predict([filler + ending for ending in endings])) == ["billing", "delivery"]
    assert endings[1] in text_classifier.explain(filler + endings[1]).passage


@given(st.text("ab .\n。", max_size=80), st.integers(2, 20))
def test_passages_cover_every_visible_character(text, max_characters):
    passages = [text[start:end] for start, end in split_passages(text, max_characters)]
    assert "".join("".join(passages).split()) == "".join(text.split())
    assert all(len(passage) <= max_characters for passage in passages)


def test_paper_recipe_truncates(classifiers_by_recipe):
    first, second = classifiers_by_recipe["paper"].predict_proba([FILLER + "card", FILLER + "parcel"])
    np.testing.assert_allclose(first, second, atol=1e-6)
