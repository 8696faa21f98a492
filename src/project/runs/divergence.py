"""Stopping a run whose numbers are no longer finite, before they reach a file."""

from collections.abc import Iterable
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from ..errors import Diverged
from . import hardware


class DivergenceGuard(Checkpoint):
    """It is a Checkpoint only so that Lightning calls it after the module has logged an epoch's figures."""

    def on_train_batch_end(self, trainer: L.Trainer, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if hardware.may_wait(trainer):
            require_finite(trainer, [outputs["loss"], model.train_scores.loss])

    def on_train_epoch_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        losses = [value for name, value in trainer.callback_metrics.items() if name in ("train_loss", "val_loss")]
        require_finite(trainer, [*losses, *model.state_dict().values()])

    def on_save_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        # The step just taken can have broken the weights, with no loss to show it yet.
        require_finite(trainer, checkpoint["state_dict"].values())


def require_finite(trainer: L.Trainer, tensors: Iterable[Tensor]) -> None:
    broken = not all(tensor.isfinite().all() for tensor in tensors)
    if hardware.largest_on_any_device(trainer, [int(broken)])[0]:
        raise Diverged(
            f"The loss became non-finite by step {trainer.global_step}. Checkpoints from before are intact. "
            "Try a lower --model.lr, --model.warmup 0.1 or --trainer.gradient_clip_val 1."
        )
