"""The record of a run as it trains: its clock, its epochs, and their lines, rows and curves."""

import time
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint
from torchvision.utils import make_grid

from ..files import write_csv
from . import console
from .board import Board

COLUMNS = ["epoch", "train_loss", "train_acc", "val_loss", "val_acc", "lr", "seconds"]


class Journal(Checkpoint):
    """It is a Checkpoint only so that Lightning calls it after the module has logged an epoch's figures."""

    def __init__(self, folder: Path, board: Board | None, state: dict[str, Any], balanced: bool) -> None:
        """`state` is what a checkpoint holds under "journal", and empty for a new run."""
        self.folder, self.board = folder, board
        self.columns = [*COLUMNS, "val_balanced_acc"] if balanced else COLUMNS
        self.history: list[dict[str, float]] = list(state.get("history", []))
        self.validation: dict[str, float] = state.get("validation", {})  # this epoch's latest
        self.seconds, self.lr = state.get("seconds", 0.0), 0.0
        self.has_stepped = False  # in this process
        self.ticking_since: float | None = None

    def start_clock(self, *args: Any, **kwargs: Any) -> None:
        self.ticking_since = self.ticking_since or time.perf_counter()

    def stop_clock(self, trainer: L.Trainer, *args: Any, **kwargs: Any) -> None:
        if self.ticking_since:
            torch.get_device_module(trainer.strategy.root_device).synchronize()
        self.seconds, self.ticking_since = self.train_seconds(), None

    def train_seconds(self) -> float:
        return self.seconds + (time.perf_counter() - self.ticking_since if self.ticking_since else 0)

    on_train_start = on_train_epoch_start = start_clock
    on_fit_start = on_validation_start = on_train_end = on_exception = stop_clock

    def setup(self, trainer: L.Trainer, model: L.LightningModule, stage: str) -> None:
        if stage == "fit" and not self.seconds:
            self.start_clock()  # data-dependent initialisation comes next

    def on_train_batch_start(self, trainer: L.Trainer, model: Any, batch: Any, batch_idx: int) -> None:
        self.lr = trainer.optimizers[0].param_groups[0]["lr"]
        if self.board and trainer.current_epoch == batch_idx == 0:
            mean, std = torch.tensor([model.spec.mean, model.spec.std]).view(2, 3, 1, 1)
            grid = make_grid((model.resized(batch[0][:32]).float().cpu() * std + mean).clamp(0, 1))
            self.board.experiment.add_image("augmented_images", grid, 0)

    def on_before_optimizer_step(self, trainer: Any, model: Any, optimizer: Any) -> None:
        if trainer.log_every_n_steps and (trainer.global_step + 1) % trainer.log_every_n_steps == 0:
            for logger in trainer.loggers:
                logger.log_metrics({"lr": self.lr}, trainer.global_step)

    def on_train_batch_end(self, *args: Any) -> None:
        self.has_stepped = True

    def on_validation_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        if not trainer.sanity_checking:
            self.validation = logged(trainer, "val_")
            if not trainer.is_last_batch:
                self.start_clock()

    def on_train_epoch_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.stop_clock(trainer)
        row = {
            "epoch": trainer.current_epoch + 1,
            **logged(trainer, "train_"),
            **self.validation,
            "lr": self.lr,
        }
        row["seconds"] = round(self.seconds - sum(earlier["seconds"] for earlier in self.history), 3)
        self.history.append(row)
        self.validation = {}
        console.say(console.epoch_line(row, trainer.max_epochs))
        if self.board:
            self.board.log_epoch(row)
        if trainer.is_global_zero:
            self.write_csv()

    def write_csv(self) -> None:
        write_csv(self.folder / "metrics.csv", self.columns, self.history)

    def on_save_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["journal"] = {
            "history": self.history,
            "validation": self.validation,
            "seconds": self.train_seconds(),
            "event_sizes": self.board.sizes() if self.board else {},
        }


def logged(trainer: L.Trainer, prefix: str) -> dict[str, float]:
    metrics = trainer.callback_metrics.items()
    return {name: value.item() for name, value in metrics if name.startswith(prefix) and not name.endswith("_step")}
