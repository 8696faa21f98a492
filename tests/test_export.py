import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from project import load, nets

from .helpers import REPOSITORY, SMALL, make_easy_folder, make_folder, make_tagged, write_flags

export = pytest.importorskip("project.extras.export")
int8, onnx, onnxruntime = map(pytest.importorskip, ["project.extras.export.int8", "onnx", "onnxruntime"])
INT8 = ["export", "--ckpt_path", "best", "--output", "small.onnx", "--quantize", "int8"]
TRANSFORMER = ["--model.net", "pooled/test_vit.r160_in1k", "--data.image_size", 32, "--model.pretrained", "false"]


def run_the_docs_example(file):
    blocks = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / "export.md").read_text("utf-8"), re.DOTALL)
    (example,), variables = [block for block in blocks if "onnxruntime" in block], {}
    exec(example.replace('"photo.jpg"', repr(str(file))), variables)
    return variables


def operators(file):
    return {node.op_type for node in onnx.load(file).graph.node}


def assert_the_docs_example_agrees_with_predict(run, photos):
    output = run("export", "--ckpt_path", "best", "--output", "model.onnx")
    assert re.search(rf"{Path('model.onnx').stat().st_size / 1e6:.1f} MB, and [\d.]+ ms for one image", output)
    assert "Resize" not in operators("model.onnx")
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


def outputs_of(file, folder):
    pixels = np.concatenate([pixels for _, _, pixels in load("best").batches(folder)])
    session = onnxruntime.InferenceSession(file)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"image": pixels}), strict=True)), session.get_modelmeta()


@pytest.mark.parametrize(
    ("net", "method", "times_smaller"),
    [
        (["--model.net", "lean"], "weights alone", 3),
        pytest.param(TRANSFORMER, "weights and activations", 2, marks=pytest.mark.slow),  # its graph outweighs it
    ],
)
def test_int8_is_smaller_and_keeps_the_answers_and_the_interface(run, net, method, times_smaller):
    photos = make_easy_folder(Path("easy"))
    run("fit", "--data.source", photos, *SMALL, *net, "--model.optimizer", "adamw", "--trainer.max_epochs", 4)
    run("export", "--ckpt_path", "best", "--output", "model.onnx", "--threshold", "dark=0.4")
    assert "Resize" not in operators("model.onnx")
    output = run(*INT8, "--threshold", "dark=0.4")
    assert f"on 4 validation and 44 training images.\nWith int8 {method}, 100.0% keep their answer" in output
    assert ("MatMulInteger" in operators("small.onnx")) == ("activations" in method)
    assert Path("model.onnx").stat().st_size > times_smaller * Path("small.onnx").stat().st_size
    (expected, metadata), (actual, own_metadata) = (outputs_of(file, photos) for file in ("model.onnx", "small.onnx"))
    assert list(actual) == list(expected)
    assert (actual["predicted"] == expected["predicted"]).all()
    assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=0.05)
    assert own_metadata.custom_metadata_map == metadata.custom_metadata_map


def with_changed(original, change):
    model = onnx.load_from_string(original)
    for tensor in model.graph.initializer:
        values = change(onnx.numpy_helper.to_array(tensor))
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return model.SerializeToString()


def test_int8_that_drifts_falls_back_and_one_that_changes_answers_is_not_written(run, fit, monkeypatch):
    def surer(original, images):
        return with_changed(original, lambda values: 9 * values if values.ndim == 2 and len(values) == 3 else values)

    def scrambled(original):
        return with_changed(original, lambda values: values[::-1] if values.ndim == 4 else values)

    fit("--data.source", write_flags("set/all.csv", make_tagged("set")))
    monkeypatch.setattr(int8, "with_activations", surer)
    assert re.search(r"activations, 100.0% keep their answer.*\nWith int8 weights alone", run(*INT8))
    written = Path("small.onnx").read_bytes()
    monkeypatch.setattr(int8, "weights_only", scrambled)
    assert "below 97%, so nothing was written" in run(*INT8, status=2)
    assert Path("small.onnx").read_bytes() == written


def test_int8_asks_for_images_when_the_runs_own_are_gone(run, fit):
    fit("--data.source", make_easy_folder(Path("easy")))
    shutil.move("easy", "moved")
    assert "--images" in run(*INT8, status=2)
    make_folder(Path("none"), {"empty": 0})
    assert "no readable images in none" in run(*INT8, "--images", "none", status=2)
    Path("moved/broken.jpg").touch()
    assert "on 48 images in moved (1 more can't be read)" in run(*INT8, "--images", "moved")
    assert "ends in .onnx" in run(*INT8, "--output", "small.ckpt", status=2)
    assert "only for checking" in run(*INT8[:-2], "--images", "moved", status=2)
