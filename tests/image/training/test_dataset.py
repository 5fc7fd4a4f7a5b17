import pytest
import torch
from tiny_models import save_tiny_backbone

from protonbs.image.models.backbone import Backbone
from protonbs.image.training.dataset import ImageCollection


@pytest.mark.parametrize(("architecture", "grid_size"), [("resnet", 7), ("dinov2", 7), ("vit", 14)])
def test_cached_features_equal_live_features(architecture, grid_size, shapes, tmp_path):
    collection = ImageCollection.from_images(list(shapes.picture[[3, 1, 3, 2]]))
    rows = torch.tensor([6, 0, 3, 5])
    for seed in range(2):  # the same directory, with different weights
        backbone = Backbone(str(save_tiny_backbone(architecture, tmp_path, seed)))
        cached = collection.create_cached_reader(backbone, copies=2)(rows)
        live = collection.create_live_reader(backbone, copies=2)(rows)
        assert cached.shape == (4, 1 + grid_size**2, 16)
        torch.testing.assert_close(cached.float(), live, rtol=0.01, atol=1e-4)
