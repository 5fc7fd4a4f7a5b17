import pytest
from tiny_models import save_tiny_backbone

from protonbs import ImageClassifier, make_shapes
from protonbs.image.models.backbone import Backbone
from protonbs.image.training.paper_recipe import PAPER_METHODS, build_backbone_groups
from protonbs.standalone import Crop


def crop_to_boxes(rows):
    return [Crop(row.picture, row.box) for row in rows.itertuples()]


@pytest.mark.parametrize("method", ["pool", "protopnet", "tree"])
def test_paper_recipe_generalizes_to_held_out_images(method, shapes):
    # Cropped as in the papers. On 32 uncropped images without augmentation, all three score near chance.
    classifier = ImageClassifier("microsoft/resnet-50", "paper", method, copies=0, epochs=45, batch_size=8)
    classifier.fit(crop_to_boxes(shapes), shapes.label)
    held_out = make_shapes(16, seed=1)
    assert classifier.score(crop_to_boxes(held_out), held_out.label) > 0.5  # chance is 0.25
    assert method != "pool" or classifier.history_.live_latents.max() > 0


@pytest.mark.parametrize("architecture", ["resnet", "dinov2"])
def test_only_the_tree_trains_the_last_block_from_the_start(architecture, tmp_path):
    backbone = Backbone(str(save_tiny_backbone(architecture, tmp_path)))
    encoder = backbone.model.encoder
    last_block = encoder.stages[-1].layers[-1] if architecture == "resnet" else encoder.layer[-1]
    [warmup_group], joint_groups = build_backbone_groups(backbone, PAPER_METHODS["tree"])
    assert set(warmup_group["params"]) == set(last_block.parameters())
    assert [group["lr"] for group in joint_groups] == [1e-3, 1e-5]
    assert sum(len(group["params"]) for group in joint_groups) == len(list(backbone.parameters()))
    assert build_backbone_groups(backbone, PAPER_METHODS["pool"])[0] == []


def test_fine_tuning_learns_with_mixup_and_keeps_prototypes_exact(shapes, tmp_path):
    backbone = save_tiny_backbone("dinov2", tmp_path)
    classifier = ImageClassifier(backbone, "paper", fine_tune=True, epochs=24, batch_size=8, copies=0)
    images = crop_to_boxes(shapes)
    classifier.fit(images, shapes.label)
    held_out = make_shapes(16, seed=1)
    assert classifier.score(crop_to_boxes(held_out), held_out.label) > 0.5  # chance is 0.25
    source_rows = classifier.prototypes_.row
    assert classifier.transform(images)[source_rows, range(len(source_rows))].min() > 9  # the maximum is 9.21
