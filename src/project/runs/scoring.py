"""A checkpoint's metrics on a split of its own data, or on new labelled images."""

import lightning as L

from ..checks import Options
from ..data import loading
from ..data.datamodule import ImageData
from ..data.options import SourceOptions
from ..errors import require
from ..logs.metrics import Metrics, finite, named_for_files
from ..module import Classifier
from ..storage.checkpoint import Checkpoint
from . import failures, hardware


def score(saved: Checkpoint, split: str, data_options: Options, trainer: L.Trainer) -> tuple[Metrics, str]:
    """(the metrics, the split that they are for)."""
    data, split = data_to_score(saved, split, data_options)  # first, for it may recover the checkpoint's record
    model = Classifier.load_from_checkpoint(saved)
    hardware.reuse_freed_memory()
    limit = trainer.limit_test_batches if split == "test" else trainer.limit_val_batches
    require(limit, f"--trainer.limit_{split}_batches 0 leaves nothing to score.")
    with failures.bad_options_as_input_errors():
        return evaluate(trainer, model, data, split), split


def data_to_score(saved: Checkpoint, split: str, options: Options) -> tuple[ImageData, str]:
    """Data to score a checkpoint on, and its split: the one asked for, or val where there is no test."""
    data = ImageData(**options)
    loaded, split = loading.load_to_score(SourceOptions.among(data.hparams), saved, split)
    data.serve(loaded, saved.trained_images).split(split)  # raises if nothing is left to score
    return data, split


def evaluate(trainer: L.Trainer, model: L.LightningModule, data: ImageData, split: str) -> dict[str, float]:
    (logged,) = (trainer.test if split == "test" else trainer.validate)(model, datamodule=data, verbose=False)
    return finite(named_for_files(split, logged))
