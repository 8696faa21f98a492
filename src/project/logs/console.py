"""What a run shows in the terminal."""

import logging
import os
import sys
import warnings
from collections.abc import Mapping

import lightning as L
import torch
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from ..scores import Scores
from ..storage.run_folder import Results
from .metrics import Metrics, formatted, in_order, interval_of, is_detail, of_split, title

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
    r"Using DistributedSampler with the dataloaders",  # our batches are sharded with no padding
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


def results_lines(results: Results, split: str, remark: str = "") -> str:
    """As in "Test accuracy 90.10% (95% interval 89.5% to 90.7%), loss 0.3100"."""
    values, parts = of_split(split, results), []
    for name in in_order(name for name in values if not name.startswith("plain_")):
        parts.append(f"{title(name)} {formatted(name, values[name])}")
        if len(parts) == 1 and f"plain_{name}" in values:
            parts[0] += f" with test-time augmentation, {formatted(name, values[f'plain_{name}'])} without"
        if len(parts) == 1 and (interval := interval_of(results, split)):
            groups = results["groups"][split]
            basis = f", from {groups:,} group(s)" * (groups < results["images"][split])
            parts[-1] += f" (95% interval {interval[0]:.1%} to {interval[1]:.1%}{basis})"
    lines = [f"{'Test' if split == 'test' else 'Validation'} {', '.join(parts)}{remark}"]
    if others := results.get("without_relatives", {}).get(split):
        figures = [f"{title(name)} {formatted(name, others[name])}" for name in in_order(others) if name != "images"]
        some_left = f"  On the {others['images']:,} images with no relative in training: {', '.join(figures)}"
        lines.append(
            some_left if figures else "  Every one has a relative in training, so that says little about new images."
        )
    return "\n".join(lines)


def recall_lines(recalls: Mapping[str, tuple[int, int]]) -> list[str]:
    """`recalls` has (the images found, all the images) of each class."""
    rows = [f"{found / images:8.1%}{images:8,}  {name}" for name, (found, images) in recalls.items() if images]
    return [f"{'recall':>8}{'images':>8}  class", *rows] if rows else []


def epoch_line(row: Metrics, epochs: int | None) -> str:
    parts = [f"Epoch {row['epoch']}" + (f"/{epochs}" if epochs and epochs > 0 else "")]
    for split in ("train", "val"):
        if values := of_split(split, row):
            names = sorted(in_order(values), key=lambda name: name != "loss")
            parts.append(" ".join([split, *(f"{name} {formatted(name, values[name]):>6}" for name in names)]))
    return " | ".join([*parts, f"{row['seconds']:.1f} s"])


def heading(trainer: L.Trainer, setup: Results) -> str:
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
    """One transient bar with the epoch's running loss and accuracy. It is silent unless output is a terminal."""

    def __init__(self) -> None:
        super().__init__()
        self.bar: tqdm | None = None
        self.enabled = True

    def disable(self) -> None:
        self.enabled = False

    def on_train_batch_end(
        self, trainer: L.Trainer, model: L.LightningModule, outputs: object, batch: object, batch_idx: int
    ) -> None:
        self.advance(f"Epoch {trainer.current_epoch + 1}", batch_idx, self.total_train_batches)
        # Reading a value makes a GPU wait, so it is done only when Lightning logs anyway.
        every = max(trainer.log_every_n_steps, 1)  # type: ignore[attr-defined]
        if self.bar and not self.bar.disable and (batch_idx + 1) % every == 0:
            scores = getattr(model, "train_scores", None)
            values = scores.running() if isinstance(scores, Scores) and not scores.is_empty() else {}
            running = {name: formatted(name, value.item()) for name, value in values.items() if not is_detail(name)}
            self.bar.set_postfix(running | trainer.progress_bar_metrics, refresh=False)

    def on_validation_batch_end(self, trainer: L.Trainer, *args: object) -> None:
        self.advance("Validating", 0, sum(trainer.num_val_batches))

    def on_test_batch_end(self, trainer: L.Trainer, *args: object) -> None:
        self.advance("Testing", 0, sum(trainer.num_test_batches))

    def advance(self, label: str, done: int, total: float) -> None:
        if self.bar is None:
            silent = None if self.enabled else True  # None leaves it to tqdm, which looks for a terminal
            self.bar = tqdm(desc=label, initial=done, total=total, leave=False, disable=silent, dynamic_ncols=True)
        self.bar.update()

    def close(self, *args: object) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    on_validation_start = on_validation_end = on_test_end = on_train_epoch_end = on_exception = close  # type: ignore[assignment]
