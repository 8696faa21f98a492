"""The timed parts of gpu.py. Each runs in a process of its own, in a scratch folder."""

import contextlib
import importlib.util
import io
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from project import fit, load, nets
from project.config.plan import for_fit
from project.data import sources
from project.data.source import Source, Split
from project.data.sources import cifar10
from project.errors import InputError

from .common import parser_with_root
from .folders import write_photos

SEEDS = [0, 1, 2]
AIRBENCH_SECONDS = Path("airbench-seconds")  # for the jobs after it


class Jobs:
    def __init__(self, root: Path, options: list[str]) -> None:
        self.root, self.options = root, ["--data.root", str(root), *options]
        self.is_real = cifar10.is_present(root)
        self.source = cifar10.load(root) if self.is_real else noise()
        sources.SOURCES["cifar10"] = lambda root: self.source  # read once

    def fit(self, *words: str) -> dict[str, Any]:
        with contextlib.redirect_stdout(io.StringIO()):
            return fit(flags=[*self.options, *words]).summary()

    def figures(self, runs: list[dict[str, Any]]) -> str:
        seconds, accuracy = mean(runs, "train_seconds"), mean(runs, "test_acc")
        return f"{seconds:.2f} s" + f", {accuracy:.2%}" * self.is_real + f", mean of {len(runs)}"

    def airbench(self) -> None:
        """As for ours: a first run warms up, and the clock leaves out loading, building the net and testing."""
        if not (importlib.util.find_spec("airbench") and torch.cuda.is_available()):
            raise SystemExit("This needs a CUDA card, and `pip install airbench`.")
        import airbench
        from airbench.lib_airbench94 import hyp

        Path("cifar10").mkdir()  # where airbench looks
        for name, split in self.source.splits.items():
            torch.save({"images": split.images, "labels": split.labels, "classes": []}, f"cifar10/{name}.pt")
        train = airbench.CifarLoader("cifar10", batch_size=hyp["opt"]["batch_size"], aug=hyp["aug"], altflip=True)
        test, runs = airbench.CifarLoader("cifar10", train=False), []
        airbench.utils.CifarLoader = lambda *args, **kwargs: test  # each run would load it again
        for seed in [0, *SEEDS]:
            torch.manual_seed(seed)
            net, started = airbench.make_net94(), now()
            airbench.train94(train, make_net=lambda net=net: net, verbose=False)
            runs.append({"train_seconds": now() - started, "test_acc": airbench.evaluate(net, test, tta_level=2)})
        print(self.figures(runs[1:]))
        AIRBENCH_SECONDS.write_text(str(mean(runs[1:], "train_seconds")))

    def accurate(self) -> None:
        first = self.fit("--config=accurate")
        print(f"A first run, which also warms up: {first['train_seconds']:.2f} s, in {first['precision']}")
        runs = [self.fit("--config=accurate", f"--seed_everything={seed}") for seed in SEEDS]
        print(self.figures(runs))
        if AIRBENCH_SECONDS.exists():
            print(f"{mean(runs, 'train_seconds') / float(AIRBENCH_SECONDS.read_text()):.2f} times airbench's time")

    def recipes(self) -> None:
        self.fit("--config=quick")  # starts the card up
        for recipe in ("quick", "default", "resnet"):
            print(f"{recipe}: {self.figures([self.fit(f'--config={recipe}')])}")

    def photos(self) -> None:
        line = ["--data.root=photo-cache", f"--data.source={write_photos(Path('photos'), 500, (320, 240))}"]
        with contextlib.redirect_stdout(io.StringIO()):
            config = for_fit(line).config
        try:
            nets.find(config.model.net).download(10, config.data.image_size)
        except InputError:  # any weights take the same time
            print("The pretrained weights can't be had, so random ones stand in.")
            others = f"--data.source={write_photos(Path('others'), 20, (320, 240), classes=2)}"
            self.fit(*line, others, "--model.pretrained=false", "--trainer.max_steps=1", "--name=random")
            line.append("--weights=lightning_logs/random")
        summary = self.fit(*line)
        predictor, started = load("best").on_best_device(), time.perf_counter()
        rate = len(predictor.predict("photos")) / (time.perf_counter() - started)
        print(f"500 generated photos: trained in {summary['train_seconds']:.2f} s; predict takes {rate:.0f} a second")


def noise() -> Source:
    """Of CIFAR-10's shape."""
    chance, splits = np.random.default_rng(0), {}
    for name, size in {"train": 50_000, "test": 10_000}.items():
        splits[name] = Split.of(
            name, chance.integers(256, size=(size, 32, 32, 3), dtype=np.uint8), np.arange(size) % 10
        )
    return Source(tuple("abcdefghij"), splits, cifar10.MEAN, cifar10.STD, keep_splits=True)


def mean(runs: list[dict[str, Any]], key: str) -> float:
    return statistics.fmean(run[key] for run in runs)


def now() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


if __name__ == "__main__":
    parser = parser_with_root(__doc__)
    parser.add_argument("job", choices=["airbench", "accurate", "recipes", "photos"])
    arguments, fit_options = parser.parse_known_args()
    getattr(Jobs(arguments.root, fit_options), arguments.job)()
