"""The baseline of photos.py: fastai's `fine_tune` with our default's net and size. Needs `pip install fastai`."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import yaml
from fastai.vision import all as fastai
from torchmetrics.functional.classification import multiclass_calibration_error

from project import nets
from project.config import recipes
from project.runs import hardware

EPOCHS = 3  # after its one frozen epoch: as many passes over the images as ours


class Bf16(fastai.Callback):
    """fastai's own mixed precision needs CUDA, and without this our runs would have bf16 to themselves."""

    def before_batch(self) -> None:
        self.context = torch.autocast(
            "cpu", torch.bfloat16, self.training and hardware.best_precision("cpu") != "32-true"
        )
        self.context.__enter__()

    def after_pred(self) -> None:
        self.context.__exit__(None, None, None)
        self.learn.pred = self.pred.float()


class Clock(fastai.Callback):
    """Training only, as in our train_seconds."""

    def before_train(self) -> None:
        self.started = time.perf_counter()

    def after_train(self) -> None:
        self.learn.seconds = getattr(self.learn, "seconds", 0) + time.perf_counter() - self.started


def trained(folder: Path, rate: float) -> Any:
    net = nets.find(yaml.safe_load(recipes.find("finetune").read_text())["model"]["net"])
    size, has_val = net.data_options()["image_size"], (folder / "val").exists()
    where = {"path": folder, "valid": "val"} if has_val else {"path": folder / "train", "valid_pct": 0.1}
    transforms = {"item_tfms": fastai.Resize(size, "squish"), "batch_tfms": fastai.aug_transforms()}
    fastai.set_seed(0)
    loaders = fastai.ImageDataLoaders.from_folder(**where, **transforms, seed=0, bs=16, num_workers=0)
    learner = fastai.vision_learner(loaders, net.name, img_size=size, metrics=fastai.accuracy, cbs=[Bf16(), Clock()])
    with learner.no_bar():
        learner.fine_tune(EPOCHS, rate)
    return learner


def main(folder: str, scored: str, output: str, *rates: str) -> None:
    hardware.reuse_freed_memory()
    best, rate = None, 0.0
    for candidate in map(float, rates):  # by its last validation accuracy
        learner = trained(Path(folder), candidate)
        if best is None or learner.final_record[-1] > best.final_record[-1]:
            best, rate = learner, candidate
    files, started = fastai.get_image_files(scored), time.perf_counter()
    probabilities = best.get_preds(dl=best.dls.test_dl(files))[0].as_subclass(torch.Tensor)
    seconds, labels = time.perf_counter() - started, torch.tensor([best.dls.vocab.o2i[f.parent.name] for f in files])
    result = {
        "accuracy": (probabilities.argmax(dim=1) == labels).float().mean().item(),
        "images": len(files),
        "calibration_error": multiclass_calibration_error(probabilities, labels, len(best.dls.vocab), 15).item(),
        "images_a_second": len(files) / seconds,
        "train_seconds": best.seconds,
        "rate": rate,
    }
    Path(output).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
