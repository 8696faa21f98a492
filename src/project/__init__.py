"""A fast, exactly resumable PyTorch Lightning template for image classification."""

import gc
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .data.datamodule import ImageData
    from .module import Classifier
    from .predict import load
    from .spec import Spec
    from .train import fit

__version__ = "0.3.0"
__all__ = ["Classifier", "ImageData", "Spec", "fit", "load"]

_MODULES = {"Classifier": "module", "ImageData": "data.datamodule", "Spec": "spec", "fit": "train", "load": "predict"}


def __getattr__(name: str) -> object:
    """Import on first use: torch takes seconds, and --help doesn't need it."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with collector_paused():
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


@contextmanager
def collector_paused() -> Iterator[None]:
    """torch and Lightning make so many lasting objects that looking for garbage would slow their import."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
