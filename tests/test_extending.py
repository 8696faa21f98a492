"""Each example of docs/extending.md, applied to a copy of the code: it has its effect, and it resumes exactly."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision

from project import ImageData

from .helpers import (
    LOGS,
    REPOSITORY,
    SEED,
    SMALL,
    assert_same_run,
    checkpoint,
    copy_repository,
    curves,
    make_folder,
    rows,
    summary,
)

PAGE = (REPOSITORY / "docs" / "extending.md").read_text("utf-8")
EXAMPLES = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", PAGE, re.DOTALL | re.MULTILINE))

# It trains twice, once with stops, and keeps what went through the first step.
SCRIPT = """
import signal, sys, torch
from project.__main__ import COMMANDS, main
from project.module import Classifier

first = {"commands": list(COMMANDS)}

def keep(method, *names):
    def keeping(self, *args):
        weights = {key: value.clone() for key, value in self.state_dict().items()}
        result = method(self, *args)
        if torch.is_grad_enabled() and names[0] not in first:
            first.update(zip(names, [result, *args]), weights=weights)
        return result
    setattr(Classifier, method.__name__, keeping)

keep(Classifier.training_step, "returned", "batch")
keep(Classifier.forward, "output", "input")
keep(Classifier.loss, "loss", "logits", "targets")
assert main(["fit", "--name", "whole", *sys.argv[1:]]) == 0
torch.save(first, "first.pt")
Classifier.on_train_batch_start = lambda self, batch, index: index == 2 and signal.raise_signal(signal.SIGTERM)
assert [main(["fit", "--name", "stopped", "--ckpt_path", "last", *sys.argv[1:]]) for _ in range(3)] == [143, 143, 0]
"""


def apply(diff, root):
    header, body = diff.split("\n", 1)
    path = root / header.removeprefix("+++ ")
    text = path.read_text("utf-8") if path.exists() else ""
    for hunk in body.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    path.write_text(text, "utf-8")


def edited_copy(title):
    root = copy_repository(Path("copy").resolve())
    for diff in re.findall(r"```diff\n(.*?)```", EXAMPLES[title], re.DOTALL):
        apply(diff, root)
    if title == "Delete extras/":
        shutil.rmtree(root / "src" / "project" / "extras", ignore_errors=True)
    return root


def option_adds_noise(first):
    assert (first["input"] - first["batch"][0]).std().item() == pytest.approx(0.5, rel=0.1)
    assert "input_noise: 0.5" in (LOGS / "whole" / "config.yaml").read_text()


def net_is_trained(first):
    trained = checkpoint("whole")["state_dict"]["net.0.weight"]
    assert trained.shape == (32, 3, 3, 3)
    assert not torch.equal(trained, first["weights"]["net.0.weight"])


def pretrained_net_is_fine_tuned(first):
    published, saved = torch.load(resnet_weights()), checkpoint("whole")
    assert torch.equal(saved["state_dict"]["net.conv1.weight"], published["conv1.weight"])
    moved = saved["state_dict"]["net.layer4.1.conv2.weight"] - published["layer4.1.conv2.weight"]
    assert 0 < moved.abs().max() < 0.005
    assert saved["hyper_parameters"]["optimizer"] == "adamw"
    assert saved["familiar"]["means"].shape == (3, 512)


def second_head_is_trained(first):
    assert not torch.equal(
        *(state["vehicle_head.weight"] for state in (first["weights"], checkpoint("whole")["state_dict"]))
    )
    vehicle_loss = curves("whole")["vehicle_loss"][0][1]
    assert (first["returned"] - first["loss"]).item() == pytest.approx(0.3 * vehicle_loss, abs=1e-5)


def metric_chooses_best(first):
    best = max(rows("whole"), key=lambda row: (float(row["val_auroc"]), -float(row["val_loss"])))
    assert (summary("whole")["monitor"], summary("whole")["best_epoch"]) == ("val_auroc", int(best["epoch"]))


def loss_is_focal(first):
    logits, targets = first["logits"], first["targets"]
    wrong = 1 - logits.softmax(dim=1)[range(len(targets)), targets]
    smoothed = F.cross_entropy(logits, targets, reduction="none", label_smoothing=0.2)
    torch.testing.assert_close(first["loss"], (wrong**2 * smoothed).mean())


def images_and_targets_are_mixed(first):
    (images, labels), mixed = first["batch"], first["targets"]
    row = (labels != labels.roll(1)).nonzero()[0, 0]
    own = mixed[row, labels[row]]
    assert 0 < own < 1
    torch.testing.assert_close(first["input"], own * images + (1 - own) * images.roll(1, 0))


def unedited_batch():
    """The first one, without its random shift."""
    return next(iter(ImageData("photos", image_size=16, batch_size=8, shift=0, seed=SEED).train_dataloader()))


def augmentation_adds_noise(first):
    noise = (first["batch"][0] - unedited_batch()[0]) * 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
    levels = noise.flatten(1).std(dim=1)
    assert 0 < levels.min() < levels.max() - 2 < 20


def source_is_used(first):
    assert checkpoint("whole")["spec"]["classes"] == ("across", "down")


def dataset_is_used(first):
    (images, labels), (plain, plain_labels) = first["batch"], unedited_batch()
    assert torch.equal(labels, plain_labels)
    for image, whole in zip(images, plain, strict=True):  # each is a crop, and no longer the whole picture
        assert not torch.equal(image, whole) and not torch.equal(image, whole.flip(2))


def callback_and_logger_run(first):
    assert "val_acc" in next(Path("csv_logs").rglob("metrics.csv")).read_text()
    assert any("EarlyStopping" in key for key in checkpoint("whole")["callbacks"])


def extras_are_gone(first):
    assert first["commands"] == ["fit", "validate", "test", "predict"]


EFFECTS = {
    "Add an option": option_adds_noise,
    "Add a net": net_is_trained,
    "Add a pretrained net": pretrained_net_is_fine_tuned,
    "Add a second head": second_head_is_trained,
    "Choose the best epoch by your own metric": metric_chooses_best,
    "Change the loss": loss_is_focal,
    "Use torchvision's MixUp": images_and_targets_are_mixed,
    "Add an augmentation": augmentation_adds_noise,
    "Add a data source": source_is_used,
    "Use your own Dataset and torchvision transforms": dataset_is_used,
    "Use a stock callback or another logger": callback_and_logger_run,
    "Delete extras/": extras_are_gone,
}


def resnet_weights():
    """Where torchvision looks before it downloads. Random weights stand in for the published ones."""
    path = Path("torch/hub/checkpoints", Path(torchvision.models.ResNet18_Weights.IMAGENET1K_V1.url).name)
    if not path.exists():
        path.parent.mkdir(parents=True)
        torch.save(torchvision.models.resnet18().state_dict(), path)
    return path


@pytest.mark.parametrize("title", EXAMPLES)
def test_each_example_applies_to_the_code_and_has_a_test(title):
    assert title in EFFECTS
    for path in (edited_copy(title) / "src").rglob("*.py"):
        compile(path.read_bytes(), path, "exec")


@pytest.mark.slow
@pytest.mark.parametrize("title", EXAMPLES)
def test_each_example_has_its_effect_and_resumes_exactly(title):
    make_folder(Path("photos"), {"cats": 19, "ship": 19, "truck": 11})
    if "pretrained" in title:
        resnet_weights()
    options = " ".join(re.findall(r"(?:Then use|only)\s`(--.*?)`", EXAMPLES[title])).split()
    line = ["--data.source", "photos", *SMALL, "--data.shift", "0", "--trainer.log_every_n_steps", "1"]
    if "pretrained" in title:  # the unfamiliar flag needs twelve validation images
        line += ["--data.val_fraction", "0.25"]
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, *line, "--trainer.max_epochs", "2", *options],
        env=os.environ | {"PYTHONPATH": str(edited_copy(title) / "src"), "TORCH_HOME": "torch"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert_same_run("whole", "stopped")
    EFFECTS[title](torch.load("first.pt"))
