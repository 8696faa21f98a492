"""Early in a run, a line about how long it will take."""

import math
import time

import lightning as L

from ..model.base import BaseClassifier
from ..model.inputs import train_size
from . import console

WARM_UP, TIMED = 2, 5  # steps


class Forecast(L.Callback):
    def __init__(self) -> None:
        self.first_step: int | None = None
        self.timed_from = 0.0

    def on_train_batch_start(self, trainer: L.Trainer, model: BaseClassifier, batch: object, batch_idx: int) -> None:
        if self.first_step is None:
            self.first_step = trainer.global_step
        if batch_idx % trainer.accumulate_grad_batches:
            return
        step, steps = trainer.global_step, trainer.estimated_stepping_batches
        if step == self.first_step + WARM_UP:
            self.timed_from = time.perf_counter()
        elif step == self.first_step + WARM_UP + TIMED and step < steps < math.inf:
            per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)

            def pixels(step: int) -> int:
                return (train_size(model, step, step // per_epoch) or model.spec.image_size) ** 2

            sample = range(step, int(steps), max(int(steps - step) // 100, 1))
            growth = sum(map(pixels, sample)) / len(sample) / pixels(step - 1)
            seconds = (time.perf_counter() - self.timed_from) / TIMED * growth * (steps - step)
            console.say(f"Training will take about {in_words(seconds)} more, plus validation.")


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 90 * 60 else f"{seconds / 3600:.1f} hours"
