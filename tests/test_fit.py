import math
import re
import warnings
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import yaml
from lightning.pytorch.loggers import MLFlowLogger
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import project
from project import ImageData, load
from project.config import recipes
from project.data.batches import auto_batch_size
from project.data.sources import demo
from project.module import Classifier
from project.spec import Spec

from .helpers import LOGS, assert_same_run, checkpoint, curves, rows, same_weights, summary

DEMO = ["fit", "--config", "demo", "--data.batch_size", 16, "--trainer.max_epochs", 2]


def test_a_run_leaves_its_folder_and_prints_no_warning(run, caplog):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        output = run(*DEMO, "--trainer.log_every_n_steps", 2)
    assert [str(warning.message) for warning in caught] == []
    assert not caplog.records
    for expected in (
        "generated",
        "90 train, 10 val, 37 test",
        "precision",
        "parameters",
        "will take about",
        "Epoch 2/2",
        "Test acc",
    ):
        assert expected in output
    assert "\r" not in output
    assert [list(row) for row in rows("version_0")] == [
        ["epoch", "train_loss", "train_acc", "val_loss", "val_acc", "lr", "seconds"]
    ] * 2
    result = summary("version_0")
    assert result["status"] == "finished"
    assert result["val_acc"] == max(float(row["val_acc"]) for row in rows("version_0"))
    assert result["train_seconds"] == pytest.approx(sum(float(row["seconds"]) for row in rows("version_0")), abs=0.01)
    for name in ("loss", "accuracy"):
        Image.open(LOGS / "version_0" / "report" / f"{name}.png").verify()

    points = curves("version_0")
    assert [step for step, _ in points["train_loss_step"]] == [step for step, _ in points["lr"]] == [1, 3, 5, 7, 9, 11]
    for split in ("train", "val"):
        expected = [(int(row["epoch"]), pytest.approx(float(row[f"{split}_loss"]))) for row in rows("version_0")]
        assert points[f"{split}/by_epoch/loss"] == expected
    assert points["final/test_acc"][0][1] == pytest.approx(result["test_acc"])
    events = EventAccumulator(str(LOGS / "version_0")).Reload()
    assert events.Tags()["images"] == ["augmented_images"]
    assert events.PluginTagToContent("hparams")


