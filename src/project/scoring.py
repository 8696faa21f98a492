"""A checkpoint's figures on a split of its own data, or on new labelled images."""

from collections.abc import Mapping
from typing import Any

from .checkpoint import Saved
from .config.plan import Plan
from .data.datamodule import ImageData
from .errors import require
from .module import Classifier
from .runs.trainer import build_trainer


def score(plan: Plan, split: str) -> tuple[Mapping[str, float], str]:
    """(the figures, the split that they are for)."""
    assert plan.saved
    model = Classifier.load_from_checkpoint(plan.saved)
    data, split = data_to_score(plan.saved, split, plan.config.data.as_dict())
    trainer = build_trainer(plan.trainer_arguments())
    results = (trainer.test if split == "test" else trainer.validate)(model, datamodule=data, verbose=False)
    require(results, f"--trainer.limit_{split}_batches 0 leaves nothing to score.")
    return results[0], split


def data_to_score(saved: Saved, split: str, settings: dict[str, Any]) -> tuple[ImageData, str]:
    """Data to score a checkpoint on, and its split: the one asked for, or val where there is no test."""
    data = ImageData(**settings)
    data.load(saved.spec)
    if data.fingerprint != saved.contents.get("data_fingerprint"):
        if data.hparams.source == saved.data.get("source"):
            data.source.say("These images have changed since training, so the figures may differ.")
        elif list(data.source.splits) == ["train"]:  # a new folder of classes: all of it is there to be scored
            data.splits = {split: data.source.matched(saved.spec.classes)["train"]}
    if split == "test" and split not in data.splits:
        data.source.say("There is no test split, so these are validation figures.")
        split = "val"
    require(split in data.splits, f"{data.hparams.source} has no validation images, and none were held out.")
    return data, split
