"""From pictures to predictions with a checkpoint, which is the only file needed."""

import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from os import PathLike, fspath
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .data.inputs import Input, expand
from .data.pictures.prepare import Prepared, in_parallel, prepare
from .errors import InputError, require
from .model.familiarity import similarity
from .module import Classifier
from .nets import kernels
from .nets.head import NOT_FOUND, recording
from .runs import accelerators, hardware
from .storage import checkpoint
from .storage.run_folder import find_checkpoint

_ONE_AT_A_TIME = threading.Lock()  # a hook on the net would also see another thread's images


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None unless the input was a path
    label: str | None = None
    probability: float | None = None
    error: str | None = None  # why the file could not be read
    top: tuple[tuple[str, float], ...] = ()  # (label, probability): its own, and then the likeliest
    unfamiliar: bool | None = None  # whether it is unlike the training images; None if the model can't tell
    labels: tuple[str, ...] = ()  # all that are predicted, likeliest first
    probabilities: dict[str, float] = field(default_factory=dict, repr=False, hash=False)  # of every class

    def row(self) -> dict[str, object]:
        row: dict[str, object] = {
            "path": self.path,
            "label": self.label,
            "probability": self.probability,
            "error": self.error,
        }
        for rank, (label, probability) in enumerate(self.top[1:], start=2):
            row |= {f"label_{rank}": label, f"probability_{rank}": probability}
        return row | {"labels": None if self.error else list(self.labels), "unfamiliar": self.unfamiliar}


def load(
    ref: str | PathLike[str], pixel_range: Sequence[float] | None = None, thresholds: Mapping[str, float] | None = None
) -> "Predictor":
    """Open a checkpoint file, a run folder, "best" or "last", ready to `.predict(...)`.

    `pixel_range` is the black and white of files of more than 8 bits, for a model that was trained on none.
    A class in `thresholds` is predicted when its probability reaches that, and never otherwise.
    """
    return Predictor(ref, pixel_range=pixel_range, thresholds=thresholds)


