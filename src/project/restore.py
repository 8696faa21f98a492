"""The model and the data of a checkpoint, built again."""

from typing import Any

from .data.datamodule import ImageData
from .errors import InputError, require
from .module import Classifier
from .runs.checkpoint import Saved


def restore_model(saved: Saved, **changes: Any) -> Classifier:
    try:
        model = Classifier(saved.spec, **(saved.model | changes))
        model.load_state_dict(saved.contents["state_dict"])
    except (TypeError, KeyError, RuntimeError) as error:
        raise InputError(f"{saved.path} doesn't fit this code's model, which may have been edited: {error}") from error
    return model


def restore_split(saved: Saved, split: str, settings: dict[str, Any]) -> tuple[ImageData, str]:
    """Data to score a checkpoint on, and its split: the one asked for, or val where there is no test."""
    data = ImageData(**settings)
    data.load(saved.spec)
    if data.fingerprint != saved.contents["data_fingerprint"]:
        if data.hparams.source == saved.data["source"]:
            data.source.notes.append("These images have changed since training, so the figures may differ.")
        elif list(data.source.splits) == ["train"]:  # a new folder of classes: all of it is there to be scored
            data.splits = {split: data.source.matched(saved.spec.classes)["train"]}
    if split == "test" and split not in data.splits:
        data.source.notes.append("There is no test split, so these are validation figures.")
        split = "val"
    require(split in data.splits, f"{data.hparams.source} has no validation images, and none were held out.")
    return data, split
