"""Related pictures stay on one side of a hold-out, whether their groups are given or found."""

import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from project import Classifier, ImageData
from project.data import holding_out
from project.data.pictures import neighbours

from .helpers import (
    SEED,
    assert_same_run,
    blotches,
    checkpoint,
    make_clips,
    make_easy_folder,
    make_pets,
    save,
    stock,
    summary,
    write_table,
)


def sides(source, pattern=r"clip\d+", **options):
    """The groups in each split, by a part of the files' names."""
    splits = ImageData(str(source), **options).splits
    return {name: {re.search(pattern, item)[0] for item in split.items} for name, split in splits.items()}


def patients(header="patient_id", count=60, each=3, **others):
    rows = [
        (file, label, f"P{number // each}", *(cell(number) for cell in others.values()))
        for number, (file, label) in enumerate(make_pets("pets", count))
    ]
    return write_table("pets/labels.csv", ",".join(["file", "label", header, *others]), rows)


def held_numbers(source, **options):
    return {int(Path(item).stem[1:]) for item in ImageData(source, **options).splits["val"].items}


def is_whole(numbers, each=3):
    return set(Counter(number // each for number in numbers).values()) == {each}


@pytest.mark.parametrize(
    "header", ["patient_id", "Patient ID", "subject", "lesion_id", "video", "group", "StudyInstanceUID"]
)
def test_a_column_that_names_a_group_is_used_unasked(capsys, header):
    held = held_numbers(patients(header))
    assert is_whole(held)
    assert 3 <= len(held) <= 9
    assert f"20 groups are given by the column {header}." in capsys.readouterr().out


def test_a_column_of_another_name_is_used_when_asked_for_and_none_uses_none():
    assert not is_whole(held_numbers(patients("owner")))
    assert is_whole(held_numbers("pets/labels.csv", group_column="owner"))
    assert not is_whole(held_numbers(patients(), group_column="none"))


@pytest.mark.parametrize("arm", [lambda number: number % 2, lambda number: number % 4 < 2])
def test_cases_and_controls_are_not_groups(capsys, arm):
    held = held_numbers(patients(group=lambda number: ("case", "control")[arm(number)]))
    assert is_whole(held)
    assert len(held) <= 9
    assert "Did not group by the column group" in capsys.readouterr().out


def test_rows_that_share_any_value_stay_together():
    table = patients(count=120, video=lambda number: f"V{number // 6}" if number % 6 in (2, 3) else "")
    assert is_whole(held_numbers(table), 6)
    assert is_whole(held_numbers(table, group_column=["patient_id", "video"]), 6)


def test_a_table_with_groups_wins_over_the_class_folders_that_it_repeats():
    rows = [(file, label) for label in ("cat", "dog") for file, _ in make_pets("pets", 30, name=label + "/p{}.png")]
    write_table("pets/meta.csv", "file,label,patient", [(*row, index // 3) for index, row in enumerate(rows)])
    assert ImageData("pets").loaded.source.reading["groups"] == ["the column patient"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("{label}/clip{clip}/{frame}.png", {"class_folder": "top", "find_groups": False}),
        ("{label}/clip{clip}_{frame}.png", {"group_pattern": r"(\d+)_", "find_groups": False}),
        ("{label}/clip{clip}_{frame}.png", {}),
    ],
)
def test_a_clip_stays_on_one_side(name, options):
    found = sides(make_clips("clips", name=name), **options)
    assert not found["train"] & found["val"]
    assert len(found["val"]) == 2


def test_without_groups_a_clip_is_on_both_sides():
    found = sides(make_clips("clips"), find_groups=False)
    assert found["val"] <= found["train"]


def test_clips_are_found_within_classes_that_look_very_different():
    tint = np.array([[170, 0, 0], [0, 0, 170]])
    found = sides(make_clips("clips", change=lambda pixels, clip: 0.3 * pixels + tint[clip % 2]))
    assert not found["train"] & found["val"]


def fixed_camera(folder, numbers):
    scene = np.asarray(blotches(0))
    for number in numbers:
        pixels = scene + np.random.default_rng(number).normal(0, 1, scene.shape)
        pixels[number % 90, 20:23] += 30 * (number % 2)
        save(Image.fromarray(pixels.clip(0, 255).astype("u1")), f"{folder}/{'ab'[number % 2]}/{number}.png")
    return folder


@pytest.mark.parametrize("make", [lambda: make_easy_folder(Path("easy")), lambda: fixed_camera("line", range(60))])
def test_distinct_classes_and_a_fixed_camera_are_not_groups(make):
    loaded = ImageData(str(make())).loaded
    assert loaded.divided.count_groups() > len(loaded.divided) / 2
    assert all(2 <= count <= 4 for count in loaded.class_counts("val"))


def test_a_fixed_camera_keeps_its_training_images_and_its_new_ones_are_scored(fit, run):
    fixed_camera("line/train", range(60)), fixed_camera("line/test", range(60, 80))
    assert "54 train, 6 val, 20 test" in fit("--data.source", "line")
    assert "Left out" not in run("test", "--ckpt_path", "best", "--data.source", fixed_camera("new", range(80, 90)))


@pytest.mark.parametrize("suffix", ["webp", "png"])
def test_copies_of_one_size_and_format_leave_training(suffix):
    for seed in range(30):
        path = f"{'ab'[seed % 2]}/{seed}.{suffix}"
        save(blotches(seed).resize((224, 224), Image.Resampling.BICUBIC), f"set/train/{path}", quality=90)
        if seed < 10:
            save(blotches(seed).resize((224, 224), Image.Resampling.LANCZOS), f"set/test/{path}", quality=75)
    assert len(ImageData("set", val_fraction=0).splits["train"]) == 20


def test_groups_are_cut_only_where_none_fits_and_the_run_says_so(capsys):
    splits = ImageData(make_clips("long", clips=4, frames=20)).splits
    assert "Had to cut" in capsys.readouterr().out
    assert splits["val"].labels.bincount().tolist() == pytest.approx([4, 4], abs=2)
    make_clips("long", clips=16, first=4, frames=4)
    found = sides("long")
    assert not found["train"] & found["val"]
    assert "Had to cut" not in capsys.readouterr().out


@pytest.mark.parametrize("seed", range(SEED, SEED + 8))
def test_any_given_groups_stay_whole_and_the_folds_have_each_image_once(seed):
    chance, rows = np.random.default_rng(seed), make_pets("pets", 90)
    labels, groups = chance.choice(list("abc"), 90, p=[0.6, 0.3, 0.1]), chance.integers(30, size=90)
    table = write_table("pets/labels.csv", "file,label,patient", zip(dict(rows), labels, groups, strict=True))
    folds = [held_numbers(table, folds=3, fold=fold) for fold in (1, 2, 3)]
    assert sorted(number for fold in folds for number in fold) == list(range(90))
    assert all(24 <= len(fold) <= 36 for fold in folds)
    held = held_numbers(table)
    assert 5 <= len(held) <= 15
    assert all(2 * (labels[list(held)] == name).sum() <= (labels == name).sum() for name in "abc")
    for part in (*folds, held):
        assert not set(groups[list(part)]) & set(np.delete(groups, list(part)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data.group_column", "nurse"], "not a column"),
        (["--data.group_column", "ward"], "No group can be held out"),
        (["--data.group_pattern", "p\\d+"], "with a (capture)"),
        (["--data.group_pattern", "(p"], "regular expression"),
        (["--data.group_pattern", "(x+)"], "matches no file's path, such as p0.png"),
        (["--data.source", "demo", "--data.group_pattern", "(1)"], "no paths"),
        (["--data.folds", 5], "go together"),
        (["--data.folds", 5, "--data.fold", 0], "from 1 to 5"),
        (["--data.folds", 30, "--data.fold", 1], "20 groups: too few for 30 folds"),
    ],
)
def test_bad_groups_and_folds_are_refused(fit, options, message):
    assert message in fit("--data.source", patients(ward=lambda number: number % 2), *options, status=2)


def test_a_test_split_that_shares_patients_gets_a_second_figure(fit, run):
    table = patients(split=lambda number: "test" if number in (0, 3) or number > 53 else "train")
    output = fit("--data.source", table, "--data.val_fraction", 0)  # or one of those patients might be held out
    assert "2 of the 8 test images share a given group with training" in output
    second = re.search("  On the 6 images with no relative in training: accuracy.*", output)[0]
    assert second in run("test", "--ckpt_path", "best")
    alone = write_table("pets/alone.csv", "file,label", [(f"p{n}.png", ("cat", "dog")[n % 2]) for n in range(54, 60)])
    assert second.rpartition("loss")[2] in run("test", "--ckpt_path", "best", "--data.source", alone)


def test_found_relatives_in_a_test_split_get_one_too_and_intervals_count_groups(fit, run):
    make_clips("clips/train"), make_clips("clips/test", clips=6, first=20)
    assert "no relative" not in fit("--data.source", "clips", "--data.val_fraction", 0)
    assert summary("version_0")["groups"]["test"] <= 6
    for path in Path("clips/train").glob("*/clip?_[012].png"):
        path.replace(Path("clips/test", path.parent.name, path.name))
    output = fit("--data.source", "clips", "--data.val_fraction", 0)
    others = summary("version_1")["without_relatives"]["test"]
    assert 18 <= others["images"] <= 36
    assert f"no relative in training: accuracy {others['acc']:.2%}" in output


def test_the_second_figure_is_the_same_in_fit_and_in_test(fit, run):
    make_clips("clips/train"), make_clips("clips/test", frames=7)
    for path in Path("clips/test").glob("*/*_[0-5].png"):
        path.unlink()
    second = re.search("  On the . images with no relative in training: accuracy.*", fit("--data.source", "clips"))[0]
    assert second in run("test", "--ckpt_path", "best")


def test_another_source_need_not_have_the_runs_group_column(fit, run):
    fit("--data.source", patients("owner"), "--data.group_column", "owner")
    new = write_table("new/labels.csv", "file,label", make_pets("new"))
    assert "12 test" in run("test", "--ckpt_path", "best", "--data.source", new)


def test_added_photos_never_bring_a_trained_group_into_a_score(fit):
    source = make_clips("clips")
    fit("--data.source", source)
    trained = sides(source)["train"]
    make_clips(source, frames=9), make_clips(source, first=20, clips=20, frames=9)
    data = ImageData(source, val_fraction=0.5, image_size=16)
    val = data.load(trained=checkpoint("version_0")["seen"]).splits["val"]
    assert not trained & {re.search(r"clip\d+", item)[0] for item in val.items}
    assert len(val) + len(data.splits["train"]) == 360


def test_a_run_keeps_its_split_whatever_the_rules_become(fit, run, monkeypatch):
    options = ["--data.source", make_clips("clips"), "--model.schedule", "constant"]
    fit("--name", "whole", *options)
    fit("--name", "parts", *options, "--trainer.max_epochs", 1)
    monkeypatch.setattr(holding_out, "hold_out", lambda links, _: (links.groups % 2 == 0, links.groups))
    run("fit", "--ckpt_path", "parts", "--trainer.max_epochs", 2)
    assert_same_run("whole", "parts")
    assert f"loss {summary('whole')['val_loss']:.4f}" in run("validate", "--ckpt_path", "whole")
    model = Classifier.load_from_checkpoint("lightning_logs/whole/checkpoints/best.ckpt")
    (scores,) = stock(logger=False).validate(model, ImageData("clips"), verbose=False)
    assert scores["val_loss"] == pytest.approx(summary("whole")["val_loss"], abs=1e-5)


def test_names_and_copies_do_not_change_the_groups():
    before = set(ImageData(make_clips("clips")).splits["val"].digests)
    for number, path in enumerate(sorted(Path("clips").glob("*/*"), reverse=True)):
        for name in [f"{number}.png", f"again-{number}.png"][: 1 + (number % 3 == 0)]:
            Path("renamed", path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, Path("renamed", path.parent.name, name))
    assert set(ImageData("renamed").splits["val"].digests) == before


def test_a_large_search_finds_the_pairs_that_comparing_everything_does():
    points = torch.randn(6000, 24) * torch.linspace(20, 2, 24)
    first, second = neighbours.pairs_within(points, points + torch.randn(6000, 24) / 5, limit=3, most=4)
    assert torch.equal(first, second)
    assert len(first) > 5990
