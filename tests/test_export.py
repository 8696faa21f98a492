import re
import sys
from pathlib import Path

import pytest
from PIL import Image

from project import load, nets

from .helpers import REPOSITORY

export = pytest.importorskip("project.extras.export")


def run_the_docs_example(file):
    blocks = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / "predict.md").read_text("utf-8"), re.DOTALL)
    (example,), variables = [block for block in blocks if "onnxruntime" in block], {}
    exec(example.replace('"photo.jpg"', repr(str(file))), variables)
    return variables


def assert_the_docs_example_agrees_with_predict(run, photos):
    run("export", "--ckpt_path", "best", "--output", "model.onnx")
    assert [path.name for path in Path().glob("*model.onnx*")] == ["model.onnx"]
    assert str(REPOSITORY).encode() not in Path("model.onnx").read_bytes()
    predictor = load("best")
    for name, size in [("cats", (90, 60)), ("dogs", (33, 47)), ("owls", (16, 16)), ("cats", (1400, 1100))]:
        Image.open(photos / name / "0.png").resize(size).save("photo.jpg")
        variables = run_the_docs_example("photo.jpg")
        (expected,) = predictor.predict("photo.jpg", top_k=3)
        actual = dict(zip(variables["classes"], variables["probabilities"], strict=True))
        assert variables["labels"] == [expected.label]
        assert actual == pytest.approx(dict(expected.top), abs=0.001)


def test_the_exported_model_gives_predicts_answers(run, trained, photos):
    assert_the_docs_example_agrees_with_predict(run, photos)


@pytest.mark.slow
@pytest.mark.parametrize("net", [*nets.NETS, "timm/resnet18.a1_in1k", "timm/vit_small_patch14_reg4_dinov2.lvd142m"])
def test_every_shipped_net_exports(fit, run, photos, net):
    options = ["--model.pretrained", "false", "--data.image_size", 40, "--trainer.max_epochs", 1]
    fit("--model.net", net, "--model.optimizer", "adamw", "--model.tta", net == "fast-large", *options)
    assert_the_docs_example_agrees_with_predict(run, photos)


def test_a_model_that_fails_its_check_is_not_written(run, trained, monkeypatch):
    convert = export.convert

    def convert_then_change(predictor):
        model = convert(predictor)
        predictor.model.temperature *= 3
        return model

    monkeypatch.setattr(export, "convert", convert_then_change)
    assert "differ" in run("export", "--ckpt_path", "best", "--output", "model.onnx", status=2)
    assert not Path("model.onnx").exists()


def test_a_missing_extra_gives_its_install_command(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert '".[onnx]"' in run("export", "--ckpt_path", "best", "--output", "model.onnx", status=2)


@pytest.mark.parametrize("rule", ["pad", "crop"])
def test_the_example_follows_the_resize_rule(fit, run, photos, rule):
    fit("--data.resize", rule, "--trainer.max_epochs", 1)
    assert_the_docs_example_agrees_with_predict(run, photos)


def test_a_checkpoint_without_its_training_state(run, trained, photos):
    whole = trained / "checkpoints" / "best.ckpt"
    run("export", "--ckpt_path", "best", "--output", "model.ckpt")
    assert Path("model.ckpt").stat().st_size < 0.55 * whole.stat().st_size
    assert load("model.ckpt").predict(photos, top_k=3) == load("best").predict(photos, top_k=3)
    assert "Starting from" in run("fit", "--weights", "model.ckpt", "--data.source", photos, "--trainer.max_epochs", 1)
    assert "holds only weights" in run("fit", "--ckpt_path", "model.ckpt", status=2)
    assert "would be lost" in run("export", "--ckpt_path", "model.ckpt", "--output", whole, status=2)
