"""Set-ups of a Trainer that would silently do the wrong thing with this model."""

from typing import Any

from lightning.pytorch.callbacks import LearningRateFinder, StochasticWeightAveraging
from torch import nn

from .errors import InputError, require
from .nets.start import batchnorms


def image_data(trainer: Any) -> Any:
    """The Trainer's DataModule if it is an ImageData, which the model may not import; otherwise None."""
    return trainer.datamodule if hasattr(trainer.datamodule, "provenance") else None


def refuse_misfits(trainer: Any, net: nn.Module, settings: Any) -> None:
    """`settings` are a Classifier's."""
    data = image_data(trainer)
    require(data or not settings.balance_classes, "--model.balance_classes needs ImageData, to count the classes.")
    validates = trainer.enable_validation and (not data or "val" in data.splits)
    require(
        validates or (settings.schedule, settings.plateau_on) != ("plateau", "val_loss"),
        "The plateau schedule watches val_loss, but this run has no validation. Add --model.plateau_on train_loss.",
    )
    for callback in trainer.callbacks:
        if isinstance(callback, LearningRateFinder):
            trainer.callbacks.remove(callback)  # the Tuner would leave it behind
            raise InputError(
                "Lightning's lr_find gives every parameter group the same rate, and this optimizer depends on their "
                "ratios, so its suggestion would be wrong. Search with the sweep command, or call fit() in a loop."
            )
        if isinstance(callback, StochasticWeightAveraging):
            instead = "Use EMAWeightAveraging instead."
            require(
                batchnorms(net) and trainer.max_epochs != -1,
                "StochasticWeightAveraging needs a net with BatchNorm and a max_epochs. Otherwise it applies its "
                f"average only after the last validation and the last save. {instead}",
            )
            require(
                not settings.freeze_batchnorm,
                "StochasticWeightAveraging resets BatchNorm's statistics, and frozen ones would stay at zero. "
                f"{instead} Or add --model.freeze_batchnorm false.",
            )
