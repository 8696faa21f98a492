"""Data sets of more than 8 bits, and pictures that aren't square."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from project import ImageData, load

from .helpers import summary


def write(folder, store, suffix="tif"):
    """Noise, in which brightness alone tells the class."""
    chance = np.random.default_rng(0)
    for name, (low, high) in {"dark": (0, 128), "light": (128, 256)}.items():
        Path(folder, name).mkdir(parents=True)
        for number in range(12):
            pixels = chance.integers(low, high, size=(16, 16))
            Image.fromarray(store(pixels, number)).save(Path(folder, name, f"{number}.{suffix}"))
    return folder


def pixels_of(folder, **options):
    split = ImageData(folder, val_fraction=0, **options).splits["train"]
    return split.images[split.rows[np.argsort(split.items)]].int()


@pytest.mark.parametrize(
    "store",
    [
        lambda x, n: (x / 255).astype("f4"),
        lambda x, n: (x / 100 - 1).astype("f4"),
        lambda x, n: x.astype("i4"),
        lambda x, n: x.astype("u2"),
        lambda x, n: (x * 16).astype("u2"),
        lambda x, n: (x + 30000).astype("u2"),
        lambda x, n: (x * 257).astype("u2") if n % 2 else x.astype("u1"),
    ],
)
def test_one_range_keeps_contrast_and_brightness(store):
    assert torch.equal(pixels_of(write("deep", store)), pixels_of(write("plain", lambda x, n: x.astype("u1"))))


def test_sixteen_bits_at_full_range_are_the_same_data_as_their_twins():
    data = [
        ImageData(write(kind, lambda x, n, kind=kind: (x * (np.iinfo(kind).max // 255)).astype(kind)))
        for kind in ("u1", "u2")
    ]
    assert len({one.loaded.fingerprint for one in data}) == 1


def test_the_range_is_printed_stored_and_used_by_predict(fit):
    output = fit("--data.source", write("deep", lambda x, n: (x * 16).astype("u2")), "--trainer.max_epochs", 6)
    assert "0 is black and 4095 is white" in output
    predictor, dark = load("best"), np.array(Image.open("deep/dark/0.tif"))
    assert predictor.spec.pixel_range == (0, 4095)
    assert all(Path(answer.path).parent.name == answer.label for answer in predictor.predict("deep"))
    assert predictor.predict(dark)[0].top == predictor.predict("deep/dark/0.tif")[0].top
    assert "far outside the pixel range" in predictor.predict(dark * 30)[0].error


def test_a_given_range_wins_and_one_that_flattens_the_files_is_an_error(fit):
    write("deep", lambda x, n: x.astype("u2"))
    assert pixels_of("deep", pixel_range=[0, 1020]).max() == 64
    assert "one flat picture" in fit("--data.source", "deep", "--data.pixel_range", "[0, 65535]", status=2)
    assert "[black, white]" in fit("--data.pixel_range", "[5, 5]", status=2)


@pytest.mark.parametrize(
    ("options", "learns"), [([], True), (["--data.resize", "pad"], True), (["--data.resize", "crop"], False)]
)
def test_the_subject_may_be_at_the_edge(fit, options, learns):
    chance = np.random.default_rng(0)
    for split in ("train", "test"):
        for number in range(48):
            pixels = chance.integers(96, 160, size=(48, 16, 3), dtype="u1")
            pixels[:12] = 255 * (number % 2)
            Path("tall", split, str(number % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"tall/{split}/{number % 2}/{number}.png")
    fit("--data.source", "tall", "--trainer.max_epochs", 4, *options)
    assert (summary("version_0")["test_acc"] > 0.9) == learns
    right = [Path(answer.path).parent.name == answer.label for answer in load("best").predict("tall/test")]
    assert np.mean(right) == pytest.approx(summary("version_0")["test_acc"])
