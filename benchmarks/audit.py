"""How many of the k most doubtful labels are among the k wrong ones, beside cleanlab if it is installed."""

import argparse
import csv
import importlib.util
import random
import shlex
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from project import ImageData
from project.data.loading import new_spec
from project.data.options import SourceOptions
from project.data.sources import cifar10
from project.extras.audit import doubts, examination

from .common import parser_with_root, timed_fit, watch


def write_table(path: Path, rows: list[tuple[str, str, str]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    return path


def photos_with_mistakes(source: list[str], home: Path) -> tuple[list[tuple[str, str, str]], list[str]]:
    """(rows in which a tenth of the training labels are changed at random, the true labels)."""
    options = {key.removeprefix("--data."): value for key, value in zip(source[1::2], source[2::2], strict=True)}
    data, chance = (
        ImageData(source[0], root=str(home / "listing"), image_size=16, val_fraction=0, **options),
        random.Random(0),
    )
    classes = data.spec.classes
    rows = [
        (item, classes[label], name)
        for name, part in data.splits.items()
        for item, label in zip(part.items, part.labels, strict=True)
    ]
    truth = [label for _, label, _ in rows]
    for index in chance.sample(range(len(data.splits["train"])), len(data.splits["train"]) // 10):
        rows[index] = (rows[index][0], chance.choice([name for name in classes if name != truth[index]]), "train")
    return rows, truth


def cifar_with_mistakes(
    table: Path, root: Path, home: Path, count: int
) -> tuple[list[tuple[str, str, str]], list[str]]:
    """The same for CIFAR-10's first training images as files, with the table's column `noisy` as their labels."""
    source, rows, truth = cifar10.load(root), [], []
    noisy = [int(row["noisy"]) for row in csv.DictReader(table.read_text().splitlines())][:count]
    (home / "cifar").mkdir(exist_ok=True)
    for name, split in source.splits.items():
        for number, label in enumerate(noisy if name == "train" else split.labels.tolist()[: count // 5]):
            if not (path := home / "cifar" / f"{name}-{number}.png").exists():
                Image.fromarray(split.images[number].numpy()).save(path, compress_level=0)
            rows.append((str(path), source.classes[label], name))
            truth.append(source.classes[split.labels[number]])
    return rows, truth


def precision(ranked: list[str], wrong: set[str]) -> float:
    return len(wrong.intersection(ranked[: len(wrong)])) / len(wrong)


def with_cleanlab(data: SourceOptions) -> list[str]:
    """Its ranking from five-fold predictions of the audit's own net, or of logistic regression on its features."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression

    source = examination.load_source(data)
    spec, train = new_spec(source, data), source.splits["train"]
    features = None if spec.image_size <= examination.TINY else doubts.pretrained_features(train, spec)
    folds, probabilities = torch.zeros(len(train), dtype=torch.long), np.zeros((len(train), len(spec.classes)))
    folds[train.labels.argsort(stable=True)] = torch.arange(len(train)) % 5
    for fold in range(5):
        held = folds == fold
        if features is None:
            logits = doubts.short_run(source, train.select(~held), train.select(held), spec, data.root)[1]
            probabilities[held] = logits.softmax(dim=1)
        else:
            model = LogisticRegression(C=10, max_iter=300).fit(features[~held], train.labels[~held])
            probabilities[held] = model.predict_proba(features[held])
    return list(train.items[get_label_quality_scores(train.labels.numpy(), probabilities).argsort()])


def measure(name: str, rows: list[tuple[str, str, str]], truth: list[str], home: Path, fit: list[str] | None) -> str:
    wrong = {item for (item, label, _), true in zip(rows, truth, strict=True) if label != true}
    table, output = write_table(home / f"{name}.csv", [row for row in rows if row[2] == "train"]), home / name
    line = ["audit", "--data.source", table, "--data.root", home / f"{name}-cache", "--output", output]
    cost = watch([sys.executable, "-m", "project", *map(str, line)])
    ranked, suspects = (
        [str(home / row["item"]) for row in csv.DictReader((output / file).read_text("utf-8").splitlines())]
        for file in ("labels.csv", "suspects.csv")
    )
    result = f"{name}: {precision(ranked, wrong):.1%} of {len(wrong):,} in {cost['wall_seconds']:.0f} s and "
    result += (
        f"{cost['peak_gb']:.2f} GB; {len(suspects):,} suspects, {len(wrong.intersection(suspects)):,} of them wrong"
    )
    if importlib.util.find_spec("cleanlab"):  # both in this process, on decoded images
        data, started = SourceOptions(str(table), str(home / f"{name}-cache")), time.perf_counter()
        examination.Examination(data)
        ours, started = time.perf_counter() - started, time.perf_counter()
        theirs = precision(with_cleanlab(data), wrong)
        result += f"; cleanlab {theirs:.1%}, in {time.perf_counter() - started:.0f} s against {ours:.0f} s"
    if fit is not None:
        common = ["--data.source", write_table(table, rows), "--data.root", home / f"{name}-cache", *fit]
        before = timed_fit(home, f"{name}-all", *common)
        after = timed_fit(home, f"{name}-clean", *common, "--data.exclude", output / "suspects.csv")
        result += f"; test accuracy {before['test_acc']:.1%}, and without them {after['test_acc']:.1%}"
        result += f"; a fit takes {before['wall_seconds']:.0f} s"
    return result


def main() -> None:
    parser: argparse.ArgumentParser = parser_with_root(__doc__)
    parser.add_argument("sources", nargs="*", help="photos, each with its options")
    parser.add_argument("--noisy_cifar", type=Path, metavar="FILE.csv", help="CIFAR-10N's labels, in a column `noisy`")
    parser.add_argument("--counts", nargs="+", type=int, default=[5_000, 50_000], help="of CIFAR-10's images")
    parser.add_argument("--no_fit", action="store_true", help="don't train with and without the suspects")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home, results = Path(scratch).resolve(), []
        for source in map(shlex.split, options.sources):
            fit = None if options.no_fit else []
            results.append(measure(Path(source[0]).stem, *photos_with_mistakes(source, home), home, fit))
        for count in options.counts if options.noisy_cifar else ():
            rows, truth = cifar_with_mistakes(options.noisy_cifar, options.root, home, count)
            results.append(
                measure(f"cifar-{count}", rows, truth, home, None if options.no_fit else ["--config", "quick"])
            )
    print("", *results, sep="\n")


if __name__ == "__main__":
    main()
