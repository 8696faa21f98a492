"""A peer for photos.py: fastai's `fine_tune` with our backbone, size and precision. It runs in fastai's environment."""

import ctypes
import json
import platform
import sys
import time
from pathlib import Path

import pandas as pd
import torch
from fastai.vision import all as fastai

EPOCHS = 3  # after its one frozen epoch: as many passes over the images as ours
RATES = [3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1]


class Bf16(fastai.Callback):
    """fastai's own mixed precision needs CUDA, and without this our runs would have bf16 to themselves."""

    def before_batch(self) -> None:
        self.context = torch.autocast("cpu", torch.bfloat16, enabled=self.training)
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


def trained(job: dict, rate: float) -> fastai.Learner:
    rows = [(file, labels, split == "val") for split in ("train", "val") for file, labels in job[split]]
    has_tags, labels = job["has_tags"], fastai.MultiCategoryBlock if job["has_tags"] else fastai.CategoryBlock
    block = fastai.DataBlock(
        (fastai.ImageBlock, labels(vocab=list(range(job["classes"])))),
        get_x=lambda row: row.file,
        get_y=lambda row: row.labels if has_tags else row.labels[0],
        splitter=fastai.ColSplitter(),
        item_tfms=fastai.Resize(job["image_size"], "squish"),
        batch_tfms=fastai.aug_transforms(),
    )
    fastai.set_seed(0)
    loaders = block.dataloaders(pd.DataFrame(rows, columns=["file", "labels", "is_valid"]), bs=16, num_workers=0)
    metric, callbacks = fastai.APScoreMulti() if has_tags else fastai.accuracy, [Clock(), *[Bf16()] * job["bf16"]]
    learner = fastai.vision_learner(loaders, job["backbone"], img_size=job["image_size"], metrics=metric, cbs=callbacks)
    with learner.no_bar():
        learner.fine_tune(EPOCHS, rate)
    return learner


def search(job: dict) -> tuple[fastai.Learner, float, list[float]]:
    """(the best by validation, its learning rate, those tried). It ends when the best has two worse neighbours."""
    learners, wanted = {}, {RATES.index(1e-2)}
    while wanted:
        learners |= {index: trained(job, RATES[index]) for index in wanted}
        best = max(learners, key=lambda index: (learners[index].final_record[-1], -learners[index].final_record[-2]))
        wanted = {best - 1, best + 1} & set(range(len(RATES))) - learners.keys()
    return learners[best], RATES[best], [RATES[index] for index in sorted(learners)]


def main(job_file: str, output: str) -> None:
    if platform.libc_ver()[0] == "glibc":  # as runs/hardware.py does for our runs
        ctypes.CDLL(None).mallopt(-1, -1)
        ctypes.CDLL(None).mallopt(-4, 0)
    job = json.loads(Path(job_file).read_text())
    learner, rate, tried = search(job)
    loader, started = learner.dls.test_dl(pd.DataFrame({"file": job["scored"]})), time.perf_counter()
    result = {"probabilities": learner.get_preds(dl=loader)[0].tolist(), "train_seconds": learner.seconds}
    result |= {"predict_seconds": time.perf_counter() - started, "note": f"learning rate {rate}, of {tried}"}
    Path(output).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
