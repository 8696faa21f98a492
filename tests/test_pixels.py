"""Data sets of more than 8 bits, and pictures that aren't square."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from project import ImageData, load

from .helpers import checkpoint, summary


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


def test_a_model_of_8_bits_scales_every_deep_file_alike_or_asks(fit, run):
    fit("--data.source", write("plain", lambda x, n: x.astype("u1")))
    write("deep", lambda x, n: ((255 - x) * 16).astype("u2"))
    write("twins", lambda x, n: (255 - x).astype("u1"))
    for command in (["test", "--data.source", "deep", "--data.skip_unreadable", "true"], ["predict", "deep"]):
        assert "add --data.pixel_range" in run(*command, "--ckpt_path", "best", status=2)
        run(*command, "--ckpt_path", "best", "--data.pixel_range", "[0, 4096]")
    twins = [answer.top for answer in load("best").predict("twins")]
    assert [answer.top for answer in load("best", pixel_range=[0, 4096]).predict("deep")] == twins
    write("full", lambda x, n: ((255 - x) * 256 + 9).astype("u2"))
    assert [answer.top for answer in load("best").predict("full")] == twins


def test_a_file_on_another_scale_is_refused_with_both_ranges(fit, run):
    fit("--data.source", write("deep", lambda x, n: (x * 256).astype("u2")))
    write("floats", lambda x, n: (x / 255).astype("f4"))
    error = load("best").predict("floats/dark/0.tif")[0].error
    assert all(text in error for text in ("to 0.498", "0 to 65535"))
    assert "can't change" in run("predict", "--ckpt_path", "best", "floats", "--data.pixel_range", "[0,1]", status=2)


def write_spots(size, hot=0):
    """Noise around 300, with a small object whose brightness tells the class."""
    chance = np.random.default_rng(0)
    for name, brightness in {"dim": 1000, "bright": 3500}.items():
        Path("spots", name).mkdir(parents=True)
        for number in range(4):
            pixels = chance.normal(300, 15, (128, 128))
            pixels[40 : 40 + size[0], 60 : 60 + size[1]], pixels[9, 9] = brightness, hot or 300
            tifffile.imwrite(f"spots/{name}/{number}.tif", pixels.astype("u2"))


def test_a_subject_of_one_pixel_asks_for_the_range():
    write_spots((1, 1))
    with pytest.raises(ValueError, match="Single pixels of the training images reach 3500"):
        ImageData("spots").load()


@pytest.mark.parametrize(("size", "hot"), [((2, 2), 0), ((1, 6), 0), ((3, 3), 65535)])
def test_a_small_subject_is_not_clipped_and_a_hot_pixel_is(size, hot):
    write_spots(size, hot)
    data = ImageData("spots")
    assert data.spec.pixel_range == (0, 4095)
    assert any("clipped" in note for note in data.loaded.notes) == bool(hot)


@pytest.mark.parametrize(
    ("fill", "scale", "offset"), [(-9999, 1 / 255, 0), (-9999, 2, 0), (65535, 4, 0), (0, 1, 30000)]
)
def test_a_value_for_no_data_asks_for_the_range_and_the_hint_keeps_the_signal(fill, scale, offset):
    def store(pixels, number):
        values = (pixels * scale + offset).astype("f4")
        values[:4, :4] = fill
        return values

    with pytest.raises(ValueError, match="would flatten") as caught:
        ImageData(write("deep", store)).load()
    hinted = json.loads(re.search(r'pixel_range "(.*?)"', str(caught.value))[1])
    difference = pixels_of("deep", pixel_range=hinted) - pixels_of(write("plain", lambda x, n: x.astype("u1")))
    assert difference[:, 4:].abs().max() <= 2


def test_a_format_2_model_goes_on_getting_one_plane_and_can_not_resume(fit, run):
    fit("--data.source", write("deep", lambda x, n: (x * 16).astype("u2")))
    saved, before = checkpoint("version_0"), [answer.top for answer in load("last").predict("deep")]
    saved["format"] = saved["spec"]["format"] = 2
    torch.save(saved, "old.ckpt")
    for path in Path("deep").rglob("*.tif"):
        plane = tifffile.imread(path)
        tifffile.imwrite(path, np.stack([plane, plane // 2, plane // 3]), photometric="minisblack")
    assert [answer.top for answer in load("old.ckpt").predict("deep")] == before
    assert [answer.top for answer in load("last").predict("deep")] != before
    assert "decoded the TIFFs named above wrongly" in run("fit", "--ckpt_path", "old.ckpt", status=2)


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
