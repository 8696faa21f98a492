"""No score on a picture that was trained on."""

import re
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance

from project import Classifier, ImageData

from .helpers import LOGS, REPOSITORY, blotches, checkpoint, read_csv, save, stock, write_table


def write(folder="set", seeds=range(40), change=lambda image: image, suffix="jpg"):
    for seed in seeds:
        save(change(blotches(seed)), f"{folder}/{'ab'[seed % 2]}/{seed}.{suffix}")
    return folder


def held_out(folder="set", **options):
    return {Path(item).name for item in ImageData(folder, **options).splits["val"].items}


@pytest.mark.parametrize("command", ["validate", "test"])
def test_a_copy_of_the_folder_is_scored_without_the_trained_pictures(fit, run, command):
    fit("--data.source", write())
    write("more", range(41))
    assert "Left out 36 of the 41" in run(command, "--ckpt_path", "best", "--data.source", "more")
    write("smaller", range(41), lambda image: image.resize((60, 60)), "webp")
    assert "Left out 36 of the 41" in run(command, "--ckpt_path", "best", "--data.source", "smaller")


def test_the_report_leaves_them_out_too(fit, run):
    pytest.importorskip("project.extras.report")
    fit("--data.source", write())
    run("report", "--data.source", write("more", range(41)))
    scored = {Path(row["item"]).name for row in read_csv(LOGS / "version_0/report/predictions.csv")}
    assert scored == held_out() | {"40.jpg"}
    assert "Left out 36" in (LOGS / "version_0/report/index.html").read_text("utf-8")


def test_deleting_validation_images_moves_no_trained_one_into_a_score(fit, run):
    fit("--name", "first", "--data.source", write())
    held = sorted(held_out())
    next(Path("set").rglob(held.pop())).unlink()
    assert "Left out 1 of the 4 validation images" in run("validate", "--ckpt_path", "first")
    assert "36 train, 3 val" in fit("--name", "second", "--data.source", "set", "--weights", "first")
    assert "36 train, 3 val" in run("fit", "--ckpt_path", "second", "--trainer.max_epochs", 3)
    for name in held:
        next(Path("set").rglob(name)).unlink()
    assert "none is left" in run("validate", "--ckpt_path", "first", status=2)
    assert "none is left" in fit("--data.source", "set", "--weights", "first", status=2)


def test_the_record_is_inherited_and_holds_no_names_or_pixels(fit, run):
    fit("--name", "first", "--data.source", write())
    fit("--name", "second", "--data.source", write("other", range(100, 120)), "--weights", "first")
    assert "Left out 36 of the 40" in run("test", "--ckpt_path", "second", "--data.source", "set")
    record = checkpoint("second")["seen"]
    tensors = [record["trained"], record["cleared"], *record["sketches"].values()]
    assert sum(tensor.nbytes for tensor in tensors) < 200 * len(record["trained"]) == 200 * 54


def test_without_groups_a_photo_that_comes_or_goes_moves_at_most_one_other():
    before = held_out(write(), find_groups=False)
    for seed in range(40, 60):
        after = held_out(write(seeds=[seed]), find_groups=False)
        assert len((before ^ after) - {f"{seed}.jpg"}) <= 1
        before = after
    assert len(before) == 6


def test_copies_stay_on_one_side_and_do_not_move_the_hold_out():
    alone = held_out(write())
    for seed in range(40):
        save(blotches(seed).resize((48, 48)), f"set/{'ab'[seed % 2]}/thumbs/{seed}.jpg")
    items = ImageData("set").splits["val"].items
    assert sorted(Path(item).name for item in items) == sorted([*alone] * 2)


def spotted(image):
    ImageDraw.Draw(image).rectangle((30, 30, 34, 34), "black" if sum(image.getpixel((32, 32))) > 380 else "white")
    return image


