"""Stopping a run whose numbers are no longer finite, before they reach a file."""

from collections.abc import Iterable, Mapping

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities.types import STEP_OUTPUT
from torch import Tensor

from ..errors import Diverged
from ..storage.migrations import Contents
from . import hardware


class DivergenceGuard(Checkpoint):
    """It is a Checkpoint only so that Lightning calls it after the module has logged an epoch's metrics."""

    def on_train_batch_end(
        self, trainer: L.Trainer, model: L.LightningModule, outputs: STEP_OUTPUT, *args: object
    ) -> None:
        if hardware.may_wait(trainer):
            # There is no loss if training_step returned None to skip the batch.
            require_finite(trainer, [outputs["loss"]] if isinstance(outputs, Mapping) and "loss" in outputs else [])

    def on_train_epoch_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        val_loss = trainer.callback_metrics.get("val_loss", torch.zeros(1))
        require_finite(trainer, [val_loss, *model.state_dict().values()])

    def on_save_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: Contents) -> None:
        # The step just taken can have broken the weights, with no loss to show it yet.
        require_finite(trainer, checkpoint["state_dict"].values())


def require_finite(trainer: L.Trainer, tensors: Iterable[Tensor]) -> None:
    broken = not all(tensor.isfinite().all() for tensor in tensors)
    if hardware.largest_on_any_device(trainer, [int(broken)])[0]:
        raise Diverged(
            f"The loss became non-finite by step {trainer.global_step}. Checkpoints from before are intact. "
            "Try a lower --model.lr, --model.warmup 0.1 or --trainer.gradient_clip_val 1."
        )
