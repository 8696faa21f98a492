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

from project import Classifier, fit
from project.model.inputs import train_size

from .common import parser_with_root


class BareLoop(L.Callback):
    """Trains a copy of a run's net on the same batches. The two take turns, because a machine's speed drifts."""

    TURN = 5  # steps

    def __init__(self) -> None:
        self.steps, self.seconds, self.batching_seconds = 0, 0.0, 0.0

    def on_fit_start(self, trainer: Any, model: Any) -> None:
        twin = Classifier(model.spec, **model.hparams).to(model.device)
        twin.load_state_dict(model.state_dict())
        twin.trainer = trainer
        self.net, self.optimizer = twin.net, twin.configure_optimizers()["optimizer"]

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        self.batches = iter(trainer.datamodule.train_dataloader())

    def on_train_batch_start(self, trainer: Any, model: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx % self.TURN == 0:
            model.adapter.train_size = train_size(model, trainer.global_step, trainer.current_epoch)
            started = now(model.device)
            for _ in range(min(self.TURN, trainer.num_training_batches - batch_idx)):
                self.step(model, bf16=trainer.precision == "bf16-mixed")
            self.seconds += now(model.device) - started

    def step(self, model: Any, bf16: bool) -> None:
        started = time.perf_counter()
        images, labels = next(self.batches)
        images = model.adapter.at_train_size(images)
        self.batching_seconds += time.perf_counter() - started
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
            loss = F.cross_entropy(self.net(images), labels, label_smoothing=model.hparams.label_smoothing)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.steps += 1


class Memory(L.Callback):
    def __init__(self) -> None:
        self.megabytes: list[int] = []

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        self.megabytes.append(psutil.Process().memory_info().rss // 10**6)


def now(device: torch.device) -> float:
    torch.get_device_module(device).synchronize()
    return time.perf_counter()


def train(probe: L.Callback, *options: object) -> float:
    """A whole run with one more callback. Returns its train_seconds."""
    limits = ["--trainer.limit_val_batches", 2, "--trainer.limit_test_batches", 0]
    return fit(trainer={"callbacks": [probe]}, flags=[str(word) for word in (*options, *limits)]).summary()[
        "train_seconds"
    ]


def one_epoch(*options: object) -> tuple[float, float, float]:
    """(a run's speed over the bare loop's, its time in bare steps, batching's fraction of a step)."""
    bare = BareLoop()
    seconds = train(bare, *options, "--trainer.max_epochs", 1) - bare.seconds
    return bare.seconds / seconds, seconds / (bare.seconds / bare.steps), bare.batching_seconds / bare.seconds


def main() -> None:
    parser = parser_with_root(__doc__)
    parser.add_argument("--config", default="quick", help="the lightest recipe shows overhead the most")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, contextlib.redirect_stdout(io.StringIO()):
        options = ["--config", args.config, "--data.root", args.root, "--trainer.default_root_dir", home]
        train(memory := Memory(), *options, "--trainer.max_epochs", 12, "--trainer.limit_train_batches", 10)
        rounds = [one_epoch(*options, "--data.val_fraction", 0.1) for _ in range(args.rounds)]
        _, quarter, _ = one_epoch(*options, "--data.val_fraction", 1 - 0.9 / 4)
    kept, whole, batching = zip(*rounds, strict=True)
    print(f"Speed against the bare loop: {statistics.median(kept):.1%} ({min(kept):.1%} to {max(kept):.1%})")
    print(f"Batching and augmentation: {statistics.median(batching):.1%} of a step")
    print(f"An epoch of 4 times the images takes {statistics.median(whole) / quarter:.2f} times as long")
    print("Memory at each epoch's start (MB):", *memory.megabytes)


if __name__ == "__main__":
    main()
