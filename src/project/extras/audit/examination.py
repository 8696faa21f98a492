"""Everything that `audit` finds in a data set."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...data import sources
from ...data.copies import connect, find_copies
from ...data.datamodule import ImageData
from ...data.exclusion import short_names
from ...data.source import Source, Split
from ...data.sources import listing
from . import doubts

TINY, MANY = 64, 2000  # pixels and images, from which a short run is cheaper than pretrained features
SUSPECT_DOUBT = 0.96  # another class is 24 times as likely
BLANK_RANGE = 4  # grey levels


class Examination:
    """Each list and tensor has an entry for every image of every split."""

    def __init__(self, data: ImageData) -> None:
        settings = data.hparams
        source = load_source(settings)
        self.spec = spec = data.new_spec(source)
        splits = source.matched(spec.classes)
        splits = {name: split.stored_as(spec.decoding, Path(settings.root)) for name, split in splits.items()}
        self.notes, self.split_of = source.notes, [name for name, split in splits.items() for _ in range(len(split))]
        self.images = images = joined(list(splits.values()))
        self.items, self.labels = short_names(images, settings), images.labels.tolist()
        copies = find_copies([images])
        originals = copies.of(images)
        self.groups = groups_of(images, originals, copies.disputed)
        if spec.image_size <= TINY:
            self.method = "a short run of a small net"
            print(f"Training a small net briefly on {len(splits['train']):,} images")
            features, logits = doubts.short_run(source, splits["train"], images, spec, settings.root)
        else:
            self.method = "pretrained features, with each image left out in turn"
            print(f"Taking pretrained features of {len(images):,} images")
            features = doubts.pretrained_features(images, spec)
            # One of each set of copies is fitted, or a wrong label could hide behind its twin.
            in_fit = {originals[place]: place for place, split in enumerate(self.split_of) if split == "train"}
            teacher = torch.tensor([in_fit.get(original, -1) for original in originals])
            logits = doubts.left_out_logits(features, images.labels, teacher, len(spec.classes))
        self.verdicts = doubts.judge(features, logits, images.labels)
        self.doubt: list[float] = self.verdicts.doubt.tolist()
        self.by_doubt: list[int] = (self.verdicts.given / self.verdicts.rival).argsort(stable=True).tolist()
        self.blank = [place for place in range(len(images)) if is_blank(self.pixels(place))]

    def pixels(self, place: int) -> np.ndarray:
        return self.images.images[self.images.rows[place]].numpy()

    def row(self, place: int) -> dict[str, Any]:
        return {
            "item": self.items[place],
            "split": self.split_of[place],
            "label": self.spec.classes[self.labels[place]],
            "suggested": self.spec.classes[self.verdicts.suggested[place]],
            "doubt": round(self.doubt[place], 6),
        }

    def typical(self, label: int, count: int = 3) -> list[int]:
        """The images nearest to the middle of a class, those that aren't doubted first."""
        places = (self.images.labels == label).nonzero()[:, 0]
        merit = self.verdicts.typicality[places] + (self.verdicts.suggested[places] == label)
        return places[merit.argsort(descending=True)[:count]].tolist()

    def outliers(self) -> list[int]:
        """Far from every class, by Tukey's fences. The furthest come first."""
        familiarity = self.verdicts.familiarity
        lower, upper = familiarity.quantile(torch.tensor([0.25, 0.75]))
        count, blank = int((familiarity < lower - 2 * (upper - lower)).sum()), set(self.blank)
        return [place for place in familiarity.argsort()[:count].tolist() if place not in blank]

    def marks(self, group: list[int]) -> list[str]:
        differs = {"disagrees on the label": self.labels, "crosses splits": self.split_of}
        return [mark for mark, values in differs.items() if len({values[place] for place in group}) > 1]

    def suspects(self) -> Iterator[tuple[int, str]]:
        """The training images that are better left out, each with its reason."""
        blank = set(self.blank)
        outvoted = set()
        for group in self.groups:
            trusted = self.labels[min(group, key=self.doubt.__getitem__)]
            outvoted |= {place for place in group if self.labels[place] != trusted}
        for place in self.by_doubt:
            if self.split_of[place] != "train":
                continue
            if place in blank:
                yield place, "blank"
            elif place in outvoted:
                yield place, "a copy of it has another label"
            elif self.doubt[place] > SUSPECT_DOUBT:
                yield place, f"looks like {self.row(place)['suggested']}"


def load_source(settings: Any) -> Source:
    """Many tiny images keep their size. Any others get the size for pretrained features."""
    if settings.source in sources.SOURCES:
        return sources.load(settings, None)
    files = sources.list_files(settings, None)
    if files.splits.count("train") < MANY or listing.largest_side(files, TINY) > TINY:
        settings.image_size = settings.image_size or doubts.PHOTO_SIZE
    return listing.load(files, settings, None, allow_flat=True)


def joined(splits: list[Split]) -> Split:
    first = splits[0]
    names: Any = {name: np.concatenate([getattr(split, name) for split in splits]) for name in ("items", "digests")}
    together = replace(first, labels=torch.cat([split.labels for split in splits]), **names)
    if first.looks is not None:  # files, which share one cache
        return replace(together, rows=torch.cat([split.rows for split in splits]))
    images = torch.cat([split.images[split.rows] for split in splits])
    return replace(together, images=images, rows=torch.arange(len(images)))


def groups_of(images: Split, originals: list[tuple[int, str]], disputed: list[tuple[str, str]]) -> list[list[int]]:
    """The places of the images that show one picture, whatever their labels."""
    first: dict[tuple[int, str], int] = {}
    place_of = {item: place for place, item in enumerate(images.items)}
    pairs = [(first.setdefault(original, place), place) for place, original in enumerate(originals)]
    pairs += [(place_of[one], place_of[other]) for one, other in disputed]
    groups = defaultdict(list)
    for place, leader in enumerate(connect(len(images), pairs, range(len(images)))):
        groups[leader].append(place)
    return [group for group in groups.values() if len(group) > 1]


def is_blank(pixels: np.ndarray) -> bool:
    planes = pixels.transpose(2, 0, 1)
    return all(int(plane.max()) - int(plane.min()) <= BLANK_RANGE for plane in planes)
