"""From a source's splits to those of a run, in which no picture is both trained on and scored."""

from collections import Counter, defaultdict
from itertools import compress
from pathlib import Path

import torch
from torch import Tensor

from ..errors import some
from ..spec import Spec
from . import exclusion
from .copies import Copies, find_copies
from .loaded import TITLES, LoadedData
from .options import SourceOptions
from .source import Source, Split
from .trained_images import TrainedImages, was_trained_on

Splits = dict[str, Split]
SCORED = ("val", "test")


def split_source(source: Source, spec: Spec, options: SourceOptions, trained: TrainedImages | None) -> LoadedData:
    """`trained` is the model's record so far. Each step changes `splits`, and returns its notes."""
    splits = source.splits_for(spec, Path(options.root))
    to_predict = splits.get("test") or Split.joined(list(splits.values()))
    keeps_splits = source.keep_splits or spec.format == 1
    copies = find_copies(list(splits.values()), exact_only=keeps_splits)
    notes = [*source.notes, *(describe_overlaps(splits, copies) if source.decoding else [])]
    if "train" in splits and not keeps_splits:
        notes += drop_scored_from_training(splits, copies, spec)

    holds_out = "train" in splits and "val" not in splits and options.val_fraction > 0
    if holds_out and (held := hold_out(copies.of(splits["train"]), options.val_fraction)).any():
        splits["val"] = splits["train"].select(held)
    notes += drop_trained_from_scoring(splits, copies, spec, trained)
    if holds_out and "val" in splits:  # only now, because what can't be scored can still be trained on
        scored = set(splits["val"].contents())
        splits["train"] = splits["train"].select(torch.tensor([i not in scored for i in splits["train"].contents()]))

    excluded = None
    if options.exclude and splits.get("train"):  # last, so that it changes no validation image
        excluded, exclusion_notes = exclusion.drop_excluded(splits, copies, spec, options)
        notes += exclusion_notes
    kept = {name: splits[name] for name in TITLES if splits.get(name)}
    emptied = splits.keys() - kept.keys()
    return LoadedData(spec, source, source.fingerprint(), kept, to_predict, emptied, notes, excluded)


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


def drop_trained_from_scoring(splits: Splits, copies: Copies, spec: Spec, trained: TrainedImages | None) -> list[str]:
    notes = []
    for name in SCORED:
        if split := splits.get(name):
            originals, is_trained = copies.of(split), was_trained_on(trained, split, spec.classes).tolist()
            trained_originals = set(compress(originals, is_trained))
            splits[name] = split.select(torch.tensor([original not in trained_originals for original in originals]))
            if count := len(split) - len(splits[name]):
                images = f"{count:,} of the {len(split):,} {TITLES[name]} images"
                notes.append(f"Left out {images}: the model has trained on them.")
    return notes


def drop_scored_from_training(splits: Splits, copies: Copies, spec: Spec) -> list[str]:
    train = splits["train"]
    scored = {image for name in splits.keys() & SCORED for image in copies.of(splits[name])}
    repeats = torch.tensor([image in scored for image in copies.of(train)])
    if not repeats.any():
        return []
    splits["train"], items = train.select(~repeats), sorted(train.select(repeats).items)
    notes = [f"Left out of training {len(items):,} image(s) that val or test has too: {some(items)}"]
    if lost := sorted(set(train.labels.tolist()) - set(splits["train"].labels.tolist())):
        notes.append(f"That leaves no training image of: {some([spec.classes[label] for label in lost], 20)}")
    return notes


def describe_overlaps(splits: Splits, copies: Copies) -> list[str]:
    homes = Counter(picture for split in splits.values() for picture in {picture for _, picture in copies.of(split)})
    notes = [f"Images that occur in more than one split: {sum(count > 1 for count in homes.values())}"]
    if pairs := [f"{first} and {second}" for first, second in copies.disputed]:
        notes.append(f"Kept {len(pairs):,} pair(s) that look like one picture but have two labels: {some(pairs, 3)}")
    return notes
