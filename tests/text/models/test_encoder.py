import pickle

import numpy as np
import pytest
import torch
from tiny_models import save_tiny_encoder

from protonbs import TextClassifier, load
from protonbs.text.models.encoder import TextEncoder
from protonbs.text.models.transformer_layers import FirstTokenLayer, SingleQueryLayer, create_last_layer, find_layers

BERT_LIKE = ["bert", "roberta", "electra", "xlm-roberta"]


OTHER_ARCHITECTURES = ["mpnet", "modernbert", "distilbert", "deberta-v2", "albert"]


TEXTS = ["my card was charged twice for one order last week", "late parcel", "the app keeps crashing"]


@pytest.fixture(scope="module", params=BERT_LIKE + OTHER_ARCHITECTURES)
def directory(request, tmp_path_factory):
    return save_tiny_encoder(request.param, tmp_path_factory.mktemp(request.param))


def test_last_layers_match_reference_forward_pass(directory):
    encoder = TextEncoder(directory)
    individual = [encoder.tokenizer(text, return_tensors="pt").input_ids.to(encoder.device) for text in TEXTS]
    expected = torch.cat([encoder.model(ids).last_hidden_state[:, 0] for ids in individual])
    tokens = encoder.encode_batch(encoder.tokenize(TEXTS))
    assert isinstance(create_last_layer(encoder.model), SingleQueryLayer) == (
        encoder.model.config.model_type in BERT_LIKE
    )
    for layer in (create_last_layer(encoder.model), FirstTokenLayer(encoder.model)):
        torch.testing.assert_close(layer(tokens.states, tokens.mask), expected, atol=1e-4, rtol=0)


def test_single_query_layer_matches_gradients(tiny_encoder):
    encoder = TextEncoder(tiny_encoder)
    tokens = encoder.encode_batch(encoder.tokenize(TEXTS))
    single_query = SingleQueryLayer(encoder.model)
    general = FirstTokenLayer(encoder.model)
    for layer in (single_query, general):
        layer(tokens.states, tokens.mask).sin().sum().backward()
    for actual, expected in zip(
        single_query.layer.parameters(), find_layers(general.model)[-1].parameters(), strict=True
    ):
        torch.testing.assert_close(
            actual.grad if actual.requires_grad else 0 * actual, expected.grad, atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("architecture", ["mpnet", "modernbert"])
def test_folded_layer_matches_gradients_and_parameter_names(architecture, tmp_path):
    encoder = TextEncoder(save_tiny_encoder(architecture, tmp_path))
    tokens = encoder.encode_batch(encoder.tokenize(TEXTS))
    layers = create_last_layer(encoder.model), FirstTokenLayer(encoder.model)
    for layer in layers:
        layer(tokens.states, tokens.mask, tokens.compute_mean_state()).sin().sum().backward()
    actual, expected = (
        {name: 0 * weight if weight.grad is None else weight.grad for name, weight in layer.named_parameters()}
        for layer in layers
    )
    assert type(layers[0]) is not FirstTokenLayer
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_only_last_layer_trains_and_model_reloads(directory, recipe, train, tmp_path):
    classifier = TextClassifier(directory, recipe=recipe, search="nearest", epochs=1).fit(
        train.text[:60], train.label[:60]
    )
    fresh = TextEncoder(directory)
    model = classifier.model_
    torch.testing.assert_close(
        model.encoder.map_batches(model.encoder.embed_mean_pooled, TEXTS),
        fresh.map_batches(fresh.embed_mean_pooled, TEXTS),
    )
    tokens = fresh.encode_batch(fresh.tokenize(TEXTS))
    assert not torch.allclose(
        model.network.embedder.last_layer(tokens.states, tokens.mask),
        create_last_layer(fresh.model)(tokens.states, tokens.mask),
    )
    classifier.save(tmp_path / "model")
    np.testing.assert_allclose(
        load(tmp_path / "model").predict_proba(TEXTS), classifier.predict_proba(TEXTS), atol=1e-6
    )


def test_input_is_truncated_to_position_limit(directory):
    encoder = TextEncoder(directory, max_length=4096)
    assert encoder.max_length <= 130
    assert encoder.map_batches(encoder.embed_pretrained, ["parcel " * 500]).isfinite().all()


def test_bfloat16_is_close_to_float32(text_classifier, held_out, tmp_path, monkeypatch):
    text_classifier.save(tmp_path / "model")
    monkeypatch.setenv("PROTONBS_PRECISION", "bf16")
    bfloat16_classifier = load(tmp_path / "model")
    texts = held_out.text[:40]
    assert bfloat16_classifier.model_.encoder.dtype == torch.bfloat16
    np.testing.assert_allclose(
        bfloat16_classifier.predict_proba(texts), text_classifier.predict_proba(texts), atol=0.02
    )


def test_directory_without_model_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="Cannot load the encoder"):
        TextEncoder(str(tmp_path))


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_mixed_precision_training(directory, recipe, train, monkeypatch):
    def fit_classifier(precision):
        monkeypatch.setenv("PROTONBS_PRECISION", precision)
        return TextClassifier(directory, recipe=recipe, search="nearest", epochs=1).fit(
            train.text[:60], train.label[:60]
        )

    mixed, exact = map(fit_classifier, ("bf16", "fp32"))
    assert {weight.dtype for weight in mixed.model_.network.parameters()} == {torch.float32}
    np.testing.assert_allclose(mixed.history_.loss, exact.history_.loss, rtol=0.1)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_packed_weights_can_be_pickled(directory, precision, monkeypatch):
    monkeypatch.setenv("PROTONBS_PRECISION", precision)
    encoder = TextEncoder(directory)
    tokens = encoder.encode_batch(encoder.tokenize(TEXTS))
    assert torch.equal(
        pickle.loads(pickle.dumps(encoder.frozen_layers))(tokens.ids, tokens.mask).float(), tokens.states
    )


def test_unpacked_frozen_layers_match_packed(directory, monkeypatch):
    packed = TextEncoder(directory)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    unpacked = TextEncoder(directory)
    ids = packed.tokenize(TEXTS)
    assert not any(getattr(module, "is_packed", False) for module in unpacked.frozen_layers.modules())
    torch.testing.assert_close(unpacked.encode_batch(ids).states, packed.encode_batch(ids).states, atol=1e-4, rtol=0)


def test_bfloat16_prediction_ignores_padding(text_classifier, held_out, tmp_path, monkeypatch):
    text_classifier.save(tmp_path / "model")
    monkeypatch.setenv("PROTONBS_PRECISION", "bf16")
    bfloat16_classifier = load(tmp_path / "model")
    texts = list(held_out.text[:10])
    individual = [bfloat16_classifier.explain(text).probability for text in texts]
    np.testing.assert_allclose(
        bfloat16_classifier.predict_proba([*texts, "parcel " * 70])[:10].max(1), individual, atol=0.02
    )
