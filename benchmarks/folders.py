"""Users' data at one size and at ten times it: preparing, changing, huge photos, and many classes."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from project import ImageData

from .common import fit_command, run_folder, source_of, watch

PREPARE = """
import sys, time
from project.data.datamodule import ImageData
started = time.perf_counter()
ImageData(sys.argv[1], root=sys.argv[2], image_size=224).load()
open(sys.argv[2] + "/seconds", "w").write(str(time.perf_counter() - started))
"""
ON_EIGHT_CORES = "import os; os.cpu_count = lambda: 8\n"  # the most threads that ever decode


def write_photos(folder: Path, count: int, size: tuple[int, int], classes: int = 10, **options: bool) -> Path:
    """JPEGs of smooth colour with grain, which compress about as photos do."""
    chance = np.random.default_rng(0)
    grain = Image.fromarray(chance.integers(256, size=(size[1], size[0], 3), dtype=np.uint8))
    for number in range(count):
        path = folder / f"class_{number % classes}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        colours = Image.fromarray(chance.integers(256, size=(6, 8, 3), dtype=np.uint8))
        Image.blend(colours.resize(size, Image.Resampling.BILINEAR), grain, 0.08).save(path, quality=90, **options)
    return folder


def load_seconds(folder: Path, root: Path) -> float:
    started = time.perf_counter()
    ImageData(str(folder), root=str(root), image_size=112).load()
    return time.perf_counter() - started


def scaling(home: Path, count: int) -> str:
    folder, root = write_photos(home / str(count), count, (160, 120)), home / f"root_{count}"
    first = load_seconds(folder, root)
    Image.effect_noise((160, 120), 50).save(folder / "class_0" / "new.jpg")
    added = load_seconds(folder, root)
    folder = folder.rename(home / f"moved_{count}")
    moved, cache = load_seconds(folder, root), sum(path.stat().st_size for path in root.rglob("*.uint8"))
    options = ["--data.source", folder, "--data.root", home / "watched", "--data.image_size", 112]
    options += ["--model.net", "fast-small", "--data.batch_size", 32, "--trainer.max_steps", 20]
    memory = watch(fit_command(home, str(count), *options, "--trainer.limit_val_batches", 5))["private_gb"]
    return (
        f"{count:,} images: prepared in {first:.1f} s, with one more in {added:.1f} s, after a move in {moved:.1f} s, "
        f"with {cache // (3 * 112**2):,} in the cache; {memory:.2f} GB private memory to prepare and train"
    )


def prepared(folder: Path, env: dict[str, str] | None = None, before: str = "") -> tuple[float, float]:
    """(seconds, peak GB) of preparing a folder in a new process."""
    with tempfile.TemporaryDirectory() as root:
        peak = watch([sys.executable, "-c", before + PREPARE, str(folder), root], env)["peak_gb"]
        return float(Path(root, "seconds").read_text()), peak


def large_photos(home: Path, count: int, earlier: dict[str, str] | None) -> str:
    folder = write_photos(home / f"large_{count}", count, (4000, 3000), classes=2)
    seconds = prepared(folder)[0]
    ratio = f", {prepared(folder, earlier)[0] / seconds:.1f} times as fast as the earlier commit" if earlier else ""
    steps = [transforms.Resize(256), transforms.RandomCrop(224), transforms.ToTensor()]
    theirs = DataLoader(datasets.ImageFolder(folder, transforms.Compose(steps)), 16, num_workers=os.cpu_count())
    ours = ImageData(
        str(folder), root=str(home / "timed"), batch_size=16, image_size=224, val_fraction=0, min_batches=0
    )
    epochs = []
    for loader in (theirs, ours.train_dataloader()):
        started = time.perf_counter()
        assert sum(len(labels) for _, labels in loader) == count
        epochs.append(time.perf_counter() - started)
    batches = f"batches {epochs[0] / epochs[1]:.0f} times as fast as ImageFolder's"
    return f"{count} 12-megapixel JPEGs: prepared in {seconds:.1f} s{ratio}; {batches}"


def huge_photos(home: Path, count: int, progressive: bool) -> str:
    folder = write_photos(home / f"huge_{count}_{progressive}", 2, (11600, 8700), classes=2, progressive=progressive)
    for number in range(2, count):  # bytes after the end make each a file of its own
        original = folder / f"class_{number % 2}" / f"{number % 2}.jpg"
        original.with_stem(str(number)).write_bytes(original.read_bytes() + bytes(number))
    seconds, peak = prepared(folder, before=ON_EIGHT_CORES)
    return f"{count} 100-megapixel JPEGs{', progressive' * progressive}, 8 threads: {seconds:.1f} s, {peak:.2f} GB"


def many_classes(home: Path, classes: int) -> str:
    name = f"classes_{classes}"
    folder = write_photos(home / name, 3 * classes, (32, 32), classes)
    options = ["--data.source", folder, "--data.root", home / "timed", "--config", "quick", "--trainer.max_epochs", 1]
    fit = watch(fit_command(home, name, *options))
    report = watch([sys.executable, "-m", "project", "report", str(run_folder(home, name))])
    reported = f"{report['wall_seconds']:.0f} s, {report['peak_gb']:.2f} GB"
    return f"{classes:,} classes: fit {fit['peak_gb']:.2f} GB; report {reported}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", help="also time the large photos with an earlier commit")
    commit = parser.parse_args().against
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        earlier = source_of(commit, home) if commit else None
        results = [large_photos(home, count, earlier) for count in (12, 120)]
        results += [huge_photos(home, count, progressive) for progressive in (False, True) for count in (2, 20)]
        results += [many_classes(home, classes) for classes in (1_000, 10_000)]
        results += [scaling(home, count) for count in (5_000, 50_000)]
    print("", *results, sep="\n")


if __name__ == "__main__":
    main()
