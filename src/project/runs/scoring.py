"""A checkpoint's metrics on a split of its own data, or on new labelled images."""

from collections.abc import Mapping
from pathlib import Path

import lightning as L
import torch

from ..checks import Options
from ..data import loading
from ..data.batches import EvalBatches
from ..data.datamodule import ImageData
from ..data.options import SourceOptions
from ..data.sources import cifar10
from ..errors import require
from ..logs.metrics import finite, named_for_files
from ..model.base import BaseClassifier
from ..module import Classifier
from ..scores import Scores
from ..storage.checkpoint import Checkpoint
from ..storage.run_folder import Results
from . import failures, hardware


def score(saved: Checkpoint, split: str, data_options: Options, trainer: L.Trainer) -> tuple[Results, str]:
    """(the results, the split that they are for)."""
    data, split = data_to_score(saved, split, data_options)  # first, for it may recover the checkpoint's record
    model = Classifier.load_from_checkpoint(saved)
    hardware.reuse_freed_memory()
    limit = trainer.limit_test_batches if split == "test" else trainer.limit_val_batches
    require(limit, f"--trainer.limit_{split}_batches 0 leaves nothing to score.")
    trainer.callbacks.append(recalls := Recalls())  # type: ignore[attr-defined]
    with failures.bad_options_as_input_errors():
        results = evaluate(trainer, model, data, split) | about_groups(trainer, model, data, [split])
    return results | {"recalls": recalls.by_class}, split


class Recalls(L.Callback):
    """Keeps (the images found, all the images) of each class. A callback's hook runs before the module resets those."""

    def __init__(self) -> None:
        self.by_class: dict[str, tuple[int, int]] = {}

    def on_validation_epoch_end(self, trainer: L.Trainer, model: BaseClassifier) -> None:
        if isinstance(scores := getattr(model, "eval_scores", None), Scores):
            counts = trainer.strategy.reduce(torch.stack([scores.correct, scores.seen], dim=1), reduce_op="sum")
            self.by_class = dict(zip(model.spec.classes, map(tuple, counts.tolist()), strict=True))

    def on_test_epoch_end(self, trainer: L.Trainer, model: BaseClassifier) -> None:
        self.on_validation_epoch_end(trainer, model)


def data_to_score(saved: Checkpoint, split: str, options: Options) -> tuple[ImageData, str]:
    """Data to score a checkpoint on, and its split: the one asked for, or val where there is no test."""
    data = ImageData(**options)
    loaded, split = loading.load_to_score(SourceOptions.among(data.hparams), saved, split)
    data.serve(loaded, saved.trained_images).split(split)  # raises if nothing is left to score
    return data, split


def own_data(saved: Checkpoint, split: str, moved: Mapping[str, str]) -> tuple[ImageData, str]:
    """The same for a checkpoint's own source, with no download. `moved` has the options that say where it is now."""
    options = {"root": "data", **saved.data_options(moved.get("source")), **moved}
    require("source" in options, f"{saved.path} was trained with other loaders than ImageData's.")
    gone = options["source"] == "cifar10" and not cifar10.is_present(Path(options["root"]).expanduser())
    require(not gone, f"CIFAR-10 is not in {options['root']}. Say where it is with --data.root.")
    return data_to_score(saved, split, options)


def evaluate(trainer: L.Trainer, model: L.LightningModule, data: ImageData, split: str) -> dict[str, float]:
    (logged,) = (trainer.test if split == "test" else trainer.validate)(model, datamodule=data, verbose=False)
    return finite(named_for_files(split, logged))


@torch.no_grad()
def about_groups(trainer: L.Trainer, model: BaseClassifier, data: ImageData, splits: list[str]) -> Results:
    """For each split that was scored whole: its images and groups, and the scores without training's relatives."""
    limits = {"val": trainer.limit_val_batches, "test": trainer.limit_test_batches}
    whole = [name for name in splits if name in data.splits and limits[name] == 1 and isinstance(limits[name], float)]
    others: Results = {}
    for name in whole:
        if (split := data.loaded.unrelated.get(name)) is not None:
            model.to(trainer.strategy.root_device).eval()
            scores = model.task.scores(len(data.spec.classes), sync_on_compute=False)
            for images, labels in EvalBatches.of(split, data.spec, model.device) if split else ():
                logits = model.evaluate(images)
                scores.update(logits.cpu(), labels, model.predicted(logits).cpu())
            values = {key: value.item() for key, value in scores.compute().items()} if split else {}
            others[name] = {"images": len(split)} | finite(values)
    groups = {name: data.splits[name].count_groups() for name in whole}
    return {"images": {name: len(data.splits[name]) for name in whole}, "groups": groups} | (
        {"without_relatives": others} if others else {}
    )
