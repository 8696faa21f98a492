"""Which weights are `best`, and that stock options and callbacks do what they say."""

import os
import shutil
from pathlib import Path

import pytest
from lightning.pytorch.callbacks import Timer

from project import Classifier, ImageData, load
from project.model.calibration import Temperature
from project.tasks import SingleLabel

from .helpers import LOGS, checkpoint, curves, files, make_easy_folder, make_folder, rows, same_weights, summary


def callback(name, **arguments):
    return [f"--trainer.callbacks+={name}", *(f"--trainer.callbacks.{key}={value}" for key, value in arguments.items())]


@pytest.mark.parametrize(("options", "epoch"), [([], 3), (["--model.balance_classes", "true"], 2)])
def test_ties_go_to_the_lower_loss_and_balanced_accuracy_decides_if_asked(fit, monkeypatch, options, epoch):
    figures = [(0.9, 0.5, 0.6), (0.8, 0.7, 0.6), (0.9, 0.5, 0.4), (0.9, 0.5, 0.5)]

    def log_figures(self):
        self.log_dict(dict(zip(["val_acc", "val_balanced_acc", "val_loss"], figures[self.current_epoch], strict=True)))

    monkeypatch.setattr(Classifier, "on_validation_epoch_end", log_figures)
    fit("--trainer.max_epochs", 4, *options)
    assert summary("version_0")["best_epoch"] == checkpoint("version_0", "best")["epoch"] + 1 == epoch
    assert ("val_balanced_acc" in rows("version_0")[0]) == bool(options)


@pytest.mark.parametrize(
    "options",
    [
        ["--trainer.max_steps", 8],
        ["--trainer.max_epochs", 3, "--trainer.check_val_every_n_epoch", 2],
        ["--trainer.val_check_interval", 4],
        [
            "--trainer.max_epochs",
            9,
            "--trainer.check_val_every_n_epoch",
            5,
            *callback("EarlyStopping", monitor="train_loss", min_delta=9, patience=1, check_on_train_epoch_end=True),
        ],
    ],
)
def test_the_final_weights_are_validated(fit, run, options):
    fit(*options)
    last = rows("version_0")[-1]
    assert f"loss {float(last['val_loss']):.4f}" in run("validate", "--ckpt_path", "last")
    assert summary("version_0")["val_acc"] >= float(last["val_acc"])
    assert len(curves("version_0")["train_acc"]) == len(rows("version_0"))


def best():
    return load("best").saved.path.parents[1].name


def test_the_newest_real_run_is_best_whatever_the_files_times(fit, run, photos):
    fit("--name", "z-older")
    fit("--name", "newer")
    os.utime(LOGS / "z-older" / "config.yaml", (2e9, 2e9))
    assert best() == "newer"
    fit("--config", "debug", "--name", "check")
    fit("--name", "unsaved", "--trainer.enable_checkpointing", "false")
    assert best() == "newer"
    run("fit", "--ckpt_path", "z-older", "--trainer.max_epochs", 3)
    assert best() == "z-older"


def test_a_run_named_after_its_data_is_found_by_that_name(fit, run, photos):
    fit("--name", "pets", "--data.source", shutil.copytree(photos, "pets"))
    assert "best.ckpt" in run("validate", "--ckpt_path", "pets")


def test_a_run_no_better_than_guessing_says_so(fit, blind):
    output = fit("--data.source", make_folder(Path("set"), {"many": 30, "few": 3}), *blind)
    assert "no better than always guessing the largest class, which scores 75.00%" in output
    assert "no better" not in fit("--data.source", make_easy_folder(Path("easy")), "--trainer.max_epochs", 4)


def test_max_steps_outranks_a_recipes_epochs_and_can_be_raised(run):
    line = ["fit", "--config", "quick", "--data.source", "demo", "--data.image_size", 16, "--name", "job"]
    for steps in (5, 7):
        run(*line, "--ckpt_path", "last", "--trainer.max_steps", steps)
        assert checkpoint("job")["global_step"] == steps
    assert "larger --trainer.max_steps" in run(*line, "--ckpt_path", "last", "--trainer.max_steps", 7)
    assert "before --trainer.max_steps" in run(*line[:-2], "--trainer.max_steps", 7, "--trainer.max_epochs", 1)


