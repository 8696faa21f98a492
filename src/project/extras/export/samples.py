"""The real images that a quantised model is checked on."""

import io
from contextlib import redirect_stdout
from pathlib import Path

import torch
from torch import Tensor

from ...data.inputs import files_at
from ...data.loaded import TITLES
from ...errors import InputError, require
from ...predict import Predictor
from ...runs.scoring import own_data

MOST_IMAGES = 400


def of_its_run(predictor: Predictor) -> tuple[Tensor, str]:
    """(the pixels, what they are). Validation images come first, because a model is surer of those it trained on."""
    try:
        with redirect_stdout(io.StringIO()):
            data, _ = own_data(predictor.saved, "train", {})
    except InputError as error:
        problem = "--quantize is checked on real images, and the run's own can't be read."
        raise InputError(f"{problem} Name a folder of typical pictures with --images.\n{error}") from error
    parts: dict[str, Tensor] = {}
    for name in ("val", "train"):
        if split := data.splits.get(name):
            rows = split.rows[spread(len(split), MOST_IMAGES - sum(map(len, parts.values())))]
            parts[TITLES[name]] = predictor.spec.crop(split.images[rows])
    counts = " and ".join(f"{len(images):,} {name}" for name, images in parts.items() if len(images))
    return torch.cat(list(parts.values())), f"{counts} images"


def in_folder(predictor: Predictor, folder: Path) -> tuple[Tensor, str]:
    files = files_at(folder)
    chosen = [files[index] for index in spread(len(files), MOST_IMAGES)]
    parts = [pixels[[not image.error for image in images]] for _, images, pixels in predictor.batches(chosen)]
    require(count := sum(map(len, parts)), f"There are no readable images in {folder}.")
    unreadable = f" ({len(chosen) - count:,} more can't be read)" * (count < len(chosen))
    return torch.cat(parts), f"{count:,} images in {folder}{unreadable}"


def spread(size: int, most: int) -> Tensor:
    """Indices at even steps, so that every class has its part of a sorted list."""
    return torch.linspace(0, size - 1, min(size, most), dtype=torch.float64).long()
