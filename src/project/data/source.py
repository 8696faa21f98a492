"""What every data source returns: labelled uint8 images, in splits."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ..errors import require
from ..spec import IMAGENET_MEAN, IMAGENET_STD

LAYOUT = """
Expected one folder for each of two or more classes:
    PATH/cats/a.jpg   or   PATH/train/cats/a.jpg   PATH/val/cats/c.jpg   PATH/test/cats/e.jpg
    PATH/dogs/b.jpg        PATH/train/dogs/b.jpg   (val and test are optional)"""


@dataclass(frozen=True)
class Split:
    """Some rows of an array that may be in memory, on a GPU or memory-mapped. Splits can share the array."""

    images: Tensor  # uint8 [rows, height, width, 3]
    rows: Tensor
    labels: Tensor  # one for each of `rows`
    items: Sequence[str]  # a name for each row of `images`
    digests: Sequence[str]  # for each row of `images`: equal for identical pictures, whatever their stored size

    @classmethod
    def of(cls, name: str, images: np.ndarray, labels: Sequence[int] | np.ndarray) -> "Split":
        """All the rows of an array in memory."""
        images = np.ascontiguousarray(images)
        items = [f"{name}/{row}" for row in range(len(images))]
        digests = [digest(image.data) for image in images]
        return cls(torch.from_numpy(images), torch.arange(len(images)), torch.tensor(labels).long(), items, digests)

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, which: Tensor | slice) -> "Split":
        return replace(self, rows=self.rows[which], labels=self.labels[which])

    def contents(self) -> list[tuple[int, str]]:
        """The label and digest of each image."""
        return list(zip(self.labels.tolist(), (self.digests[row] for row in self.rows.tolist()), strict=True))

    def hold_out(self, fraction: float) -> tuple["Split", "Split"]:
        """(the rest, about `fraction` of each class). It goes by the pictures, so no seed or name changes it."""
        contents = self.contents()
        by_class: dict[int, set[str]] = {}
        for label, picture in contents:
            by_class.setdefault(label, set()).add(picture)
        held: set[str] = set()
        for pictures in by_class.values():
            count = min(max(round(fraction * len(pictures)), 1), len(pictures) - 1)
            held.update(sorted(pictures)[:count])
        mask = torch.tensor([picture in held for _, picture in contents])
        return self.select(~mask), self.select(mask)


@dataclass
class Source:
    classes: tuple[str, ...]
    splits: dict[str, Split]  # any of train, val and test
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    notes: list[str] = field(default_factory=list)  # shown when a command starts
    skipped: list[str] = field(default_factory=list)  # unreadable files that were left out

    def say(self, note: str) -> None:
        """A note that comes after the source has been described."""
        self.notes.append(note)
        print(note)

    def trained_classes(self) -> tuple[str, ...]:
        require("train" in self.splits, f"There are no training images.{LAYOUT}")
        classes = tuple(self.classes[label] for label in self.splits["train"].labels.unique().tolist())
        require(len(classes) > 1, f"There is only one class to train on: {classes[0]}.{LAYOUT}")
        return classes

    def matched(self, classes: tuple[str, ...]) -> dict[str, Split]:
        """The splits, labelled by each class's place in `classes`. Names decide, never positions."""
        unknown = ", ".join(name for name in self.classes if name not in classes)
        require(not unknown, f"Training never saw these classes: {unknown}. It saw: {', '.join(classes)}.")
        places = torch.tensor([classes.index(name) for name in self.classes])
        return {name: replace(split, labels=places[split.labels]) for name, split in self.splits.items()}

    def fingerprint(self) -> str:
        """Changes when a picture, a label or a split does, and not when files are moved or renamed."""
        contents = {name: split.contents() for name, split in sorted(self.splits.items())}
        return digest(ascii((self.classes, contents)).encode())


def describe(source: Source, splits: dict[str, Split], classes: tuple[str, ...], by_class: bool) -> str:
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
    lines = [f"{sizes}; {len(classes)} classes", *source.notes]
    if by_class:
        counts = [torch.bincount(split.labels, minlength=len(classes)).tolist() for split in splits.values()]
        rows = [(*splits, "class"), *zip(*counts, classes, strict=True)]
        lines += ["".join(f"{cell:>7}" for cell in cells) + f"  {name}" for *cells, name in rows]
        homes = Counter(picture for split in splits.values() for picture in {p for _, p in split.contents()})
        lines.append(f"Images that occur in more than one split: {sum(count > 1 for count in homes.values())}")
    return "\n".join(lines)


def digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