class Predictor(torch.nn.Module):
    """A checkpoint's whole path from pixels to probabilities."""

    def __init__(
        self,
        ref: str | PathLike[str],
        name: str | None = None,
        pixel_range: Sequence[float] | None = None,
        thresholds: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__()
        self.saved = checkpoint.read(find_checkpoint(fspath(ref), name))
        self.saved.take_pixel_range(pixel_range)
        self.saved.take_thresholds(thresholds or {})
        self.spec, self.model = self.saved.spec, Classifier.load_from_checkpoint(self.saved)
        self.classes = self.spec.classes
        self.head = self.model.find_head()  # now, because it takes gradients
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor) -> Tensor:
        """uint8 [batch, height, width, 3] at the training size, to [batch, classes]."""
        size = self.spec.image_size
        if not (isinstance(image, Tensor) and image.dtype == torch.uint8 and image.shape[1:] == (size, size, 3)):
            found = f"{image.dtype} {list(image.shape)}" if isinstance(image, Tensor) else type(image).__name__
            raise InputError(
                f"Calling a predictor takes a uint8 tensor [batch, {size}, {size}, 3], not {found}. "
                "Its .predict() takes files, and images of any size."
            )
        return self.model.probabilities(self.model.mean_logits(self.spec.normalise(image)))

    def outputs(self, image: Tensor) -> dict[str, Tensor]:
        """`probabilities`, `unfamiliar` if the model can tell, and `predicted`. `export` writes these."""
        reference = self.model.familiar if self.head.layers else None
        with _ONE_AT_A_TIME, ExitStack() as stack:
            features = stack.enter_context(recording(self.head.layers[0])) if reference else []
            outputs = {"probabilities": self(image)}
        if reference:
            outputs["unfamiliar"] = similarity(features[0], reference["means"]) < reference["threshold"]
        return outputs | {"predicted": self.model.task.predicted(outputs["probabilities"], self.model.thresholds)}

    def predict(self, inputs: Input | Iterable[Input], top_k: int = 1) -> list[Prediction]:
        """One Prediction for each picture: a path, a PIL image, uint8 pixels, bytes, an open file, or in a folder."""
        return list(self.stream(inputs, top_k))

    def stream(self, inputs: Input | Iterable[Input], top_k: int = 1) -> Iterator[Prediction]:
        require(top_k >= 1, f"--top_k must be 1 or more, not {top_k}.")
        for paths, images, pixels in self.batches(inputs):
            outputs = {name: values.cpu() for name, values in self.outputs(pixels).items()}
            ranks = self.model.task.rank(outputs["probabilities"], outputs["predicted"])[:, :top_k].tolist()
            flags = outputs["unfamiliar"].tolist() if "unfamiliar" in outputs else [None] * len(paths)
            rows = zip(outputs["probabilities"].numpy(), outputs["predicted"].numpy(), ranks, flags, strict=True)
            for path, image, row in zip(paths, images, rows, strict=True):
                yield Prediction(path, error=image.error) if image.error else self.answer(path, *row)

    def answer(
        self, path: str | None, values: np.ndarray, predicted: np.ndarray, ranks: list[int], unfamiliar: bool | None
    ) -> Prediction:
        probabilities = dict(zip(self.classes, values.tolist(), strict=True))
        top = tuple((self.classes[label], float(values[label])) for label in ranks)
        labels = tuple(self.classes[label] for label in sorted(predicted.nonzero()[0], key=lambda one: -values[one]))
        return Prediction(path, *top[0], top=top, unfamiliar=unfamiliar, labels=labels, probabilities=probabilities)

    def columns(self, top_k: int) -> list[str]:
        """Those of `predict`'s files, and of `serve`'s answers."""
        ranks = range(2, min(top_k, len(self.classes)) + 1)
        others = [f"{name}_{rank}" for rank in ranks for name in ("label", "probability")]
        return ["path", "label", "probability", "error", *others, *self.model.task.columns, "unfamiliar"]

    def row(self, prediction: Prediction, top_k: int) -> dict[str, object]:
        values = prediction.row()
        return {column: values.get(column) for column in self.columns(top_k)}

    def embed(self, inputs: Input | Iterable[Input]) -> Tensor:
        """The features that the head is given for each picture, [pictures, features], on the CPU."""
        no_features = f"There are no embeddings for {self.model.hparams.net}. {NOT_FOUND}"
        require(self.head.layers, no_features)
        parts = []
        for paths, images, pixels in self.batches(inputs):
            for path, image in zip(paths, images, strict=True):
                require(not image.error, f"{path or 'An image'} can't be read: {image.error}")
            with _ONE_AT_A_TIME, recording(self.head.layers[0]) as features:
                self.model.evaluate(self.spec.normalise(pixels), tta=False)
            require(features, no_features)
            parts.append(features[0].cpu())
        require(parts, "There are no images to embed.")
        return torch.cat(parts)

    def batches(self, inputs: Input | Iterable[Input]) -> Iterator[tuple[list[str | None], list[Prepared], Tensor]]:
        """(the paths, the outcomes of decoding, the pixels that `forward` takes)."""
        sources = expand(inputs, deep=self.spec.pixel_range is not None)
        while batch := list(islice(sources, self.spec.eval_batch_size)):
            images = list(in_parallel(partial(prepare, decoding=self.spec.decoding), batch))
            pixels = self.spec.crop(torch.from_numpy(np.stack([image.pixels for image in images])))
            paths = [str(source) if isinstance(source, Path) else None for source in batch]
            for path, image in zip(paths, images, strict=True):
                if image.remark:
                    print(f"In {path or 'an image'}, {image.remark}.", file=sys.stderr)
            yield paths, images, pixels.to(self.model.temperature.device)

    def on_best_device(self, name: str = "auto") -> "Predictor":
        """Move to the best device, or to the one that is named. This also sets the process up for many batches."""
        hardware.use_true_fp32()
        hardware.reuse_freed_memory()
        self.model.to(device := accelerators.best_device(name))
        kernels.suit_device(self.model.net, device)
        return self
