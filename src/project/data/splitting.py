"""From a source's splits to those of a run, in which no picture is both trained on and scored."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import some
from ..spec import Spec
from ..storage import format1
from . import exclusion, holding_out
from .groups import Copies, Links, find_copies
from .loaded import TITLES, LoadedData
from .options import ALL_FOLDS, SourceOptions
from .source import NO_GROUP, Source, Split
from .trained_images import TrainedImages, was_scored, was_trained_on, was_training

SCORED = ("val", "test")
MANY = 1 / 3  # of a split. Chance gives fewer of its images a relative in training.


def split_source(
    source: Source,
    spec: Spec,
    options: SourceOptions,
    trained: TrainedImages | None,
    split_like: TrainedImages | None = None,
) -> LoadedData:
    """`trained` is the model's record so far. The split that `split_like` records is kept, if it is of this data."""
    fingerprint = source.fingerprint()
    split_of = [fingerprint, options.val_fraction, options.folds, options.fold]
    recorded = split_like if split_like and split_like["split_of"] == split_of else None
    splitter = Splitter(source, spec, options, trained, recorded)
    splits = splitter.splits
    to_predict = splits.get("test") or Split.joined(list(splits.values()))
    if options.folds and splits.keys() >= {"train", "val"}:
        splits["train"] = Split.joined([splits["train"], splits.pop("val")])
        splitter.notes.append("The folds include the source's validation split.")
    if "train" in splits and not splitter.keeps_splits:
        splitter.drop_scored_from_training()
    is_its_record, own_scored = split_like is not None and split_like is trained, [n for n in SCORED if n in splits]
    wants_validation = options.fold != ALL_FOLDS if options.folds else options.val_fraction > 0
    if splits.get("train") and "val" not in splits and wants_validation:
        splitter.hold_out()

    excluded = None
    if options.exclude and splits.get("train"):  # last, so that it changes no validation image
        excluded, notes = exclusion.drop_excluded(splits, None if recorded else splitter.copies, spec, options)
        splitter.notes += notes
    if recorded and is_its_record and "train" in splits:
        splits["train"] = splits["train"].select(was_training(recorded, splits["train"], spec.classes))
    splitter.group_scored(own_scored, trains=not is_its_record)
    kept = {name: splits[name] for name in TITLES if splits.get(name)}
    return LoadedData(
        spec=spec,
        source=source,
        fingerprint=fingerprint,
        split_of=split_of,
        splits=kept,
        unrelated=splitter.unrelated,
        divided=splitter.divided,
        to_predict=to_predict,
        emptied=splits.keys() - kept.keys(),
        notes=splitter.notes,
        excluded=excluded,
    )


