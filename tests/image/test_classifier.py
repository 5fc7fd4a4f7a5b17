import copy
from dataclasses import replace
from itertools import combinations

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from protonbs import ImageClassifier, load, make_shapes, report
from protonbs.data.images import convert_to_tensor
from protonbs.image.attribution import get_cell_region

CONFIGURATIONS = [
    {"recipe": recipe, "method": method, "views": views}
    for recipe in ("default", "paper")
    for method, views in [("pool", 1), ("pool", 2), ("protopnet", 1), ("tree", 1), ("tree", 2)]
]
FINE_TUNING_CONFIGURATIONS = [{"recipe": recipe, "fine_tune": True} for recipe in ("default", "paper")]


@pytest.fixture(scope="module", params=CONFIGURATIONS + FINE_TUNING_CONFIGURATIONS, ids=str)
def tiny_classifier(request, make_image_classifier, shapes):
    """A fitted classifier of each configuration, on a backbone with random weights."""
    return make_image_classifier(**request.param).fit(shapes.picture, shapes.label)


@pytest.fixture(scope="module")
def dinov2_classifier(shapes):
    return ImageClassifier().fit(shapes.picture, shapes.label)


def contains_center(region, box):
    return all(region[axis] < (box[axis] + box[axis + 2]) / 2 < region[axis + 2] for axis in (0, 1))


def test_prototypes_and_explanations_locate_the_shape(dinov2_classifier, shapes):
    prototypes = dinov2_classifier.prototypes_.itertuples()
    is_on_shape = [contains_center(get_cell_region(row.cell, 16), shapes.box[row.row]) for row in prototypes]
    assert np.mean(is_on_shape) >= 0.9  # chance is 0.1
    for row in make_shapes(4, seed=1).itertuples():
        explanation = dinov2_classifier.explain(row.picture)
        assert explanation.label == row.label and len(explanation.regions) <= 10
        assert contains_center(list(224 * explanation.regions.iloc[0]), row.box)


def test_bfloat16_gives_the_same_probabilities(dinov2_classifier, tmp_path, monkeypatch):
    dinov2_classifier.save(tmp_path / "model")
    monkeypatch.setenv("PROTONBS_PRECISION", "bf16")
    images = make_shapes(2, seed=1).picture
    expected = dinov2_classifier.predict_proba(images)
    np.testing.assert_allclose(load(tmp_path / "model").predict_proba(images), expected, atol=0.02)


def test_each_prototype_is_the_embedding_of_its_displayed_patch(tiny_classifier, shapes):
    model = tiny_classifier.model_
    prototypes = tiny_classifier.prototypes_
    assert not prototypes.duplicated(["row", "cell"]).any()
    with torch.no_grad():
        embeddings = model.network.embed_patches(model.backbone(convert_to_tensor(list(shapes.picture)))[:, 1:])
    for row in prototypes.itertuples():
        expected = embeddings[row.row, model.network.view_indices[row.Index], row.cell]
        torch.testing.assert_close(model.network.prototypes[row.Index].data, expected, atol=1e-4, rtol=0)
        assert np.array_equal(model.patches[row.Index], shapes.picture[row.row].crop(get_cell_region(row.cell, 7)))
    assert list(prototypes.source) == list(shapes.label[prototypes.row])


def test_contributions_sum_to_the_score(tiny_classifier, shapes):
    explanation = tiny_classifier.explain(shapes.picture[5])
    logits = tiny_classifier.model_.compute_logits([shapes.picture[5]])
    score = explanation.probability if tiny_classifier.method == "tree" else float(logits.max())
    displayed_sum = explanation.top_contributions.contribution.sum() + explanation.remaining_contributions.sum()
    assert explanation.contributions.contribution.sum() == pytest.approx(score, abs=1e-4)
    assert displayed_sum == pytest.approx(score, abs=1e-4)
    assert explanation.label in repr(explanation)
    assert "data:image/jpeg" in explanation._repr_html_() and "data:image/jpeg" in tiny_classifier.gallery().html


