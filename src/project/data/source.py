"""What every data source returns: labelled uint8 images, in splits."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..checks import Options
from ..errors import require, some
from ..spec import IMAGENET_MEAN, IMAGENET_STD, Decoding, Spec
from ..tasks import MultiLabel, SingleLabel
from . import cache
from .pictures.prepare import digest

LAYOUT = """
Expected one folder for each of two or more classes, where val and test are optional:
    PATH/cats/a.jpg   or   PATH/train/cats/a.jpg   PATH/val/cats/c.jpg   PATH/test/cats/e.jpg
    PATH/dogs/b.jpg        PATH/train/dogs/b.jpg
This table always works, given as --data.source. Its paths start from its own folder:
    path,label,split
    images/a.jpg,cat,train
    images/b.jpg,dog,test"""
NO_GROUP = -1


@dataclass(frozen=True)
class Split:
    """Some rows of an array that may be in memory, on a GPU or memory-mapped. Several splits can use one array."""

    images: Tensor  # uint8 [rows, height, width, 3]
    rows: Tensor  # this and the next four have an entry for each of the split's images
    labels: Tensor  # indices of classes, or of `tag_sets` if there are any
    items: np.ndarray  # names, such as files' paths
    digests: np.ndarray  # equal for identical pictures, whatever their stored size
    groups: np.ndarray  # numbers; in a source those that are given or NO_GROUP, and in a run also those that were found
    thumbnails: np.ndarray | None = None  # for each row of `images`, what its copies and relatives are known by
    tag_sets: Tensor | None = None  # bool [labels, tags]: each combination of tags that the source has

    @classmethod
    def of(cls, name: str, images: np.ndarray, labels: Sequence[int] | np.ndarray) -> "Split":
        """All the rows of an array in memory."""
        images = np.ascontiguousarray(images)
        require(
            images.dtype == np.uint8 and images.shape[3:] == (3,) and len(images) == len(labels),
            f"A source gives uint8 [images, height, width, 3] and a label for each, not {images.dtype} {images.shape}.",
        )
        items = np.array([f"{name}/{row}" for row in range(len(images))], dtype=object)
        digests = np.array([digest(image.data) for image in images], dtype=object)
        rows, groups = torch.arange(len(images)), np.full(len(images), NO_GROUP)
        return cls(torch.from_numpy(images), rows, torch.tensor(labels).long(), items, digests, groups)

    @classmethod
    def joined(cls, splits: list["Split"]) -> "Split":
        first = splits[0]
        arrays = (np.concatenate([getattr(s, name) for s in splits]) for name in ("items", "digests", "groups"))
        items, digests, groups = arrays
        together = replace(
            first, labels=torch.cat([s.labels for s in splits]), items=items, digests=digests, groups=groups
        )
        if all(split.images is first.images for split in splits):
            return replace(together, rows=torch.cat([split.rows for split in splits]))
        images = torch.cat([split.images[split.rows] for split in splits])
        return replace(together, images=images, rows=torch.arange(len(images)))

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, which: Tensor | np.ndarray | slice) -> "Split":
        at = which.numpy() if isinstance(which, Tensor) else which
        entries = (self.rows[at], self.labels[at], self.items[at], self.digests[at], self.groups[at])
        return Split(self.images, *entries, self.thumbnails, self.tag_sets)

    def of_first_classes(self, count: int) -> "Split":
        """Without the images of later classes. An image that has a later tag only loses that tag."""
        if self.tag_sets is None:
            return self.select(self.labels < count)
        return replace(self, tag_sets=self.tag_sets[:, :count])

    def pixels(self, index: int) -> np.ndarray:
        return self.images[self.rows[index]].numpy()

    def targets(self, which: Tensor | slice = slice(None)) -> Tensor:
        """What a batch of these images has beside their pixels."""
        return self.labels[which] if self.tag_sets is None else self.tag_sets[self.labels[which]].float()

    def class_counts(self, classes: int) -> Tensor:
        return self.labels.bincount(minlength=classes) if self.tag_sets is None else self.tag_sets[self.labels].sum(0)

    def strata(self) -> list[list[int]]:
        """For each image, its class or its tags. Having no tag counts as one more."""
        if self.tag_sets is None:
            return self.labels[:, None].tolist()
        by_label = [row.nonzero()[0].tolist() or [len(row)] for row in self.tag_sets.numpy()]
        return [by_label[label] for label in self.labels.tolist()]

    def label_names(self, classes: Sequence[str]) -> Sequence[str]:
        """A name for each value of `labels`, which means the same in any source."""
        if self.tag_sets is None:
            return classes
        return ["\n".join(sorted(classes[tag] for tag in row.nonzero()[0])) for row in self.tag_sets.numpy()]

    def count_groups(self) -> int:
        return len(set(self.group_keys()))

    def group_keys(self) -> list[int | str]:
        """An image with no group stands alone."""
        return [
            picture if group == NO_GROUP else group
            for group, picture in zip(self.groups.tolist(), self.digests, strict=True)
        ]

    def order_of_items(self) -> np.ndarray:
        """The indices that sort it by name, with 2.jpg before 10.jpg."""
        keys = [re.sub(r"\d+", lambda number: number[0].zfill(20), item) for item in self.items]
        return np.array(sorted(range(len(self)), key=keys.__getitem__))

    def some_of_each_class(self, total: int) -> "Split":
        """About `total` of the images, with the classes in their proportions and two of each at least."""
        strata, taken, mask = self.strata(), Counter[int](), []
        quotas = (torch.tensor(list(chain(*strata))).bincount() * (total / len(self))).clamp(min=2).tolist()
        for own in strata:
            mask.append(any(taken[stratum] + 1 <= quotas[stratum] for stratum in own))
            taken.update(own * mask[-1])
        return self.select(torch.tensor(mask))

    def contents(self) -> list[tuple[int, str]]:
        """The label and digest of each image."""
        return list(zip(self.labels.tolist(), self.digests, strict=True))

    def stored_as(self, decoding: Decoding, root: Path) -> "Split":
        """The split at a decoding's size. Only a source in memory can have another, and is resized into the cache."""
        if self.images.shape[1:3] == (decoding.size, decoding.size):
            return self
        sources = [self.images[row].numpy() for row in self.rows]
        with cache.opened(root, decoding) as store:
            outcomes = store.get(sources, store.content_digests(sources), None)
            require(not any(outcome.error for outcome in outcomes), "There was not enough memory to resize the images.")
            return replace(self, images=store.images(), rows=torch.tensor([outcome.row for outcome in outcomes]))


