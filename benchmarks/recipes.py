"""Each recipe's test accuracy, arithmetic, time, memory and calibration, with the baselines timed between the runs."""

import json
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torchmetrics.functional.classification import multiclass_calibration_error

from project import load
from project.data.sources import cifar10
from project.logs import plots

from . import arithmetic
from .common import parser_with_root, run_folder, source_of, timed_fit
from .plain import ten_epochs_seconds


def main() -> None:
    parser = parser_with_root(__doc__)
    parser.add_argument("--recipes", nargs="*", default=["quick", "default", "accurate", "resnet"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--against", metavar="COMMIT", help="also time an earlier commit's recipes, with one seed")
    parser.add_argument("--home", type=Path, default=Path("lightning_logs", time.strftime("bench_%Y%m%d_%H%M%S")))
    options = parser.parse_args()
    cifar10.load(options.root)  # downloads it, if need be
    record = options.home / "results.json"  # name the same --home to add to it
    results = json.loads(record.read_text()) if record.exists() else {}
    for recipe in options.recipes:
        for seed in options.seeds:
            if (name := f"{recipe}_{seed}") not in results:
                earlier = {}
                if options.against and seed == options.seeds[0]:
                    earlier = measure_earlier(options.home, recipe, options.root, options.against)
                results[name] = measure(options.home, name, recipe, seed, options.root) | earlier
                if seed == options.seeds[0]:
                    results[name] |= arithmetic.count(recipe, options.root)
                record.write_text(json.dumps(results, indent=1))
                print(f"{name}: {results[name]['test_acc']:.2%} in {results[name]['train_seconds']:.0f} s", flush=True)
    by_recipe: dict[str, list[dict[str, Any]]] = {}
    for result in results.values():
        by_recipe.setdefault(result["recipe"], []).append(result)
    print(table(by_recipe))
    plots.save(chart(by_recipe), options.home / "accuracy-vs-time.png")


def measure(home: Path, name: str, recipe: str, seed: int, root: Path) -> dict[str, Any]:
    before = ten_epochs_seconds(root, steps=100)
    result = timed_fit(home, name, "--config", recipe, "--seed_everything", seed, "--data.root", root)
    plain = statistics.fmean([before, ten_epochs_seconds(root, steps=100)])
    predictor, test = load(run_folder(home, name)).requires_grad_(False), cifar10.load(root).splits["test"]
    probabilities = torch.cat([predictor(images) for images in test.images.split(250)])
    return result | {
        "recipe": recipe,
        "plain_seconds": plain,
        "fixed_seconds": ten_epochs_seconds(root, fixed=True, steps=8),
        "calibration_error": multiclass_calibration_error(probabilities, test.labels, 10, n_bins=15).item(),
    }


def measure_earlier(home: Path, recipe: str, root: Path, commit: str) -> dict[str, float]:
    """The time of a long recipe is extrapolated from the first fifth of each epoch."""
    env = source_of(commit, home)
    counts = arithmetic.count(recipe, root, env)
    share = 0.2 if counts["pflop"] > 0.1 else 1.0
    options = ["--config", recipe, "--data.root", root, "--trainer.limit_train_batches", share]
    options += ["--trainer.limit_val_batches", 0, "--trainer.limit_test_batches", 0]
    seconds = timed_fit(home, f"{recipe}_{commit}", *options, env=env)["train_seconds"] / share
    return {f"earlier_{key}": value for key, value in (counts | {"train_seconds": seconds}).items()}


def mean(runs: list[dict[str, Any]], key: str) -> float:
    return statistics.fmean(run[key] for run in runs if key in run)


def table(by_recipe: dict[str, list[dict[str, Any]]]) -> str:
    lines = [
        "| Recipe | Test accuracy | Seeds | PFLOP | Operations | Training | Whole command | Times faster | Memory "
        "| Calibration error |",
        "|---" * 10 + "|",
    ]
    for recipe, runs in by_recipe.items():
        accuracy = f"{mean(runs, 'test_acc'):.2%}"
        if len(runs) > 1:
            accuracy += f" ± {100 * statistics.stdev(run['test_acc'] for run in runs):.2f}"
        if "test_plain_acc" in runs[0]:
            accuracy += f" ({mean(runs, 'test_plain_acc'):.2%} plain)"
        lines.append(
            f"| `{recipe}` | {accuracy} | {len(runs)} | {mean(runs, 'pflop'):.4f} "
            f"| {mean(runs, 'operations'):,.0f} | {mean(runs, 'train_seconds'):.0f} s "
            f"| {mean(runs, 'wall_seconds'):.0f} s | {mean(runs, 'plain_seconds') / mean(runs, 'train_seconds'):.1f} "
            f"| {max(run['peak_gb'] for run in runs):.1f} GB | {mean(runs, 'calibration_error'):.1%} |"
        )
    every = [run for runs in by_recipe.values() for run in runs]
    for run in (run for run in every if "earlier_pflop" in run):
        lines.append(
            "\n{recipe}: {ratio:.2f} times as fast as the earlier commit's {earlier_train_seconds:.0f} s, "
            "{earlier_pflop:.4f} PFLOP and {earlier_operations:,} operations.".format(
                **run, ratio=run["earlier_train_seconds"] / run["train_seconds"]
            )
        )
    lines.append(f"\nExtrapolated to ten epochs: plain loop {mean(every, 'plain_seconds'):.0f} s,")
    lines.append(f"with the obvious fixes {mean(every, 'fixed_seconds'):.0f} s.")
    lines.append(f"On {every[0]['device']}, {every[0]['threads']} threads, {every[0]['precision']}.")
    return "\n".join(lines)


def chart(by_recipe: dict[str, list[dict[str, Any]]]) -> Figure:
    figure = Figure(figsize=(6.5, 3.8), dpi=120, layout="constrained")
    axes = figure.subplots()
    for recipe, runs in by_recipe.items():
        label = recipe + (" (with test-time augmentation)" if "test_plain_acc" in runs[0] else "")
        axes.scatter([run["train_seconds"] for run in runs], [100 * run["test_acc"] for run in runs], label=label)
    plain = mean([run for runs in by_recipe.values() for run in runs], "plain_seconds")
    axes.axvline(plain, color="grey", linestyle=":", label="plain tutorial loop, ten epochs")
    axes.set(xscale="log", xlabel="Training time (s)", ylabel="CIFAR-10 test accuracy (%)")
    axes.xaxis.set_major_formatter("{x:.0f}")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower center")
    return figure


if __name__ == "__main__":
    main()
