"""An export gives what the classifier gives, without torch."""

import copy
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from cli_runner import run_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from tiny_models import save_tiny_backbone, save_tiny_encoder

import protonbs
from protonbs import standalone
from protonbs.export import directory as export_directory
from protonbs.export import selection
from protonbs.export.budget import combine_outcomes, find_exit_threshold, is_within_budget, recalibrate_review_threshold
from protonbs.export.early_exit import Distiller
from protonbs.export.selection import plan_export
from protonbs.export.variants import quantize_model
from protonbs.standalone import EXPORT_MANIFEST, Predictor

FIXTURES = Path(__file__).parents[1] / "fixtures"
SAMPLE = protonbs.load_sample()
LONG_TEXT = " ".join(SAMPLE.text[300:])  # more windows than one call of the graph takes
TEXTS = [*SAMPLE.text[340:370], "a [SEP] b", "?", "请退款 🙂", LONG_TEXT, LONG_TEXT[:900], LONG_TEXT[50:990]]


def assert_same_decisions(classifier, directory, inputs):
    predictor = Predictor(directory)
    pd.testing.assert_frame_equal(pd.DataFrame(predictor.decide(inputs)), classifier.decide(inputs), atol=1e-4)
    np.testing.assert_allclose(predictor.predict_proba(inputs), classifier.predict_proba(inputs), atol=1e-4)
    assert predictor.predict(inputs[:1]).tolist() == classifier.predict(inputs[:1]).tolist()
    assert list(predictor.decide([])) == list(classifier.decide([]))


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def predict_in_isolation(directory, inputs, tmp_path):
    """Run the export's `predict.py` in an interpreter that can import only what its requirements.txt names."""
    packages = tmp_path / "packages"
    packages.mkdir()
    for requirement in (directory / "requirements.txt").read_text().splitlines()[1:]:
        installed = distribution(requirement.split(">=")[0])
        for name in {file.parts[0] for file in installed.files} - {".."}:
            (packages / name).symlink_to(installed.locate_file(name))
    script = (
        "import json, sys; sys.path[:0] = ['.', sys.argv[1]]; from predict import Predictor; "
        "from importlib.util import find_spec; assert not find_spec('torch') and not find_spec('protonbs'); "
        "print(json.dumps(Predictor('.').predict(json.load(sys.stdin)).tolist()))"
    )
    command = [sys.executable, "-I", "-S", "-B", "-c", script, packages]
    return json.loads(subprocess.check_output(command, cwd=directory, input=json.dumps(inputs), text=True))


@pytest.fixture(scope="module")
def classifier(tiny_encoder):
    """An edited model that flags some of `TEXTS` for each reason."""
    classifier = protonbs.TextClassifier(tiny_encoder, search="nearest", epochs=3)
    classifier.fit(SAMPLE.text[:240], SAMPLE.label[:240])
    predicted = classifier.predict(TEXTS[:1])[0]
    classifier.add_prototype(next(label for label in classifier.classes_ if label != predicted), TEXTS[0])
    threshold = float(classifier.decide(TEXTS).probability.mean())
    classifier.model_ = replace(classifier.model_, review_threshold=threshold)
    while classifier.decide(TEXTS).is_out_of_scope.sum() < 3:
        model = classifier.model_
        classifier.model_ = replace(model, out_of_scope_threshold=model.out_of_scope_threshold + 0.05)
    return classifier


@pytest.fixture(scope="module")
def exported(classifier, tmp_path_factory):
    """The directory that the command wrote."""
    directory = tmp_path_factory.mktemp("export")
    classifier.save(directory / "model")
    assert "fp32" in run_cli("export", directory / "model", "--out", directory / "deploy").stdout
    return directory / "deploy"