@dataclass
class Source:
    classes: tuple[str, ...]
    splits: dict[str, Split]  # any of train, val and test
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    notes: list[str] = field(default_factory=list)  # shown when a command starts
    skipped: list[str] = field(default_factory=list)  # unreadable files that were left out
    image_size: int = 32  # unless --data.image_size says otherwise
    decoding: Decoding | None = None  # what its files were decoded by, if it has any
    may_repeat: bool = False  # whether --data.min_batches applies
    keep_splits: bool = False  # a benchmark keeps its splits even where they overlap, so that results compare
    reading: Options | None = None  # how its folders or tables were understood, as summary.json says it
    choices: Options = field(default_factory=dict)  # the options that select that reading

    @property
    def tag_sets(self) -> Tensor | None:
        return next(iter(self.splits.values())).tag_sets

    @property
    def task(self) -> str:
        return SingleLabel.name if self.tag_sets is None else MultiLabel.name

    def trained_classes(self) -> tuple[str, ...]:
        require("train" in self.splits, f"There are no training images.{LAYOUT}")
        if self.tag_sets is not None:  # training has negative examples of every tag
            return self.classes
        classes = tuple(self.classes[label] for label in self.splits["train"].labels.unique().tolist())
        require(len(classes) > 1, f"There is only one class to train on: {classes[0]}.{LAYOUT}")
        return classes

    def splits_for(self, spec: Spec, root: Path) -> dict[str, Split]:
        """The splits at a spec's size, and labelled by its classes. Names decide, never positions."""
        require(spec.task == self.task, f"The model is {spec.task}, and the data {self.task}. Tags come from a table.")
        classes = spec.classes
        label_of = {name: label for label, name in enumerate(classes)}
        unknown = [name for name in self.classes if name not in label_of]
        require(not unknown, f"Training never saw these classes: {some(unknown, 20)}. It saw: {some(classes, 20)}.")
        labels = torch.tensor([label_of[name] for name in self.classes], dtype=torch.long)
        if (own := self.tag_sets) is None:
            relabelled = {name: replace(split, labels=labels[split.labels]) for name, split in self.splits.items()}
        else:
            tag_sets = own.new_zeros(len(own), len(classes)).index_copy_(1, labels, own)
            relabelled = {name: replace(split, tag_sets=tag_sets) for name, split in self.splits.items()}
        return {name: split.stored_as(spec.decoding, root) for name, split in relabelled.items()}

    def fingerprint(self) -> str:
        """Changes when a picture, a label or a split does, and not when files are moved or renamed."""
        contents = {name: split.contents() for name, split in sorted(self.splits.items())}
        tags = b"" if self.tag_sets is None else self.tag_sets.numpy().tobytes()
        return digest(ascii((self.classes, contents)).encode() + tags)
