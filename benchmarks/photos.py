"""Recipes for photos on any sources: accuracy, time, speed of `predict`, memory and calibration, beside baselines."""

import argparse
import contextlib
import importlib.util
import io
import json
import shlex
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torchmetrics.functional.classification import multiclass_calibration_error

from project import ImageData, load
from project.config.parser import CommandLine
from project.logs.metrics import wilson_interval

from .common import run_folder, source_of, timed_fit, watch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="each with its options, as 'photos --data.class_folder leaf'")
    parser.add_argument("--recipes", nargs="*", default=["finetune", "finetune-long"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--against", metavar="COMMIT", help="also run the finetune recipe of an earlier commit")
    parser.add_argument(
        "--fastai_rates", nargs="*", default=["3e-4", "1e-3", "3e-3", "1e-2"], help="if fastai is installed"
    )
    parser.add_argument("--home", type=Path, default=Path("lightning_logs", time.strftime("photos_%Y%m%d_%H%M%S")))
    options = parser.parse_args()
    home = options.home.resolve()
    record = home / "results.json"  # name the same --home to add to it
    results = json.loads(record.read_text()) if record.exists() else {}
    earlier = source_of(options.against, home) if options.against else None
    rates = options.fastai_rates if importlib.util.find_spec("fastai") else []
    for source in map(shlex.split, options.sources):
        name = Path(source[0]).stem
        folder = as_class_folders(source, home / "flat" / name, home / "data")
        jobs = [(options.against, 0)] * bool(earlier) + [("fastai", 0)] * bool(rates)
        for method, seed in [*jobs, *((recipe, seed) for recipe in options.recipes for seed in options.seeds)]:
            if (run := f"{name}/{method}/{seed}") in results:
                continue
            if method == "fastai":
                results[run] = with_fastai(folder, rates, home)
            elif method == options.against:
                results[run] = measure(home, run, folder, ["--data.source", folder], earlier)
            else:
                line = ["--config", method, "--seed_everything", seed, "--data.source", *source]
                results[run] = measure(home, run, folder, line)
            record.write_text(json.dumps(results, indent=1))
            print(f"{run}: {results[run]['accuracy']:.2%} in {results[run]['train_seconds']:.0f} s", flush=True)
    print(table(results))


def as_class_folders(source: list[str], folder: Path, root: Path) -> Path:
    """Links to a source's files in the plain layout that every baseline reads, with its own splits."""
    settings = CommandLine("fit", ["--data.source", *source, "--data.root", str(root)]).config.data.as_dict()
    with contextlib.redirect_stdout(io.StringIO()):
        data = ImageData(**settings | {"val_fraction": 0})
        data.load()
    for name, split in data.splits.items() if not folder.exists() else ():
        for number, (item, label) in enumerate(zip(split.items, split.labels.tolist(), strict=True)):
            link = folder / name / data.spec.classes[label] / f"{number}{Path(item).suffix}"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(item)
    return folder


def scored_split(folder: Path) -> Path:
    return folder / "test" if (folder / "test").exists() else folder / "val"


def measure(home: Path, run: str, folder: Path, line: list[Any], env: dict[str, str] | None = None) -> dict[str, Any]:
    result = timed_fit(home, run, *line, "--data.root", home / "data", "--trainer.limit_test_batches", 0, env=env)
    predictor, started = load(run_folder(home, run)), time.perf_counter()
    answers = predictor.predict(scored_split(folder), top_k=len(predictor.classes))
    seconds = time.perf_counter() - started
    probabilities = torch.tensor([[dict(answer.top)[name] for name in predictor.classes] for answer in answers])
    labels = torch.tensor([predictor.classes.index(Path(answer.path).parent.name) for answer in answers])
    return {
        "accuracy": (probabilities.argmax(dim=1) == labels).float().mean().item(),
        "images": len(labels),
        "calibration_error": multiclass_calibration_error(probabilities, labels, len(predictor.classes), 15).item(),
        "images_a_second": len(labels) / seconds,
        **{key: result[key] for key in ("train_seconds", "peak_gb")},
    }


def with_fastai(folder: Path, rates: list[str], home: Path) -> dict[str, Any]:
    output = home / "fastai.json"
    command = [
        sys.executable,
        "-m",
        "benchmarks.with_fastai",
        str(folder),
        str(scored_split(folder)),
        str(output),
        *rates,
    ]
    return {"peak_gb": watch(command)["peak_gb"]} | json.loads(output.read_text())


def table(results: dict[str, dict[str, Any]]) -> str:
    groups: dict[str, list[dict[str, Any]]] = {}
    for run, result in sorted(results.items()):
        groups.setdefault(run.rpartition("/")[0], []).append(result)
    lines = ["| Set | Method | Seeds | Accuracy | 95% interval | Training | `predict` | Memory | Calibration error |"]
    lines.append("|---" * 9 + "|")
    for name, runs in groups.items():
        mean = {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}
        low, high = wilson_interval(mean["accuracy"], runs[0]["images"])
        cells = [*name.split("/"), len(runs), f"{mean['accuracy']:.1%}", f"{100 * low:.0f} to {high:.0%}"]
        cells += [f"{mean['train_seconds']:.0f} s", f"{mean['images_a_second']:.0f} a second"]
        cells += [f"{mean['peak_gb']:.1f} GB", f"{mean['calibration_error']:.1%}"]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
