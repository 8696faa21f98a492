"""Unfamiliar images and heat maps."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from project import load
from project.nets.heatmaps import heat

from .helpers import read_csv

CORNERS = [(0, 0), (0, 1), (1, 0), (1, 1)]


def with_subject(number, corner, size=64):
    """Grey noise, with a red or a blue square in one corner."""
    pixels = np.random.default_rng(number).integers(100, 156, size=(size, size, 3), dtype=np.uint8)
    y, x = (size // 16 + place * size * 5 // 8 for place in corner)
    pixels[y : y + size // 4, x : x + size // 4] = [(255, 0, 0), (0, 0, 255)][number % 2]
    return pixels


@pytest.fixture
def squares():
    for number in range(120):
        Path("set", "rb"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(with_subject(number, CORNERS[number // 2 % 4])).save(f"set/{'rb'[number % 2]}/{number}.png")
    return ["--data.source", "set"]


def assert_looks_at_the_subject():
    predictor = load("best")
    size = predictor.spec.image_size
    pixels = torch.tensor(np.stack([with_subject(200 + number, CORNERS[number // 2], size) for number in range(8)]))
    maps = heat(predictor.model, predictor.spec.normalise(pixels))
    quarters = torch.nn.functional.adaptive_avg_pool2d(maps, 2).flatten(1)
    assert quarters.argmax(dim=1).tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("net", ["fast-small", "resnet20"])
def test_heat_maps_point_at_the_subject(fit, run, squares, net):
    fit(*squares, "--model.net", net, "--data.image_size", 32, "--trainer.max_epochs", 3)
    assert_looks_at_the_subject()
    run("predict", "--ckpt_path", "best", "set/r/0.png", "set/b/1.png", "--heatmaps", "set/maps")
    assert sorted(path.as_posix() for path in Path("set/maps").rglob("*.png")) == [
        "set/maps/b/1.png.heat.png",
        "set/maps/r/0.png.heat.png",
    ]
    assert "2 classes" in fit(*squares, "--trainer.fast_dev_run", "true")


@pytest.mark.slow
def test_so_do_those_of_the_photo_default(run, squares):
    run("fit", *squares)
    assert_looks_at_the_subject()


def test_other_images_are_unfamiliar_in_python_in_a_table_and_in_onnx(fit, run, squares, photos):
    fit(*squares, "--data.image_size", 32, "--trainer.max_epochs", 5)
    own = np.stack([with_subject(200 + number, CORNERS[number % 4]) for number in range(40)])
    assert sum(answer.unfamiliar for answer in load("best").predict(own)) <= 4
    run("predict", "--ckpt_path", "best", photos, "--output", "out.csv")
    marks = [row["unfamiliar"] for row in read_csv("out.csv")]
    assert marks.count("true") >= 0.9 * len(marks)
    pytest.importorskip("project.extras.export")
    run("export", "--ckpt_path", "best", "--output", "model.onnx")
    session, predictor = pytest.importorskip("onnxruntime").InferenceSession("model.onnx"), load("best")
    ((_, _, pixels),) = predictor.batches([own, photos])
    _, unfamiliar = session.run(["probabilities", "unfamiliar"], {"image": pixels.numpy()})
    assert unfamiliar.tolist() == [answer.unfamiliar for answer in predictor.predict([own, photos])]


def test_without_validation_the_column_is_empty(fit, run, photos):
    fit("--data.val_fraction", 0)
    run("predict", "--ckpt_path", "best", photos, "--output", "out.csv")
    assert {row["unfamiliar"] for row in read_csv("out.csv")} == {""}
