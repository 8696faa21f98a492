"""A fast, exactly resumable PyTorch Lightning template for image classification."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .predict import Predictor

__version__ = "0.1.0"


def load(ref: str | PathLike[str]) -> "Predictor":
    """Open a checkpoint file, a run folder, "best" or "last", ready to `.predict(...)`."""
    from .predict import Predictor  # torch takes seconds to import, and --help doesn't need it

    return Predictor(ref)
