import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tiny_models import save_tiny_encoder

from protonbs import load
from protonbs.text import serialization


@pytest.fixture
def model_directory(text_classifier, tmp_path):
    text_classifier.save(tmp_path / "model")
    return tmp_path / "model"


def test_round_trip_preserves_model(classifier_per_recipe, train, tmp_path):
    classifier_per_recipe.add_prototype("billing", "Ma carte a été débitée deux fois.")
    classifier_per_recipe.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == classifier_per_recipe.get_params()
    pd.testing.assert_frame_equal(loaded.prototypes_, classifier_per_recipe.prototypes_)
    np.testing.assert_array_equal(
        loaded.predict_proba(train.text[:20]), classifier_per_recipe.predict_proba(train.text[:20])
    )
    rewritten = [
        candidate.rewrite(train.text, train.label).predict_proba(train.text[:20])
        for candidate in (classifier_per_recipe, loaded)
    ]
    np.testing.assert_array_equal(*rewritten)


def test_only_prototype_texts_are_saved(model_directory, text_classifier, train):
    assert {path.suffix for path in model_directory.iterdir()} <= {".json", ".safetensors", ".md"}
    content = b"".join(path.read_bytes() for path in model_directory.iterdir())
    result = {text for text in train.text if json.dumps(text, ensure_ascii=False)[1:-1].encode() in content}
    assert result == set(text_classifier.prototypes_.text)
    assert len(json.loads((model_directory / "protonbs.json").read_bytes())["revision"]) == 40


def test_local_encoder_is_copied(make_text_classifier, train, tmp_path):
    directory = save_tiny_encoder("bert", tmp_path / "encoder")
    classifier = make_text_classifier(encoder=directory).fit(train.text[:20], train.label[:20])
    classifier.save(tmp_path / "model")
    shutil.rmtree(directory)
    load(tmp_path / "model").save(tmp_path / "model")
    np.testing.assert_allclose(
        load(tmp_path / "model").predict_proba(train.text), classifier.predict_proba(train.text), atol=1e-6
    )
    assert str(tmp_path) not in (tmp_path / "model" / "protonbs.json").read_text()


def test_corrupt_encoder_copy_is_detected(make_text_classifier, train, tmp_path):
    make_text_classifier().fit(train.text[:20], train.label[:20]).save(tmp_path / "model")
    weights = tmp_path / "model" / "pretrained" / "model.safetensors"
    for corrupt in (lambda: weights.write_bytes(weights.read_bytes()[:-4] + bytes(4)), weights.unlink):
        corrupt()
        with pytest.raises(ValueError, match="damaged"):
            load(tmp_path / "model")


def test_loaded_model_cannot_select_remote_llm(text_classifier, tmp_path):
    text_classifier.set_params(llm="openai:some-model").save(tmp_path / "model")
    assert "openai" not in load(tmp_path / "model").llm


def test_save_preserves_unrelated_files(text_classifier, model_directory, tmp_path):
    (model_directory / "notes.txt").write_text("mine")
    text_classifier.save(model_directory)
    for occupied in (tmp_path, model_directory / "notes.txt"):
        with pytest.raises(FileExistsError):
            text_classifier.save(occupied)
    assert (model_directory / "notes.txt").read_text() == "mine"


def test_failed_save_keeps_previous_model(text_classifier, model_directory, monkeypatch):
    def raise_disk_full(directory, *_):
        (directory / "weights.safetensors").write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(serialization, "write_model", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        text_classifier.save(model_directory)
    assert len(load(model_directory).prototypes_) == 12 and list(model_directory.parent.iterdir()) == [model_directory]


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("weights.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "damaged"),
        ("protonbs.json", lambda content: content[:100], "damaged"),
        ("protonbs.json", lambda content: content.replace(b'"classes"', b'"lost"'), "damaged"),
        ("protonbs.json", lambda content: content.replace(b'"format_version": 2', b'"format_version": 99'), "Upgrade"),
    ],
)
def test_corrupt_or_newer_model_is_rejected(model_directory, name, corrupt, message):
    (model_directory / name).write_bytes(corrupt((model_directory / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(model_directory)


def test_modified_manifest_is_rejected(model_directory):
    manifest = json.loads((model_directory / "protonbs.json").read_bytes())
    manifest["prototypes"][0]["text"] = "Something else entirely."
    (model_directory / "protonbs.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="damaged"):
        load(model_directory)


@pytest.mark.parametrize(
    "directory", sorted((Path(__file__).parents[1] / "fixtures").glob("text-*")), ids=lambda path: path.name
)
def test_released_formats_load(directory, train):
    classifier = load(directory)
    expected = json.loads((directory / "expected.json").read_bytes())
    np.testing.assert_allclose(classifier.predict_proba(expected["texts"]), expected["probabilities"], atol=1e-4)
    assert list(classifier.prototypes_.text) == expected["prototypes"]
    assert classifier.explain(expected["texts"][0]).label == classifier.predict(expected["texts"])[0]
    assert classifier.rewrite(train.text, train.label, "nearest").prototypes_.source.str.startswith("nearest").all()


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_format_1_is_migrated_and_saved_as_format_2(recipe, tmp_path):
    migrated = load(Path(__file__).parents[1] / "fixtures" / f"text-{recipe}-format-1")
    assert list(migrated.prototypes_) == ["label", "text", "source", "similarity", "share", "precision"]
    assert list(migrated.prototypes_.label) == list(migrated.classes_[migrated.model_.head.prototype_classes.tolist()])
    migrated.save(tmp_path / "model")
    assert json.loads((tmp_path / "model" / "protonbs.json").read_bytes())["format_version"] == 2
    loaded = load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.prototypes_, migrated.prototypes_)
    np.testing.assert_array_equal(loaded.predict_proba(["late parcel"]), migrated.predict_proba(["late parcel"]))
