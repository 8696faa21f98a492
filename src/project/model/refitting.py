"""--model.refit_head: after the last step, the head is fitted to the training images as evaluation sees them.

Training shows it small, augmented crops through a backbone that keeps changing, so it lags behind the final features.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import lightning as L
import torch
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor

from ..nets import head
from . import starting
from .trainer_checks import image_data

if TYPE_CHECKING:
    from .base import BaseClassifier

MOST_IMAGES = 20_000  # their features are held in memory


def penalty(targets: Tensor, classes: int) -> float:
    """On the squared change of the weights, beside the mean loss.

    Beside the summed loss, it rises from 0.001 at 50 images a class to 1 at 500. With that many, training has fitted
    the head well, and a free fit would only memorise the wrong labels.
    """
    per_class = len(targets) / (classes if targets.ndim == 1 else 2)  # a tag is a problem of two classes
    return min(max(per_class / 500, 0.1), 1) ** 3 / targets.numel()


def is_last_step(trainer: L.Trainer) -> bool:
    """Whether the step just taken is the last one that max_epochs or max_steps allows."""
    in_last_epoch = 0 < (trainer.max_epochs or 0) <= trainer.current_epoch + 1
    return (in_last_epoch and trainer.is_last_batch) or 0 < trainer.max_steps <= trainer.global_step


class RefitHead(L.Callback):
    """A checkpoint also keeps the head that training reached, so a run that goes on is the one that never stopped."""

    def __init__(self) -> None:
        self.trained_head: list[Tensor] = []  # empty unless the model's head is a refitted one

    def on_train_batch_end(self, trainer: L.Trainer, model: "BaseClassifier", *args: object) -> None:
        if is_last_step(trainer):
            self.refit(trainer, model)

    def refit(self, trainer: L.Trainer, model: "BaseClassifier") -> bool:
        """Returns whether the model has changed."""
        found, data = model.find_head(), image_data(trainer)
        is_only_a_check = trainer.fast_dev_run or trainer.overfit_batches  # type: ignore[attr-defined]
        if self.trained_head or is_only_a_check or not data or not head.can_be_fitted(found):
            return False
        images = data.loaded.split("train").some_of_each_class(MOST_IMAGES)
        print(f"Fitting the head to {len(images):,} training images at full size (--model.refit_head).")
        with evaluated_weights(trainer, model), starting.evaluating(model):
            self.trained_head = copy_of_head(model)
            features, targets = starting.head_inputs(model, images)
            every_class = torch.ones(len(model.spec.classes), dtype=torch.bool)
            head.fit_rows(found, every_class, features, targets, model.loss, penalty(targets, len(every_class)))
            set_head(model, trainer.strategy.broadcast(copy_of_head(model)))  # BatchNorm differs between devices
        return True

    def on_train_start(self, trainer: L.Trainer, model: "BaseClassifier") -> None:
        if self.trained_head:
            with evaluated_weights(trainer, model):
                set_head(model, self.trained_head)
            self.trained_head = []

    def state_dict(self) -> dict[str, list[Tensor]]:
        return {"trained_head": self.trained_head}

    def load_state_dict(self, state_dict: dict[str, list[Tensor]]) -> None:
        self.trained_head = state_dict["trained_head"]


def copy_of_head(model: "BaseClassifier") -> list[Tensor]:
    return [parameter.detach().cpu().clone() for parameter in model.find_head().class_rows]


@torch.no_grad()
def set_head(model: "BaseClassifier", values: list[Tensor]) -> None:
    for parameter, value in zip(model.find_head().class_rows, values, strict=True):
        parameter.copy_(value)


@contextmanager
def evaluated_weights(trainer: L.Trainer, model: L.LightningModule) -> Iterator[None]:
    """A callback that averages weights validates and saves its average, so that is the model to work on."""
    with ExitStack() as stack:
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, WeightAveraging):
                callback.on_validation_epoch_start(trainer, model)  # these two swap the average in and out
                stack.callback(callback.on_validation_epoch_end, trainer, model)
        yield