@pytest.fixture
def earlier_export(exported, tmp_path, monkeypatch):
    """A copy of `exported`. Exporting again copies its graph instead of tracing."""

    def copy_graph(model, path):
        for source in exported.glob("model.onnx*"):
            shutil.copy(source, path.parent)

    monkeypatch.setattr(export_directory, "write_graph", copy_graph)
    return shutil.copytree(exported, tmp_path / "deploy")


def test_edited_model_with_passages(classifier, exported):
    decisions = classifier.decide(TEXTS)
    assert classifier.model_.head.bias.any() and classifier.model_.passage_length
    assert decisions.needs_review.nunique() == decisions.is_out_of_scope.nunique() == 2
    assert_same_decisions(classifier, exported, TEXTS)


def test_long_texts_in_windows_with_another_architecture(tmp_path):
    encoder = save_tiny_encoder("modernbert", tmp_path / "encoder")
    labels = SAMPLE.label[:60].factorize()[0]
    classifier = protonbs.TextClassifier(encoder, search="nearest", epochs=1).fit(SAMPLE.text[:60], labels)
    classifier.model_ = replace(classifier.model_, passage_length=0)
    classifier.export_onnx(tmp_path / "deploy")
    assert_same_decisions(classifier, tmp_path / "deploy", TEXTS)


def test_multilabel_model(make_text_classifier, tmp_path):
    first, second = SAMPLE[:60], SAMPLE[60:120]
    texts = [*first.text, *map(" ".join, zip(first.text, second.text, strict=True))]
    labels = [*([label] for label in first.label), *map(set, zip(first.label, second.label, strict=True))]
    classifier = make_text_classifier(epochs=4).fit(texts, labels)
    classifier.model_ = replace(classifier.model_, passage_length=0)
    classifier.export_onnx(tmp_path)
    assert len(set(map(len, classifier.predict(TEXTS)))) > 1
    assert_same_decisions(classifier, tmp_path, TEXTS)
    assert "0 of these are certainly new" in repr(plan_rows(classifier, texts, labels).report)
    report = plan_rows(classifier, SAMPLE.text[120:], [[label] for label in SAMPLE.label[120:]]).report
    assert "held-out rows" in repr(report) and "requires a single-label model" in repr(report)


@pytest.mark.parametrize("name", ["text-default", "text-paper", "image-paper", "image-tree"])
def test_format_1_model(name, shapes, tmp_path):
    classifier = protonbs.load(FIXTURES / f"{name}-format-1")
    classifier.export_onnx(tmp_path)
    assert_same_decisions(classifier, tmp_path, TEXTS if "text" in name else list(shapes.picture[:6]))


def test_corrected_image_model_with_two_views(make_image_classifier, shapes, tmp_path):
    backbone = save_tiny_backbone("dinov2", tmp_path / "backbone")
    classifier = make_image_classifier(backbone=backbone, views=2).fit(shapes.picture[:24], shapes.label[:24])
    paths = [str(tmp_path / f"{index}.png") for index in range(24, 32)]
    for image, path in zip(shapes.picture[24:], paths, strict=True):
        image.save(path)
    predicted = classifier.predict(paths[:1])[0]
    classifier.add_prototype(next(label for label in classifier.classes_ if label != predicted), paths[0])
    classifier.export_onnx(tmp_path / "deploy")
    assert_same_decisions(classifier, tmp_path / "deploy", paths)
    assert predict_in_isolation(tmp_path / "deploy", paths, tmp_path) == classifier.predict(paths).tolist()
    assert len(list(tmp_path.glob("deploy/prototypes/*.png"))) == len(classifier.prototypes_)


def test_predict_py_needs_only_its_requirements(classifier, exported, tmp_path):
    assert (exported / "predict.py").read_bytes() == Path(standalone.__file__).read_bytes()
    assert predict_in_isolation(exported, TEXTS, tmp_path) == classifier.predict(TEXTS).tolist()


