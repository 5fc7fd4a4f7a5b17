import copy
import os

import pytest
from fake_llm import FakeLLM, compute_word_overlap, respond_with_first_words
from hypothesis import settings
from tiny_models import save_tiny_backbone, save_tiny_encoder

import protonbs

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Tests get their own cache, run in float32, and cannot pick up a real API key or server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROTONBS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PROTONBS_PRECISION", "fp32")
        for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
            patch.delenv(name)
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PROTONBS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def train():
    return protonbs.load_sample()[:240]


@pytest.fixture(scope="session")
def held_out():
    return protonbs.load_sample()[340:]


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return save_tiny_encoder("bert", tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def make_text_classifier(tiny_encoder):
    """A factory of classifiers that fit quickly, for tests where accuracy does not matter."""
    defaults = {"encoder": tiny_encoder, "search": "nearest", "epochs": 1}
    return lambda **overrides: protonbs.TextClassifier(**defaults | overrides)


@pytest.fixture(scope="session")
def classifiers_by_recipe(train):
    return {
        recipe: protonbs.TextClassifier(recipe=recipe, search="nearest", prototypes_per_class=2).fit(
            train.text, train.label
        )
        for recipe in ("default", "paper")
    }


@pytest.fixture
def text_classifier(classifiers_by_recipe):
    """A fitted MiniLM classifier that the test may edit. Edits replace `model_`, so a shallow copy is enough."""
    return copy.copy(classifiers_by_recipe["default"])


@pytest.fixture(params=["default", "paper"])
def classifier_per_recipe(classifiers_by_recipe, request):
    return copy.copy(classifiers_by_recipe[request.param])


@pytest.fixture(scope="session")
def shapes():
    return protonbs.make_shapes(32)


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    return save_tiny_backbone("resnet", tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def make_image_classifier(tiny_backbone):
    """A factory of image classifiers that fit quickly."""
    defaults = {"backbone": tiny_backbone, "epochs": 3, "copies": 0, "prototypes_per_class": 2}
    return lambda **overrides: protonbs.ImageClassifier(**defaults | overrides)


@pytest.fixture
def make_fake_llm(empty_cache, monkeypatch):
    """A factory of scripted back ends. The entailment model, which is slow, is replaced too."""
    monkeypatch.setattr("protonbs.text.optimization.verification.compute_entailment", compute_word_overlap)
    return lambda respond=respond_with_first_words, **options: FakeLLM(respond, **options)
