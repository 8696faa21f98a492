"""Saving only where a resume is exact, with the state that Lightning leaves out."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import lightning as L
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities import move_data_to_device
from torchmetrics import Metric

from ..errors import Diverged
from . import hardware, internals
from .journal import Journal
from .signals import StopRequest, handling

SAVE_EVERY_SECONDS = 60.0


class Saver(Checkpoint):
    """Writes last.ckpt and best.ckpt. As a Checkpoint, it runs after the module and the other callbacks."""

    def __init__(self, journal: Journal, enabled: bool, after_save: Callable[[], None]) -> None:
        self.journal, self.enabled, self.after_save = journal, enabled, after_save
        self.best: dict[str, Any] | None = None  # the step and the metrics of best.ckpt
        self.stop, self.handlers = StopRequest(), ExitStack()
        self.saved_at = time.monotonic()
        self.validated_at = -1
        self.restored: dict[str, Any] = {}

    def on_fit_start(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        if trainer.world_size > 2 and model.device.type == "cpu":
            trainer.strategy.model.register_comm_hook(None, hardware.sum_in_rank_order)  # type: ignore[union-attr, operator]

    def on_train_start(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.handlers.enter_context(handling(self.stop))
        self.saved_at = time.monotonic()
        if self.restored:
            trainer.callback_metrics.update(self.restored["callback_metrics"])
            restore_metrics(model, self.restored["metric_states"][trainer.global_rank :: trainer.world_size])

    def on_train_batch_end(self, trainer: Any, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not internals.between_steps(trainer):
            return
        # Reading the loss, or agreeing with other devices, makes a GPU wait. So it is done seldom there.
        looks = model.device.type == "cpu" or trainer.global_step % (trainer.log_every_n_steps or 50) == 0
        if looks or (trainer.world_size == 1 and (self.stop.number or self.save_is_due())):
            signal, due = self.agree(trainer, [outputs["loss"], model.train_scores.loss])
            if signal or due:
                self.save(trainer, ["last"], epoch_end=False)
            if signal:
                raise SystemExit(128 + signal)

    def on_validation_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        if trainer.sanity_checking:
            return
        if trainer.is_last_batch:
            self.validated_at = trainer.global_step
        elif self.improves(self.journal.validation):  # in mid-epoch, by val_check_interval
            self.agree(trainer, list(model.state_dict().values()))
            self.best = {
                "step": trainer.global_step,
                "epoch": trainer.current_epoch + 1,
                **self.journal.validation,
            }
            self.save(trainer, ["best"], epoch_end=False)

    def on_train_epoch_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        losses = [
            trainer.callback_metrics[name] for name in ("train_loss", "val_loss") if name in trainer.callback_metrics
        ]
        self.agree(trainer, [*losses, *model.state_dict().values()])
        row = self.journal.end_epoch(trainer)
        never_validated = self.best is None or "val_acc" not in self.best
        is_best = self.improves(row) if self.validated_at == trainer.global_step else never_validated
        if is_best:
            self.best = {"step": trainer.global_step, **row}
        # best.ckpt first: after a kill between the two, the resumed run writes it again.
        self.save(trainer, ["best", "last"] if is_best else ["last"], epoch_end=True)
        if signal := self.agree(trainer, [])[0]:
            raise SystemExit(128 + signal)

    def on_train_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.handlers.close()
        if signal := self.agree(trainer, [])[0]:
            raise SystemExit(128 + signal)

    def improves(self, metrics: dict[str, float]) -> bool:
        return metrics["val_acc"] > (self.best or {}).get("val_acc", -1)

    def save_is_due(self) -> bool:
        return time.monotonic() - self.saved_at >= SAVE_EVERY_SECONDS

    def agree(self, trainer: L.Trainer, must_be_finite: list[torch.Tensor]) -> tuple[int, int]:
        """(the signal that any device got, whether a save is due on any). All devices must call it together."""
        diverged = not all(tensor.isfinite().all() for tensor in must_be_finite)
        flags = [self.stop.number, int(self.save_is_due()), int(diverged)]
        if trainer.world_size > 1:
            shared = torch.tensor(flags, device=trainer.strategy.root_device)
            dist.all_reduce(shared, dist.ReduceOp.MAX)
            flags = shared.tolist()
        if flags[2]:
            raise Diverged(
                f"The loss became non-finite by step {trainer.global_step}. Checkpoints from before are intact. "
                "Try a lower --model.lr, --model.warmup 0.1 or --trainer.gradient_clip_val 1."
            )
        return flags[0], flags[1]

    def save(self, trainer: L.Trainer, names: list[str], epoch_end: bool) -> None:
        if not epoch_end:  # the step just taken can have broken the weights, with no loss to show it yet
            self.agree(trainer, list(trainer.lightning_module.state_dict().values()))
        if self.journal.board and not trainer.validating:
            self.journal.board.log_metrics(internals.pending_logs(trainer, epoch_end), trainer.global_step - 1)
        for name in names if self.enabled else []:
            trainer.save_checkpoint(self.journal.run.checkpoint(name), weights_only=False)
        self.after_save()
        if "last" in names:
            self.saved_at = time.monotonic()

    def on_save_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        states = [move_data_to_device({name: m.metric_state for name, m in metrics(model).items()}, "cpu")]
        if trainer.world_size > 1:
            own, states = states[0], [None] * trainer.world_size
            dist.all_gather_object(states, own)
        checkpoint["resume"] = {
            "best": self.best,
            "metric_states": states,  # one for each device
            "callback_metrics": dict(trainer.callback_metrics),
            "stopped_early_of": trainer.max_epochs if trainer.should_stop else None,
            "hardware": hardware.describe(trainer),
        }

    def on_load_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        self.restored = checkpoint["resume"]
        self.best = self.restored["best"] if self.journal.run.checkpoint("best").exists() else None
        trainer.should_stop = self.restored["stopped_early_of"] == trainer.max_epochs
        then = self.restored["hardware"]
        if then["devices"] == trainer.world_size and then["threads"] <= (os.cpu_count() or 1):
            torch.set_num_threads(then["threads"])  # it decides the order of sums
        changes = [
            f"{key} was {then[key]}, is {now}" for key, now in hardware.describe(trainer).items() if now != then[key]
        ]
        if changes:
            print(f"The set-up has changed ({'; '.join(changes)}), so this resume won't be bit-exact.")


def metrics(model: L.LightningModule) -> dict[str, Metric]:
    return {name: module for name, module in model.named_modules() if isinstance(module, Metric)}


def restore_metrics(model: L.LightningModule, states: list[dict[str, Any]]) -> None:
    """One state for each device; more or none if the number of devices has changed."""
    for name, metric in metrics(model).items():
        for number, state in enumerate(move_data_to_device([s[name] for s in states if name in s], model.device)):
            if number:
                metric.merge_state(state)
            else:
                for key, value in state.items():
                    setattr(metric, key, value)
