"""Set-ups of a Trainer that would silently do the wrong thing with this model."""

from typing import TYPE_CHECKING

import lightning as L
from lightning.pytorch.callbacks import LearningRateFinder, StochasticWeightAveraging
from torch import Tensor

from ..checks import make_storable
from ..data.datamodule import ImageData
from ..errors import InputError, require
from ..nets.transfer import batchnorms
from ..tasks import MultiLabel

if TYPE_CHECKING:
    from .base import BaseClassifier


def image_data(trainer: L.Trainer) -> ImageData | None:
    """The Trainer's DataModule if it is an ImageData. With the user's own loaders it is None."""
    data = trainer.datamodule  # type: ignore[attr-defined]
    return data if isinstance(data, ImageData) else None


def check_trainer(model: "BaseClassifier") -> None:
    trainer, options, data = model.trainer, model.hparams, image_data(model.trainer)
    make_storable("model", options)
    make_storable("data", data.hparams if data else {})
    require(data or not options.balance_classes, "--model.balance_classes needs ImageData, to count the classes.")
    require(data or not options.refit_head, "--model.refit_head needs ImageData, to get unaugmented images.")
    if not trainer.enable_validation or (data and "val" not in data.splits):
        require(
            (options.schedule, options.plateau_on) != ("plateau", "val_loss"),
            "The plateau schedule watches val_loss, but this run has no validation. Add --model.plateau_on train_loss.",
        )
        require(not options.monitor, f"--model.monitor {options.monitor} needs validation, and this run has none.")
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    for callback in callbacks:
        if isinstance(callback, LearningRateFinder):
            callbacks.remove(callback)  # the Tuner would leave it behind
            raise InputError(
                "Lightning's lr_find gives every parameter group the same learning rate, and this optimizer depends "
                "on their ratios, so its suggestion would be wrong. Use the sweep command, or call fit() in a loop."
            )
        if isinstance(callback, StochasticWeightAveraging):
            instead = "Use EMAWeightAveraging instead."
            require(
                batchnorms(model.net) and trainer.max_epochs != -1,
                "StochasticWeightAveraging needs a net with BatchNorm and a max_epochs. Otherwise it applies its "
                f"average only after the last validation and the last save. {instead}",
            )
            require(
                not options.freeze_batchnorm,
                "StochasticWeightAveraging resets BatchNorm's statistics, and frozen ones would stay at zero. "
                f"{instead} Or add --model.freeze_batchnorm false.",
            )


def require_task(model: "BaseClassifier", batch: object) -> None:
    """Rows of 0 and 1 would pass for the targets of mixup, and train a softmax."""
    targets = batch[1] if isinstance(batch, list | tuple) and len(batch) > 1 else None
    if isinstance(targets, Tensor) and targets.shape[1:] == (len(model.spec.classes),):
        are_tags = ((targets == 0) | (targets == 1)).all() and (targets.sum(dim=1) != 1).any()
        advice = f'Give the Spec task="{MultiLabel.name}".'
        require(not are_tags or model.spec.task == MultiLabel.name, f"The targets have several tags or none. {advice}")
