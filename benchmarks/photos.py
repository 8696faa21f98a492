"""Recipes for photos on any sources: accuracy, time, speed of `predict`, memory and calibration, beside peers."""

import argparse
import contextlib
import io
import json
import shlex
import statistics
import time
from pathlib import Path
from typing import NotRequired, TypedDict

import torch
from torchmetrics.functional import classification

from project import ImageData, load
from project.config.plan import for_fit
from project.logs.metrics import wilson_interval
from project.runs import hardware
from project.tasks import MultiLabel
from project.train import load_data

from .common import run_folder, source_of, timed_fit, watch

PEERS = ("fastai", "autogluon")


class Outcome(TypedDict):
    probabilities: list[list[float]]  # of the scored images
    train_seconds: float
    predict_seconds: float
    peak_gb: float
    note: NotRequired[str]


class Photos:
    """A source as the photo default reads it. The peers get the same hold-out."""

    def __init__(self, words: str, home: Path) -> None:
        source, *options = shlex.split(words)
        self.name, self.home = Path(source).stem, home
        self.flags = ["--data.source", source, *options, "--data.root", str(home / "data")]
        with contextlib.redirect_stdout(io.StringIO()):
            plan = for_fit(self.flags)
            self.data: ImageData = load_data(plan)
        self.backbone, self.has_tags = plan.config.model.net.partition("/")[2], self.data.spec.task == MultiLabel.name
        self.scored = self.data.splits.get("test") or self.data.splits["val"]

    def ours(self, run: str, options: list[str], env: dict[str, str] | None) -> Outcome:
        summary = timed_fit(self.home, run, *self.flags, *options, "--trainer.limit_test_batches", 0, env=env)
        predictor, started = load(run_folder(self.home, run)).on_best_device(), time.perf_counter()
        answers = predictor.predict(list(self.scored.items))
        return Outcome(
            probabilities=[[answer.probabilities[name] for name in self.data.spec.classes] for answer in answers],
            train_seconds=summary["train_seconds"],
            predict_seconds=time.perf_counter() - started,
            peak_gb=summary["peak_gb"],
        )

    def peer(self, name: str, python: str) -> Outcome:
        spec, job_file, output = self.data.spec, self.home / "job.json", self.home / "outcome.json"
        job = {"classes": len(spec.classes), "has_tags": self.has_tags, "scored": list(self.scored.items)}
        job |= {"backbone": self.backbone, "image_size": spec.image_size}
        job["bf16"] = hardware.best_precision("cpu") == "bf16-mixed"
        for split in ("train", "val"):
            targets = self.data.splits[split].targets()
            labels = [row.nonzero()[:, 0].tolist() if self.has_tags else [int(row)] for row in targets]
            job[split] = list(zip(self.data.splits[split].items, labels, strict=True))
        job_file.write_text(json.dumps(job))
        measured = watch([python, str(Path(__file__).with_name(f"with_{name}.py")), str(job_file), str(output)])
        return json.loads(output.read_text()) | {"peak_gb": measured["peak_gb"]}

    def figures(self, outcome: Outcome) -> dict[str, float]:
        probabilities, targets = torch.tensor(outcome["probabilities"]), self.scored.targets().long()
        if self.has_tags:
            score = classification.multilabel_average_precision(probabilities, targets, targets.shape[1])
            error = classification.binary_calibration_error(probabilities.flatten(), targets.flatten(), 15)
        else:
            score = (probabilities.argmax(dim=1) == targets).float().mean()
            error = classification.multiclass_calibration_error(probabilities, targets, probabilities.shape[1], 15)
        figures = {"score": score.item(), "calibration_error": error.item(), "peak_gb": outcome["peak_gb"]}
        return figures | {"seconds": outcome["train_seconds"], "speed": len(targets) / outcome["predict_seconds"]}

    def row(self, method: str, outcomes: list[Outcome]) -> str:
        runs = [self.figures(outcome) for outcome in outcomes]
        mean = {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}
        low, high = wilson_interval(mean["score"], self.scored.count_groups())
        cells = [self.name, method, f"{mean['score']:.1%}", ", ".join(f"{100 * run['score']:.1f}" for run in runs)]
        cells += ["" if self.has_tags else f"{100 * low:.0f} to {high:.0%}", f"{mean['seconds']:.0f} s"]
        cells += [f"{mean['speed']:.0f} a second", f"{mean['peak_gb']:.1f} GB", f"{mean['calibration_error']:.1%}"]
        return f"| {' | '.join(cells)} | {outcomes[0].get('note', '')} |"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="each with its options, as 'photos --data.class_folder leaf'")
    parser.add_argument("--recipes", nargs="*", default=["finetune", "finetune-long"], help="each with any options")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--against", metavar="COMMIT", help="also run an earlier commit's recipes, with the first seed")
    for peer in PEERS:
        parser.add_argument(f"--{peer}", metavar="PYTHON", help=f"the interpreter of an environment that has {peer}")
    default_home = Path("lightning_logs", time.strftime("photos_%Y%m%d_%H%M%S"))
    parser.add_argument("--home", type=Path, default=default_home, help="name the same one to add to its table")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    home, rows = options.home.resolve(), []
    record = home / "outcomes.json"
    outcomes = json.loads(record.read_text()) if record.exists() else {}  # set: method: seed: Outcome
    versions = [("", None, options.seeds)]
    if options.against:
        versions.append((f" at {options.against}", source_of(options.against, home), options.seeds[:1]))
    for photos in (Photos(words, home) for words in options.sources):
        methods = outcomes.setdefault(photos.name, {})
        for recipe in options.recipes:
            for suffix, env, seeds in versions:
                done = methods.setdefault(recipe + suffix, {})
                for seed in (str(seed) for seed in seeds if str(seed) not in done):
                    run = f"{photos.name}/{list(methods).index(recipe + suffix)}_{seed}"
                    done[seed] = photos.ours(run, ["--config", *shlex.split(recipe), "--seed_everything", seed], env)
                    record.write_text(json.dumps(outcomes))
        for peer in PEERS:
            can_run = peer == "fastai" or not photos.has_tags  # AutoGluon MultiModal has no multi-label task
            if getattr(options, peer) and can_run and peer not in methods:
                methods[peer] = {"0": photos.peer(peer, getattr(options, peer))}
                record.write_text(json.dumps(outcomes))
        rows += [photos.row(method, list(runs.values())) for method, runs in methods.items() if runs]
    header = "| Set | Method | Accuracy or mAP | By seed | 95% interval | Training | `predict` | Memory "
    print(header + "| Calibration error | Note |", "|---" * 10 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