def test_the_tutorial_recipe_is_a_plain_pytorch_loop(run, monkeypatch):
    seen, start = [], []
    step = Classifier.training_step

    def recording_step(self, batch, batch_idx):
        if not seen:
            start.extend(value.clone() for value in self.net.state_dict().values())
        seen.append(batch)
        return step(self, batch, batch_idx)

    monkeypatch.setattr(Classifier, "training_step", recording_step)
    limits = ["--trainer.max_epochs", 1, "--trainer.limit_train_batches", 20]
    assert "5,852,234 parameters" in run("fit", "--config", "tutorial", "--data.source", "demo", *limits)

    layers = []
    for a, b, c in [(3, 32, 64), (64, 128, 128), (128, 256, 256)]:
        layers += [nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.Conv2d(b, c, 3, padding=1), nn.ReLU()]
        layers += [nn.MaxPool2d(2, 2), nn.BatchNorm2d(c)]
    layers += [nn.Flatten(), nn.Linear(4096, 1024), nn.ReLU(), nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, 10)]
    net = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    net.load_state_dict(dict(zip(net.state_dict(), start, strict=True)))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.001, momentum=0.9)
    originals = (demo.load(Path()).splits["train"].images.permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
    assert len(seen) == 20
    for images, labels in seen:
        assert len(images) == 4
        assert all((originals == image).flatten(1).all(dim=1).any() for image in images)
        optimizer.zero_grad()
        F.cross_entropy(net(images), labels).backward()
        optimizer.step()
    ours = [value for key, value in checkpoint("version_0")["state_dict"].items() if key.startswith("net.")]
    assert all(torch.equal(a, b) for a, b in zip(ours, net.state_dict().values(), strict=True))


def test_logged_figures_are_plain_means_over_samples(run, monkeypatch):
    monkeypatch.setattr(Spec, "eval_batch_size", 8)
    logits, labels = [], []
    step = Classifier.training_step

    def recording_step(self, batch, batch_idx):
        labels.append(batch[1])
        with self.net.register_forward_hook(lambda net, inputs, output: logits.append(output.detach().float())):
            return step(self, batch, batch_idx)

    monkeypatch.setattr(Classifier, "training_step", recording_step)
    run(*DEMO, "--trainer.max_epochs", 1, "--model.label_smoothing", 0.3)
    assert [len(batch) for batch in labels] == [16] * 5 + [10]
    direct = {"train": (torch.cat(logits), torch.cat(labels))}
    predictor, source = load("best"), demo.load(Path())
    for name, split in [("val", ImageData("demo").splits["val"]), ("test", source.splits["test"])]:
        assert len(split) % 8
        direct[name] = predictor.model.net(predictor.spec.normalise(split.images[split.rows])), split.labels
    for name, (outputs, truth) in direct.items():
        result = summary("version_0")
        assert result[f"{name}_loss"] == pytest.approx(F.cross_entropy(outputs, truth).item(), rel=1e-5)
        assert result[f"{name}_acc"] == pytest.approx((outputs.argmax(1) == truth).float().mean().item())
        recalls = [(outputs.argmax(1)[truth == label] == label).float().mean() for label in truth.unique()]
        assert result[f"{name}_balanced_acc"] == pytest.approx(torch.stack(recalls).mean().item())


@pytest.mark.parametrize("options", [[], ["--trainer.precision", "bf16-mixed"], ["--model.tta", "true"]])
def test_validate_and_test_give_the_figures_of_fit(run, options):
    trained = run(*DEMO, "--data.image_size", 16, *options)
    for command, title in [("validate", "Validation"), ("test", "Test")]:
        output = run(command, "--ckpt_path", "best")
        assert "best.ckpt" in output
        assert re.search(f"{title} accuracy.*", output)[0] in trained
    assert ("without" in trained) == ("--model.tta" in options)


def test_config_yaml_repeats_a_run_and_another_seed_does_not(fit, run):
    fit("--name", "first", "--seed_everything", 5, "--model.lr", "5e-2")
    settings = yaml.safe_load((LOGS / "first" / "config.yaml").read_text())
    assert not {"name", "ckpt_path"} & settings.keys()
    run("fit", "--config", LOGS / "first" / "config.yaml")
    assert_same_run("first", "version_0")
    run("fit", "--seed_everything", 6, "--config", LOGS / "first" / "config.yaml")
    assert not same_weights(checkpoint("first")["state_dict"], checkpoint("version_1")["state_dict"])
    assert summary("first")["validation_fingerprint"] == summary("version_1")["validation_fingerprint"]


def test_without_validation_the_last_checkpoint_is_the_best(run):
    output = run(*DEMO, "--data.val_fraction", 0, "--trainer.limit_test_batches", 0)
    assert "100 train" in output
    assert same_weights(checkpoint("version_0", "best")["state_dict"], checkpoint("version_0")["state_dict"])
    assert not {"val_acc", "test_acc"} & summary("version_0").keys()
    assert "no validation" in run("validate", "--ckpt_path", "last", status=2)


def test_debug_overfits_one_batch(run):
    run("fit", "--config", "debug", "--data.source", "demo", "--data.image_size", 16)
    assert float(rows("version_0")[-1]["train_acc"]) == 1


@pytest.mark.parametrize("recipe", recipes.known())
def test_every_recipe_takes_a_step(run, recipe):
    options = ["--data.source", "demo", "--data.image_size", 32, "--data.batch_size", 4, "--model.pretrained", "false"]
    assert "passed" in run("fit", "--config", recipe, *options, "--trainer.fast_dev_run", "true")


def test_stock_callbacks_and_loggers_pass_through(fit):
    logger = ["--trainer.logger", "CSVLogger", "--trainer.logger.save_dir", "other"]
    callbacks = ["--trainer.callbacks+=ModelCheckpoint", "--trainer.callbacks+=TQDMProgressBar"]
    fit(*logger, *callbacks, "--trainer.num_sanity_val_steps", 1)
    assert "val_acc" in next(Path("other").rglob("metrics.csv")).read_text()
    assert len(curves("version_0")["val_acc"]) == 2
    assert load(next((LOGS / "version_0" / "checkpoints").glob("epoch=*"))).spec.classes == ("cats", "dogs", "owls")


@pytest.mark.parametrize(("given", "expected"), [(None, "birds/first"), ("mine", "mine")])
def test_an_mlflow_run_is_named_after_the_run(given, expected, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    logger = MLFlowLogger(run_name=given, tracking_uri=Path("mlruns").resolve().as_uri())
    project.fit("demo", name="birds/first", trainer={"logger": logger, "max_steps": 1})
    assert logger.experiment.get_run(logger.run_id).info.run_name == expected


@pytest.mark.parametrize("options", [[], ["--name", "mine"]])
def test_a_dangling_link_in_place_of_the_runs_folder_is_named(fit, options):
    try:
        LOGS.symlink_to("unmounted")
    except OSError:
        pytest.skip("this system allows no links")
    assert "lightning_logs is a file or a broken link" in fit(*options, status=2)


def test_options_that_switch_files_off(fit):
    fit("--trainer.fast_dev_run", "true")
    assert not LOGS.exists()
    fit("--trainer.enable_checkpointing", "false", "--trainer.logger", "false")
    assert not list(LOGS.rglob("*.ckpt")) + list(LOGS.rglob("events*"))
    assert summary("version_0")["status"] == "finished"


def test_a_non_finite_loss_stops_the_run_and_spares_its_checkpoints(fit, monkeypatch):
    step = Classifier.training_step
    monkeypatch.setattr(
        Classifier, "training_step", lambda m, b, i: step(m, b, i) * (math.nan if m.global_step == 11 else 1)
    )
    assert "lower --model.lr" in fit(status=1)
    assert summary("version_0")["status"] == "diverged"
    for which in ("last", "best"):
        saved = checkpoint("version_0", which)
        assert saved["global_step"] == 6
        assert all(value.isfinite().all() for value in saved["state_dict"].values())


@pytest.mark.parametrize(
    ("recipe", "images", "batch_size"), [("default", 100, 16), ("default", 2300, 20), ("accurate", 500, 25)]
)
def test_a_recipe_takes_smaller_batches_from_a_small_source(run, monkeypatch, recipe, images, batch_size):
    monkeypatch.setitem(demo.SIZES, "train", images)
    line = ["fit", "--config", recipe, "--data.source", "demo", "--trainer.limit_train_batches", 1]
    run(*line, "--trainer.max_epochs", 1)
    assert "Resuming from" in run(*line, "--trainer.max_epochs", 2, "--ckpt_path", "last")
    assert yaml.safe_load((LOGS / "version_0" / "config.yaml").read_text())["data"]["batch_size"] == batch_size
    assert checkpoint("version_0")["datamodule_hyper_parameters"]["batch_size"] == batch_size


@pytest.mark.parametrize(
    ("images", "repeats", "batch_size"), [(50_000, False, 1250), (50_000, True, 1250), (900, True, 250)]
)
def test_auto_batches_stay_within_their_limits(images, repeats, batch_size):
    assert auto_batch_size(images, 1250, repeats) == batch_size
    assert auto_batch_size(images, 100, repeats) == 100
