"""How training ends: by which limit, and always with a validation of the final weights."""

import lightning as L
from lightning.pytorch.callbacks import Checkpoint, Timer

from .. import internals
from ..logs.history import History
from ..model.base import BaseClassifier
from ..model.refitting import RefitHead

LIMITS = ("max_epochs", "max_steps", "max_time")


def limit_reached(trainer: L.Trainer) -> str | None:
    """What ends training with the step just taken, if anything does."""
    return ended_by(trainer, trainer.current_epoch + trainer.is_last_batch)


def ended_by(trainer: L.Trainer, epochs: int | None = None) -> str | None:
    """One of LIMITS, "callback", or None. Without `epochs`, ask after training, when the last epoch is counted."""
    if 0 < trainer.max_steps <= trainer.global_step:
        return "max_steps"
    is_stopped = trainer.should_stop and internals.may_stop_early(trainer)
    if epochs is None:  # an epoch that was cut short has been counted too
        epochs = trainer.current_epoch - (is_stopped and not trainer.is_last_batch)
    if 0 < (trainer.max_epochs or 0) <= epochs:
        return "max_epochs"
    if not is_stopped:
        return None
    timers = [callback for callback in trainer.callbacks if isinstance(callback, Timer)]  # type: ignore[attr-defined]
    is_late = any((remaining := timer.time_remaining()) is not None and remaining <= 0 for timer in timers)
    return "max_time" if trainer.strategy.broadcast(is_late) else "callback"


class FinalValidation(Checkpoint):
    """It is a Checkpoint only so that Lightning calls it after EarlyStopping has had its say."""

    def __init__(self, history: History) -> None:
        self.history, self.validated_at = history, -1

    def on_validation_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        if not trainer.sanity_checking:
            self.validated_at = trainer.global_step

    def on_train_epoch_end(self, trainer: L.Trainer, model: BaseClassifier) -> None:
        if not limit_reached(trainer):
            return
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, RefitHead):  # it can't foresee an early end
                self.history.start_clock()
                self.validated_at = -1 if callback.refit(trainer, model) else self.validated_at
        if trainer.enable_validation and self.validated_at != trainer.global_step:
            internals.validate_now(trainer)
