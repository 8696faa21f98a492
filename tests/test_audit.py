"""`audit`, and training without its suspects. Only the slow test uses pretrained features."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from project import ImageData

from .helpers import SEED, files, read_csv, save, summary

examination = pytest.importorskip("project.extras.audit.examination")
doubts = pytest.importorskip("project.extras.audit.doubts")
ODD_NAME = "<b onmouseover=alert(1)>"


@pytest.fixture
def faulty(monkeypatch):
    """Stripes across and down, with three wrong labels, a blank image, and two pairs of copies."""
    monkeypatch.setattr(examination, "MANY", 10)
    monkeypatch.setitem(doubts.SHORT_RUN, "steps", 50)
    for number in range(420):
        chance = np.random.default_rng(1000 * SEED + number)
        lines = chance.integers(256, size=(8, 1, 3), dtype=np.uint8).repeat(4, 0).repeat(32, 1)
        is_down, split = number % 2, "test" if number >= 400 else "train"
        path = Path("set", split, ["across", ODD_NAME][is_down != (number < 3)], f"={number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(lines.transpose(1, 0, 2) if is_down else lines).save(path)
    Image.new("RGB", (32, 32), "red").save("set/train/across/blank.png")
    Image.open("set/train/across/=10.png").resize((64, 64)).save("set/test/across/larger.png")
    shutil.copy("set/train/across/=12.png", f"set/train/{ODD_NAME}/twin.png")


def stems(rows):
    return {Path(row["item"]).stem for row in rows}


def check_findings(run):
    before = files("set")
    run("audit", "--data.source", "set")
    assert files("set") == before
    labels, copies, suspects = (read_csv(f"audit/{name}.csv") for name in ("labels", "duplicates", "suspects"))
    assert (list(labels[0]), len(labels)) == (["item", "split", "label", "suggested", "doubt"], 423)
    worst = [row for row in labels if "blank" not in row["item"]][:4]  # a blank image has no right label
    assert stems(worst) == {"=0", "=1", "=2", "twin"}
    assert all(row["suggested"] != row["label"] for row in worst)
    assert [stems(row for row in copies if row["group"] == group) for group in "12"] == [
        {"=10", "larger"},
        {"=12", "twin"},
    ]
    assert {"blank", "twin"} <= stems(suspects) <= {"=0", "=1", "=2", "twin", "blank"}
    page = Path("audit/index.html").read_text("utf-8")
    assert all(text in page for text in ("crosses splits", "disagrees on the label", "&lt;b onmouseover"))
    assert ODD_NAME not in page
    assert not re.search(r"https?:", page)


def test_it_finds_wrong_labels_copies_and_blanks(run, faulty):
    check_findings(run)


def test_a_rare_class_and_a_class_of_dark_frames_are_not_suspects(run, faulty):
    Path("set/train/dark").mkdir(), Path("set/train/rare").mkdir()
    for number in range(12):
        Image.fromarray(np.random.default_rng(number).integers(3, size=(32, 32), dtype="u1")).save(
            f"set/train/dark/{number}.png"
        )
    for number in (20, 22, 24):  # nothing tells them from a large class
        Path(f"set/train/across/={number}.png").rename(f"set/train/rare/={number}.png")
    run("audit", "--data.source", "set")
    suspects = read_csv("audit/suspects.csv")
    assert "blank" in stems(suspects)
    assert not {row["label"] for row in suspects} & {"dark", "rare"}


@pytest.mark.slow
def test_so_do_pretrained_features(run, faulty, monkeypatch):
    monkeypatch.setattr(examination, "MANY", 1000)
    check_findings(run)


@pytest.mark.parametrize("many", [10, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_wrong_label_cannot_hide_behind_its_group(run, faulty, monkeypatch, many):
    """Every frame of one clip has the wrong label."""
    monkeypatch.setattr(examination, "MANY", many)
    for clip, frame in np.ndindex(20, 12):
        lines = np.random.default_rng(5000 + clip).integers(256, size=(44, 1, 3), dtype=np.uint8).repeat(32, 1)
        pixels = lines[frame : frame + 32].transpose((1, 0, 2) if clip % 2 else (0, 1, 2))
        save(
            Image.fromarray(pixels),
            Path("set/train", ["across", ODD_NAME][clip % 2 or clip == 0], f"c{clip}_{frame}.png"),
        )
    run("audit", "--data.source", "set", "--data.group_pattern", r"c(\d+)_")
    wrong = [float(row["doubt"]) for row in read_csv("audit/labels.csv") if "c0_" in row["item"]]
    assert min(wrong) > 0.5


def test_it_overwrites_neither_the_users_files_nor_an_edited_list(run, faulty):
    Path("labels.csv").write_text("mine")
    assert "not from an audit" in run("audit", "--data.source", "set", "--output", ".", status=2)
    run("audit", "--data.source", "set")
    Path("audit/suspects.csv").write_text("edited")
    run("audit", "--data.source", "set")
    assert Path("audit/suspects-earlier-1.csv").read_text() == "edited"


@pytest.mark.parametrize("size", [1, 4, 12])
def test_the_closed_form_is_ridge_regression_without_the_images_group(monkeypatch, size):
    monkeypatch.setattr(doubts, "RIDGE_PENALTIES", [0.5])
    features, labels, groups = torch.randn(31, 6), torch.arange(31) % 3, np.arange(31)
    groups[:size] = groups[30] = 0
    logits = doubts.left_out_logits(features, labels, np.arange(31) < 30, groups, 3)
    x, y = features[size:30], torch.eye(3)[labels[size:30]]
    centred = x - x.mean(0)
    weights = torch.linalg.solve(centred.T @ centred + 0.5 * torch.eye(6), centred.T @ y)
    expected = (features[groups == 0] - x.mean(0)) @ weights + y.mean(0)
    torch.testing.assert_close(logits[groups == 0] / 10, expected, atol=1e-4, rtol=0)


def test_excluding_changes_only_the_training_images_even_after_a_move(fit, run, photos):
    data = ImageData(photos)
    items = [Path(item).relative_to(photos) for item in (*data.splits["train"].items[:3], data.splits["val"].items[0])]
    Path("list.csv").write_text(
        "\ufeffreason;Item\r\n" + "".join(f"x;{item}\r\n".replace("/", "\\") for item in items), "utf-8"
    )
    fit("--name", "before")
    moved = ["--data.source", shutil.copytree(photos, "moved"), "--data.exclude", "list.csv"]
    assert "41 train, 5 val" in fit("--name", "after", *moved)
    assert summary("before")["validation_fingerprint"] == summary("after")["validation_fingerprint"]
    assert run("compare").count("Data:") == 1
    Path("list.csv").write_text(f"item\n{items[0]}")
    assert "no longer leaves out" in run("fit", "--ckpt_path", "after", "--trainer.max_epochs", 3, status=2)
    Path("list.csv").write_text("item\nother/1.png")
    assert "No item of" in fit(*moved, status=2)
    Path("list.csv").unlink()
    run("validate", "--ckpt_path", "after")
