import os
import re
import shutil
import unicodedata
from pathlib import Path

import pytest
import torch
from PIL import Image

from project import ImageData
from project.data import cache
from project.data.pictures import prepare
from project.module import Classifier

from .helpers import LOGS, assert_same_run, checkpoint, make_folder, summary

CHECK = ["--trainer.fast_dev_run", "true"]


@pytest.mark.skipif(os.name == "nt", reason="makes symbolic links")
def test_a_messy_folder_trains_like_a_clean_one(fit):
    for split, seed in [("train", 0), ("val", 1)]:
        make_folder(Path("clean", split), {"crème brûlée": 9, "dogs": 8}, seed)
    messy = Path(shutil.copytree("clean", "messy"))
    train, val = (messy / "train").rename(messy / "Train"), (messy / "val").rename(messy / "VALIDATION")
    (val / "crème brûlée").rename(val / unicodedata.normalize("NFD", "crème brûlée"))
    for junk in (".DS_Store", "__MACOSX/Train/dogs/._0.png", "README.txt", "Train/notes.txt", "Train/dogs/._1.png"):
        (messy / junk).parent.mkdir(parents=True, exist_ok=True)
        (messy / junk).write_text("BMW is not a bitmap")
    dogs = train / "dogs"
    (dogs / "Thumbs.db").write_bytes(bytes(64))
    shutil.copytree(val / "dogs", train / ".ipynb_checkpoints")
    (train / "empty").mkdir()
    (dogs / "deep" / "er").mkdir(parents=True)
    for old, new in [("0.png", "Z z.JPG"), ("1.png", "no extension"), ("2.png", "deep/er/é.png")]:
        (dogs / old).rename(dogs / new)
    (dogs / "3.png").symlink_to((dogs / "3.png").rename("outside.png").resolve())
    (val / "dogs").symlink_to((val / "dogs").rename("linked").resolve())
    (dogs / "loop").symlink_to(messy.resolve())
    Image.open(dogs / "4.png").convert("RGBA").save(dogs / "4.png", "TIFF")
    before = sorted(messy.rglob("*"))

    fit("--name", "clean", "--data.source", "clean")
    output = fit("--name", "messy", "--data.source", messy)
    assert_same_run("clean", "messy")
    assert re.search(r"9 +9 +crème brûlée", output)
    assert "not images: 2" in output
    assert "test_acc" not in summary("messy")
    assert sorted(messy.rglob("*")) == before


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ([], "no images"),
        (["cats/a.png", "cats/b.png"], "only one class"),
        (["a.png", "b.png"], "not in a class folder"),
        (["train/a.png", "val/b.png"], "not in a class folder"),
        (["val/cats/a.png", "val/dogs/a.png"], "no training images"),
        (["train/cats/a.png", "train/dogs/a.png", "extra/cats/a.png"], "extra is not train, val or test"),
    ],
)
def test_a_wrong_layout_shows_the_right_one(fit, layout, message):
    Path("folder").mkdir()
    for name in layout:
        Path("folder", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(Path("folder", name))
    output = fit("--data.source", "folder", status=2)
    assert message in output
    assert "PATH/train/cats" in output
    assert not LOGS.exists()


def test_a_class_may_be_called_train(fit):
    assert "2 classes" in fit("--data.source", make_folder(Path("vehicles"), {"bus": 4, "train": 4}), *CHECK)


def test_classes_match_by_name_across_splits_(fit):
    make_folder(Path("set/train"))
    make_folder(Path("set/valid"), {"owls": 3}, seed=4)
    output = fit("--data.source", "set", *CHECK)
    assert re.search(r"19 +0 +cats\n.*\n +11 +3 +owls", output)
    assert "Classes with no validation image: cats, dogs" in output
    shutil.copytree("set/train/owls", "set/valid/bats")
    assert "never saw these classes: bats" in fit("--data.source", "set", status=2)


def test_a_checkpoint_scores_a_new_labelled_folder_by_name(run, trained, trained_once):
    def accuracy(*options):
        return float(re.search(r"Test accuracy ([\d.]+)", run("test", "--ckpt_path", trained, *options))[1])

    parts = {}
    for name, count in [("cats", 9), ("dogs", 8), ("owls", 4)]:
        shutil.copytree(trained_once / "photos" / "test" / name, Path(name, name))
        parts[name] = accuracy("--data.source", name) * count
    assert sum(parts.values()) / 21 == pytest.approx(accuracy(), abs=0.01)
    assert len({round(part) for part in parts.values()}) > 1
    Path("owls/owls").rename("owls/bats")
    assert "bats" in run("test", "--ckpt_path", trained, "--data.source", "owls", status=2)


def test_without_a_test_folder_no_figure_is_called_test(fit, run):
    for output in (fit(), run("test", "--ckpt_path", "best")):
        assert "Validation accuracy" in output
        assert "Test accuracy" not in output


def test_unreadable_files_are_all_listed_or_skipped_and_recorded(fit, photos):
    folder = Path(shutil.copytree(photos, "broken"))
    (folder / "cats" / "empty.jpg").touch()
    (folder / "dogs" / "cut.png").write_bytes((folder / "dogs" / "0.png").read_bytes()[:200])
    output = fit("--data.source", folder, status=2)
    assert all(word in output for word in ("empty.jpg", "cut.png", "--data.skip_unreadable"))
    assert not LOGS.exists()
    fit("--name", "skipping", "--data.source", folder, "--data.skip_unreadable", "true")
    fit("--name", "clean")
    assert [("empty.jpg" in line, "cut.png" in line) for line in summary("skipping")["skipped_files"]] == [
        (True, False),
        (False, True),
    ]
    assert summary("skipping")["val_loss"] == summary("clean")["val_loss"]


def test_the_cache_follows_the_files_and_resume_refuses_changed_data(fit, run, photos):
    folder = Path(shutil.copytree(photos, "mine"))
    assert "Decoding" in fit("--data.source", folder)
    assert "Decoding" not in fit("--data.source", folder, *CHECK)
    (pixels,) = Path("data").rglob("*.uint8")
    os.truncate(pixels, 100)
    assert "Decoding" in run("fit", "--ckpt_path", "last", "--trainer.max_epochs", 3)
    Image.new("RGB", (32, 32)).save(folder / "cats" / "0.png")
    assert "The data has changed" in run("fit", "--ckpt_path", "last", "--trainer.max_epochs", 4, status=2)
    assert len(list(Path("data").rglob("*.uint8"))) == 1


def cache_size():
    return sum(path.stat().st_size for path in Path("data").rglob("*.uint8"))


def test_only_new_photos_are_decoded_and_no_second_cache_is_left(photos, capsys):
    def decoded(folder):
        capsys.readouterr()
        ImageData(folder, image_size=16).load()
        return re.findall(r"Decoding (\d+)", capsys.readouterr().out)

    assert decoded(shutil.copytree(photos, "mine")) == ["49"]
    size = cache_size()
    Path("mine/cats/0.png").rename("mine/dogs/was a cat.png")
    assert decoded(Path("mine").rename("moved")) == []
    make_folder(Path("moved"), {"bats": 2}, seed=9)
    assert (decoded("moved"), cache_size()) == (["2"], size // 49 * 51)
    shutil.rmtree("moved")
    assert decoded(make_folder(Path("other"), {"ants": 3, "bees": 3}, seed=5)) == ["6"]
    assert (decoded("other"), cache_size()) == ([], size // 49 * 6)
    train = ImageData("other", image_size=16).splits["train"]
    assert train.images[train.rows[0]].numpy().tobytes() == Image.open(train.items[0]).resize((16, 16)).tobytes()


def test_a_lack_of_memory_is_not_remembered(fit, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Image.Image, "convert", lambda *args: bytearray(2**62))
        assert "not enough memory" in fit(status=2)
    assert "44 train" in fit(*CHECK)


@pytest.mark.parametrize(("side", "size"), [(32, 32), (28, 28), (8, 16), (200, 64)])
def test_small_images_are_not_enlarged(photos, side, size):
    for path in Path(shutil.copytree(photos, "mine")).rglob("*.png"):
        Image.open(path).resize((side, side)).save(path)
    spec = ImageData("mine").spec
    assert (spec.image_size, spec.stored_size) == (size, size)


def test_a_failure_while_decoding_leaves_no_bad_cache(fit, monkeypatch):
    resize, calls = prepare.resize, iter(range(999))

    def failing(*args):
        if next(calls) == 30:
            raise OSError("No space left on device")
        return resize(*args)

    monkeypatch.setattr(prepare, "resize", failing)
    assert "No space" in fit(status=1)
    fit("--name", "after")
    fit("--name", "fresh", "--data.root", "fresh")
    assert_same_run("fresh", "after")


def test_a_failed_append_after_the_pixels_were_deleted_serves_no_other_files(photos, monkeypatch):
    def pixels():
        train = ImageData(photos).splits["train"]
        return train.images[train.rows]

    def full_disk(descriptor):
        if os.fstat(descriptor).st_size > 10**5:
            raise OSError("No space left on device")

    before = pixels()
    next(Path("data").rglob("*.uint8")).unlink()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            ImageData(make_folder(Path("other"), seed=3)).load()
    assert torch.equal(pixels(), before)


def test_a_cache_that_would_not_fit_is_refused_before_decoding(fit, monkeypatch):
    usage = shutil.disk_usage(".")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=50_000))
        assert re.search("49 decoded images need 128kB .* has 50.0kB free", fit(status=2))
    assert cache_size() == 0
    assert "which takes 128kB" in fit(*CHECK)


def test_a_read_only_root_sends_the_cache_elsewhere(fit, monkeypatch, tmp_path):
    Path("data").mkdir()
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != "data" and access(path, mode))
    monkeypatch.setattr(cache.pooch, "os_cache", lambda name: tmp_path / "user-cache")
    assert "user-cache" in fit(*CHECK)
    assert not list(Path("data").iterdir())


def test_a_small_folder_still_gets_enough_steps(fit):
    assert "goes over it 4 times" in fit("--data.min_batches", 20, "--trainer.max_epochs", 1)
    assert checkpoint("version_0")["global_step"] == 24


def test_balanced_classes_count_the_same_in_the_loss(fit, monkeypatch):
    losses, step = [], Classifier.training_step

    def recording_step(self, batch, batch_idx):
        with self.net.register_forward_hook(lambda net, inputs, output: losses.append(output.detach().float())):
            loss = step(self, batch, batch_idx)
        each = torch.nn.functional.cross_entropy(losses.pop(), batch[1], reduction="none")
        losses.append((loss.item(), sum(each[batch[1] == label].mean().item() for label in range(3)) / 3))
        return loss

    monkeypatch.setattr(Classifier, "training_step", recording_step)
    fit("--model.balance_classes", "true", "--model.label_smoothing", 0, "--data.batch_size", 99)
    assert [ours for ours, _ in losses] == pytest.approx([expected for _, expected in losses], rel=1e-5)
    assert len(losses) == 2