def test_predict_command_takes_an_export_and_imports_no_torch(exported, tmp_path):
    pd.DataFrame({"id": range(4), "text": [*TEXTS[:3], ""]}).to_csv(tmp_path / "in.csv", index=False)
    script = (
        "import sys; from protonbs.cli.main import app; app(standalone_mode=False); assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "predict", exported, tmp_path / "in.csv", "--out", tmp_path / "out.csv"]
    subprocess.run(command, check=True)
    run_cli("predict", exported.with_name("model"), tmp_path / "in.csv", "--out", tmp_path / "expected.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), pd.read_csv(tmp_path / "expected.csv"), atol=2e-4)
    assert "is an export" in run_cli("explain", exported, "It is late", exit_code=2).stderr


def test_export_holds_no_training_text_and_no_local_path(classifier, exported):
    content = b"".join(read_files(exported).values())
    shown = " ".join(classifier.prototypes_.text)
    assert [text for text in SAMPLE.text[:240] if text not in shown and text.encode() in content] == []
    assert sys.prefix.encode() not in content and str(Path(protonbs.__file__).parent).encode() not in content


def test_invalid_inputs_and_damaged_files_are_refused(earlier_export):
    with pytest.raises(ValueError, match="not one str"):
        Predictor(earlier_export).predict("It is late")
    with pytest.raises(ValueError, match="row 1"):
        Predictor(earlier_export).predict(["It is late", None])
    with pytest.raises(ValueError, match="thread_count is -1"):
        Predictor(earlier_export, thread_count=-1)
    manifest = earlier_export / EXPORT_MANIFEST
    original = manifest.read_text()
    manifest.write_text(original.replace('"billing"', '"other"'))
    with pytest.raises(ValueError, match="json has changed"):
        Predictor(earlier_export)
    manifest.write_text(original)
    weights = earlier_export / "model.onnx.data"
    weights.write_bytes(bytes(weights.stat().st_size))
    with pytest.raises(ValueError, match="model.onnx.data is missing or has changed"):
        Predictor(earlier_export)


def test_other_files_are_never_replaced(classifier, earlier_export, exported, tmp_path):
    (earlier_export / "server.py").write_text("mine")
    classifier.export_onnx(earlier_export)
    assert (earlier_export / "server.py").read_text() == "mine"
    (earlier_export / "requirements.txt").write_text("flask")
    for directory in (earlier_export, tmp_path, exported.with_name("model")):
        before = read_files(directory)
        with pytest.raises(FileExistsError):
            classifier.export_onnx(directory)
        assert read_files(directory) == before


def test_export_that_differs_from_the_model_replaces_nothing(classifier, earlier_export, tmp_path):
    other = copy.copy(classifier)
    other.set_prototype(0, "Where is my refund?")
    before = read_files(tmp_path)
    with pytest.raises(ValueError, match="differ from the model's"):
        other.export_onnx(earlier_export)
    assert read_files(tmp_path) == before


def generate_rows(row_count, seed):
    """Return texts whose class is given by two of their six words."""
    rng = np.random.default_rng(seed)
    keywords = {"billing": ["charged", "invoice", "payment"], "delivery": ["parcel", "courier", "delivered"]}
    filler = ["the", "my", "was", "is", "it", "and", "to", "a", "not", "please", "have", "you"]
    labels = rng.choice(list(keywords), row_count).tolist()
    return [" ".join([*rng.choice(filler, 4), *rng.choice(keywords[label], 2)]) for label in labels], labels


@pytest.fixture(scope="module")
def keyword_classifier(tiny_encoder):
    return protonbs.TextClassifier(tiny_encoder, search="nearest").fit(*generate_rows(800, seed=0))


def test_variant_is_accurate_and_uses_its_own_prototypes(keyword_classifier, tmp_path):
    classifier = copy.copy(keyword_classifier)
    correction = "please have you charged the payment"
    classifier.add_prototype("delivery", correction)
    classifier.save(tmp_path / "model")
    pd.DataFrame(zip(*generate_rows(1200, seed=1), strict=True), columns=["text", "label"]).to_csv(
        tmp_path / "new.csv", index=False
    )
    output = run_cli("export", tmp_path / "model", tmp_path / "new.csv", "--out", tmp_path / "deploy").stdout
    manifest = json.loads((tmp_path / "deploy" / EXPORT_MANIFEST).read_text())
    report = manifest["report"]
    assert report["precision"] == "int8" and report["early_exit"] in output and report["exit_fraction"] > 0.5
    assert manifest["review_threshold"] == report["review_threshold"] >= classifier.review_threshold_
    assert report["review_fraction_after"] >= report["review_fraction_before"] > 0

    predictor = Predictor(tmp_path / "deploy")
    texts, labels = generate_rows(300, seed=2)
    assert np.mean(predictor.predict(texts) == labels) >= classifier.score(texts, labels) - 0.01
    assert predictor.predict([correction])[0] == "delivery"
    np.testing.assert_allclose(predictor.transform(classifier.prototypes_.text).diagonal(), 1, atol=1e-4)
    one_by_one = np.concatenate([predictor.predict_proba([text]) for text in texts[:20]])
    np.testing.assert_allclose(predictor.predict_proba(texts)[:20], one_by_one, atol=1e-4)
    off_topic = SAMPLE.text[classifier.decide(SAMPLE.text).is_out_of_scope.to_numpy()]
    is_flagged = predictor.decide(off_topic)["is_out_of_scope"]
    assert len(off_topic) > 40 and is_flagged.mean() > 0.6  # a random encoder's scores are all close to its threshold
    predictor._exit_threshold = None
    assert np.mean(predictor.decide(off_topic)["is_out_of_scope"] == is_flagged) > 0.95


@pytest.fixture
def selection_log(monkeypatch):
    """Records the texts that each network is trained on, and each model that is compared with its held-out texts."""
    log = SimpleNamespace(training_texts={}, comparisons=[])
    train_network, compare_variants = Distiller._train_network, selection._compare_variants

    def record_training(distiller, *arguments, **options):
        network = train_network(distiller, *arguments, **options)
        log.training_texts[network] = set(distiller.texts)
        return network

    def record_comparison(model, quantized, texts, *arguments):
        plan = compare_variants(model, quantized, texts, *arguments)
        log.comparisons.append((model, set(texts), list(log.training_texts.values())))
        return plan

    monkeypatch.setattr(Distiller, "_train_network", record_training)
    monkeypatch.setattr(selection, "_compare_variants", record_comparison)
    return log


def plan_rows(classifier, X, y):
    return plan_export(classifier.model_, *classifier.validate_labelled_inputs(X, y))


def test_students_are_measured_on_rows_that_nothing_was_trained_on(keyword_classifier, selection_log):
    texts, labels = generate_rows(800, seed=0)
    before = keyword_classifier.predict_proba(texts[:50])
    plan = plan_rows(keyword_classifier, texts, labels)
    [(reference, held_out, training_sets)] = selection_log.comparisons
    assert reference.network in selection_log.training_texts and "fitted on these rows" in repr(plan.report)
    assert len(training_sets) > 1 and all(held_out.isdisjoint(rows) for rows in training_sets)
    assert plan.early_exit and list(selection_log.training_texts.values())[-1] == set(texts)
    np.testing.assert_array_equal(keyword_classifier.predict_proba(texts[:50]), before)


def test_model_is_never_measured_on_its_training_rows(keyword_classifier, selection_log):
    texts, labels = (column[:200] for column in generate_rows(800, seed=0))
    report = plan_rows(keyword_classifier, texts, labels).report
    assert report.precision == "fp32" and "0 of these are certainly new" in repr(report)

    new_texts, new_labels = generate_rows(390, seed=1)
    report = plan_rows(keyword_classifier, texts + new_texts, labels + new_labels).report
    assert report.precision == "int8" and selection_log.comparisons
    for model, held_out, _ in selection_log.comparisons:
        assert model.network not in selection_log.training_texts and held_out <= set(new_texts) - set(texts)
    _, held_out, training_sets = selection_log.comparisons[0]
    assert all(held_out.isdisjoint(rows) for rows in training_sets)


def test_model_itself_is_exported_if_int8_is_not_shown_to_be_cheap(keyword_classifier, monkeypatch):
    def break_model(model):
        broken = replace(model, network=copy.deepcopy(model.network))
        broken.network.prototypes.data *= -1
        return broken

    texts, labels = generate_rows(390, seed=1)
    report = plan_rows(keyword_classifier, texts, labels).report
    assert report.precision == "int8" and "400 rows" in repr(report)
    assert plan_rows(keyword_classifier, texts[:99], labels[:99]).report.precision == "fp32"
    monkeypatch.setattr(selection, "quantize_model", lambda model: replace(model, out_of_scope_threshold=9))
    report = plan_rows(keyword_classifier, texts, labels).report
    assert report.precision == "fp32" and "would have to flag" in repr(report)
    monkeypatch.setattr(selection, "quantize_model", break_model)
    assert "int8 adds" in repr(plan_rows(keyword_classifier, texts, labels).report)


def test_image_variants_embed_the_patches_shown(make_image_classifier, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.arange(280) % 2
    images = [(rng.integers(0, 100, (8, 8, 3)) + [150 * label, 0, 0]).astype(np.uint8) for label in labels]
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        (directory := tmp_path / "data" / ("train" if row < 40 else "valid") / str(label)).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(directory / f"{row}.png")
    backbone = save_tiny_backbone("dinov2", tmp_path / "backbone")
    classifier = make_image_classifier(backbone=backbone).fit(images[:40], labels[:40])
    classifier.save(tmp_path / "model")
    assert "lack the source images" in repr(plan_rows(classifier, images[40:], labels[40:]).report)
    assert "not fitted on" in repr(plan_rows(classifier, images[:100], labels[:100]).report)

    plans = []
    monkeypatch.setattr(export_directory, "plan_export", lambda *args: plans.append(plan_export(*args)) or plans[0])
    data = tmp_path / "data"
    run_cli("export", tmp_path / "model", data, "--training-data", data, "--out", tmp_path / "deploy")
    [plan] = plans
    assert plan.report.early_exit == "4x4 of 7x7 patches" and plan.report.row_count <= 240
    assert (
        np.mean(Predictor(tmp_path / "deploy").predict(images[40:]) == labels[40:]) > plan.report.accuracy_after - 0.01
    )

    prototypes = classifier.prototypes_
    cells = torch.tensor(prototypes.cell)
    centers = (torch.stack([cells % 7, cells // 7], 1)[:, None, None] + 0.5) * 2 / 7 - 1
    for variant in (plan.model, plan.early_exit):
        features = variant.map_features(torch.clone, [images[row] for row in prototypes.row])
        grids = features.mT.unflatten(2, (variant.backbone.grid_size, -1))
        features = torch.nn.functional.grid_sample(grids, centers, padding_mode="border", align_corners=False)
        expected = variant.network.embed_sources(features[:, :, 0, 0])
        errors = [(model.network.prototypes - expected).abs().max() for model in (variant, classifier.model_)]
        assert errors[0] < 1e-5 < errors[1]


def create_outcomes(probability, is_correct, review_threshold):
    columns = {"probability": probability, "is_correct": is_correct, "is_out_of_scope": False}
    columns |= {"label": 0, "second_label": 1, "second_probability": 0.0, "is_exit": False}
    return pd.DataFrame(columns).assign(needs_review=probability < review_threshold)


@pytest.mark.parametrize(
    ("probability", "error_count", "is_exit", "expected"),
    [(0.51, 9, False, True), (0.51, 11, False, False), (0.99, 9, False, False), (0.51, 9, True, False)],
)
def test_only_near_ties_of_int8_are_discounted(probability, error_count, is_exit, expected):
    original = create_outcomes(np.full(1000, probability), True, 0.5).assign(second_probability=1 - probability)
    is_swapped = original.index < error_count
    variant = original.assign(label=is_swapped.astype(int), is_correct=~is_swapped, is_exit=is_exit)
    assert is_within_budget(original, variant) == expected


def test_early_exit_changes_few_labels_even_if_its_errors_cancel():
    rows = np.arange(10_000)
    original = create_outcomes(np.linspace(0.5, 1, len(rows)), rows % 20 != 0, 0.5)
    is_changed = rows % 10 == 0
    early = original.assign(label=is_changed.astype(int), is_correct=original.is_correct ^ is_changed)
    combined = combine_outcomes(early, original, find_exit_threshold(original, early, original, 0.5, 0.5))
    assert 0.02 < (combined.label != original.label).mean() <= 0.025


@given(st.integers(0, 10**6), st.integers(1, 600), st.floats(0, 1))
@settings(max_examples=25)
def test_thresholds_never_exceed_the_budget(seed, row_count, review_threshold):
    probability, noise, shift = np.random.default_rng(seed).random((3, row_count)).round(2)
    original = create_outcomes(probability, noise < probability + 0.6, review_threshold)
    early = create_outcomes(probability + shift / 50, noise < probability + 0.5, review_threshold)
    if (exit_threshold := find_exit_threshold(original, early, original, review_threshold, review_threshold)) is None:
        return
    combined = combine_outcomes(early, original, exit_threshold)
    assert exit_threshold >= review_threshold and original.is_correct.mean() - combined.is_correct.mean() < 0.01
    threshold = recalibrate_review_threshold(original, combined, review_threshold)
    before, after = original.is_correct[~original.needs_review], combined.is_correct[combined.probability >= threshold]
    assert threshold >= review_threshold and 0 <= len(before) - len(after) <= 0.03 * row_count
    assert after.sum() * len(before) >= before.sum() * len(after)


def test_listing_and_mistakes_load_no_model(exported, tmp_path):
    model = exported.with_name("model")
    commands = [
        ["prototypes", model, "--out", tmp_path / "sheet.csv"],
        ["remove-prototype", model, "99"],
        ["add-prototype", model, "unknown", "It is late"],
        ["add-class", model, "billing", "It is late"],
        ["explain", model, "It is late", "--versus", "unknown"],
        ["explain", model, " "],
        ["export", model, "--out", tmp_path],
    ]
    script = (
        "import json, sys; from typer.testing import CliRunner; from protonbs.cli.main import app; "
        "print([CliRunner().invoke(app, command).exit_code for command in json.load(sys.stdin)]); "
        "print('torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=json.dumps(commands, default=str), text=True)
    assert output.splitlines() == ["[0, 2, 2, 2, 2, 2, 2]", "False"]
    protonbs.load(model).export_prototypes(tmp_path / "expected.csv")
    assert (tmp_path / "sheet.csv").read_text() == (tmp_path / "expected.csv").read_text()


@pytest.mark.parametrize("architecture", ["mpnet", "modernbert", "distilbert", "roberta"])
def test_other_architectures_have_variants(architecture, tmp_path):
    texts, labels = generate_rows(40, seed=0)
    encoder = save_tiny_encoder(architecture, tmp_path)
    model = protonbs.TextClassifier(encoder, search="nearest", epochs=1).fit(texts, labels).model_
    similarity = model.compute_similarity(texts)
    assert 0 < (quantize_model(model).compute_similarity(texts) - similarity).abs().mean() < 0.05
    student = quantize_model(Distiller.create(model, texts, model.encode_targets(labels, 40)).train_student(1))
    assert student.compute_similarity(list(model.prototypes.text)).diagonal().min() > 0.999
