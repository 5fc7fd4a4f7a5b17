import os

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel, ResNetConfig, ResNetModel

from protonbs.image.models.backbone import Backbone


def convert_to_bbn_key(key):
    """The inverse of `translate_key`, written independently."""
    key = key.replace("embedder.embedder.convolution", "conv1").replace("embedder.embedder.normalization", "bn1")
    for index in range(4):
        key = key.replace(f"encoder.stages.{index}.layers", f"layer{index + 1}")
        key = key.replace(f"layer.{index}.convolution", f"conv{index + 1}")
        key = key.replace(f"layer.{index}.normalization", f"bn{index + 1}")
    key = key.replace("shortcut.convolution", "downsample.0").replace("shortcut.normalization", "downsample.1")
    return "module.backbone." + key.replace("layer4.2", "cb_block")


class PickledCall:
    def __reduce__(self):
        return os.getcwd, ()


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip format", "format before PyTorch 1.6"])
def test_bbn_checkpoint_is_loaded_and_invalid_ones_are_rejected(tmp_path, is_zip):
    expected = ResNetModel(ResNetConfig()).state_dict()
    weights = {convert_to_bbn_key(key): value for key, value in expected.items()}
    weights |= {key.replace("cb_block", "rb_block"): 0 * value for key, value in weights.items() if "cb_" in key}
    checkpoint = {"state_dict": weights, "best_result": np.float64(0.6)}
    torch.save(checkpoint, tmp_path / "inat.pth", _use_new_zipfile_serialization=is_zip)
    loaded = Backbone(str(tmp_path / "inat.pth")).model.state_dict()
    assert all(torch.equal(loaded[key], value) for key, value in expected.items())
    for content, message in [({"conv1.weight": torch.zeros(64, 3, 7, 7)}, "lacks"), (PickledCall(), "only weights")]:
        torch.save(content, tmp_path / "invalid.pth", _use_new_zipfile_serialization=is_zip)
        with pytest.raises(ValueError, match=message):
            Backbone(str(tmp_path / "invalid.pth"))


def test_text_encoder_is_rejected(tiny_encoder):
    with pytest.raises(ValueError, match="not a model of images"):
        Backbone(str(tiny_encoder))


TINY_TRANSFORMER = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 16}


@pytest.mark.parametrize(
    ("architecture", "sizes", "has_class_token"),
    [
        ("swin", {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4}, False),
        ("siglip_vision_model", TINY_TRANSFORMER, False),
        ("vit_mae", TINY_TRANSFORMER, True),
    ],
)
def test_patches_are_in_grid_order_and_no_patch_is_the_global_vector(architecture, sizes, has_class_token, tmp_path):
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(architecture, **sizes)).save_pretrained(tmp_path)
    backbone = Backbone(str(tmp_path))
    pixels = torch.full((2, 3, 224, 224), 0.5)
    pixels[1, :, :16, -16:] = torch.rand(3, 16, 16)
    features = backbone(pixels)
    assert (features[0] - features[1])[1:].norm(dim=1).argmax() == backbone.grid_size - 1
    assert torch.equal(features, backbone(pixels))
    assert torch.allclose(features[:, 0], features[:, 1:].mean(1)) != has_class_token
