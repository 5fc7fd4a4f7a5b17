"""Each code path on a CUDA GPU, against the CPU. The models have random weights, so nothing is downloaded."""

import numpy as np
import pytest
import torch
from tiny_models import save_tiny_backbone, save_tiny_encoder
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

import protonbs
from protonbs.data import pii
from protonbs.image.training.dataset import ImageCollection
from protonbs.text.llm import Request
from protonbs.text.local_llms import TransformersLLM
from protonbs.text.optimization import verification

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")]

TOLERANCES = {"fp32": 0.005, "bf16": 0.05}  # of a probability


@pytest.fixture
def use_device(monkeypatch):
    def set_environment(device, precision="fp32"):
        monkeypatch.setenv("PROTONBS_DEVICE", device)
        monkeypatch.setenv("PROTONBS_PRECISION", precision)

    return set_environment


@pytest.fixture(params=list(TOLERANCES))
def precision(request, use_device):
    use_device("cuda", request.param)
    return request.param


@pytest.fixture
def check_against_cpu(precision, use_device, tmp_path, record_property):
    def check_classifier(classifier, X, y):
        assert classifier.model_.device.type == "cuda"
        probabilities = classifier.predict_proba(X)
        assert len(classifier.decide(X)) == len(classifier.transform(X)) == len(X)
        assert len(classifier.measure(X, y)) == len(classifier.prototypes_)
        assert classifier.explain(list(X)[0])._repr_html_() and protonbs.report(classifier, X, y)
        classifier.save(tmp_path / "model", overwrite=True)
        use_device("cpu")
        differences = np.abs(protonbs.load(tmp_path / "model").predict_proba(X) - probabilities).max(1)
        record_property("max_difference", differences.max())
        if getattr(classifier, "method", None) == "tree":  # rounding may move a row across a node's threshold
            differences = np.quantile(differences, 0.75)
        assert differences.max() < TOLERANCES[precision]
        use_device("cuda", precision)
        np.testing.assert_allclose(protonbs.load(tmp_path / "model").predict_proba(X), probabilities, atol=1e-3)

    return check_classifier


def save_with_task_head(auto_class, directory, architecture="bert", **options):
    config = AutoConfig.from_pretrained(save_tiny_encoder(architecture, directory), **options)
    auto_class.from_config(config).save_pretrained(directory)
    return str(directory)


@pytest.fixture
def tiny_checkers(tmp_path, monkeypatch):
    checkers = [
        (verification, "NLI_MODEL", AutoModelForSequenceClassification, ["contradiction", "entailment"]),
        (verification, "TOXICITY_MODEL", AutoModelForSequenceClassification, list(verification._TOXICITY_THRESHOLDS)),
        (pii, "NER_MODEL", AutoModelForTokenClassification, ["O", "B-PER", "B-LOC"]),
    ]
    for module, name, auto_class, labels in checkers:
        ids = {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}
        options = {"max_position_embeddings": 512, **ids}
        monkeypatch.setattr(module, name, save_with_task_head(auto_class, tmp_path / name, **options))

    def unload_checkers():
        verification._load_classifier.cache_clear()
        pii._load_tagger.cache_clear()

    unload_checkers()
    yield unload_checkers
    unload_checkers()


