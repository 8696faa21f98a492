"""Next month's model: more photos or a new class, and a comparison with the old one."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from project import load

from .helpers import LOGS, SMALL, TAGS, finish, make_folder, make_pets, make_tagged, start, write_flags


def recalls(output):
    rows = re.findall(r"^ +([\d.]+)% +(\d+)  (.+)$", output, re.MULTILINE)
    return {name: (float(recall), int(images)) for recall, images, name in rows}


def test_each_classs_recall_is_what_predict_gives(run, trained, trained_once):
    for thresholds in ({}, {"owls": 0.01}):
        answers = load("best", thresholds=thresholds).predict(trained_once / "photos" / "test")
        truth = [Path(answer.path).parent.name for answer in answers]
        found = Counter(name for name, answer in zip(truth, answers, strict=True) if name == answer.label)
        expected = {name: (round(100 * found[name] / images, 1), images) for name, images in Counter(truth).items()}
        output = run("test", "--ckpt_path", "best", *(f"--threshold={name}={p}" for name, p in thresholds.items()))
        assert recalls(output) == expected
        assert output.splitlines()[-1].startswith("Test accuracy")


@pytest.mark.slow
def test_recalls_count_the_images_of_every_device(run, trained):
    devices = ["--trainer.accelerator", "cpu", "--trainer.devices", 2, "--trainer.strategy", "ddp"]
    alone = recalls(run("test", "--ckpt_path", "best"))
    assert recalls(finish(start("test", "--ckpt_path", "best", *devices))) == alone != {}


def test_a_new_class_is_left_out_and_named(run, trained, trained_once):
    new = Path(shutil.copytree(trained_once / "photos" / "test", "new"))
    make_pets(new / "bats", 7)  # it sorts first, so every other class has another number
    output, before = run("test", "--ckpt_path", "best", "--data.source", new), run("test", "--ckpt_path", "best")
    assert "doesn't know, with this many test images: bats (7)" in output
    assert recalls(output) == recalls(before)
    figures = re.compile(r"(?:accuracy|loss) [\d.]+")
    assert figures.findall(output) == figures.findall(before) != []


def test_only_unknown_classes_are_refused(run, trained):
    make_folder(Path("new"), {"ants": 3, "bees": 3})
    assert "never saw these classes: ants, bees" in run("test", "--ckpt_path", "best", "--data.source", "new", status=2)
    make_pets("split/train/cats")
    make_pets("split/test/bats", 4)
    output = run("test", "--ckpt_path", "best", "--data.source", "split", status=2)
    assert "bats (4). No image is left to score" in output


def test_a_new_tag_is_left_out_and_its_images_stay(run, fit):
    table = Path(write_flags("set/all.csv", make_tagged("set")))
    fit("--data.source", table)
    before = run("test", "--ckpt_path", "best")
    header, *lines = table.read_text().splitlines()
    table = Path("set/more.csv")
    table.write_text("\n".join([f"{header},amber", *(f"{line},{row % 5 == 0:d}" for row, line in enumerate(lines))]))
    columns = ["--data.label_column", str([*TAGS, "amber"])]
    output = run("test", "--ckpt_path", "best", "--data.source", table, *columns)
    assert "the tags that the model doesn't know, with this many test images: amber (4)" in output
    assert recalls(output) == recalls(before)
    assert output.splitlines()[-1] == before.splitlines()[-1]


def test_old_and_new_models_are_scored_on_the_same_held_out_images(run, fit, photos):
    grown = Path(shutil.copytree(photos, "grown"))
    fit("--name", "old", "--data.source", grown)
    for name in ("bats", "cats", "dogs"):
        make_pets(grown / name, 30)
    started = run("fit", "--name", "new", "--weights", "best", "--data.source", grown, *SMALL, "--trainer.max_epochs=1")
    assert "Classes added: bats" in started
    assert "new head" not in started
    assert "forget" not in started
    old, new = (recalls(run("test", "--ckpt_path", LOGS / name)) for name in ("old", "new"))
    assert new.pop("bats")
    assert {name: images for name, (_, images) in old.items()} == {name: images for name, (_, images) in new.items()}


def test_a_source_with_only_some_classes_is_warned_of_before_training(run, trained):
    make_folder(Path("some"), {"cats": 9, "dogs": 9}, seed=5)
    output = run("fit", "--weights", "best", "--data.source", "some", "--trainer.max_epochs", 1)
    assert "Classes dropped: owls\nThe new model will forget those. To keep them" in output[: output.index("Epoch 1")]
    assert "new head" not in output
