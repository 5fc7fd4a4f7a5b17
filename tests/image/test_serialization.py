import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from tiny_models import save_tiny_backbone

from protonbs import load


def test_saved_model_neither_needs_nor_names_its_training_files(make_image_classifier, shapes, tmp_path):
    directory = save_tiny_backbone("dinov2", tmp_path / "private")
    paths = [directory / f"secret{row}.png" for row in range(12)]
    for path, image in zip(paths, shapes.picture, strict=False):
        image.save(path)
    classifier = make_image_classifier(backbone=directory).fit(paths, shapes.label[:12])
    expected = classifier.explain(paths[0])._repr_html_()
    classifier.save(tmp_path / "model")
    shutil.rmtree(directory)
    assert load(tmp_path / "model").explain(shapes.picture[0])._repr_html_() == expected
    content = b"".join(path.read_bytes() for path in (tmp_path / "model").rglob("*.*"))
    assert b"secret" not in content and b"private" not in content


@pytest.mark.parametrize("name", ["default", "paper", "tree"])
def test_format_1_model_loads_and_survives_saving_as_format_2(name, tmp_path):
    directory = Path(__file__).parents[1] / "fixtures" / f"image-{name}-format-1"
    expected = json.loads((directory / "expected.json").read_bytes())
    images = [Image.new("RGB", (8, 8), color) for color in expected["colours"]]
    migrated = load(directory)
    migrated.save(tmp_path / "model")
    reloaded = load(tmp_path / "model")
    manifest = json.loads((tmp_path / "model" / "protonbs.json").read_bytes())
    assert manifest["format_version"] == 2
    assert [record["label"] for record in manifest["prototypes"]] == expected["labels"]
    pd.testing.assert_frame_equal(reloaded.prototypes_, migrated.prototypes_)
    for classifier in (migrated, reloaded):
        np.testing.assert_allclose(classifier.predict_proba(images), expected["probabilities"], atol=1e-4)
        assert set(classifier.prototypes_.source) <= set(classifier.classes_)
        assert "data:image/jpeg" in classifier.gallery().html
        assert classifier.explain(images[0]).label == classifier.predict(images)[0]


@pytest.mark.parametrize("labels", [["b", "a", "NA", "007"], [10, -1, 3, 2], [True, False, True, False]])
def test_labels_keep_their_values(make_image_classifier, shapes, labels, tmp_path):
    make_image_classifier().fit(shapes.picture[:12], labels * 3).save(tmp_path / "model")
    classifier = load(tmp_path / "model")
    assert classifier.classes_.tolist() == sorted(set(labels)) == sorted(set(classifier.prototypes_.label))
    assert classifier.explain(shapes.picture[0]).label == classifier.decide(shapes.picture[:1]).label[0]
