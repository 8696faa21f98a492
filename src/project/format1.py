"""The migration from format 1: what its checkpoints lack, and the rules that its runs go on by.

A spec whose `format` is 1 selects these rules. Such a run keeps its classes, its pixels, and the digests that its
hold-out and its fingerprint come from. Only identical pictures count as copies in it.
"""

import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

SPEC = {"as_given": True, "resize": "crop", "format": 1}
MODEL = {"fit_head": False, "freeze_mlps": False, "layer_decay": 1.0, "trained_share": 1.0, "train_sizes": None}
DATA = {"resize": "crop", "augment": None, "exclude": None, "max_batch_size": 250} | dict.fromkeys(
    ["pixel_range", "class_folder", "path_column", "label_column", "images"]
)
SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def migrate(contents: dict[str, Any]) -> dict[str, Any]:
    added: dict[str, Any] = {"spec": SPEC, "hyper_parameters": MODEL, "datamodule_hyper_parameters": DATA}
    if "Timer" in contents.get("callbacks", {}) and "EarlyStopping" not in str(list(contents["callbacks"])):
        contents["resume"]["stopped_early_of"] = None  # it only ran out of time
    return contents | {key: values | contents[key] for key, values in added.items()}


def as_shown(image: Image.Image) -> Image.Image:
    """Decoded at full size, with every deep file taken as 16 bits and all transparency on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def place(files: list[Path], folder: Path) -> list[tuple[str, str]] | None:
    """The split and class of each file, or None for a layout that format 1 refused."""
    routes = [[unicodedata.normalize("NFC", part) for part in file.relative_to(folder).parent.parts] for file in files]
    only_splits = all(route[0].lower() in SPLIT_NAMES for route in routes if route)
    depths_in_train = [len(route) for route in routes if route and route[0].lower() == "train"]
    if not only_splits and min(depths_in_train, default=0) <= 1:
        return [("train", route[0]) for route in routes] if all(routes) else None
    if only_splits and all(len(route) > 1 for route in routes):
        return [(SPLIT_NAMES[route[0].lower()], route[1]) for route in routes]
    return None


def settings_of_later_trial(first_model: dict[str, Any], swept: dict[str, Any]) -> dict[str, Any]:
    """What to put on top of the config.yaml of a sweep's first trial. None undoes a value that followed another."""
    settings: dict[str, Any] = {f"model.{name}": value for name, value in MODEL.items()} | {"data.resize": "crop"}
    if "model.optimizer" in swept and not first_model["freeze_batchnorm"]:  # from scratch, each has its usual rate
        settings["model.lr"] = None
    return settings | dict.fromkeys(["data.image_size", "data.mean", "data.std"] if "model.net" in swept else [])


def spec_of_later_trial(first: Any, settings: Any) -> Any:
    """So that a sweep's later trials get the pixels and the hold-out of its first. `settings` are their --data."""
    size = settings.image_size or first.image_size
    stored = size if first.stored_size == first.image_size else round(size * 8 / 7)
    normalisation = {"mean": settings.mean or first.mean, "std": settings.std or first.std}
    return replace(first, image_size=size, stored_size=stored, flip=settings.flip, **normalisation)
