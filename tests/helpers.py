"""Small real data, and ways to look at what a run left behind."""

import csv
import json
import os
import random
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import lightning as L
import numpy as np
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from project import ImageData
from project.data.sources import demo

REPOSITORY = Path(__file__).parents[1]
LOGS = Path("lightning_logs")
ACCELERATOR = os.environ.get("TEST_ACCELERATOR", "cpu")
SEED = int(os.environ.get("TEST_SEED", 0))  # every test must pass with any
SMALL = ["--model.net", "fast-small", "--data.image_size", "16", "--data.batch_size", "8", "--data.min_batches", "0"]
SMALL += ["--trainer.accelerator", ACCELERATOR, "--trainer.precision", "32-true", "--seed_everything", str(SEED)]
TINY = ["--model.net", "timm/test_resnet.r160_in1k", "--data.image_size", "32"]  # see the fixture `hub`
TAGS = ["red", "green", "blue"]


def stock(**options):
    return L.Trainer(**{"max_epochs": 2, "accelerator": "cpu", "enable_progress_bar": False} | options)


def make_folder(path, counts=None, seed=0):
    """Class folders of PNG shapes. `counts` maps each class's name to its number of images."""
    chance = random.Random(seed)
    for shape, (name, count) in enumerate((counts or {"cats": 19, "dogs": 19, "owls": 11}).items()):
        (path / name).mkdir(parents=True)
        for number in range(count):
            pixels = demo.draw(list(demo.SHAPES)[shape % 10], chance)
            Image.fromarray(pixels).save(path / name / f"{number}.png")
    return path


def make_easy_folder(path):
    """Dark and light noise, which any net that learns at all tells apart."""
    chance = np.random.default_rng(SEED)
    for name, lowest in {"dark": 0, "light": 156}.items():
        (path / name).mkdir(parents=True)
        for number in range(24):
            pixels = chance.integers(lowest, lowest + 100, size=(16, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(path / name / f"{number}.png")
    return path


def make_pets(folder, count=12, first=0, name="p{}.png"):
    """Different small pictures, as rows of (name, cat or dog)."""
    rows = []
    for number in range(first, first + count):
        path = Path(folder, name.format(number))
        path.parent.mkdir(parents=True, exist_ok=True)
        chance = np.random.default_rng([number, *str(folder).encode()])
        Image.fromarray(chance.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(path)
        rows.append((name.format(number), ("cat", "dog")[number % 2]))
    return rows


def blotches(seed):
    colours = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((96, 96), Image.Resampling.BICUBIC)


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def make_clips(folder, clips=20, frames=6, first=0, name="{label}/clip{clip}_{frame}.png", change=None):
    """A camera pans over each scene. The labels are arbitrary, so only memory can tell them."""
    for clip in range(first, first + clips):
        scene = np.asarray(blotches(clip).resize((256, 192)))
        scene = (change(scene, clip) if change else scene).astype(np.uint8)
        for frame in range(frames):
            view = Image.fromarray(scene[:, 2 * frame : 2 * frame + 192]).reduce(3)
            save(view, Path(folder, name.format(label="ab"[clip % 2], clip=clip, frame=frame)))
    return str(folder)


def write_table(path, header, rows, separator=","):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    lines = [*([header.split(",")] if header else []), *rows]
    Path(path).write_text("".join(separator.join(map(str, cells)) + "\n" for cells in lines), "utf-8")
    return str(path)


def make_tagged(folder, seed=0):
    """Noise with some of its channels raised, as rows of (name, those channels, split)."""
    chance, tagged = np.random.default_rng([SEED, seed]), []
    for number in range(80):
        raised = np.array([number >> channel & 1 for channel in range(3)])
        pixels = chance.integers(120, size=(16, 16, 3)) + 120 * raised
        save(Image.fromarray(pixels.astype(np.uint8)), Path(folder, f"{number}.png"))
        tags = [tag for tag, is_raised in zip(TAGS, raised, strict=True) if is_raised]
        tagged.append((f"{number}.png", tags, "train" if number < 60 else "test"))
    return tagged


def write_flags(path, tagged):
    lines = [(file, split, *(int(tag in tags) for tag in TAGS)) for file, tags, split in tagged]
    return write_table(path, ",".join(["file", "split", *TAGS]), lines)


def understood(source, **options):
    """{file name: (label, split)}, as a source was read."""
    read = ImageData(str(source), **options).loaded.source
    return {
        Path(item).name if Path(item).is_absolute() else item: (read.classes[label], name)
        for name, split in read.splits.items()
        for item, label in zip(split.items, split.labels.tolist(), strict=True)
    }


def copy_repository(path):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "stored", "*.png")
    for name in ("src", "configs", "docs", "scripts", "tests", "benchmarks"):
        shutil.copytree(REPOSITORY / name, path / name, ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE", "Makefile"):
        shutil.copy(REPOSITORY / name, path)
    return path


def start(*args, **options):
    command = [sys.executable, "-m", "project", *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(process, status=0):
    output = process.communicate(timeout=240)[0]
    assert process.returncode == status, output
    return output


def checkpoint(run, which="last"):
    return torch.load(LOGS / run / "checkpoints" / f"{which}.ckpt", weights_only=True)


def summary(run):
    return json.loads((LOGS / run / "summary.json").read_text())


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def rows(run):
    return read_csv(LOGS / run / "metrics.csv")


def curves(run):
    """Every scalar in the event files, as written: no reader's purging hides a repeat."""
    points = defaultdict(list)
    for path in (LOGS / run).glob("**/events.*"):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    tag = (path.parent.relative_to(LOGS / run) / value.tag).as_posix()
                    points[tag].append((event.wall_time, event.step, value.simple_value))
    return {tag: [point[1:] for point in sorted(curve)] for tag, curve in points.items()}


def same_weights(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def assert_same_run(one, other):
    for which in ("last", "best"):
        assert same_weights(checkpoint(one, which)["state_dict"], checkpoint(other, which)["state_dict"]), which
    references = [checkpoint(run).get("familiar") or {} for run in (one, other)]
    assert same_weights(*references)
    assert [row | {"seconds": 0} for row in rows(one)] == [row | {"seconds": 0} for row in rows(other)]
    aside = {"train_seconds": 0, "reading": None}  # the reading has the files' paths
    assert summary(one) | aside == summary(other) | aside
    assert curves(one) == curves(other)
    for tag, curve in curves(other).items():
        steps = [step for step, _ in curve]
        assert steps == sorted(set(steps)), tag


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}
