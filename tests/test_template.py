"""Renaming, installing, and opening what earlier releases stored."""

import math
import os
import shutil
import statistics
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import project
from project import load
from project.config import recipes

from .helpers import REPOSITORY, copy_repository, curves, rows, summary


def python(*args, path="", status=0, cwd=None):
    environment = os.environ | {"PYTHONPATH": str(path)}
    result = subprocess.run([sys.executable, *map(str, args)], env=environment, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def raw(predictor):
    """Without its temperature, as the logged losses are."""
    predictor.model.temperature.fill_(1)
    return predictor


def losses_of(run):
    return [float(row[name]) for row in rows(run) for name in ("train_loss", "val_loss")]


# What format 1's release gave, never stopped, at the rates 0.01 and 0.003.
NEVER_STOPPED = [
    [1.111644, 1.100544, 1.095383, 1.098426, 1.070769, 1.083622],
    [1.113608, 1.101659, 1.088402, 1.102709, 1.087317, 1.105467],
]


@pytest.fixture
def held_out():
    """An unfinished run and sweep on JPEGs, with a hold-out. Never regenerate them: add a migration instead."""
    with zipfile.ZipFile(REPOSITORY / "tests" / "stored" / "format-1-held-out.zip") as archive:
        archive.extractall()


def test_a_stored_format_1_run_keeps_its_hold_out(run, held_out):
    before = summary("old")
    output = run("fit", "--ckpt_path", "old", "--data.source", "photos")
    assert "is new" not in output
    assert losses_of("old") == pytest.approx(NEVER_STOPPED[0], abs=1e-4)
    assert all(summary("old")[key] == before[key] for key in ("data_fingerprint", "validation_fingerprint"))
    assert f"loss {summary('old')['val_loss']:.4f}" in run("validate", "--ckpt_path", "old")


def test_a_stored_format_1_sweep_goes_on(run, held_out):
    pytest.importorskip("project.extras.sweep")
    options = "--data.source photos --model.net resnet20 --model.optimizer adamw --data.image_size 16 "
    options += "--data.batch_size 6 --data.min_batches 8 --data.val_fraction 0.2 --trainer.max_epochs 3 "
    options += "--trainer.log_every_n_steps 2 --trainer.accelerator cpu --trainer.precision 32-true"
    assert "The winner is trial 0" in run("sweep", "spec.yaml", "--name", "search", *options.split())
    for number, expected in enumerate(NEVER_STOPPED):
        assert losses_of(f"search/trial_{number}") == pytest.approx(expected, abs=1e-4)


def test_a_stored_format_1_run_opens_and_resumes(run):
    """A run stopped in its second epoch, with its photos. Never regenerate it: add a migration instead.

    Most of its net's channels are zero, so that the archive is small.
    """
    with zipfile.ZipFile(REPOSITORY / "tests" / "stored" / "format-1.zip") as archive:
        archive.extractall()
    before, points = rows("old"), curves("old")
    assert f"loss {summary('old')['val_loss']:.4f}" in run("validate", "--ckpt_path", "best", "--data.source", "photos")
    losses = [-math.log(dict(p.top)[Path(p.path).parent.name]) for p in raw(load("best")).predict("photos/val", 2)]
    assert statistics.fmean(losses) == pytest.approx(summary("old")["val_loss"], abs=1e-5)
    same_sums = ["--trainer.accelerator", "cpu", "--trainer.precision", "32-true"]
    run("fit", "--ckpt_path", "last", "--data.source", "photos", *same_sums)
    assert (summary("old")["status"], len(rows("old")), rows("old")[:1]) == ("finished", 2, before)
    losses = [float(rows("old")[1][name]) for name in ("train_loss", "val_loss")]
    assert losses == pytest.approx([0.69686, 0.70205], abs=2e-4)  # those of the same run, never stopped
    assert all(curves("old")[tag][: len(curve)] == curve for tag, curve in points.items())


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *[(name, "not an identifier") for name in ("my-birds", "2birds", "class", "")],
        *[(name, "dependency") for name in ("torch", "yaml", "pillow")],
        ("json", "standard module"),
        ("tests", "folder"),
    ],
)
def test_rename_refuses(name, reason):
    root = copy_repository(Path("copy"))
    assert reason in python(root / "scripts" / "rename.py", name, status=2)
    assert (root / "src" / project.__name__).is_dir()


@pytest.mark.slow
def test_a_renamed_package_works_and_opens_old_checkpoints(trained):
    root, old = copy_repository(Path("copy").resolve()), project.__name__
    (root / "docs" / "note.md").write_text(f"This {old} is a {old}. Run python -m {old} fit.")
    python(root / "scripts" / "rename.py", "wrens")
    assert (root / "docs" / "note.md").read_text() == f"This {old} is a {old}. Run python -m wrens fit."
    assert f"from {old}" not in "".join(path.read_text("utf-8") for path in root.glob("[tb]*/*.py"))
    assert "python -m wrens predict" in python("-m", "wrens", "fit", "--ckpt_path", trained, path=root / "src")
    assert "Test accuracy" in python("-m", "wrens", "test", "--ckpt_path", trained, path=root / "src")


@pytest.mark.slow
def test_a_wheel_works_outside_the_checkout_with_every_recipe():
    python("-m", "pip", "install", "--no-deps", "--target", "site", copy_repository(Path("copy").resolve()))
    shutil.rmtree("copy")
    site = Path("site").resolve()
    assert f"Recipes for --config: {', '.join(recipes.known())}." in " ".join(
        python("-m", "project", "fit", "--help", path=site).split()
    )
    assert str(site) in python("-c", "from project.config.recipes import RECIPES; print(RECIPES)", path=site)
    small = ["--data.source", "demo", "--trainer.max_epochs", 1, "--trainer.limit_train_batches", 2]
    assert "Test accuracy" in python("-m", "project", "fit", "--config", "quick", *small, path=site)