def test_probabilities_do_not_depend_on_the_batch(tiny_classifier):
    images = make_shapes(10, seed=1).picture
    expected = tiny_classifier.predict_proba(images)[3:4]
    np.testing.assert_allclose(tiny_classifier.predict_proba(images[3:4]), expected, atol=1e-4)
    assert tiny_classifier.predict([]).shape == (0,) and tiny_classifier.predict_proba([]).shape == (0, 4)


def test_save_and_load_round_trip(tiny_classifier, shapes, tmp_path):
    tiny_classifier.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.prototypes_, tiny_classifier.prototypes_)
    expected = tiny_classifier.predict_proba(shapes.picture)
    np.testing.assert_allclose(loaded.predict_proba(shapes.picture), expected, atol=1e-6)
    assert loaded.gallery().html == tiny_classifier.gallery().html
    assert loaded.get_params() | {"backbone": None} == tiny_classifier.get_params() | {"backbone": None}


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_fine_tuning_changes_backbone_weights_but_not_batch_norm_statistics(make_image_classifier, shapes, recipe):
    classifiers = (make_image_classifier(recipe=recipe, fine_tune=fine_tune) for fine_tune in (False, True))
    frozen, tuned = (clf.fit(shapes.picture, shapes.label).model_.backbone.state_dict() for clf in classifiers)
    changed_keys = [key for key in frozen if not torch.equal(frozen[key], tuned[key])]
    assert changed_keys and not any("running" in key for key in changed_keys)


def test_input_type_and_cache_state_do_not_change_the_model(make_image_classifier, shapes, tmp_path, empty_cache):
    rows = shapes[:12]
    paths = [str(tmp_path / f"{row}.png") for row in range(12)]
    for path, image in zip(paths, rows.picture, strict=True):
        image.save(path)
    column = datasets.Dataset.from_dict({"image": paths}).cast_column("image", datasets.Image())["image"]
    arrays = np.stack([np.asarray(image) for image in rows.picture])
    results = [
        make_image_classifier().fit(X, rows.label).predict_proba(X)
        for X in (list(rows.picture), rows[["picture"]], np.array(paths), column, arrays)
    ]
    assert all(np.array_equal(result, results[0]) for result in results)
    assert len(list(empty_cache.rglob("*.bf16"))) == 1


@pytest.mark.parametrize("parameters", CONFIGURATIONS, ids=str)
def test_one_image_per_class_and_batch_size_one(make_image_classifier, shapes, parameters):
    classifier = make_image_classifier(**parameters, batch_size=1, copies=1).fit(shapes.picture[:2], shapes.label[:2])
    assert np.isfinite(classifier.predict_proba(shapes.picture[:3])).all() and classifier.validation_accuracy_ is None


def test_random_state_makes_fit_reproducible_without_changing_global_state(make_image_classifier, shapes):
    rng_state = torch.get_rng_state()
    first, other, repeated = (
        make_image_classifier(random_state=seed).fit(shapes.picture, shapes.label).prototypes_ for seed in (1, 2, 1)
    )
    assert first.equals(repeated) and not first.equals(other)
    assert torch.equal(rng_state, torch.get_rng_state())


@pytest.mark.parametrize(
    "parameters",
    [
        {"method": "forest"},
        {"views": 3},
        {"views": 1, "reconstruction": 0.2},
        {"reconstruction": -1},
        {"epochs": 0},
        {"prototypes_per_class": 101},
        {"method": "tree", "pooling": "focal"},
    ],
    ids=str,
)
def test_invalid_parameter_is_named_and_keeps_the_fitted_model(dinov2_classifier, shapes, parameters):
    classifier = copy.copy(dinov2_classifier).set_params(**parameters)
    with pytest.raises(ValueError, match=list(parameters)[-1]):
        classifier.fit(shapes.picture, shapes.label)
    assert classifier.model_ is dinov2_classifier.model_


def test_duplicates_are_not_held_out_and_label_conflicts_warn(make_image_classifier, shapes):
    with pytest.warns(UserWarning, match="repeated input"):
        classifier = make_image_classifier().fit([*shapes.picture[:16]] * 2, [*shapes.label[:16], *shapes.label[1:17]])
    assert classifier.validation_accuracy_ is None


