"""What earlier releases stored opens and resumes. Never regenerate these archives: add a migration instead.

Most channels of their nets are zero, so that the archives are small.
"""

import math
import statistics
import zipfile
from pathlib import Path

import pytest

from project import load

from .helpers import REPOSITORY, curves, rows, summary


def unpack(name):
    with zipfile.ZipFile(REPOSITORY / "tests" / "stored" / f"{name}.zip") as archive:
        archive.extractall()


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
    """An unfinished run and sweep on JPEGs, with a hold-out."""
    unpack("format-1-held-out")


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
    """A run stopped in its second epoch, with its photos."""
    unpack("format-1")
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
    ("name", "source", "never_stopped"),
    [
        ("folder", "photos", [1.102705, 1.102299, 1.098541, 1.102525, 1.097017, 1.100991]),
        ("table", "table/labels.csv", [0.978507, 0.83031, 1.091703, 0.830591, 0.895165, 0.838954]),
    ],
)
def test_a_stored_format_2_run_resumes(run, name, source, never_stopped):
    """Both were stopped in their second epoch. `folder` has a hold-out with a resized copy, and `table` fine-tunes."""
    unpack("format-2")
    before, points = summary(name), curves(name)
    assert f"loss {before['val_loss']:.4f}" in run("validate", "--ckpt_path", name, "--data.source", source)
    assert "is new" not in run("fit", "--ckpt_path", name, "--data.source", source)
    assert losses_of(name) == pytest.approx(never_stopped, abs=1e-4)
    assert summary(name)["status"] == "finished"
    assert all(summary(name)[key] == before[key] for key in ("data_fingerprint", "validation_fingerprint"))
    assert all(curves(name)[tag][: len(curve)] == curve for tag, curve in points.items())
    assert load(name).predict("photos/cats/0.jpg")[0].unfamiliar is not None


def test_stored_format_2_checkpoints_keep_their_unfamiliar_flags():
    unpack("format-2")
    assert [answer.unfamiliar for answer in load("folder").predict("photos/cats")] == [False] * 11
    assert [index for index, answer in enumerate(load("table").predict("photos/cats")) if answer.unfamiliar] == [7]
