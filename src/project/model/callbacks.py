"""The callbacks that a Classifier brings to any Trainer. As callbacks, they survive edits of its steps and hooks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities.types import STEP_OUTPUT
from torch import Tensor
from torchmetrics import Metric

from .. import internals
from ..errors import require
from ..nets import transfer
from . import familiarity
from .inputs import train_size
from .refitting import RefitHead
from .trainer_checks import image_data, require_task

if TYPE_CHECKING:
    from .base import BaseClassifier


def images_in(batch: object) -> Tensor | None:
    """None for a batch of some other form, which only the user's own steps can read."""
    images = batch[0] if isinstance(batch, list | tuple) else batch
    return images if isinstance(images, Tensor) and images.ndim == 4 else None


class CheckImageSize(L.Callback):
    """`predict` resizes pictures by the spec, so a model that saw another size would give worse answers."""

    def check(self, trainer: L.Trainer, model: "BaseClassifier", batch: object, *args: int) -> None:
        images, size = images_in(batch), model.spec.image_size
        if images is not None:
            height, width = images.shape[2:]
            require(
                (height, width) == (size, size),
                f"A batch has images of {height}x{width} pixels, and the model's spec says {size}x{size}. "
                "Resize them in your transforms, or give the Spec their size. They must be square.",
            )

    on_train_batch_start = on_validation_batch_start = on_test_batch_start = on_predict_batch_start = check  # type: ignore[assignment]


class PrepareStep(L.Callback):
    def on_train_batch_start(self, trainer: L.Trainer, model: "BaseClassifier", batch: object, batch_idx: int) -> None:
        is_first = trainer.global_step == batch_idx == 0
        if is_first and not image_data(trainer) and (images := images_in(batch)) is not None:
            require_task(model, batch)
            transfer.initialise(model.net, lambda: model.adapter(images))  # other loaders show their images only now
        model.adapter.train_size = train_size(model, trainer.global_step, trainer.current_epoch)

    def on_train_end(self, trainer: L.Trainer, model: "BaseClassifier") -> None:
        model.adapter.train_size = None


class ReturnedLoss(Metric):
    """A mean over images. torchmetrics' MeanMetric either makes a GPU wait to look for NaN, or ignores the weights."""

    full_state_update = False
    total: Tensor
    images: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("images", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, loss: Tensor, images: int) -> None:
        self.total += loss.float().mean() * images
        self.images += images

    def compute(self) -> Tensor:
        return self.total / self.images


class LogReturnedLoss(L.Callback):
    """If `training_step` neither updates `train_scores` nor logs an epoch's train_loss, the loss it returns is that."""

    def on_train_batch_end(
        self, trainer: L.Trainer, model: "BaseClassifier", outputs: STEP_OUTPUT, batch: object, batch_idx: int
    ) -> None:
        scores, images = getattr(model, "train_scores", None), images_in(batch)
        if isinstance(outputs, Mapping) and "loss" in outputs and (scores is None or not scores.update_called):
            loss = outputs["loss"] * trainer.accumulate_grad_batches  # Lightning has divided it
            model.returned_loss.update(loss, 1 if images is None else len(images))

    def on_train_epoch_end(self, trainer: L.Trainer, model: "BaseClassifier") -> None:
        if model.returned_loss.images > 0 and "train_loss" not in internals.epoch_metrics(trainer):
            model.log("train_loss", model.returned_loss.compute(), sync_dist=True, reduce_fx="max")
        model.returned_loss.reset()


class MeasureFamiliarity(L.Callback):
    """A stock Trainer may save after any validation. A run measures only once, at its end, which is quicker."""

    def __init__(self, at_each_validation: bool = True) -> None:
        self.at_each_validation = at_each_validation

    def on_train_start(self, trainer: L.Trainer, model: "BaseClassifier") -> None:
        model.familiar = None  # it describes weights that are about to change

    def on_validation_epoch_start(self, trainer: L.Trainer, model: "BaseClassifier") -> None:
        # This comes after the user's callbacks, so one that averages weights has put its average in place.
        if not self.at_each_validation or trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        if data := image_data(trainer):
            model.familiar = familiarity.measure_on_data(model, data.loaded)
        elif trainer.is_last_batch:  # in mid-epoch, another pass over a loader could disturb the one under way
            model.familiar = familiarity.measure_on_loaders(model, trainer)


def attach(trainer: L.Trainer, refits_head: bool) -> None:
    """Add those that the Trainer lacks, after the user's and before any that saves.

    configure_callbacks would do the same, but a subclass that adds its own callbacks there would replace these.
    """
    present = trainer.callbacks  # type: ignore[attr-defined]
    ours = (CheckImageSize, PrepareStep, LogReturnedLoss, *[RefitHead] * refits_head, MeasureFamiliarity)
    index = next((index for index, callback in enumerate(present) if isinstance(callback, Checkpoint)), len(present))
    present[index:index] = [callback() for callback in ours if callback not in map(type, present)]
