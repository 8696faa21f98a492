"""A model's record of the pictures that it trained on. It holds digests and sketches: no pixels, and no names.

The record is a dictionary of tensors, as a checkpoint stores it:
    trained   the digest of each picture
    sketches  of those that came from files, to know their copies by; `classes` has a digest of each one's label
    cleared   a digest of the picture and label of each image that the run itself examined and kept for scoring
    training  the same of each image that it trained on; a run of format 2 has `trained` here
    split_of  the source's fingerprint, and the options by which those two were its split
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .pictures import likeness
from .pictures.likeness import Sketches
from .pictures.prepare import digest
from .source import Split

TrainedImages = dict[str, Any]  # as described above
NO_RECORD = (
    "This checkpoint has no record of the pictures that it trained on. "
    "If any of them are among those that are scored here, the figures are too high."
)


def extended(
    record: TrainedImages | None, splits: dict[str, Split], split_of: list[object], classes: Sequence[str]
) -> TrainedImages:
    """The record after a run with these splits."""
    scored = [_with_labels(split, classes) for name, split in splits.items() if name != "train"]
    own = {"cleared": torch.cat([_numbers([]), *scored]), "training": _with_labels(splits["train"], classes)}
    return with_pictures(record, splits["train"], classes) | own | {"split_of": split_of}


def with_pictures(record: TrainedImages | None, train: Split, classes: Sequence[str]) -> TrainedImages:
    record = dict(record or {"trained": _numbers([])})
    new = train.select(~torch.isin(_numbers(train.digests), record["trained"]))
    record["trained"] = torch.cat([record["trained"], _numbers(new.digests)])
    if new.thumbnails is not None and len(new):
        fields = _sketches(new)._asdict() | {"classes": _class_numbers(new, classes)}
        before = record.get("sketches", {name: value[:0] for name, value in fields.items()})
        record["sketches"] = {name: torch.cat([before[name], value]) for name, value in fields.items()}
    return record


def was_trained_on(record: TrainedImages | None, split: Split, classes: Sequence[str]) -> np.ndarray:
    """For each image, whether the record has it, or a copy of it with the same label."""
    if not record or not len(split):
        return np.zeros(len(split), bool)
    found = torch.isin(_numbers(split.digests), record["trained"])
    if split.thumbnails is not None and "sketches" in record:
        fields = dict(record["sketches"])
        their_classes = fields.pop("classes")
        ours, theirs = likeness.near(_sketches(split), Sketches(**fields), slack=1)
        found[ours[_class_numbers(split, classes)[ours] == their_classes[theirs]]] = True
    return found.numpy() & ~was_scored(record, split, classes)


def was_scored(record: TrainedImages, split: Split, classes: Sequence[str]) -> np.ndarray:
    """For each image, whether the record's last run had it in val or test."""
    return torch.isin(_with_labels(split, classes), record["cleared"]).numpy()


def was_training(record: TrainedImages, split: Split, classes: Sequence[str]) -> np.ndarray:
    forms = torch.stack([_with_labels(split, classes), _numbers(split.digests)])
    return torch.isin(forms, record["training"]).any(dim=0).numpy()


def same(one: TrainedImages | None, other: TrainedImages | None) -> bool:
    return torch.equal(one["trained"], other["trained"]) if one and other else one is other


def _sketches(split: Split) -> Sketches:
    assert split.thumbnails is not None
    return Sketches.of(split.thumbnails, split.rows.numpy())


def _class_numbers(split: Split, classes: Sequence[str]) -> Tensor:
    return _numbers(digest(ascii(name).encode()) for name in split.label_names(classes))[split.labels]


def _with_labels(split: Split, classes: Sequence[str]) -> Tensor:
    return _numbers(split.digests) ^ _class_numbers(split, classes)


def _numbers(digests: Iterable[str]) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytes.fromhex("".join(digests)), "<i8").astype(np.int64))
