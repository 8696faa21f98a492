import os
import pickletools
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from project.storage.run_folder import claim

from .helpers import LOGS, assert_same_run, checkpoint


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_checkpoint_holds_no_import_path(trained):
    with zipfile.ZipFile(trained / "checkpoints" / "last.ckpt") as archive:
        data = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    texts = [argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)]
    assert "fast-small" in texts
    assert not [text for text in texts if text.startswith(("project.", "lightning.")) or "class_path" in text]
    assert checkpoint("done")["format"] == 3


def with_setting(value):
    return lambda saved: saved | {"hyper_parameters": saved["hyper_parameters"] | value}


@pytest.mark.parametrize("command", ["fit", "test"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved | {"format": 4}, "newer format 4"),
        (lambda saved: {"state_dict": saved["state_dict"]}, "not a checkpoint of this project"),
        (lambda saved: saved | {"extra": Trap()}, "could run code"),
        (with_setting({"net": {"class_path": "this.s"}}), "not a plain value"),
        (with_setting({"_instantiator": "os.mkdir"}), "_instantiator"),
        (with_setting({"net": "os.mkdir"}), "Unknown net"),
        (with_setting({"net": "tutorial"}), "doesn't fit"),
    ],
)
def test_foreign_checkpoints_are_refused(run, trained, command, change, message):
    torch.save(change(checkpoint("done")), "odd.ckpt")
    assert message in run(command, "--ckpt_path", "odd.ckpt", status=2)
    assert not Path("sprung").exists()
    assert list(LOGS.iterdir()) == [trained]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: data[:300_000] + bytes(64) + data[300_064:], "damaged"),
        (lambda data: b"some notes", "not a checkpoint"),
    ],
)
def test_damaged_checkpoints_are_named(run, trained, change, message):
    path = trained / "checkpoints" / "last.ckpt"
    path.write_bytes(change(path.read_bytes()))
    assert f"last.ckpt is {message}" in run("fit", "--ckpt_path", "last", status=2)


def test_a_failed_save_leaves_the_previous_checkpoint_whole(fit, run):
    resource = pytest.importorskip("resource")
    fit("--name", "whole", "--model.schedule", "constant")
    fit("--name", "full", "--model.schedule", "constant", "--trainer.max_epochs", 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))  # writes fail part-way, as on a full disk
    try:
        output = run("fit", "--ckpt_path", "last", "--trainer.max_epochs", 2, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in output
    assert checkpoint("full")["global_step"] == 6
    assert not list(LOGS.rglob("*.partial"))
    run("fit", "--ckpt_path", "last")
    assert_same_run("whole", "full")


def test_runs_that_start_together_get_different_folders():
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: claim(LOGS, None), range(64)))) == 64
