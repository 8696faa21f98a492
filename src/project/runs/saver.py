"""Writing last.ckpt and best.ckpt, only at the steps from which a resume is exact, and stopping there."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import Checkpoint

from ..errors import Stopped
from ..logs.journal import Journal
from . import hardware, internals
from .directory import Run
from .ending import limit_reached
from .ranking import merit
from .signals import StopRequest, handling

SAVE_EVERY_SECONDS = 60.0
Best = dict[str, Any] | None  # the step and the metrics of best.ckpt


class Saver(Checkpoint):
    """As a Checkpoint, it runs after the module and the other callbacks."""

    def __init__(
        self, run: Run, journal: Journal, best: Best, settings: dict[str, Any], after_save: Callable[[Best], None]
    ) -> None:
        self.run, self.journal, self.best, self.after_save = run, journal, best, after_save
        self.enabled = settings["trainer.enable_checkpointing"] is not False
        self.balanced = settings["model.balance_classes"]
        self.has_saved = False
        self.is_paused = False  # by max_time, in mid-epoch
        self.stop, self.handlers = StopRequest(), ExitStack()
        self.saved_at = time.monotonic()
        self.validated_at = -1

    def setup(self, trainer: L.Trainer, model: L.LightningModule, stage: str) -> None:
        self.run, self.best = trainer.strategy.broadcast((self.run, self.best))  # only rank 0 opened the folder

    def on_train_start(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.handlers.enter_context(handling(self.stop))
        self.saved_at = time.monotonic()

    def on_train_batch_end(self, trainer: L.Trainer, *args: Any) -> None:
        if internals.between_steps(trainer) and (trainer.world_size == 1 or hardware.may_wait(trainer)):
            is_due = time.monotonic() - self.saved_at >= SAVE_EVERY_SECONDS
            signal, due = hardware.largest_on_any_device(trainer, [self.stop.number, int(is_due)])
            if signal or due:
                self.save(trainer, ["last"], epoch_end=False)
            if signal:
                raise Stopped(signal)
        elif trainer.should_stop and internals.within_epoch(trainer) and limit_reached(trainer) == "max_time":
            # Lightning is about to end the epoch early. With more time, the run should go on from this batch.
            self.save(trainer, ["last"], epoch_end=False)
            self.is_paused = True

    def on_validation_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        if trainer.sanity_checking:
            return
        if trainer.is_last_batch or limit_reached(trainer):
            self.validated_at = trainer.global_step
        elif self.improves(self.journal.validation):  # in mid-epoch, by val_check_interval
            self.best = {"step": trainer.global_step, "epoch": trainer.current_epoch + 1, **self.journal.validation}
            self.save(trainer, ["best"], epoch_end=False)

    def on_train_epoch_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        row = self.journal.history[-1]
        never_validated = self.best is None or "val_acc" not in self.best
        is_best = self.improves(row) if self.validated_at == trainer.global_step else never_validated
        if is_best:
            self.best = {"step": trainer.global_step, **row}
        # best.ckpt first: after a kill between the two, the resumed run writes it again.
        self.save(trainer, ["best"] * is_best + ["last"] * (not self.is_paused), epoch_end=True)
        self.stop_if_asked(trainer)

    def on_train_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.handlers.close()
        self.stop_if_asked(trainer)

    def on_exception(self, *args: Any) -> None:
        self.handlers.close()

    def on_save_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault("resume", {})["best"] = self.best

    def improves(self, metrics: dict[str, float]) -> bool:
        return merit(metrics, self.balanced) > merit(self.best or {}, self.balanced)

    def stop_if_asked(self, trainer: L.Trainer) -> None:
        if signal := hardware.largest_on_any_device(trainer, [self.stop.number])[0]:
            raise Stopped(signal)

    def save(self, trainer: L.Trainer, names: list[str], epoch_end: bool) -> None:
        if self.journal.board and not trainer.validating:  # the checkpoint records how much has been logged
            self.journal.board.log_metrics(internals.pending_logs(trainer, epoch_end), trainer.global_step - 1)
        for name in names if self.enabled else []:
            trainer.save_checkpoint(self.run.checkpoint(name), weights_only=False)
        self.has_saved = True
        self.after_save(self.best)
        if "last" in names:
            self.saved_at = time.monotonic()
