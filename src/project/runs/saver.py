"""Writing last.ckpt and best.ckpt, only at the steps from which a resume is exact, and stopping there."""

import time
from collections.abc import Callable
from contextlib import ExitStack

import lightning as L
from lightning.pytorch.callbacks import Checkpoint

from .. import internals
from ..errors import Stopped
from ..logs.history import History
from ..logs.metrics import Metrics, of_split
from ..storage.migrations import Contents
from ..storage.run_folder import Run
from . import hardware
from .ending import limit_reached
from .signals import StopRequest, handling

SAVE_EVERY_SECONDS = 60.0
PLANNED = ("max_epochs", "max_steps")
Best = dict[str, float] | None  # the step and the metrics of best.ckpt


class Saver(Checkpoint):
    """As a Checkpoint, it runs after the module and the other callbacks."""

    def __init__(
        self, run: Run, history: History, best: Best, enabled: bool, after_save: Callable[[Best], None]
    ) -> None:
        self.run, self.history, self.best, self.enabled, self.after_save = run, history, best, enabled, after_save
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

    def on_train_batch_end(self, trainer: L.Trainer, *args: object) -> None:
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
        elif self.improves(self.history.validation):  # in mid-epoch, by val_check_interval
            self.best = {"step": trainer.global_step, "epoch": trainer.current_epoch + 1, **self.history.validation}
            self.save(trainer, ["best"], epoch_end=False)

    def on_train_epoch_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        row = self.history.rows[-1]
        never_validated = not of_split("val", self.best or {})
        is_best = self.improves(row) if self.validated_at == trainer.global_step else never_validated
        # A few validation images can't tell two epochs apart, and the one with the refitted head is the better bet.
        is_best |= model.hparams["refit_head"] and not model.hparams["monitor"] and limit_reached(trainer) in PLANNED
        if is_best:
            self.best = {"step": trainer.global_step, **row}
        # best.ckpt first: after a kill between the two, the resumed run writes it again.
        self.save(trainer, ["best"] * is_best + ["last"] * (not self.is_paused), epoch_end=True)
        self.stop_if_asked(trainer)

    def on_train_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.handlers.close()
        self.stop_if_asked(trainer)

    def on_exception(self, *args: object) -> None:
        self.handlers.close()

    def on_save_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: Contents) -> None:
        checkpoint.setdefault("resume", {})["best"] = self.best

    def improves(self, metrics: Metrics) -> bool:
        return self.best is None or self.history.monitor.rank(metrics) > self.history.monitor.rank(self.best)

    def stop_if_asked(self, trainer: L.Trainer) -> None:
        if signal := hardware.largest_on_any_device(trainer, [self.stop.number])[0]:
            raise Stopped(signal)

    def save(self, trainer: L.Trainer, names: list[str], epoch_end: bool) -> None:
        if self.history.tensorboard and not trainer.validating:  # the checkpoint records how much has been logged
            self.history.tensorboard.log_metrics(internals.pending_logs(trainer, epoch_end), trainer.global_step - 1)
        for name in names if self.enabled else []:
            trainer.save_checkpoint(self.run.checkpoint(name), weights_only=False)
        self.has_saved = True
        self.after_save(self.best)
        if "last" in names:
            self.saved_at = time.monotonic()
