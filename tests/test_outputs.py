"""No command replaces a file of the user's, or labels that a run was trained on."""

import shutil
from pathlib import Path

import pytest

from .helpers import make_pets, read_csv, write_table


def refused_then_overwritten(run, path, *command):
    before = Path(path).read_bytes()
    assert "--overwrite" in run(*command, status=2)
    assert Path(path).read_bytes() == before
    run(*command, "--overwrite")
    assert Path(path).read_bytes() != before


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        ("predict", "a.csv", "path,label\n0.png,cats\n"),
        ("predict", "a.csv", "path,label,probability,error,unfamiliar,checked\n"),
        ("predict", "a.json", '[{"path": "0.png", "label": "cats"}]'),
        ("compare", "a.csv", "run,notes\n"),
        ("export", "a.ckpt", "another program's"),
    ],
)
def test_only_a_commands_own_output_is_replaced(run, trained, photos, command, name, text):
    if command != "predict":
        pytest.importorskip(f"project.extras.{command}")
    words = {"predict": ["--ckpt_path", "best", "--top_k", 2, photos], "export": ["--ckpt_path", "best"]}
    line = [command, *words.get(command, []), "--output", name]
    Path(name).write_text(text)
    refused_then_overwritten(run, name, *line)
    run(*line)


def test_export_spares_training_state_outside_a_run(run, trained):
    pytest.importorskip("project.extras.export")
    shutil.copy(trained / "checkpoints" / "last.ckpt", "kept.ckpt")
    refused_then_overwritten(run, "kept.ckpt", "export", "--ckpt_path", "best", "--output", "kept.ckpt")


def test_predictions_that_a_run_trained_on_are_kept(fit, run, trained):
    rows = [(name, label, 0.9, "", "") for name, label in make_pets("set")]
    path = write_table("set/checked.csv", "path,label,probability,error,unfamiliar", rows)
    fit("--data.source", path)
    refused_then_overwritten(run, path, "predict", "--ckpt_path", trained, "set", "--output", path)


def test_predictions_in_a_folder_are_never_its_labels(fit, run, trained, photos):
    run("predict", "--ckpt_path", "best", shutil.copytree(photos, "mine"), "--output", "mine/guesses.csv")
    assert "the top folder's name" in fit("--data.source", "mine", "--trainer.fast_dev_run", "true")


def test_the_reports_table_is_kept_once_it_has_been_added_to(run, trained):
    pytest.importorskip("project.extras.report")
    run("report")
    path = trained / "report" / "predictions.csv"
    write_table(path, "item,true,label,probability,mine", [(*row.values(), "ok") for row in read_csv(path)])
    refused_then_overwritten(run, path, "report")
