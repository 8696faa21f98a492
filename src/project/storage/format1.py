"""The rules by which a run of format 1 goes on reading its files, and a sweep of format 1 starts new trials.

A spec whose `format` is 1 selects these rules. Such a run keeps its classes, its pixels, and the digests that its
hold-out and its fingerprint come from. Only identical pictures count as copies in it.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..spec import Spec
from .migrations import FORMAT_1_MODEL

SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def as_shown(image: Image.Image) -> Image.Image:
    """Decoded at full size, with every deep file taken as 16 bits and all transparency on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def splits_and_classes(files: list[Path], folder: Path) -> list[tuple[str, str]] | None:
    """The split and class of each file, or None for a layout that format 1 refused."""
    routes = [[unicodedata.normalize("NFC", part) for part in file.relative_to(folder).parent.parts] for file in files]
    only_splits = all(route[0].lower() in SPLIT_NAMES for route in routes if route)
    depths_in_train = [len(route) for route in routes if route and route[0].lower() == "train"]
    if not only_splits and min(depths_in_train, default=0) <= 1:
        return [("train", route[0]) for route in routes] if all(routes) else None
    if only_splits and all(len(route) > 1 for route in routes):
        return [(SPLIT_NAMES[route[0].lower()], route[1]) for route in routes]
    return None


def hold_out(images: list[tuple[int, str]], fraction: float) -> np.ndarray:
    """A mask of the pictures with the lowest digests in each class. `images` has each one's (label, digest)."""
    by_class, held = defaultdict(set), set[str]()
    for label, picture in images:
        by_class[label].add(picture)
    for pictures in by_class.values():
        held.update(sorted(pictures)[: min(max(round(fraction * len(pictures)), 1), len(pictures) - 1)])
    return np.array([picture in held for _, picture in images])


def settings_of_later_trial(first_model: Mapping[str, object], swept: Mapping[str, object]) -> dict[str, object]:
    """What to put on top of the config.yaml of a sweep's first trial. None undoes a value that followed another."""
    settings: dict[str, object] = {f"model.{name}": value for name, value in FORMAT_1_MODEL.items()}
    settings["data.resize"] = "crop"
    if "model.optimizer" in swept and not first_model["freeze_batchnorm"]:  # from scratch, each has its own default
        settings["model.lr"] = None
    return settings | dict.fromkeys(["data.image_size", "data.mean", "data.std"] if "model.net" in swept else [])


def spec_of_later_trial(
    first: Spec, image_size: int | None, mean: list[float] | None, std: list[float] | None, flip: bool
) -> Spec:
    """A later trial gets the pixels and the hold-out of the sweep's first. The other arguments are its --data."""
    size = image_size or first.image_size
    stored = size if first.stored_size == first.image_size else round(size * 8 / 7)
    return replace(
        first,
        image_size=size,
        stored_size=stored,
        flip=flip,
        mean=tuple(mean or first.mean),
        std=tuple(std or first.std),
    )