class Splitter:
    """The steps of splitting. Each changes `splits`, and adds to `notes`. A recorded split overrules every rule."""

    def __init__(
        self,
        source: Source,
        spec: Spec,
        options: SourceOptions,
        trained: TrainedImages | None,
        recorded: TrainedImages | None,
    ) -> None:
        self.spec, self.options, self.trained, self.recorded = spec, options, trained, recorded
        self.splits = source.splits_for(spec, Path(options.root))
        self.keeps_splits = source.keep_splits or spec.format == 1
        self.finds_groups = options.find_groups and not self.keeps_splits
        self.copies = find_copies(list(self.splits.values()), exact_only=self.keeps_splits)
        self.notes = [*source.notes, *(describe_overlaps(self.splits, self.copies) if source.decoding else [])]
        self.unrelated: dict[str, Split] = {}
        self.divided: Split | None = None

    def drop_scored_from_training(self) -> None:
        train, classes = self.splits["train"], self.spec.classes
        scored = [self.splits[name] for name in SCORED if name in self.splits]
        originals = {image for split in scored for image in self.copies.of(split)}
        repeats = np.array([image in originals for image in self.copies.of(train)])
        if self.recorded:
            identical = {image for split in scored for image in split.contents()}
            repeats &= ~(was_training(self.recorded, train, classes) | was_scored(self.recorded, train, classes))
            repeats |= [image in identical for image in train.contents()]
        if repeats.any():
            self.splits["train"], items = train.select(~repeats), sorted(train.select(repeats).items)
            self.notes.append(f"Left out of training {len(items):,} image(s) that val or test has too: {some(items)}")

    def group_scored(self, names: list[str], trains: bool) -> None:
        """Group the source's own val and test, with the training images if the model `trains` on them or did."""
        parts = [self.splits[name] for name in names]
        if not parts:
            return
        train = self.splits.get("train", parts[0].select(slice(0)))
        if train.thumbnails is None:  # nothing can link the splits of a source in memory
            train = train.select(slice(0))
        elif not trains and self.trained:
            train = train.select(was_training(self.trained, train, self.spec.classes))
        parts += [train] * bool(train)
        groups = Links(Split.joined(parts), self.copies, self.finds_groups).groups
        *of_scored, of_train = np.split(groups, np.cumsum([len(self.splits[name]) for name in names]))
        for name, split, own in zip(names, parts, of_scored, strict=False):
            if shared := int(np.isin(split.groups, train.groups[train.groups != NO_GROUP]).sum()):
                images = f"{shared:,} of the {len(split):,} {TITLES[name]} images"
                self.notes.append(f"{images} share a given group with training.")
            self.splits[name] = replace(split, groups=own)
            self.drop_trained(name)
            self.find_unrelated(name, of_train, always=bool(shared))

    def hold_out(self) -> None:
        pool, options = self.splits["train"], self.options
        links = Links(pool, self.copies, self.finds_groups)
        groups, self.divided = links.groups, replace(pool, groups=links.groups)
        if self.recorded:
            held = was_scored(self.recorded, pool, self.spec.classes)
            if self.keeps_splits:  # then a picture of the test split may have been trained on
                held &= ~was_training(self.recorded, pool, self.spec.classes)
        elif self.spec.format == 1:
            held = format1.hold_out(pool.contents(), options.val_fraction)
        elif options.folds:
            folds, groups = holding_out.assign_folds(links, options.folds)
            held = folds == options.fold
        else:
            held, groups = holding_out.hold_out(links, options.val_fraction)
        self.notes += [] if self.recorded else links.describe(groups)
        if not held.any():
            return
        # The whole of a trained image's group stays out of the score, and can still be trained on.
        self.splits["val"] = replace(pool, groups=groups).select(held)
        self.drop_trained("val")
        scored = set(self.splits["val"].contents())
        held = np.array([image in scored for image in pool.contents()])
        self.splits |= {"train": self.divided.select(~held), "val": self.divided.select(held)}
        self.find_unrelated("val", links.groups[~held], always=False)

    def drop_trained(self, name: str) -> None:
        split, classes = self.splits[name], self.spec.classes
        if self.recorded:
            is_trained = is_related = ~was_scored(self.recorded, split, classes)
        else:
            is_trained = was_trained_on(self.trained, split, classes)
            is_related = np.isin(split.groups, split.groups[is_trained])
        self.splits[name] = split.select(~is_related)
        if count := int(is_related.sum()):
            others = f", or on another of their group ({count - is_trained.sum():,})" * bool(count > is_trained.sum())
            images = f"{count:,} of the {len(split):,} {TITLES[name]} images"
            self.notes.append(f"Left out {images}: the model has trained on them{others}.")

    def find_unrelated(self, name: str, training_groups: np.ndarray, always: bool) -> None:
        """Keep a split's images with no relative in training for a second figure, if many have one."""
        split = self.splits[name]
        is_related = np.isin(split.groups, training_groups)
        if (count := int(is_related.sum())) >= (1 if always else max(MANY * len(split), 3)):
            self.unrelated[name] = split.select(~is_related)
            self.notes.append(f"{count:,} of the {len(split):,} {TITLES[name]} images have relatives in training.")


def describe_overlaps(splits: dict[str, Split], copies: Copies) -> list[str]:
    homes = Counter(picture for split in splits.values() for picture in {picture for _, picture in copies.of(split)})
    notes = [f"Images that occur in more than one split: {sum(count > 1 for count in homes.values())}"]
    if pairs := [f"{first} and {second}" for first, second in copies.disputed]:
        notes.append(f"Kept {len(pairs):,} pair(s) that look like one picture but have two labels: {some(pairs, 3)}")
    return notes
