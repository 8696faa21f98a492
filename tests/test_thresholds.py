"""--threshold, in every command that gives answers, and the report's help in choosing one."""

import re
import statistics
from pathlib import Path

import pytest
import torch

from project import load
from project.errors import InputError
from project.tasks import NO_THRESHOLD, TASKS

from .helpers import LOGS, make_folder, make_tagged, read_csv, write_flags

NONE = NO_THRESHOLD


@pytest.mark.parametrize(
    ("task", "thresholds", "expected"),
    [
        ("single_label", [NONE, NONE, NONE], [0]),
        ("single_label", [NONE, NONE, 0.125], [2]),
        ("single_label", [NONE, 0.1, 0.1], [1]),
        ("single_label", [0.7, NONE, NONE], [1]),
        ("single_label", [0.7, 0.3, NONE], [2]),
        ("multi_label", [NONE, NONE, NONE], [0]),
        ("multi_label", [NONE, 0.25, NONE], [0, 1]),
        ("multi_label", [1, 0.3, 0.2], []),
    ],
)
def test_the_rule(task, thresholds, expected):
    predicted = TASKS[task].predicted(torch.tensor([[0.625, 0.25, 0.125]]), torch.tensor(thresholds))
    assert predicted[0].nonzero()[:, 0].tolist() == expected


def median_of(name, files):
    return round(statistics.median(answer.probabilities[name] for answer in load("best").predict(files)), 7)


def test_figures_and_labels_follow_a_threshold(run, trained, trained_once):
    folder = trained_once / "photos" / "test"
    threshold = 1.0001 * median_of("owls", folder)
    answers, flag = load("best", thresholds={"owls": threshold}).predict(folder), ["--threshold", f"owls={threshold}"]
    assert [a.label == "owls" for a in answers] == [a.probabilities["owls"] >= threshold for a in answers]
    assert [a.label for a in answers] != [a.label for a in load("best").predict(folder)]
    assert all(a.labels == (a.label,) and a.probability == a.probabilities[a.label] for a in answers)
    accuracy = statistics.fmean(a.label == Path(a.path).parent.name for a in answers)
    assert f"Test accuracy {accuracy:.2%}" in run("test", "--ckpt_path", "best", *flag)
    run("predict", "--ckpt_path", "best", folder, "--output", "out.csv", *flag)
    assert [row["label"] for row in read_csv("out.csv")] == [a.label for a in answers]
    pytest.importorskip("project.extras.report")
    run("report", *flag)
    assert f"<b>{accuracy:.2%}</b>" in (trained / "report/index.html").read_text("utf-8")
    reported = {row["item"]: row["label"] for row in read_csv(trained / "report/predictions.csv")}
    assert reported == {a.path: a.label for a in answers}


@pytest.mark.parametrize("command", [["validate"], ["predict", "."]])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["owl=0.5"], "Choose from: cats, dogs, owls"),
        (["0.5"], "CLASS=P"),
        (["owls=high"], "CLASS=P"),
        (["owls=50"], "from 0 to 1"),
        (["owls=nan"], "from 0 to 1"),
        (["cats=0.5", "dogs=0.5", "owls=0.5"], "Leave one class without"),
    ],
)
def test_bad_thresholds_are_refused(run, trained, command, words, message):
    flags = [f"--threshold={word}" for word in words]
    assert message in run(*command, "--ckpt_path", "best", *flags, status=2)


def test_python_refuses_them_too(trained):
    with pytest.raises(InputError, match="from 0 to 1"):
        load("best", thresholds={"owls": "0.5"})


@pytest.mark.parametrize("task", TASKS)
def test_both_exports_keep_a_threshold(fit, run, photos, task):
    test_export = pytest.importorskip("tests.test_export")
    tagged = write_flags("set/a.csv", make_tagged("set"))
    fit("--data.source", tagged if task == "multi_label" else photos, "--model.lr", 0.001)
    first, second = load("best").classes[:2]
    thresholds = {first: 1.0001 * median_of(first, photos), second: 1}
    run("export", "--ckpt_path", "best", "--output", "model.ckpt", "--threshold", f"{first}={thresholds[first]}")
    run("export", "--ckpt_path", "model.ckpt", "--output", "model.onnx", "--threshold", f"{second}=1")
    files = sorted(photos.glob("*/[0-5].png"))
    expected = [sorted(answer.labels) for answer in load("best", thresholds=thresholds).predict(files)]
    assert expected != [sorted(answer.labels) for answer in load("best").predict(files)]
    assert expected == [sorted(answer.labels) for answer in load("model.ckpt", thresholds={second: 1}).predict(files)]
    examples = [test_export.run_the_docs_example(file) for file in files]
    assert expected == [example["labels"] for example in examples]
    assert examples[0]["meta"]["task"] == task


def test_the_reports_thresholds_come_from_validation_and_reach_their_recall(fit, run):
    pytest.importorskip("project.extras.report")
    for seed, (split, count) in enumerate({"train": 10, "val": 25, "test": 12}.items()):
        make_folder(Path("set", split), {"<b>ad": count, "good": count}, seed)
    fit("--data.source", "set", "--model.lr", 0.001, "--trainer.max_epochs", 1)
    run("report")
    page = (LOGS / "version_0/report/index.html").read_text("utf-8")
    assert "<b>ad" not in page
    choices = re.findall(r'<td>(9\d)%</td><td class="number">([\d.e-]+)</td><td class="number">(\d+) of 25', page)
    assert [recall for recall, *_ in choices] == ["90", "95"] * 2
    for (_, threshold, false_alarms), least in zip(choices, (23, 24), strict=False):
        predictor = load("best", thresholds={"<b>ad": float(threshold)})
        hits, alarms = (
            [a.label for a in predictor.predict(f"set/val/{name}")].count("<b>ad") for name in predictor.classes
        )
        assert (hits >= least, alarms) == (True, int(false_alarms))

    answers = read_csv(LOGS / "version_0/report/predictions.csv")
    bad, good = (
        [float(row["probability_good"]) for row in answers if row["true"] == name] for name in predictor.classes
    )
    assert f"{statistics.fmean(one > other for one in good for other in bad):.4f}" in page
    sensitivity, specificity = statistics.fmean(p < 0.5 for p in bad), statistics.fmean(p > 0.5 for p in good)
    assert f'{sensitivity:.2%}</td><td class="number">{specificity:.2%}' in page


def test_no_threshold_is_chosen_on_test_images(fit, run, trained_once):
    pytest.importorskip("project.extras.report")
    fit("--data.source", trained_once / "photos", "--data.val_fraction", 0)
    run("report")
    assert "this run has none" in (LOGS / "version_0/report/index.html").read_text("utf-8")
    assert "Unknown class" in run("report", "--threshold", "eel=0.5", status=2)
