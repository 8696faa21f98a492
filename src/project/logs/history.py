"""The record of a run as it trains: its clock, and each epoch's line, row and points on the curves."""

import time
from pathlib import Path

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint
from torch.optim import Optimizer
from torchvision.utils import make_grid

from .. import internals
from ..errors import require
from ..model.base import BaseClassifier
from ..model.callbacks import images_in
from ..storage.files import write_csv
from ..storage.migrations import Contents
from . import console
from .metrics import Metrics, Monitor, finite, named_for_files
from .tensorboard import TensorBoard


class History(Checkpoint):
    """It is a Checkpoint only so that Lightning calls it after the module has logged an epoch's metrics."""

    def __init__(self, folder: Path, monitor: Monitor, headline: str, state: Contents) -> None:
        """`headline` is the task's main metric. `state` is what a checkpoint holds under "journal", or empty."""
        self.folder, self.monitor = folder, monitor
        self.tensorboard: TensorBoard | None = None
        metrics = [f"{split}_{name}" for split in ("train", "val") for name in ("loss", headline)]
        self.first_columns = ["epoch", *metrics, "lr", "seconds"]
        self.rows: list[dict[str, float]] = list(state.get("history", []))
        self.validation: dict[str, float] = state.get("validation", {})  # this epoch's latest
        self.seconds, self.lr = state.get("seconds", 0.0), 0.0
        self.ticking_since: float | None = None

    def start_clock(self, *args: object) -> None:
        self.ticking_since = self.ticking_since or time.perf_counter()

    def stop_clock(self, trainer: L.Trainer, *args: object) -> None:
        if self.ticking_since:
            torch.get_device_module(trainer.strategy.root_device).synchronize()
        self.seconds, self.ticking_since = self.train_seconds(), None

    def train_seconds(self) -> float:
        return self.seconds + (time.perf_counter() - self.ticking_since if self.ticking_since else 0)

    on_train_start = on_train_epoch_start = start_clock  # type: ignore[assignment]
    on_fit_start = on_validation_start = on_train_end = on_exception = stop_clock  # type: ignore[assignment]

    def setup(self, trainer: L.Trainer, model: L.LightningModule, stage: str) -> None:
        if stage == "fit" and not self.seconds:
            self.start_clock()  # data-dependent initialisation comes next

    def on_train_batch_start(self, trainer: L.Trainer, model: BaseClassifier, batch: object, batch_idx: int) -> None:
        self.lr = trainer.optimizers[0].param_groups[0]["lr"]
        if self.tensorboard and trainer.current_epoch == batch_idx == 0 and (images := images_in(batch)) is not None:
            mean, std = torch.tensor([model.spec.mean, model.spec.std]).view(2, 3, 1, 1)
            pixels = model.adapter.at_train_size(images[:32]).float().cpu() * std + mean
            self.tensorboard.experiment.add_image("augmented_images", make_grid(pixels.clamp(0, 1)), 0)

    def on_before_optimizer_step(self, trainer: L.Trainer, model: L.LightningModule, optimizer: Optimizer) -> None:
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if every and (trainer.global_step + 1) % every == 0:
            for logger in trainer.loggers:
                logger.log_metrics({"lr": self.lr}, trainer.global_step)

    def on_validation_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        if trainer.sanity_checking:
            return
        metrics = logged(trainer, "val")
        require(
            self.monitor.name in metrics,
            f"Validation doesn't log {self.monitor.name}, which chooses the best epoch. "
            f"Log it, or give --model.monitor one of: {', '.join(metrics) or 'nothing was logged'}.",
        )
        self.validation = finite(metrics)
        if not trainer.is_last_batch:
            self.start_clock()

    def on_train_epoch_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.stop_clock(trainer)
        row = {"epoch": trainer.current_epoch + 1, **finite(logged(trainer, "train")), **self.validation, "lr": self.lr}
        row["seconds"] = round(self.seconds - sum(earlier["seconds"] for earlier in self.rows), 3)
        self.rows.append(row)
        self.validation = {}
        console.say(console.epoch_line(self.shown(row), trainer.max_epochs))
        if self.tensorboard:
            self.tensorboard.log_epoch(self.shown(row))
        if trainer.is_global_zero:
            self.write_csv()

    def shown(self, row: Metrics) -> dict[str, float]:
        return {name: value for name, value in row.items() if self.monitor.shows(name)}

    def write_csv(self) -> None:
        columns = dict.fromkeys([*self.first_columns, *(name for row in self.rows for name in self.shown(row))])
        write_csv(self.folder / "metrics.csv", list(columns), self.rows)

    def on_save_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: Contents) -> None:
        checkpoint["journal"] = {
            "history": self.rows,
            "validation": self.validation,
            "seconds": self.train_seconds(),
            "event_sizes": self.tensorboard.sizes() if self.tensorboard else {},
        }


def logged(trainer: L.Trainer, split: str) -> dict[str, float]:
    """What the loop that is ending has logged. Every device takes rank 0's values, so they agree on what to save."""
    values = {name: value.item() for name, value in internals.epoch_metrics(trainer).items()}
    return trainer.strategy.broadcast(named_for_files(split, values))
