"""Classify files with a checkpoint, which is the only file needed."""

import argparse
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .data.cache import prepare
from .data.folder import find_images
from .errors import PROGRAM, require
from .files import replacing, write_csv
from .restore import restore_model
from .runs import checkpoint, hardware
from .runs.folder import find_checkpoint

Input = str | PathLike[str] | Image.Image


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None for a PIL image
    label: str | None = None
    probability: float | None = None
    error: str | None = None  # why the file could not be read
    top: tuple[tuple[str, float], ...] = ()  # (label, probability), likeliest first

    def row(self) -> dict[str, Any]:
        row = {"path": self.path, "label": self.label, "probability": self.probability, "error": self.error}
        for rank, (label, probability) in enumerate(self.top[1:], start=2):
            row |= {f"label_{rank}": label, f"probability_{rank}": probability}
        return row


class Predictor(torch.nn.Module):
    """A checkpoint's whole path from pixels to probabilities. `export` writes this same module."""

    def __init__(self, ref: str | PathLike[str], name: str | None = None) -> None:
        super().__init__()
        self.saved = checkpoint.read(find_checkpoint(str(ref), name))
        self.spec, self.model = self.saved.spec, restore_model(self.saved)
        self.eval()

    def forward(self, image: Tensor) -> Tensor:
        """uint8 [batch, height, width, 3] at the training size, to [batch, classes]."""
        return (self.model(self.spec.normalise(image)) / self.model.temperature).softmax(dim=1)

    def predict(self, inputs: Input | Iterable[Input], top_k: int = 1) -> list[Prediction]:
        """One Prediction for each file, PIL image, or image in a folder."""
        return list(self.stream(inputs, top_k))

    def stream(self, inputs: Input | Iterable[Input], top_k: int = 1) -> Iterator[Prediction]:
        require(top_k >= 1, f"--top_k must be 1 or more, not {top_k}.")
        sources = expand([inputs] if isinstance(inputs, str | PathLike | Image.Image) else inputs)
        while batch := list(islice(sources, self.spec.eval_batch_size)):
            images = list(prepare(batch, self.spec.stored_size))
            pixels = self.spec.crop(torch.from_numpy(np.stack([image.pixels for image in images])))
            with torch.inference_mode():
                best = self(pixels.to(self.model.temperature.device)).sort(descending=True, stable=True)
            ranked = zip(best.indices[:, :top_k].tolist(), best.values[:, :top_k].tolist(), strict=True)
            for source, image, (labels, probabilities) in zip(batch, images, ranked, strict=True):
                path = str(source) if isinstance(source, Path) else None
                top = tuple(zip((self.spec.classes[label] for label in labels), probabilities, strict=True))
                yield (Prediction(path, error=image.error) if image.error else Prediction(path, *top[0], top=top))

    def on_best_device(self) -> "Predictor":
        hardware.use_true_fp32()
        return self.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def expand(inputs: Iterable[Input]) -> Iterator[Path | Image.Image]:
    for source in inputs:
        if isinstance(source, Image.Image):
            yield source.copy()  # loaded now, because threads can't share an open file
        elif (path := Path(source).expanduser()).is_dir():
            yield from find_images(path)[0]
        else:
            yield path


def checkpoint_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"{PROGRAM} {command}", description=description, allow_abbrev=False)
    parser.add_argument("--ckpt_path", required=True, metavar="REF", help="a checkpoint, a run folder, best or last")
    parser.add_argument("--name", help="the run that best or last refers to; by default the newest")
    return parser


def predict(args: list[str]) -> None:
    """Classify image files, and the images in folders."""
    parser = checkpoint_parser("predict", predict.__doc__)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="an image, or a folder to search at any depth")
    parser.add_argument("--top_k", type=int, default=1, metavar="K", help="how many of the likeliest classes to give")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write a .csv or .json file instead of printing")
    options = parser.parse_intermixed_args(args)
    output = options.output and options.output.expanduser()
    require(not output or output.suffix.lower() in (".csv", ".json"), "--output must end in .csv or .json.")
    predictor = Predictor(options.ckpt_path, options.name).on_best_device()
    print(f"Checkpoint: {predictor.saved.path}")
    files = list(expand(options.paths))
    require(files, f"There are no images in {', '.join(options.paths)}.")
    failures: list[Prediction] = []
    results = noting(predictor.stream(files, options.top_k), failures)
    if output:
        write(output, results, min(options.top_k, len(predictor.spec.classes)))
        print(f"Wrote {output}")
    else:
        for result in results:
            guesses = ", ".join(f"{label} {probability:.1%}" for label, probability in result.top)
            print(f"{result.path}: {guesses or 'unreadable'}")
    lines = "".join(f"\n  {failure.path}: {failure.error}" for failure in failures)
    require(not failures, f"{len(failures)} of {len(files)} files could not be read:{lines}")


def noting(results: Iterator[Prediction], failures: list[Prediction]) -> Iterator[Prediction]:
    for result in results:
        if result.error:
            failures.append(result)
        yield result


def write(output: Path, results: Iterator[Prediction], top_k: int) -> None:
    """Row by row, so that memory stays flat."""
    columns = ["path", "label", "probability", "error"]
    columns += [f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("label", "probability")]
    rows = (dict.fromkeys(columns) | result.row() for result in results)
    if output.suffix.lower() == ".csv":
        write_csv(output, columns, rows)
        return
    with replacing(output) as file:
        for number, row in enumerate(rows):
            file.write((",\n" if number else "[\n") + json.dumps(row))
        file.write("\n]\n")
