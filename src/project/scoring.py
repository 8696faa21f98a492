"""A checkpoint's figures on a split of its own data, or on new labelled images."""

from collections.abc import Mapping
from typing import Any

from .checkpoint import Saved
from .config.plan import Plan
from .data import sources
from .data.datamodule import ImageData
from .data.seen import NO_RECORD
from .errors import require
from .module import Classifier
from .runs import hardware
from .runs.trainer import build_trainer


def score(plan: Plan, split: str) -> tuple[Mapping[str, float], str]:
    """(the figures, the split that they are for)."""
    assert plan.saved
    model = Classifier.load_from_checkpoint(plan.saved)
    data, split = data_to_score(plan.saved, split, plan.config.data.as_dict())
    trainer = build_trainer(plan.trainer_arguments())
    hardware.reuse_freed_memory()
    results = (trainer.test if split == "test" else trainer.validate)(model, datamodule=data, verbose=False)
    require(results, f"--trainer.limit_{split}_batches 0 leaves nothing to score.")
    return results[0], split


def data_to_score(saved: Saved, split: str, settings: dict[str, Any]) -> tuple[ImageData, str]:
    """Data to score a checkpoint on, and its split: the one asked for, or val where there is no test."""
    data = ImageData(**settings)
    if split != "train":
        data.hparams.exclude = None  # it changes only the training images, and its file may be gone
    source = sources.load(data.hparams, saved.spec)
    has_changed = source.fingerprint() != saved.contents.get("data_fingerprint")
    if has_changed and data.hparams.source == saved.data.get("source"):
        source.notes.append("These images have changed since training, so the figures may differ.")
    elif (
        has_changed and split != "train" and list(source.splits) == ["train"]
    ):  # new images with no splits: all are there to be scored
        source.splits = {split: source.splits["train"]}
    if has_changed and saved.seen is None:
        source.notes.append(NO_RECORD)
    if split == "test" and split not in source.splits:
        source.notes.append("There is no test split, so these are validation figures.")
        split = "val"
    data.serve(source, saved.spec, saved.seen)
    data.split(split)  # raises if nothing is left to score
    return data, split
