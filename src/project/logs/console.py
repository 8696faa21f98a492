"""What a run shows in the terminal."""

import logging
import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

CHATTY_LOGGERS = [  # adverts, and news that we give in our own words
    "lightning.pytorch.utilities.rank_zero",
    "lightning.pytorch.accelerators.cuda",
    "lightning.fabric.utilities.rank_zero",
    "lightning.fabric.utilities.seed",
    "lightning.fabric.utilities.distributed",
]
HARMLESS_WARNINGS = [
    "The number of training batches .* is smaller than the logging interval",
    "Total length of `list` across ranks is zero",  # no validation split
    r"Found \d+ module\(s\) in eval mode",  # frozen BatchNorm
    r"Using DistributedSampler with the dataloaders",  # our batches are shared out with no padding
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # between Lightning and torch
]


def quieten() -> None:
    for name in CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in HARMLESS_WARNINGS:
        warnings.filterwarnings("ignore", message)


def say(text: str) -> None:
    """Print, unless the terminal or the pipe has gone. That must not keep a run from saving."""
    try:
        print(text, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def figures(metrics: Mapping[str, float], split: str) -> str:
    text = f"{'Test' if split == 'test' else 'Validation'} accuracy {metrics[f'{split}_acc']:.2%}"
    if f"{split}_plain_acc" in metrics:
        text += f" with test-time augmentation, {metrics[f'{split}_plain_acc']:.2%} without"
    return f"{text}, balanced accuracy {metrics[f'{split}_balanced_acc']:.2%}, loss {metrics[f'{split}_loss']:.4f}"


def epoch_line(row: Mapping[str, float], epochs: int | None) -> str:
    parts = [f"Epoch {row['epoch']}" + (f"/{epochs}" if epochs and epochs > 0 else "")]
    for split in ("train", "val"):
        if f"{split}_loss" in row:
            parts.append(f"{split} loss {row[f'{split}_loss']:.4f} acc {row[f'{split}_acc']:6.2%}")
    return " | ".join([*parts, f"{row['seconds']:.1f} s"])


def heading(trainer: L.Trainer, setup: Mapping[str, Any]) -> str:
    model = trainer.lightning_module
    device = setup["device"] + (f" x {setup['devices']}" if setup["devices"] > 1 else "")
    if trainer.strategy.root_device.type == "cpu":
        device += f", {setup['threads']} thread(s)"
    advice = ""
    on_cuda = trainer.strategy.root_device.type == "cuda"
    if on_cuda and setup["precision"] == "32-true" and torch.cuda.get_device_capability()[0] == 7:  # as a T4 is
        advice = " (--trainer.precision 16-mixed would use this card's tensor cores)"
    parameters = sum(parameter.numel() for parameter in model.parameters())
    net = f"Net: {model.hparams['net']}, {parameters:,} parameters"
    return f"Device: {device}, precision {setup['precision']}{advice}\n{net}"


class Progress(ProgressBar):
    """One passing bar with the epoch's running loss and accuracy. It is silent unless output is a terminal."""

    def __init__(self) -> None:
        super().__init__()
        self.bar: tqdm | None = None
        self.enabled = True

    def disable(self) -> None:
        self.enabled = False

    def on_train_batch_end(self, trainer: Any, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.advance(f"Epoch {trainer.current_epoch + 1}", batch_idx, self.total_train_batches)
        # Reading a figure makes a GPU wait, so it is done only when Lightning logs anyway.
        if self.bar and not self.bar.disable and (batch_idx + 1) % max(trainer.log_every_n_steps, 1) == 0:
            scores, seen = model.train_scores, model.train_scores.seen.sum().item()
            running = {
                "loss": f"{scores.loss.item() / seen:.3f}",
                "acc": f"{scores.correct.sum().item() / seen:.1%}",
            }
            self.bar.set_postfix(running | trainer.progress_bar_metrics, refresh=False)

    def on_validation_batch_end(self, trainer: L.Trainer, *args: Any, **kwargs: Any) -> None:
        self.advance("Validating", 0, sum(trainer.num_val_batches))

    def on_test_batch_end(self, trainer: L.Trainer, *args: Any, **kwargs: Any) -> None:
        self.advance("Testing", 0, sum(trainer.num_test_batches))

    def advance(self, title: str, done: int, total: float) -> None:
        if self.bar is None:
            silent = None if self.enabled else True  # None leaves it to tqdm, which looks for a terminal
            self.bar = tqdm(desc=title, initial=done, total=total, leave=False, disable=silent, dynamic_ncols=True)
        self.bar.update()

    def close(self, *args: Any, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    on_validation_start = on_validation_end = on_test_end = on_train_epoch_end = on_exception = close
