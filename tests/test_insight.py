"""Unfamiliar images and heat maps."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from project import Classifier, ImageData, load, nets
from project.model import familiarity
from project.model.heatmaps import heat

from .helpers import TINY, read_csv, stock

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


def textures(count, seed):
    """Colour noise, which is nothing like the grey of `with_subject`."""
    return (
        np.random.default_rng(seed).integers(2, size=(count, 8, 8, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2) * 255
    )


def own_images(count):
    return np.stack([with_subject(200 + number, CORNERS[number // 2 % 4]) for number in range(count)])


@pytest.fixture
def histogram_net(monkeypatch):
    """A pretrained net whose features are known: how much of the picture is in each of 27 ranges of colour."""

    class Histogram(torch.nn.Module):
        def forward(self, images):
            bins = (images > -1).long() + (images > 1).long()
            colours = bins[:, 0] * 9 + bins[:, 1] * 3 + bins[:, 2]
            return (colours[..., None] == torch.arange(27)).float().mean(dim=(1, 2))

    def build(classes, size, pretrained):
        return torch.nn.Sequential(Histogram(), torch.nn.Linear(27, classes))

    monkeypatch.setitem(nets.NETS, "histogram", nets.Pretrained(build, image_size=64))
    return ["--model.net", "histogram", "--data.image_size", 64]


def test_too_few_validation_images_give_no_flag_and_the_reason(fit, run, squares, histogram_net):
    fit(*squares, *histogram_net, "--data.val_fraction", 0.05)
    assert load("best").predict(textures(1, seed=0))[0].unfamiliar is None
    assert "12 validation images" in run("predict", "--ckpt_path", "best", "set/r/0.png")


def test_other_images_are_unfamiliar_in_python_in_a_table_and_in_onnx(fit, run, squares, histogram_net):
    fit(*squares, *histogram_net)
    own, others = own_images(40), textures(40, seed=0)
    for ref in ("best", "last"):
        assert sum(answer.unfamiliar for answer in load(ref).predict(own)) <= 4
        assert all(answer.unfamiliar for answer in load(ref).predict(others))
    Image.fromarray(others[0]).save("other.png")
    run("predict", "--ckpt_path", "best", "other.png", "set/r/0.png", "--output", "out.csv")
    assert [row["unfamiliar"] for row in read_csv("out.csv")] == ["true", "false"]
    pytest.importorskip("project.extras.export")
    run("export", "--ckpt_path", "best", "--output", "model.onnx")
    session, predictor = pytest.importorskip("onnxruntime").InferenceSession("model.onnx"), load("best")
    ((_, _, pixels),) = predictor.batches([own[:20], others[:20]])
    _, unfamiliar = session.run(["probabilities", "unfamiliar"], {"image": pixels.numpy()})
    assert unfamiliar.tolist() == [answer.unfamiliar for answer in predictor.predict([own[:20], others[:20]])]


@pytest.mark.slow
def test_so_are_they_to_the_photo_default(run, squares, photos):
    run("fit", *squares, "--trainer.max_epochs", 1, "--data.val_fraction", 0.3)
    assert sum(answer.unfamiliar for answer in load("best").predict(own_images(40))) <= 4
    assert sum(answer.unfamiliar for answer in load("best").predict(photos)) >= 45


@pytest.mark.parametrize("own_loaders", [False, True])
def test_a_stock_trainers_checkpoint_flags_them_too(squares, histogram_net, own_loaders):
    data, trainer = ImageData("set", image_size=64, batch_size=8, min_batches=0), stock(max_epochs=1)
    loaders = [DataLoader(TensorDataset(*next(iter(data.eval_batches(name)))), 8, True) for name in ("train", "val")]
    trainer.fit(Classifier(data.spec, net="histogram"), *(loaders if own_loaders else [data]))
    answers = load(trainer.checkpoint_callback.best_model_path).predict([textures(2, seed=0), "set/r/0.png"])
    assert [answer.unfamiliar for answer in answers] == [True, True, False]


def test_each_checkpoint_is_measured_with_its_own_weights_in_fp32(fit, hub, photos, monkeypatch):
    monkeypatch.setattr(familiarity, "LEAST_VAL_IMAGES", 5)  # as many as `photos` has
    fit(*TINY, "--model.monitor", "val_loss", "--model.monitor_mode", "max", "--trainer.precision", "bf16-mixed")
    train = ImageData(photos, image_size=32).splits["train"]
    for ref in ("best", "last"):
        features = F.normalize(load(ref).embed(train.items))
        means = F.normalize(torch.stack([features[train.labels == label].mean(dim=0) for label in range(3)]))
        torch.testing.assert_close(load(ref).model.familiar["means"], means.half(), rtol=0, atol=3e-4)


@pytest.mark.parametrize("options", [[], [*TINY, "--model.pretrained", "false"], [*TINY, "--data.val_fraction", 0]])
def test_from_scratch_or_without_validation_the_column_is_empty(fit, run, hub, photos, monkeypatch, options):
    monkeypatch.setattr(familiarity, "LEAST_VAL_IMAGES", 5)
    fit(*options)
    run("predict", "--ckpt_path", "best", photos, "--output", "out.csv")
    assert {row["unfamiliar"] for row in read_csv("out.csv")} == {""}
