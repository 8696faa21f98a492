"""Folders as people publish them."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from project import ImageData

from .helpers import LOGS

SEEDS = itertools.count()
CHECK = ["--trainer.fast_dev_run", "true"]


def write(*folders, count=4):
    """Pictures in each folder under set/. A * stands for both cats and dogs."""
    for folder in {folder.replace("*", name) for folder in folders for name in ("cats", "dogs")}:
        Path("set", folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = np.random.default_rng(next(SEEDS)).integers(256, size=(16, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(Path("set", folder, f"{number}.png"))


def reading(**options):
    data = ImageData("set", val_fraction=0, **options)
    return " ".join(data.spec.classes), {name: len(split) for name, split in data.splits.items()}


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("Training/* Testing/*", "train test"),
        ("seg_train/seg_train/* seg_test/seg_test/* seg_pred/seg_pred", "train test"),
        ("archive/v2/train/* archive/v2/valid/*", "train val"),
        ("TrainingSet/* ValidationSet/* test_data/*", "train val test"),
        ("pets_train/* pets_test/*", "train test"),
        ("pets_train/pets_train/* pets_test/pets_test", "train"),
        ("train2017/* val2017/*", "train val"),
        ("training/* validation/* evaluation/*", "train val test"),
        ("train/* eval/*", "train val"),
        ("train/images/* dev/images/*", "train val"),
        ("train/*/images val/images", "train"),
        ("* test/*", "train test"),
        ("* val/*", "train val"),
        ("* test", "train"),
        ("*/train */test", "train test"),
        ("download/images/*", "train"),
        ("train/* test/* samples", "train test"),
    ],
)
def test_splits_and_wrappers(folders, splits):
    write(*folders.split())
    assert reading() == ("cats dogs", dict.fromkeys(splits.split(), 8))


@pytest.mark.parametrize("names", ["beaker,test tube", "invalid,valid", "bus,car,train", "control,test", "a,b,valid"])
def test_classes_may_sound_like_splits(names):
    write(*names.split(","))
    assert reading()[0] == names.replace(",", " ")


@pytest.mark.parametrize(
    ("folders", "readings"),
    [
        ("Dataset/* Examples", ["2 classes: Dataset, Examples", "--data.source", "2 classes: cats, dogs"]),
        ("site1/* site2/*", ["2 classes: site1, site2", "2 classes: cats, dogs"]),
        ("train/pets/* train/wild/owls", ["2 classes: pets, wild", "3 classes: cats, dogs, owls"]),
        ("bus car train/steam train/diesel", ["3 classes: bus, car, train", "2 classes: diesel, steam"]),
    ],
)
def test_two_readings_stop_before_decoding_and_an_option_selects_each(fit, folders, readings):
    write(*folders.split())
    output = fit("--data.source", "set", status=2)
    assert all(text in output for text in [*readings, "--data.class_folder top", "--data.class_folder leaf"])
    assert not Path("data").exists()
    assert readings[0].endswith(reading(class_folder="top")[0].replace(" ", ", "))


def test_a_run_keeps_its_reading(fit, run):
    write("site1/*", "site2/*")
    fit("--data.source", "set", "--data.class_folder", "leaf")
    assert "2 classes" in run("fit", "--ckpt_path", "last", "--trainer.max_epochs", 3)
    assert "has leaf, not top" in run("fit", "--ckpt_path", "last", "--data.class_folder", "top", status=2)


def test_whatever_is_left_out_is_said(fit):
    write("train/*", "train/dogs ", "train/Cats", "test", "")
    Path("set/train/cats/0.CR2").write_bytes(Path("set/train/cats/0.png").read_bytes())
    Path("set/train/cats/scan").write_bytes(bytes(128) + b"DICM")
    output = fit("--data.source", "set", *CHECK)
    for text in (
        "predict --ckpt_path best",
        "4 picture(s) outside",
        "1 RAW, 1 DICOM",
        "0.CR2",
        "'Cats' looks like 'cats'",
    ):
        assert text in output
    assert reading() == ("Cats cats dogs", {"train": 16})


def test_a_class_that_would_vanish_is_an_error_and_predict_names_what_it_skips(fit, run, trained):
    write("*")
    Path("set/owls").mkdir()
    Path("set/owls/1.svg").write_text("<svg/>")
    assert "the class owls" in fit("--data.source", "set", status=2)
    assert "(1 SVG): set/owls/1.svg" in run("predict", "--ckpt_path", "best", "set").replace("\\", "/")


def test_our_own_output_is_never_data(fit, run, monkeypatch):
    write("*")
    monkeypatch.chdir("set")
    fit("--data.source", ".", "--name", "first")
    shutil.copytree(LOGS / "first", "kept/first")
    assert "2 classes" in fit("--data.source", ".")
    run("fit", "--ckpt_path", "first", "--trainer.max_epochs", 3)
