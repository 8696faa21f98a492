"""What the template costs over a bare loop, and whether time and memory scale as they should."""

import contextlib
import io
import statistics
import tempfile
import time
from typing import Any

import lightning as L
import psutil
import torch
import torch.nn.functional as F

from project.cli import CLI, fit

from .common import parser_with_root


class Probe(L.Callback):
    def __init__(self) -> None:
        self.memory: list[float] = []

    def on_train_epoch_start(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.memory.append(psutil.Process().memory_info().rss / 1e6)


def build(options: list[Any], batches: int, epochs: int) -> CLI:
    limits = ["--trainer.limit_train_batches", batches, "--trainer.max_epochs", epochs]
    limits += ["--trainer.limit_val_batches", 1, "--trainer.limit_test_batches", 0]
    return CLI(fit, [str(word) for word in (*options, *limits)])


def whole_run(options: list[Any], batches: int, epochs: int = 1) -> tuple[CLI, Probe]:
    cli, probe = build(options, batches, epochs), Probe()
    cli.trainer.callbacks.insert(0, probe)
    cli.lifecycle.fit(cli.trainer, cli.model, cli.datamodule)
    return cli, probe


def bare_loop(done: CLI, batches: int) -> tuple[float, float]:
    """(seconds in all, seconds making batches) with a finished run's net, optimizer and batches."""
    model, device = done.model, done.trainer.strategy.root_device
    model.to(device).train()
    done.trainer.fit_loop.epoch_loop.batch_progress.reset_on_run()
    optimizer, source = model.configure_optimizers()["optimizer"], iter(done.datamodule.train_dataloader())
    started, batching = time.perf_counter(), 0.0
    for _ in range(batches):
        before = time.perf_counter()
        images, labels = next(source)
        batching += time.perf_counter() - before
        with torch.autocast(device.type, torch.bfloat16, enabled=done.trainer.precision == "bf16-mixed"):
            loss = F.cross_entropy(model.net(images), labels, label_smoothing=model.hparams.label_smoothing)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - started, batching


def main() -> None:
    parser = parser_with_root(__doc__)
    parser.add_argument("--config", default="quick", help="the lightest recipe shows overhead the most")
    parser.add_argument("--batches", type=int, default=360, help="at most an epoch's")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    kept, batching = [], []
    with tempfile.TemporaryDirectory() as home, contextlib.redirect_stdout(io.StringIO()):
        options = ["--config", args.config, "--data.root", args.root, "--trainer.default_root_dir", home]
        _, probe = whole_run(options, 10, epochs=12)
        seconds = []
        for _ in range(args.rounds):  # taking turns, because a machine's speed drifts
            cli, _ = whole_run(options, args.batches)
            seconds.append(cli.lifecycle.journal.seconds)
            bare, making = bare_loop(cli, args.batches)
            kept.append(bare / seconds[-1])
            batching.append(making / bare)
        fourfold = statistics.median(seconds) / whole_run(options, args.batches // 4)[0].lifecycle.journal.seconds
    print(f"Speed against the bare loop: {statistics.median(kept):.1%} ({min(kept):.1%} to {max(kept):.1%})")
    print(f"Batching and augmentation: {statistics.median(batching):.1%} of a step")
    print(f"An epoch of 4 times the batches takes {fourfold:.2f} times as long")
    print("Memory at each epoch's start (MB):", *(f"{megabytes:.0f}" for megabytes in probe.memory))


if __name__ == "__main__":
    main()
