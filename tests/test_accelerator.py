"""What must hold on any device, so none of it demands equal bits. TEST_ACCELERATOR=cuda runs it on a card."""

import time

import pytest
import torch
from torch.overrides import TorchFunctionMode

from project import ImageData, load
from project.data import batches
from project.data.augment import AUGMENTATIONS
from project.data.sources import demo

from .helpers import ACCELERATOR, LOGS, SMALL, curves, finish, rows, start, summary

PRECISIONS = ["32-true", "bf16-mixed", *["16-mixed"] * (ACCELERATOR != "cpu")]


@pytest.mark.parametrize("optimizer", ["muon", pytest.param("muon-sgd", marks=pytest.mark.slow)])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_it_learns_in_each_precision(run, monkeypatch, precision, optimizer):
    monkeypatch.setattr(demo, "SIZES", {"train": 600, "test": 37})
    options = ["--data.source", "demo", "--trainer.precision", precision, "--data.batch_size", 30]
    run("fit", *SMALL, *options, "--model.optimizer", optimizer, "--trainer.max_epochs", 4)
    losses = [float(row["train_loss"]) for row in rows("version_0")]
    assert losses[-1] < 0.85 * losses[0]


def test_every_augmentation_runs_with_a_mirrored_net(fit):
    fit("--model.net", "lean-small", "--data.augment", ",".join(AUGMENTATIONS))
    assert summary("version_0")["status"] == "finished"


@pytest.mark.parametrize(("free_bytes", "is_copied"), [(10**9, True), (10**4, False)])
def test_images_go_to_the_card_only_if_they_fit_and_give_the_same_batches(photos, monkeypatch, free_bytes, is_copied):
    """The card is imitated: it takes copies of tensors, which stay on the CPU."""
    data = ImageData(photos, batch_size=8, image_size=16, min_batches=0, shift=0)
    expected, train = list(data.train_dataloader()), data.splits["train"]
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, 10**10))
    with ImitatedCard():
        split = batches.preload(train, torch.device("cuda"))
    assert len(split.images) == (44 if is_copied else 49)  # a copy leaves out the validation images
    actual = list(batches.TrainBatches(split, data.train_order(len(split)), data.train_transform))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class ImitatedCard(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        def on_cpu(value):
            return torch.device("cpu") if isinstance(value, torch.device) else value

        return function(*map(on_cpu, args), **{name: on_cpu(value) for name, value in (kwargs or {}).items()})


def test_a_checkpoint_gives_the_same_answers_on_the_device_and_on_the_cpu(fit, run, photos):
    fit("--model.tta", "true")
    there, here = load("best").on_best_device(ACCELERATOR).predict(photos), load("best").predict(photos)
    assert [answer.probability for answer in there] == pytest.approx([answer.probability for answer in here], abs=1e-3)
    printed = run("validate", "--ckpt_path", "best", "--trainer.accelerator", "cpu")
    assert float(printed.rpartition("loss ")[2][:6]) == pytest.approx(summary("version_0")["val_loss"], abs=1e-3)


@pytest.mark.slow
def test_a_killed_run_resumes_and_takes_each_step_once(photos, run):
    line = ["fit", "--data.source", photos, *SMALL, "--name", "killed", "--ckpt_path", "last"]
    line += ["--trainer.max_epochs", 6, "--data.min_batches", 60, "--trainer.log_every_n_steps", 1]
    process = start(*line)
    while process.poll() is None and not (LOGS / "killed" / "checkpoints" / "last.ckpt").exists():
        time.sleep(0.01)
    process.kill()
    process.communicate()
    assert summary("killed")["status"] != "finished"
    assert "Resuming from" in finish(start(*line))
    assert [step for step, _ in curves("killed")["train_loss_step"]] == list(range(360))
    losses = [float(row["train_loss"]) for row in rows("killed")]
    assert len(losses) == 6
    assert losses[-1] < losses[0]
