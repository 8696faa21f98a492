"""A model's record of the pictures that it trained on. It holds digests and sketches: no pixels, and no names.

The record is a dictionary of tensors, as a checkpoint stores it:
    trained   the digest of each picture
    sketches  of those that came from files, to know their copies by; `classes` has a digest of each one's label
    cleared   a digest of the picture and label of each image that the run itself examined and kept for scoring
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
    record: TrainedImages | None, train: Split, splits: dict[str, Split], classes: Sequence[str]
) -> TrainedImages:
    """The record after training on `train`, which is one of a run's `splits`."""
    record = dict(record or {"trained": _numbers([])})
    new = train.select(~torch.isin(_numbers(train.digests), record["trained"]))
    record["trained"] = torch.cat([record["trained"], _numbers(new.digests)])
    scored = [_with_labels(split, classes) for name, split in splits.items() if name != "train"]
    record["cleared"] = torch.cat([_numbers([]), *scored])
    if new.thumbnails is not None and len(new):
        fields = _sketches(new)._asdict() | {"classes": _class_numbers(new, classes)}
        before = record.get("sketches", {name: value[:0] for name, value in fields.items()})
        record["sketches"] = {name: torch.cat([before[name], value]) for name, value in fields.items()}
    return record


def was_trained_on(record: TrainedImages | None, split: Split, classes: Sequence[str]) -> Tensor:
    """For each image, whether the record has it, or a copy of it with the same label."""
    if not record or not len(split):
        return torch.zeros(len(split), dtype=torch.bool)
    found = torch.isin(_numbers(split.digests), record["trained"])
    if split.thumbnails is not None and "sketches" in record:
        fields = dict(record["sketches"])
        their_classes = fields.pop("classes")
        ours, theirs = likeness.near(_sketches(split), Sketches(**fields), slack=1)
        found[ours[_class_numbers(split, classes)[ours] == their_classes[theirs]]] = True
    return found & ~torch.isin(_with_labels(split, classes), record["cleared"])


def same(one: TrainedImages | None, other: TrainedImages | None) -> bool:
    return torch.equal(one["trained"], other["trained"]) if one and other else one is other


def _sketches(split: Split) -> Sketches:
    assert split.thumbnails is not None
    return Sketches.of(split.thumbnails, split.rows.numpy())


def _class_numbers(split: Split, classes: Sequence[str]) -> Tensor:
    return _numbers(digest(ascii(name).encode()) for name in classes)[split.labels]


def _with_labels(split: Split, classes: Sequence[str]) -> Tensor:
    return _numbers(split.digests) ^ _class_numbers(split, classes)


def _numbers(digests: Iterable[str]) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytes.fromhex("".join(digests)), "<i8").astype(np.int64))
