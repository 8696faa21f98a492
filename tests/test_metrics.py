"""A metric that the user logs is treated as accuracy is."""

import math
import re
from pathlib import Path

import pytest

from project import Classifier, ImageData, load

from .helpers import LOGS, SMALL, checkpoint, curves, read_csv, rows, stock, summary

BY_EPOCH = [0.3, 0.9, 0.1, 0.5]


class Logging(Classifier):
    """Its metric follows BY_EPOCH, plus the warm-up so that runs can differ, and is 0.77 on test."""

    logged_name = "{}_skill"

    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)
        value = 0.77 if self.split == "test" else BY_EPOCH[self.current_epoch] + self.hparams.warmup
        self.log(self.logged_name.format(self.split), value)


@pytest.fixture
def fit(fit, edit, trained_once):
    edit(Logging)
    return lambda *args, **kwargs: fit(
        "--data.source", trained_once / "photos", "--trainer.max_epochs", 4, *args, **kwargs
    )


@pytest.mark.parametrize("name", ["{}_skill", "val_skill", "val/skill", "skill"])
def test_it_shows_everywhere_and_chooses_best(fit, run, monkeypatch, name):
    monkeypatch.setattr(Logging, "logged_name", name)
    output = fit("--model.monitor", name.format("val"))
    assert re.search(r"Epoch 3/4 \| train .* \| val loss .* skill 0.1000 \|", output)
    assert re.search(r"Validation accuracy .*, skill 0.9000 \(best epoch: 2\)\nTest accuracy .*, skill 0.7700", output)
    assert [float(row["val_skill"]) for row in rows("version_0")] == pytest.approx(BY_EPOCH)
    assert [value for _, value in curves("version_0")["val/by_epoch/skill"]] == pytest.approx(BY_EPOCH)
    assert [summary("version_0")[f"{split}_skill"] for split in ("val", "test")] == pytest.approx([0.9, 0.77])
    assert checkpoint("version_0", "best")["epoch"] == 1
    assert "skill 0.7700" in run("test", "--ckpt_path", "best")


def test_a_stock_trainer_tests_with_the_validation_step_and_names_the_results_for_test(monkeypatch):
    monkeypatch.setattr(Logging, "logged_name", "val_skill")
    data = ImageData("demo", image_size=16)
    (results,) = stock().test(Logging(data.spec, net="fast-small"), data)
    assert results["test_skill"] == pytest.approx(0.77)
    assert not [name for name in results if name.startswith("val")]


@pytest.mark.parametrize(
    ("name", "options", "epoch"),
    [("skill", ["--model.monitor_mode", "min"], 3), ("own_loss", [], 3), ("own_loss", ["--model.monitor_mode=max"], 2)],
)
def test_the_mode(fit, monkeypatch, name, options, epoch):
    monkeypatch.setattr(Logging, "logged_name", "{}_" + name)
    fit("--model.monitor", f"val_{name}", *options)
    assert summary("version_0")["best_epoch"] == epoch


def test_an_epoch_in_which_it_is_undefined_is_never_best(fit, monkeypatch):
    monkeypatch.setattr(f"{__name__}.BY_EPOCH", [math.nan, 0.2, math.nan, 0.1])
    fit("--model.monitor", "val_skill")
    assert (summary("version_0")["best_epoch"], rows("version_0")[0]["val_skill"]) == (2, "")


def test_a_training_metric_shows_if_it_is_for_the_epoch(fit, monkeypatch):
    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.log("both", 0.25, on_step=True, on_epoch=True)
        self.log("train_last_batch", float(batch_idx))

    monkeypatch.setattr(Classifier, "on_train_batch_end", on_train_batch_end)
    assert "both 0.2500 | val" in fit()
    assert list(rows("version_0")[0])[7:] == ["train_both", "val_skill"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model.monitor val_skil", "one of: val_skill, val_loss"),
        ("--model.monitor test_acc", "must be a validation metric"),
        ("--model.monitor val_skill --data.val_fraction 0", "needs validation"),
        ("--model.monitor_mode highest", "min, max"),
    ],
)
def test_a_monitor_that_can_not_work_is_refused(fit, options, message):
    assert message in fit(*options.split(), status=2)
    assert not list(LOGS.glob("*"))


def test_compare_and_the_report_show_it(fit, run):
    pytest.importorskip("project.extras.compare")
    for name, warmup in {"middle": 0.02, "low": 0.01, "high": 0.03}.items():
        fit("--name", name, "--model.warmup", warmup, "--model.monitor", "val_skill")

    def order(*options):
        return re.findall(r"^(\w+) .*finished", run("compare", *options), re.MULTILINE)

    assert order("--output", "runs.csv") == ["high", "middle", "low"]
    assert order("--model.monitor", "val_skill", "--model.monitor_mode", "min") == ["low", "middle", "high"]
    assert re.search(r"val_skill .* test_skill .*\nhigh .* 0.9300 .* 0.7700", run("compare"))
    assert float(read_csv("runs.csv")[0]["val_skill"]) == pytest.approx(0.93)
    assert "Unknown metric" in run("compare", "--model.monitor", "val_other", status=2)
    for split, folder, value in [("test", "report", "0.7700"), ("val", "report-val", "0.9300")]:
        run("report", "--split", split)
        page = (LOGS / "high" / folder / "index.html").read_text("utf-8")
        assert f"skill</bdi> <b>{value}" in page
        assert 'alt="Valid skill"' in page


@pytest.mark.parametrize(("mode", "winner"), [("max", 1), ("min", 2)])
def test_it_chooses_a_sweeps_winner(run, edit, photos, mode, winner):
    pytest.importorskip("project.extras.sweep")
    edit(Logging)
    Path("spec.yaml").write_text("space: {model.warmup: [0.02, 0.03, 0.01]}")
    monitor = ["--model.monitor", "val_skill", "--model.monitor_mode", mode]
    run("sweep", "spec.yaml", "--data.source", photos, *SMALL, "--trainer.max_epochs", 1, *monitor)
    assert load("best").saved.path.parents[1].name == f"trial_{winner}"