def save_tiny_llm(architecture, directory):
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    tokenizer = AutoTokenizer.from_pretrained(
        save_tiny_encoder("bert", directory), eos_token="[SEP]", chat_template=template
    )
    tokenizer.save_pretrained(directory)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = AutoConfig.for_model(
        architecture, **sizes, vocab_size=len(tokenizer), intermediate_size=48, initializer_range=0.2
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    return str(directory)


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("architecture", ["bert", "mpnet", "modernbert"])
def test_text_classifier(architecture, recipe, check_against_cpu, train, held_out, tmp_path):
    encoder = save_tiny_encoder(architecture, tmp_path / "encoder")
    classifier = protonbs.TextClassifier(encoder, recipe=recipe, search="nearest", epochs=2)
    texts = [" ".join(held_out.text[:30]), *held_out.text[1:]]  # the first has several windows
    check_against_cpu(classifier.fit(train.text, train.label), texts, held_out.label)


def test_text_edits_and_update(make_text_classifier, check_against_cpu, train, held_out):
    X, y = held_out.text, held_out.label
    classifier = make_text_classifier().fit(train.text, train.label, sample_weight=np.arange(len(train)) % 3)
    classifier.rewrite(train.text, train.label)
    classifier.set_prototype(0, "I cannot log in.", X, y)
    classifier.add_prototype(y.iloc[0], "My voucher was refused.", X, y)
    classifier.remove_prototype(1, X, y)
    classifier.add_class("praise", ["Thanks for the help.", "That was quick."], X, y)
    classifier.set_review_threshold(0.01, X, y)
    classifier.find_label_errors(train.text, train.label)
    check_against_cpu(classifier, X, y)
    check_against_cpu(classifier.update([*train.text, *X], [*train.label, *y]), X, y)


def test_multilabel_classifier(make_text_classifier, check_against_cpu, train):
    texts = [f"{first} {second}" for first, second in zip(train.text[:120], train.text[120:], strict=True)]
    labels = [sorted({*pair}) for pair in zip(train.label[:120], train.label[120:], strict=True)]
    classifier = make_text_classifier().fit(texts[:90], labels[:90])
    classifier.set_prototype(0, "I cannot log in.", texts[90:], labels[90:])
    classifier.add_prototype(labels[0][0], "My voucher was refused.", texts[90:], labels[90:])
    classifier.remove_prototype(1, texts[90:], labels[90:])
    check_against_cpu(classifier.update(texts, labels), texts[90:], labels[90:])


@pytest.mark.parametrize("search", ["guided", "paper", "excerpt"])
def test_search(search, make_text_classifier, make_fake_llm, tiny_checkers, check_against_cpu, train, monkeypatch):
    monkeypatch.setitem(verification._TOXICITY_THRESHOLDS, "identity_hate", 0.5)
    llm = (
        make_fake_llm(lambda request: ['["My card is late.", "The parcel was wrong."]'])
        if search == "paper"
        else make_fake_llm()
    )
    classifier = make_text_classifier(search=search, llm=llm, rounds=1, prototypes_per_class=1)
    check_against_cpu(classifier.fit(train.text, train.label), train.text[:20], train.label[:20])


def test_checkers_match_the_cpu(tiny_checkers, use_device, train):
    texts = list(train.text[:30])
    results = []
    for device in ("cuda", "cpu"):
        use_device(device)
        tiny_checkers()
        entailment = verification.compute_entailment(list(zip(texts, texts[::-1], strict=True)))
        toxicity = verification._compute_logits(verification.TOXICITY_MODEL, texts)[0]
        results.append((entailment, toxicity, verification.detect_derogatory(texts), pii.mask_pii(texts)))
    torch.testing.assert_close(results[0][:2], results[1][:2], rtol=0, atol=1e-3)
    assert results[0][2:] == results[1][2:] and results[0][3] != texts


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2"])
def test_local_llm_matches_the_cpu(architecture, precision, use_device, train, tmp_path, monkeypatch):
    monkeypatch.setattr("protonbs.text.local_llms.is_int8_preferred", lambda device: False)
    directory = save_tiny_llm(architecture, tmp_path)
    requests = [
        Request([{"role": "user", "content": f"my card {text}"}], 0, 6, samples=2, temperature=0, banned_tokens="^a")
        for text in train.text[:8]
    ]
    results = []
    for settings in (("cuda", precision), ("cpu",)):
        use_device(*settings)
        llm = TransformersLLM(directory)
        llm._loaded[0].generation_config.eos_token_id = list(range(0, len(llm._tokenizer), 3))  # so that samples end
        results.append(([reply.texts for reply in llm.generate(requests)], llm.compute_nll(list(train.text[:8]))[0]))
    (gpu_replies, gpu_nll), (cpu_replies, cpu_nll) = results
    equal_count = sum(gpu == cpu for gpu, cpu in zip(gpu_replies, cpu_replies, strict=True))
    assert any(map(any, cpu_replies)) and equal_count >= (8 if precision == "fp32" else 5)
    np.testing.assert_allclose(gpu_nll, cpu_nll, rtol=1e-4 if precision == "fp32" else 0.02)


@pytest.mark.parametrize(
    "options",
    [
        {"views": 2, "copies": 1},
        {"method": "tree"},
        {"method": "protopnet", "fine_tune": True},
        {"recipe": "paper", "fine_tune": True, "copies": 2},
        {"recipe": "paper", "method": "tree", "fine_tune": True},
        {"recipe": "paper", "method": "protopnet"},
    ],
    ids=lambda options: "-".join(f"{name}={value}" for name, value in options.items()),
)
@pytest.mark.parametrize("architecture", ["resnet", "dinov2"])
def test_image_classifier(architecture, options, make_image_classifier, check_against_cpu, shapes, tmp_path):
    classifier = make_image_classifier(backbone=save_tiny_backbone(architecture, tmp_path / "backbone"), **options)
    check_against_cpu(classifier.fit(shapes.picture[:24], shapes.label[:24]), shapes.picture[24:], shapes.label[24:])


@pytest.mark.parametrize("architecture", ["resnet", "dinov2"])
def test_image_edits_and_update(architecture, make_image_classifier, check_against_cpu, shapes, tmp_path):
    X, y = shapes.picture[24:], shapes.label[24:]
    classifier = make_image_classifier(backbone=save_tiny_backbone(architecture, tmp_path / "backbone"))
    classifier.fit(shapes.picture[:24], shapes.label[:24])
    classifier.add_prototype(y.iloc[0], X.iloc[0], X, y, region=(0, 0, 0.5, 0.5))
    classifier.remove_prototype(0, X, y)
    classifier.add_class("rotated", [image.rotate(45) for image in X[:2]], X, y)
    classifier.find_label_errors(shapes.picture, shapes.label)
    assert classifier.gallery() and classifier.explain(X.iloc[0], "occlusion")._repr_html_()
    check_against_cpu(classifier, X, y)
    check_against_cpu(classifier.update(shapes.picture, shapes.label), X, y)


def test_augmented_pixels_match_the_cpu(shapes):
    collection = ImageCollection.from_images(list(shapes.picture[:4]))
    gpu, cpu = (collection.create_pixel_reader(torch.device(name), 3)(torch.arange(12)) for name in ("cuda", "cpu"))
    torch.testing.assert_close(gpu.cpu(), cpu, rtol=0, atol=1e-3)