def noisy(image):
    noise = np.random.default_rng(0).normal(0, 4, (96, 96, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize(
    ("change", "suffix", "repeats"),
    [
        (lambda image: image, "png", 10),
        (lambda image: image.resize((200, 150)), "jpg", 10),
        (lambda image: ImageEnhance.Brightness(image).enhance(0.93), "png", 0),
        (spotted, "png", 0),
        (noisy, "jpg", 0),
    ],
)
def test_training_loses_repeats_of_test_pictures_and_keeps_lookalikes(fit, change, suffix, repeats):
    write("set/train"), write("set/test", range(10), change, suffix)
    output = fit("--data.source", "set", "--data.val_fraction", 0, "--trainer.fast_dev_run", "true")
    assert f"{40 - repeats} train, 10 test" in output
    assert (f"Left out of training {repeats} image" in output) == bool(repeats)


def test_one_picture_with_two_labels_is_only_reported(fit, run):
    write("set/train"), write("set/test", range(50, 54))
    shutil.copy("set/train/a/0.jpg", "set/test/b/0.jpg")
    output = fit("--data.source", "set", "--data.val_fraction", 0)
    assert all(text in output for text in ("40 train, 5 test", "Kept 1 pair(s)"))
    assert re.search("Test accuracy.*", output)[0] in run("test", "--ckpt_path", "best")


def test_a_format_1_checkpoint_says_that_it_has_no_record_or_recovers_one(run):
    with zipfile.ZipFile(REPOSITORY / "tests" / "stored" / "format-1-held-out.zip") as archive:
        archive.extractall()
    saved = checkpoint("old", "best")
    saved["datamodule_hyper_parameters"]["source"] = str(Path("photos").resolve())
    torch.save(saved, "old.ckpt")
    assert "no record" not in run("validate", "--ckpt_path", "old.ckpt")
    again = ["fit", "--weights", "old.ckpt", "--data.source", "photos", "--data.val_fraction", 0.5]
    assert "the model has trained on them" in run(*again, "--trainer.fast_dev_run", "true")
    Path("photos/owls/0.jpg").unlink()
    assert "no record" in run("validate", "--ckpt_path", "old.ckpt")
    assert "no record" in run(*again, "--trainer.fast_dev_run", "true")


def test_a_stock_trainer_that_resumes_on_other_images_remembers_the_first(run):
    def train(folder, epochs, start=None):
        data, trainer = ImageData(folder, image_size=16, min_batches=0), stock(max_epochs=epochs)
        trainer.fit(Classifier(data.spec, net="fast-small"), data, ckpt_path=start)
        return trainer.checkpoint_callback.best_model_path

    path = train(write("other", range(100, 120)), 2, start=train(write(), 1))
    assert "Left out 36 of the 40" in run("test", "--ckpt_path", path, "--data.source", "set")


def test_a_format_1_run_on_large_jpegs_is_remembered_by_test_and_by_weights(fit, run):
    write(seeds=range(12), change=lambda image: noisy(image).resize((1100, 1100), Image.Resampling.NEAREST))
    data = ImageData("set", image_size=16, resize="crop", min_batches=0)
    spec, trainer = data.load(replace(data.spec, format=1)).spec, stock(max_epochs=1)
    trainer.fit(Classifier(spec, net="fast-small"), data)
    saved = torch.load(trainer.checkpoint_callback.best_model_path, weights_only=True)
    torch.save({key: value for key, value in saved.items() if key != "seen"}, "old.ckpt")
    shutil.copytree("set", "more")
    write("more", range(12, 14))
    assert "Left out 10 of the 14" in run("test", "--ckpt_path", "old.ckpt", "--data.source", "more")
    fit("--weights", "old.ckpt", "--data.source", write("other", range(100, 120)), "--model.lr", 0.01)
    assert "Left out 10 of the 14" in run("test", "--ckpt_path", "best", "--data.source", "more")


def test_an_excluded_image_takes_its_copies_along_and_never_a_whole_class(fit):
    shutil.copy(Path(write(), "a/0.jpg"), "set/a/again.jpg")
    options = ["--data.source", "set", "--data.val_fraction", 0, "--trainer.fast_dev_run", "true", "--data.exclude"]
    assert "39 train" in fit(*options, write_table("out.csv", "item", [["a/0.jpg"]]))
    everything = write_table("out.csv", "item", [[f"a/{seed}.jpg"] for seed in range(0, 40, 2)])
    assert "no training image of: a" in fit(*options, everything, status=2)