def test_scikit_learn_model_selection_equals_direct_fits(make_image_classifier, shapes):
    folds = [(np.arange(16), np.arange(16, 32)), (np.arange(16, 32), np.arange(16))]
    test_rows = shapes[16:]
    classifiers = [make_image_classifier(views=views).fit(shapes.picture[:16], shapes.label[:16]) for views in (1, 2)]

    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows.picture), make_image_classifier())
    probabilities = cross_val_predict(pipeline, shapes, shapes.label, cv=folds, method="predict_proba")
    np.testing.assert_allclose(probabilities[16:], classifiers[0].predict_proba(test_rows.picture), atol=1e-6)

    grid = GridSearchCV(make_image_classifier(), {"views": [1, 2]}, cv=folds[:1], error_score="raise")
    grid.fit(list(shapes.picture), shapes.label)
    expected_scores = [classifier.score(test_rows.picture, test_rows.label) for classifier in classifiers]
    assert grid.cv_results_["mean_test_score"].tolist() == expected_scores
    assert len(grid.best_estimator_.model_.network.views) == grid.best_params_["views"]


def test_report_detects_training_images(dinov2_classifier, shapes):
    held_out = make_shapes(4, seed=1)
    assert "was trained on at least" in report(dinov2_classifier, shapes.picture[:8], shapes.label[:8])
    assert "was trained on at least" not in report(dinov2_classifier, held_out.picture, held_out.label)


def test_prototypes_are_neither_neighbors_nor_featureless(dinov2_classifier):
    for _, cells in dinov2_classifier.prototypes_.groupby("row").cell:
        for first, second in combinations(cells, 2):
            assert np.abs(np.subtract(divmod(first, 16), divmod(second, 16))).max() > 2
    assert dinov2_classifier.model_.patches.float().std((1, 2)).amax(1).min() > 10


def test_explanation_shows_the_evidence_for_the_other_class(dinov2_classifier):
    [row] = make_shapes(1, seed=1).itertuples()
    logits = dinov2_classifier.model_.compute_logits([row.picture])[0]
    versus = dinov2_classifier.classes_[logits.argmin()]
    explanation = dinov2_classifier.explain(row.picture, versus=versus)
    assert list(explanation.versus_evidence.label) == [versus] * 3 and not explanation.caveat
    assert explanation.contrast.difference.sum() == pytest.approx(float(logits.max() - logits.min()), abs=1e-4)
    assert f"Why not {versus}" in explanation._repr_html_() and f"Not {versus}" in repr(explanation)
    assert "close call" in replace(explanation, probability=0.6, versus_probability=0.4)._repr_html_()


def test_unfamiliar_image_is_out_of_scope_after_loading(dinov2_classifier, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    dinov2_classifier.save(tmp_path / "model")
    decisions = load(tmp_path / "model").decide([noise, *make_shapes(4, seed=1).picture])
    assert decisions.is_out_of_scope.tolist() == [True, False, False, False, False]
    assert "unlike every class" in repr(dinov2_classifier.explain(noise))


def test_rare_class_is_learned(shapes):
    rows = pd.concat([shapes[shapes.label != "disc"], shapes[shapes.label == "disc"][:2]])
    classifier = ImageClassifier().fit(rows.picture, rows.label == "disc")
    held_out = make_shapes(12, seed=1)
    assert classifier.score(held_out.picture, held_out.label == "disc") == 1


def test_sample_weight_raises_a_class_and_zero_excludes_rows(make_image_classifier, shapes):
    is_disc = (shapes.label == "disc").to_numpy()
    low, high = (
        make_image_classifier(epochs=20).fit(shapes.picture, shapes.label, np.where(is_disc, weight, 1))
        for weight in (0.2, 5)
    )
    assert high.predict_proba(shapes.picture)[:, 1].mean() > low.predict_proba(shapes.picture)[:, 1].mean()
    assert make_image_classifier().fit(shapes.picture, shapes.label, np.arange(32) >= 24).prototypes_.row.min() >= 24
    for weights in ([1], -np.ones(32), ["heavy"] * 32, 1.0 * is_disc):
        with pytest.raises(ValueError, match="sample_weight"):
            make_image_classifier().fit(shapes.picture, shapes.label, weights)
