import json
import re
import statistics
from pathlib import Path

import pytest

from project import load
from project.logs.metrics import wilson_interval

from .helpers import (
    LOGS,
    SMALL,
    TINY,
    assert_same_run,
    checkpoint,
    make_clips,
    make_folder,
    make_pets,
    read_csv,
    rows,
    summary,
    write_table,
)

crossval_module = pytest.importorskip("project.extras.crossval")


@pytest.fixture
def crossval(run):
    make_clips("clips/train", clips=12, frames=4), make_clips("clips/test", clips=4, first=12, frames=4)

    def call(*args, name="cv", status=0):
        options = ["--data.source", "clips", *SMALL, "--trainer.max_epochs", 2, *args]
        return run("crossval", "--folds", 3, "--name", name, *options, status=status)

    return call


def results(name="cv"):
    return json.loads((LOGS / name / "crossval.json").read_text())


def test_every_image_is_scored_once_and_only_the_final_run_is_tested(crossval, run):
    output, pooled, folds = crossval(), results(), [f"cv/fold_{fold}" for fold in (1, 2, 3)]
    predictions = read_csv(LOGS / "cv/report/predictions.csv")
    assert sorted(row["item"] for row in predictions) == sorted(map(str, Path("clips/train").resolve().glob("*/*")))
    assert pooled["val_acc"] == pytest.approx(statistics.fmean(row["true"] == row["label"] for row in predictions))
    sizes = [len(checkpoint(fold)["seen"]["cleared"]) - 16 for fold in folds]
    losses = [float(rows(fold)[-1]["val_loss"]) for fold in folds]
    assert pooled["val_loss"] == pytest.approx(statistics.fmean(losses, sizes), abs=1e-4)
    assert pooled["groups"]["val"] <= 12
    assert pooled["interval"] == pytest.approx(wilson_interval(pooled["val_acc"], pooled["groups"]["val"]))
    assert f"Validation accuracy {pooled['val_acc']:.2%} (95% interval {pooled['interval'][0]:.1%}" in output

    assert not any("test_acc" in summary(fold) for fold in folds)
    assert pooled["test_acc"] == summary("cv/final")["test_acc"]
    assert len(checkpoint("cv/final")["seen"]["trained"]) == 48
    for ref in ("best", "cv"):
        assert load(ref).saved.path.parents[1].name == "final"
    assert load("best").model.temperature.item() == pytest.approx(pooled["temperature"])

    page = (LOGS / "cv/report/index.html").read_text("utf-8")
    shown = re.findall(r"<br>\S*(clip\d+)_", page)
    assert len(shown) == len(set(shown)) > 0


def test_it_goes_on_after_a_stop_and_ends_the_same(crossval, run, monkeypatch):
    crossval(name="whole")
    fit = crossval_module.fit

    def stopping(flags):
        if "cv/fold_3" in flags:
            raise KeyboardInterrupt
        return fit(flags=flags)

    with monkeypatch.context() as patch:
        patch.setattr(crossval_module, "fit", stopping)
        assert "crossval --folds 3 --name cv" in crossval(status=130)
    assert re.search("cv +killed", run("compare"))
    assert "was started with" in crossval("--model.lr", 0.01, status=2)
    assert crossval().count("nothing to train") == 2
    assert_same_run("whole/final", "cv/final")
    assert results("whole") | {"train_seconds": 0} == results() | {"train_seconds": 0}


def test_compare_has_one_row_for_each_and_ranks_those_with_the_same_folds(crossval, run):
    crossval(), crossval("--model.lr", 0.01, "--model.monitor", "val_loss", name="slow")
    crossval("--data.find_groups", "false", "--trainer.max_epochs", 1, name="other")
    assert run("compare", "--output", "runs.csv").count("Data:") == 2
    table = [row for row in read_csv("runs.csv") if row["run"] != "other"]
    assert [row["run"] for row in table] == sorted(["cv", "slow"], key=lambda name: results(name)["val_loss"])
    assert "cv/fold_2" in run("compare", "cv/fold_2")


def test_a_val_split_joins_the_folds_and_the_final_model_flags_unfamiliar_images(run, hub):
    make_folder(Path("set/train"), {"a": 10, "b": 10}), make_folder(Path("set/val"), {"a": 4, "b": 4}, seed=1)
    options = ["--data.source", "set", *TINY, "--trainer.max_epochs", 1, "--data.min_batches", 0]
    assert "28 images" in run("crossval", "--folds", 3, *options)
    flags = [answer.unfamiliar for answer in load("best").predict("set/val")]
    assert flags.count(False) >= 6
    assert str(LOGS / "crossval_0/report/index.html") in run("report")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--folds", 1], "from 2 to 100"),
        (["--folds", 60], "too few for 60 folds"),
        (["--data.fold", 2], "sets --data.fold itself"),
        (["--model.schedule", "plateau"], "--model.plateau_on train_loss"),
        (["--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=val_loss"], "EarlyStopping to watch"),
        (["--trainer.enable_checkpointing", "false"], "checkpoints"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(crossval, options, message):
    assert message in crossval(*options, status=2)
    assert not LOGS.exists()


def test_fit_gives_an_interval_and_a_crossval_command_that_works(fit, run):
    output = fit("--trainer.max_epochs", 1)
    assert re.search(r"Validation accuracy \S+ \(95% interval \S+ to ", output)
    words = re.search("project (crossval .*)", output)[1].split()
    assert "49 images" in run(*words, "--folds", 2)


def test_a_class_with_one_patient_is_scored_by_a_model_that_never_saw_it(run):
    rows = [(file, "rare" if n < 3 else label, f"P{n // 3}") for n, (file, label) in enumerate(make_pets("pets", 30))]
    table = write_table("pets/labels.csv", "file,label,patient", rows)
    options = ["--data.source", table, *SMALL, "--trainer.max_epochs", 1, "--model.balance_classes", "true"]
    assert run("crossval", "--folds", 2, *options).count("no training image: rare") == 1
    assert results("crossval_0")["groups"] == {"val": 10}
