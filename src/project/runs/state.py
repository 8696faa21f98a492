"""The state that an exact resume needs, and that Lightning leaves out of a checkpoint."""

import os

import lightning as L
import torch
import torch.distributed as dist
from lightning.pytorch.utilities import move_data_to_device
from torchmetrics import Metric

from ..storage.migrations import Contents
from . import hardware
from .ending import limit_reached


class ResumeState(L.Callback):
    """Each device's metrics, the verdict of early stopping, and the set-up that the run had."""

    def __init__(self, callback_names: list[str]) -> None:
        self.callback_names = callback_names  # the user's, because config.yaml can't hold one that is an object
        self.restored: Contents = {}

    def describe(self, trainer: L.Trainer) -> Contents:
        return hardware.describe(trainer) | {"callbacks": self.callback_names}

    def on_save_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: Contents) -> None:
        states = [move_data_to_device({name: m.metric_state for name, m in metrics(model).items()}, "cpu")]
        if trainer.world_size > 1:
            own, states = states[0], [None] * trainer.world_size
            dist.all_gather_object(states, own)
        checkpoint.setdefault("resume", {}).update(
            metric_states=states,  # one for each device
            callback_metrics=dict(trainer.callback_metrics),
            stopped_early_of=trainer.max_epochs if limit_reached(trainer) == "callback" else None,
            hardware=self.describe(trainer),
        )

    def on_load_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: Contents) -> None:
        if trainer.state.fn != "fit":
            return
        self.restored = checkpoint["resume"]
        trainer.should_stop = self.restored["stopped_early_of"] == trainer.max_epochs
        then = self.restored["hardware"]
        if then["devices"] == trainer.world_size and then["threads"] <= (os.cpu_count() or 1):
            torch.set_num_threads(then["threads"])  # it decides the order of sums
        now = self.describe(trainer)
        changes = [f"{key} was {then[key]}, is {now[key]}" for key in then if now[key] != then[key]]
        if changes:
            print(f"The set-up has changed ({'; '.join(changes)}), so this resume won't be bit-exact.")

    def on_train_start(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        if self.restored:
            trainer.callback_metrics.update(self.restored["callback_metrics"])
            restore_metrics(model, self.restored["metric_states"][trainer.global_rank :: trainer.world_size])


def metrics(model: L.LightningModule) -> dict[str, Metric]:
    return {name: module for name, module in model.named_modules() if isinstance(module, Metric)}


def restore_metrics(model: L.LightningModule, states: list[Contents]) -> None:
    """One state for each device; more or none if the number of devices has changed."""
    for name, metric in metrics(model).items():
        for number, state in enumerate(move_data_to_device([s[name] for s in states if name in s], model.device)):
            if number:
                metric.merge_state(state)
            else:
                for key, value in state.items():
                    setattr(metric, key, value)
