import re
import shutil
import warnings
from pathlib import Path

import pytest
from PIL import Image

from project import load
from project.storage.run_folder import exclusive

from .helpers import LOGS, files, make_folder, read_csv, summary

pytest.importorskip("project.extras.findings")


def page(name, folder="report", file="index.html"):
    return (LOGS / name / folder / file).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "split", "count", "folder"), [([], "test", 21, "report"), (["--split", "val"], "val", 5, "report-val")]
)
def test_the_report_has_the_runs_figures_and_stands_alone(run, trained, options, split, count, folder):
    with exclusive(trained):  # as while it trains
        run("report", *options)
    text, result = page("done", folder), summary("done")
    assert f"Accuracy <b>{result[f'{split}_acc']:.2%}" in text
    assert f"Loss <b>{result[f'{split}_loss']:.4f}" in text
    assert re.search(f"best.ckpt.*epoch {result['best_epoch']}.*{split}.* split.*{count} images", text)
    assert {source[:11] for source in re.findall(r'(?:src|href)="(.*?)"', text)} == {"data:image/"}
    for name in ("loss", "accuracy", "confusion", "mistakes"):
        Image.open(trained / folder / f"{name}.png").verify()
    rows = read_csv(trained / folder / "predictions.csv")
    each = [f"probability_{name}" for name in ("cats", "dogs", "owls")]
    assert (len(rows), list(rows[0])) == (count, ["item", "true", "label", "probability", *each])
    for row, answer in zip(rows, load(trained).predict([row["item"] for row in rows]), strict=True):
        assert (row["true"], row["label"]) == (Path(row["item"]).parent.name, answer.label)
        assert float(row["probability"]) == pytest.approx(answer.probability, abs=1e-5)
    wrong = sorted((row for row in rows if row["true"] != row["label"]), key=lambda row: -float(row["probability"]))
    assert re.findall(r"is <b><bdi>(\w+).*?for <b><bdi>(\w+)", text) == [(row["true"], row["label"]) for row in wrong]


def test_the_interval_is_wilsons(run, trained):
    """Its ends are the two true accuracies from which the measured one is 1.96 standard errors away."""
    run("report")
    ends = [float(end) / 100 for end in re.search(r"95% interval: ([\d.]+)% to ([\d.]+)%", page("done")).groups()]
    accuracy, groups = summary("done")["test_acc"], summary("done")["groups"]["test"]
    errors = [(accuracy - end) / (end * (1 - end) / groups) ** 0.5 for end in ends]
    assert errors == pytest.approx([1.96, -1.96], abs=0.01)


def test_odd_names_stay_text(fit, run):
    names = ["$\\frac$ & $", "<img src=x onerror=alert(1)>", "=1+1", "猫", "a very long name " * 8 + "!"]
    fit("--data.source", make_folder(Path("odd"), dict.fromkeys(names, 4)))
    with warnings.catch_warnings(record=True) as caught:
        run("report")
    assert not [warning for warning in caught if "Glyph" in str(warning.message) or "layout" in str(warning.message)]
    assert "<img src=x" not in page("version_0")
    assert all(text in page("version_0") for text in ("&lt;img src=x", "猫"))
    assert "'=1+1" in {row["true"] for row in read_csv(LOGS / "version_0" / "report" / "predictions.csv")}


@pytest.mark.slow
def test_a_hundred_classes(fit, run):
    fit("--data.source", make_folder(Path("many"), {f"kind {number}": 3 for number in range(100)}))
    run("report")
    assert all(f"kind {number}<" in page("version_0") for number in range(100))


def test_without_its_data_or_a_checkpoint_a_report_says_what_is_missing(fit, run, photos):
    fit("--data.source", shutil.copytree(photos, "mine"))
    Path("mine").rename("moved")
    run("report", "version_0")
    assert all(text in page("version_0") for text in ("Train vs Valid Losses", "are missing", "is not a folder"))
    run("report", "version_0", "--data.source", "moved")
    assert "are missing" not in page("version_0")
    shutil.rmtree(LOGS / "version_0" / "checkpoints")
    run("report")
    run("report")
    assert "no checkpoint yet" in page("version_0")
    assert "Accuracy <b>" in page("version_0", file="index-earlier.html")


def test_the_training_split_goes_beside_the_usual_report(run, trained):
    run("report")
    before = files(trained / "report")
    run("report", "--split", "train")
    assert all(text in page("done", "report-train") for text in ("training split</b>, 44 images", "flatter"))
    assert files(trained / "report") == before


@pytest.mark.parametrize("temperature", [0.01, 100])
def test_thresholds_and_heat_maps(fit, run, trained_once, temperature):
    """One model is sure of most images and the other of none. Two equal pictures have two labels, so one is wrong."""
    source = shutil.copytree(trained_once / "photos", Path("photos"))
    shutil.copy(source / "test" / "cats" / "0.png", source / "test" / "dogs" / "also a cat.png")
    fit("--data.source", source, "--data.val_fraction", 0, "--model.temperature", temperature)
    run("report")
    text, rows = page("version_0"), read_csv(LOGS / "version_0" / "report" / "predictions.csv")
    right = [row["true"] == row["label"] for row in rows if float(row["probability"]) >= 0.5]
    assert bool(right) == (temperature < 1)
    expected = f"{sum(right) / len(right):.2%}" if right else "-"
    assert re.search(f">50%<.*>{len(right) / 22:.2%}<.*>{expected}<", text)
    assert text.count("Where the model looked") == text.count("taken for <b>") > 0
