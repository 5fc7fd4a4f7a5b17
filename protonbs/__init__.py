"""Prototype classifiers whose decisions a person can read, check and correct."""

__version__ = "0.1.0"

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .data.labelled_data import load_folder
    from .loading import load
    from .reporting.html_report import report
    from .image.classifier import ImageClassifier
    from .data.shapes import make_shapes
    from .text.classifier import TextClassifier
    from .data.samples import load_sample
    from .text.llm import LLMError
    from .core.files import clear_cache

__all__ = [
    "ImageClassifier",
    "LLMError",
    "TextClassifier",
    "clear_cache",
    "load",
    "load_folder",
    "load_sample",
    "make_shapes",
    "report",
]

# torch and transformers take seconds to import, so each name is imported on first use.
_MODULES = {
    "ImageClassifier": "image.classifier",
    "LLMError": "text.llm",
    "TextClassifier": "text.classifier",
    "clear_cache": "core.files",
    "load": "loading",
    "load_folder": "data.labelled_data",
    "load_sample": "data.samples",
    "make_shapes": "data.shapes",
    "report": "reporting.html_report",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'protonbs' has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
