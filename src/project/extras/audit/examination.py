"""Everything that `audit` finds in a data set."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ...data import sources
from ...data.groups import Links, connect, find_copies, sharing
from ...data.loading import new_spec
from ...data.options import SourceOptions
from ...data.source import Source, Split
from ...data.sources import decoding, listing
from ...errors import require
from . import doubts

TINY, MANY = 64, 2000  # pixels and images, from which a short run is cheaper than pretrained features
SUSPECT_DOUBT = 0.96  # another class is 24 times as likely
LEAST_TO_JUDGE = 5  # images of a class outside a group; with fewer, sound ones look like another class
BLANK_RANGE = 4  # grey levels


class Examination:
    """Each list and tensor has an entry for every image of every split."""

    def __init__(self, options: SourceOptions) -> None:
        source = load_source(options)
        self.spec = spec = new_spec(source, options)
        splits = source.splits_for(spec, Path(options.root))
        self.notes, self.split_of = source.notes, [name for name, split in splits.items() for _ in range(len(split))]
        self.images = images = Split.joined(list(splits.values()))
        self.items, self.labels = options.short_names(images.items), images.labels.tolist()
        copies = find_copies([images])
        self.copies = sets_of_copies(images, copies.of(images), copies.disputed)
        links = Links(images, copies, options.find_groups and not source.keep_splits)
        self.groups, is_training = links.groups, np.array(self.split_of) == "train"
        if spec.image_size <= TINY:
            self.method = "a short run of a small net"
            print(f"Training a small net briefly on {len(splits['train']):,} images")
            features, logits = doubts.short_runs(source, images, is_training, links, spec, options.root)
        else:
            self.method = "pretrained features, with each image's group left out in turn"
            print(f"Taking pretrained features of {len(images):,} images")
            features = doubts.pretrained_features(images, spec)
            logits = doubts.left_out_logits(features, images.labels, is_training, self.groups, len(spec.classes))
        self.verdicts = doubts.judge(features, logits, images.labels)
        self.doubt: list[float] = self.verdicts.doubt.tolist()
        self.by_doubt: list[int] = (self.verdicts.given / self.verdicts.rival).argsort(stable=True).tolist()
        self.blank = [index for index in range(len(images)) if is_blank(images.pixels(index))]

    def row(self, index: int) -> dict[str, object]:
        return {
            "item": self.items[index],
            "split": self.split_of[index],
            "label": self.spec.classes[self.labels[index]],
            "suggested": self.spec.classes[self.verdicts.suggested[index]],
            "doubt": round(self.doubt[index], 6),
        }

    def typical(self, label: int, count: int = 3) -> list[int]:
        """The images nearest to the middle of a class, those that aren't doubted first."""
        indices = (self.images.labels == label).nonzero()[:, 0]
        rank = self.verdicts.typicality[indices] + (self.verdicts.suggested[indices] == label)
        return indices[rank.argsort(descending=True)[:count]].tolist()

    def outliers(self) -> list[int]:
        """Far from every class, by Tukey's fences. The furthest come first."""
        familiarity = self.verdicts.familiarity
        lower, upper = familiarity.quantile(torch.tensor([0.25, 0.75]))
        count, blank = int((familiarity < lower - 2 * (upper - lower)).sum()), set(self.blank)
        return [index for index in familiarity.argsort()[:count].tolist() if index not in blank]

    def problems(self, group: list[int]) -> list[str]:
        differs = {"disagrees on the label": self.labels, "crosses splits": self.split_of}
        return [problem for problem, values in differs.items() if len({values[index] for index in group}) > 1]

    def exceptions(self, indices: set[int], sizes: Counter[int]) -> set[int]:
        """Those of some images that are a small part of their class. A class of dark frames is meant to be blank."""
        counts = Counter(self.labels[index] for index in indices)
        return {index for index in indices if counts[self.labels[index]] < sizes[self.labels[index]] / 2}

    def suspects(self) -> Iterator[tuple[int, str]]:
        """The training images that are better left out, each with its reason."""
        training = [index for index in self.by_doubt if self.split_of[index] == "train"]
        sizes = Counter(self.labels[index] for index in training)
        together = Counter((self.labels[index], self.groups[index]) for index in training)
        judged = [
            i for i in training if sizes[self.labels[i]] - together[self.labels[i], self.groups[i]] >= LEAST_TO_JUDGE
        ]
        doubted = {index for index in judged if self.doubt[index] > SUSPECT_DOUBT}
        blank, doubted = (self.exceptions(indices, sizes) for indices in (set(self.blank) & set(training), doubted))
        outvoted = set()
        for group in self.copies:
            trusted = self.labels[min(group, key=self.doubt.__getitem__)]
            outvoted |= {index for index in group if self.labels[index] != trusted}
        for index in training:
            if index in blank:
                yield index, "blank"
            elif index in outvoted:
                yield index, "a copy of it has another label"
            elif index in doubted:
                yield index, f"looks like {self.row(index)['suggested']}"


def load_source(options: SourceOptions) -> Source:
    """Many tiny images keep their size. Any others get the size for pretrained features."""
    if options.source in sources.SOURCES:
        return sources.load(options, None)
    files = listing.choose(sources.readings(options, None), (), options.source)
    require(not files.is_multilabel, "audit doesn't judge tags yet. `report` shows the most confident false ones.")
    if files.splits.count("train") < MANY or decoding.largest_side(files, TINY) > TINY:
        options = replace(options, image_size=options.image_size or doubts.PHOTO_SIZE)
    return decoding.load(files, options, None, allow_flat=True)


def sets_of_copies(images: Split, originals: list[tuple[int, str]], disputed: list[tuple[str, str]]) -> list[list[int]]:
    """The indices of the images that show one picture, whatever their labels."""
    index_of = {item: index for index, item in enumerate(images.items)}
    pairs = [*sharing(originals), *((index_of[one], index_of[other]) for one, other in disputed)]
    groups = defaultdict(list)
    for index, leader in enumerate(connect(len(images), pairs)):
        groups[leader].append(index)
    return [group for group in groups.values() if len(group) > 1]


def is_blank(pixels: np.ndarray) -> bool:
    planes = pixels.transpose(2, 0, 1)
    return all(int(plane.max()) - int(plane.min()) <= BLANK_RANGE for plane in planes)