def test_a_run_that_ran_out_of_time_goes_on_exactly(fit, run, monkeypatch):
    fit("--name", "whole")
    clock, step = [0], Classifier.training_step
    monkeypatch.setattr(Timer, "time_elapsed", lambda *args: clock[0])

    def slow_step(self, batch, batch_idx):
        clock[0] += 1
        return step(self, batch, batch_idx)

    monkeypatch.setattr(Classifier, "training_step", slow_step)
    assert "ran out of time" in fit("--name", "timed", "--trainer.max_time", "00:00:00:08")
    assert (checkpoint("timed")["global_step"], "val_acc" in rows("timed")[-1]) == (8, True)
    assert "larger --trainer.max_time" in run("fit", "--ckpt_path", "last", "--trainer.max_epochs", 5, status=2)
    run("fit", "--ckpt_path", "last", "--trainer.max_time", "00:00:01:00")
    assert same_weights(checkpoint("whole")["state_dict"], checkpoint("timed")["state_dict"])
    assert curves("whole")["val/by_epoch/loss"] == curves("timed")["val/by_epoch/loss"]


def test_a_checkpoint_callback_can_not_overwrite_ours(fit):
    assert "overwrite" in fit(*callback("ModelCheckpoint", filename="best"), status=2)
    fit(*callback("ModelCheckpoint", save_last=True))
    names = {path.stem for path in (LOGS / "version_0" / "checkpoints").iterdir()}
    assert names == {"best", "last", "callback-last", "epoch=1-step=12"}


@pytest.mark.parametrize("start", [None, 8])
def test_averaged_weights_get_their_own_temperature_and_test_figures(fit, run, trained_once, start):
    source, delay = trained_once / "photos", {"update_starting_at_step": start} if start else {}
    fit("--data.source", source, "--trainer.max_epochs", 4, *callback("EMAWeightAveraging", decay=0.8, **delay))
    for ref in ("best", "last"):
        model = load(ref).model
        images, labels = next(iter(ImageData(source, image_size=16).val_dataloader()))
        assert model.temperature == Temperature(SingleLabel())(model(images), labels)
    assert f"loss {summary('version_0')['test_loss']:.4f}" in run("test", "--ckpt_path", "best")


def test_stochastic_weight_averaging_works_or_is_refused(fit, run):
    averaging = callback("StochasticWeightAveraging", swa_lrs=0.01, swa_epoch_start=1, device="cpu")
    assert "frozen" in fit(*averaging, "--model.freeze_batchnorm", "true", status=2)
    fit(*averaging)
    assert f"loss {float(rows('version_0')[-1]['val_loss']):.4f}" in run("validate", "--ckpt_path", "last")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (callback("EarlyStopping", monitor="val_los"), "val_los"),
        (callback("ModelCheckpoint", monitor="val_los"), "val_los"),
        (["--data.batch_size", 1], "batch of one"),
    ],
)
def test_mistakes_that_show_only_in_training_get_a_message(fit, options, message):
    assert message in fit(*options, status=2)
    assert not list(LOGS.iterdir())


def test_a_resume_touches_only_its_own_files_and_deletes_none(fit, run):
    fit("--name", "exp")
    fit("--name", "exp/seed1")
    inner, own = files(LOGS / "exp" / "seed1"), set(files(LOGS / "exp"))
    uncovered = LOGS / "exp" / "events.out.tfevents.1.host"
    uncovered.write_bytes(b"written after the last save")
    run("fit", "--ckpt_path", "exp", "--trainer.max_epochs", 3)
    assert files(LOGS / "exp" / "seed1") == inner
    assert own <= files(LOGS / "exp").keys()
    assert uncovered.read_bytes() == b""
    assert "belongs to the run" in fit("--name", "exp/val", status=2)
