"""From a source's splits to those of a run, in which no picture is both trained on and scored."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..errors import InputError, some
from ..spec import Spec
from . import exclusion, seen
from .copies import Copies, find_copies
from .pictures.prepare import digest
from .source import Source, Split

TITLES = {"val": "validation", "test": "test"}
MOST_CLASSES_SHOWN = 100


@dataclass
class Division:
    splits: dict[str, Split]  # those of train, val and test that have images
    emptied: set[str]  # those that had some, until they were left out
    notes: list[str]
    excluded: str | None  # a digest of what --data.exclude left out

    def describe(self, classes: tuple[str, ...], by_class: bool) -> str:
        splits = self.splits
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
        lines = [f"{sizes or 'no images'}; {len(classes):,} classes"]
        counts = {name: torch.bincount(split.labels, minlength=len(classes)).tolist() for name, split in splits.items()}
        if by_class and splits and len(classes) <= MOST_CLASSES_SHOWN:
            rows = [(*splits, "class"), *zip(*counts.values(), classes, strict=True)]
            lines += ["".join(f"{cell:>7}" for cell in cells) + f"  {name}" for *cells, name in rows]
        if "val" in counts and (absent := [name for name, n in zip(classes, counts["val"], strict=True) if not n]):
            lines.append(f"Classes with no validation image: {some(absent, 20)}")
        return "\n".join([*lines, *self.notes])

    def explain_absence(self, name: str) -> NoReturn:
        if name == "train":
            reason = "val and test have every training picture too. Remove them, and a part of train is held out."
            raise InputError(
                f"There are no training images: {reason}" if name in self.emptied else "There are no training images."
            )
        if name in self.emptied:
            raise InputError(f"The model has trained on all the {TITLES[name]} images, so none is left to score.")
        raise InputError(
            f"The data has no {TITLES[name]} split" + (", and none was held out." if name == "val" else ".")
        )

    def facts(self, val_batches: float) -> dict[str, Any]:
        """For summary.json."""
        val = self.splits.get("val")
        scored = val and (val.contents(), val_batches)
        guesses = {name: guessing(self.splits[name]) for name in ("val", "test", "train") if name in self.splits}
        return {"validation_fingerprint": digest(ascii(scored).encode()), "guessing": guesses}


def divide(source: Source, spec: Spec, settings: Any, record: seen.Record | None) -> Division:
    """`settings` are ImageData's, and `record` has what the model has trained on so far."""
    splits = source.matched(spec.classes)
    splits = {name: split.stored_as(spec.decoding, Path(settings.root)) for name, split in splits.items()}
    copies = find_copies(list(splits.values()), exact_only=spec.format == 1 or source.keep_splits)
    notes = [*source.notes, *(overlaps(splits, copies) if source.decoding else [])]
    if "train" in splits and not source.keep_splits and spec.format > 1:
        notes += drop_repeats_from_training(splits, copies, spec)
    whole = splits["train"] if "train" in splits and "val" not in splits and settings.val_fraction else None
    if whole and (held := hold_out(copies.of(whole), settings.val_fraction)).any():
        splits["val"] = whole.select(held)
    for name, title in TITLES.items():
        if name in splits:
            trained = with_their_copies(
                seen.was_trained_on(record, splits[name], spec.classes), copies.of(splits[name])
            )
            splits[name] = splits[name].select(~trained)
            if count := int(trained.sum()):
                notes.append(
                    f"Left out {count:,} of the {len(trained):,} {title} images: the model has trained on them."
                )
    if whole and "val" in splits:  # what can't be scored can still be trained on
        scored = set(splits["val"].contents())
        splits["train"] = whole.select(torch.tensor([image not in scored for image in whole.contents()]))
    excluded = None
    if settings.exclude and splits.get("train"):  # last, so that it changes no validation image
        mask, remarks = exclusion.excluded(splits, settings)
        excluded, notes = digest(ascii(splits["train"].select(mask).contents()).encode()), notes + remarks
        splits["train"] = splits["train"].select(~mask)
    kept = {name: splits[name] for name in ("train", "val", "test") if splits.get(name)}
    return Division(kept, splits.keys() - kept.keys(), notes, excluded)


def hold_out(images: list[tuple[int, str]], fraction: float) -> Tensor:
    """A mask of about `fraction` of each class: the pictures with the lowest digests.

    So no seed or name changes it, and a picture that comes or goes moves at most one other.
    """
    by_class = defaultdict(set)
    for label, picture in images:
        by_class[label].add(picture)
    held: set[str] = set()
    for pictures in by_class.values():
        count = min(max(round(fraction * len(pictures)), 1), len(pictures) - 1)
        held.update(sorted(pictures)[:count])
    return torch.tensor([picture in held for _, picture in images])


def with_their_copies(mask: Tensor, images: list[tuple[int, str]]) -> Tensor:
    marked = {image for image, is_marked in zip(images, mask.tolist(), strict=True) if is_marked}
    return torch.tensor([image in marked for image in images])


def drop_repeats_from_training(splits: dict[str, Split], copies: Copies, spec: Spec) -> list[str]:
    train = splits["train"]
    scored = {image for name in TITLES.keys() & splits.keys() for image in copies.of(splits[name])}
    repeats = torch.tensor([image in scored for image in copies.of(train)])
    if not repeats.any():
        return []
    splits["train"], items = train.select(~repeats), sorted(train.select(repeats).items)
    notes = [f"Left out of training {len(items):,} image(s) that val or test has too: {some(items)}"]
    if lost := sorted(set(train.labels.tolist()) - set(splits["train"].labels.tolist())):
        notes.append(f"That leaves no training image of: {some([spec.classes[label] for label in lost], 20)}")
    return notes


def overlaps(splits: dict[str, Split], copies: Copies) -> list[str]:
    homes = Counter(picture for split in splits.values() for picture in {picture for _, picture in copies.of(split)})
    notes = [f"Images that occur in more than one split: {sum(count > 1 for count in homes.values())}"]
    if pairs := [f"{first} and {second}" for first, second in copies.disputed]:
        notes.append(f"Kept {len(pairs):,} pair(s) that look like one picture but have two labels: {some(pairs, 3)}")
    return notes


def guessing(split: Split) -> dict[str, float]:
    """What always guessing the largest class would score."""
    counts = split.labels.unique(return_counts=True)[1]
    return {"acc": counts.max().item() / len(split), "balanced_acc": 1 / len(counts)}


def some_of_each_class(labels: Tensor, total: int) -> Tensor:
    """A mask of about `total` images, with the classes in their proportions and two of each at least."""
    shares = (torch.bincount(labels) * (total / len(labels))).clamp(min=2).tolist()
    taken, mask = Counter[int](), []
    for label in labels.tolist():
        taken[label] += 1
        mask.append(taken[label] <= shares[label])
    return torch.tensor(mask)
