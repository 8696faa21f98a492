import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from project import load

from .helpers import LOGS, make_folder, read_csv, summary


def test_predict_gives_the_answers_that_test_counted_from_the_checkpoint_alone(run, trained, trained_once):
    accuracy = summary("done")["test_acc"]
    shutil.copy(trained / "checkpoints" / "best.ckpt", "only.ckpt")
    shutil.rmtree(LOGS)
    folder = trained_once / "photos" / "test"
    assert "only.ckpt" in run("predict", "--ckpt_path", "only.ckpt", folder, "--top_k", 5, "--output", "out.csv")
    rows = read_csv("out.csv")
    assert ",".join(rows[0]) == "path,label,probability,error,label_2,probability_2,label_3,probability_3,unfamiliar"
    assert sum(Path(row["path"]).parent.name == row["label"] for row in rows) / 21 == pytest.approx(accuracy)
    for row in rows:
        ranked = [float(row[f"probability{rank}"]) for rank in ("", "_2", "_3")]
        assert ranked == sorted(ranked, reverse=True)
        assert sum(ranked) == pytest.approx(1, abs=1e-5)
    with Image.open(rows[0]["path"]) as image:
        for result in load("only.ckpt").predict([rows[0]["path"], image]):
            assert (result.label, result.probability) == (
                rows[0]["label"],
                pytest.approx(float(rows[0]["probability"])),
            )


def test_an_unreadable_file_gets_a_row_and_the_others_are_classified(run, trained, photos):
    Path("bad.jpg").write_text("not a photo")
    paths = ["bad.jpg", photos / "cats" / "0.png", "gone.png"]
    assert "2 of 3" in run("predict", "--ckpt_path", "best", *paths, "--output", "out.json", status=2)
    rows = json.loads(Path("out.json").read_text())
    assert [(bool(row["label"]), bool(row["error"])) for row in rows] == [(False, True), (True, False), (False, True)]
    assert f"0.png: {rows[1]['label']} {rows[1]['probability']:.1%}" in run(
        "predict", "--ckpt_path", "best", *paths, status=2
    )


def test_names_stay_text_in_a_spreadsheet(fit, run):
    fit("--data.source", make_folder(Path("odd"), {"=1+1": 4, "-2": 4}))
    shutil.copy("odd/-2/0.png", "@sum.png")
    run("predict", "--ckpt_path", "best", "@sum.png", "--top_k", 2, "--output", "out.csv")
    (row,) = read_csv("out.csv")
    assert (row["path"], {row["label"], row["label_2"]}) == ("'@sum.png", {"'=1+1", "'-2"})


@pytest.mark.parametrize(
    ("options", "message"),
    [("empty", "no images"), ("a.png --output out.txt", ".csv or .json"), ("a.png --top_k 0", "--top_k")],
)
def test_bad_requests(run, trained, options, message):
    Path("empty").mkdir()
    assert message in run("predict", "--ckpt_path", "best", *options.split(), status=2)


def test_the_temperature_is_fitted_on_validation_or_else_carried(fit):
    fit("--model.temperature", 7.7)
    assert load("best").model.temperature.item() != pytest.approx(7.7)
    fit("--model.temperature", 7.7, "--data.val_fraction", 0)
    predictor, pixels = load("best"), torch.randint(256, (2, 16, 16, 3), dtype=torch.uint8)
    logits = predictor.model.net(predictor.spec.normalise(pixels))
    torch.testing.assert_close(predictor(pixels), (logits / 7.7).softmax(dim=1))


@pytest.mark.parametrize("flip", [True, False])
def test_test_time_augmentation_is_stored_and_mirrors_only_if_allowed(fit, photos, flip):
    fit("--model.tta", "true", "--data.flip", flip)
    predictor, views = load("best"), []
    predictor.model.net.register_forward_pre_hook(lambda net, inputs: views.append(inputs[0]))
    predictor.predict(photos / "cats" / "0.png")
    assert len(views) == (6 if flip else 3)
    assert any(torch.equal(view, views[0].flip(3)) for view in views) == flip


def test_every_kind_of_input_gets_the_same_answer(trained, photos):
    predictor, path = load("best"), photos / "dogs" / "0.png"
    array = np.array(Image.open(path))
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    with path.open("rb") as file:
        kinds = [path.read_bytes(), file, array, array[None], tensor, tensor[None], np.array([str(path)]), [[path]]]
        answers = [answer.top for kind in kinds for answer in predictor.predict(kind, top_k=3)]
    assert answers == [predictor.predict(path, top_k=3)[0].top] * len(kinds)
    assert len(predictor.predict(np.stack([array] * 5))) == 5
    assert predictor.predict(b"no image")[0].error
    assert predictor.classes == ("cats", "dogs", "owls")


@pytest.mark.parametrize(
    "pixels", [torch.rand(1, 16, 16, 3), torch.zeros(1, 20, 20, 3).byte(), np.zeros((1, 16, 16, 3))]
)
def test_calling_with_the_wrong_type_or_size_is_an_error(trained, pixels):
    with pytest.raises(ValueError, match=r"uint8 tensor \[batch, 16, 16, 3\]"):
        load("best")(pixels)


@pytest.mark.parametrize(
    ("pixels", "message"), [(np.ones((9, 9, 3)), "uint8"), (np.ones((9, 9, 9), "u1"), "shape"), (7, "7")]
)
def test_arrays_that_are_not_plainly_images_are_refused(trained, pixels, message):
    with pytest.raises(ValueError, match=message):
        load("best").predict(pixels)


def test_embeddings_are_what_the_last_layer_sees(trained, photos):
    predictor = load("best")
    features = predictor.embed(photos / "owls")
    assert features.shape == (11, 192)
    probabilities = (predictor.model.net[-1](features) / predictor.model.temperature).softmax(dim=1)
    expected = [answer.probability for answer in predictor.predict(photos / "owls")]
    assert probabilities.amax(dim=1).tolist() == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"gone\.png can't be read"):
        predictor.embed("gone.png")
