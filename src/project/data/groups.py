"""Which images belong together: those of a given group, the copies of a picture, and pictures that look related."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from networkx.utils import UnionFind

from .pictures import likeness, relatives
from .pictures.relatives import Link
from .source import NO_GROUP, Split

Pair = tuple[int, int]
SMALL_GROUP, LARGE_GROUP = 10, 40  # images
RARE_TAGS = 20  # the combinations of tags with up to this many images are searched together, as one class
CLEAR_GAP = 1.5  # how many times further a cluster is from other pictures than its own are from each other


def connect(count: int, pairs: Iterable[Pair], optional: Iterable[Pair] = (), caps: Sequence[float] = ()) -> np.ndarray:
    """For each of `count` things, the first of those that it is linked with, directly or not.

    An `optional` pair is skipped if it would make a group larger than the cap of its first thing.
    """
    sets = UnionFind()
    for pair in pairs:
        sets.union(*pair)
    for one, other in optional:
        if sets.weights[sets[one]] + sets.weights[sets[other]] <= caps[one]:
            sets.union(one, other)
    firsts = np.arange(count)
    for members in sets.to_sets():
        firsts[list(members)] = min(members)
    return firsts


def sharing(keys: Iterable[Hashable], blank: Hashable = None) -> Iterator[Pair]:
    """Pairs that link all things with the same key, unless it is blank."""
    first: dict[Hashable, int] = {}
    return ((first[key], i) for i, key in enumerate(keys) if key != blank and first.setdefault(key, i) != i)


class Copies(NamedTuple):
    originals: dict[tuple[int, str], str]  # for each (label, digest), the digest of its largest copy with that label
    disputed: list[tuple[str, str]]  # pairs of items that show one picture under two labels

    def of(self, split: Split) -> list[tuple[int, str]]:
        """The label and the original of each image."""
        return [(label, self.originals[label, picture]) for label, picture in split.contents()]


def find_copies(splits: Sequence[Split], exact_only: bool = False) -> Copies:
    """Find the copies among the splits of one source, or with `exact_only` the identical pictures."""
    item_of: dict[tuple[int, str], str] = {}
    row_of: dict[tuple[int, str], int] = {}
    for split in splits:
        item_of |= zip(split.contents(), split.items, strict=True)
        row_of |= dict(zip(split.contents(), split.rows.tolist(), strict=True))
    entries, pairs = sorted(item_of, key=lambda entry: entry[::-1]), list[Pair]()
    if (thumbnails := splits[0].thumbnails) is not None and not exact_only:
        areas = thumbnails["size"].prod(axis=1).tolist()
        entries.sort(key=lambda entry: -areas[row_of[entry]])
        pairs = likeness.copies(thumbnails, np.array([row_of[entry] for entry in entries]))
        matching = connect(len(entries), pairs)
        is_few = np.bincount(matching)[matching] <= likeness.MOST_COPIES
        pairs = [pair for pair in pairs if is_few[pair[0]]]
    pairs += sharing(picture for _, picture in entries)
    agreeing = [(i, j) for i, j in pairs if entries[i][0] == entries[j][0]]
    disputed = {tuple(sorted((item_of[entries[i]], item_of[entries[j]]))) for i, j in set(pairs) - set(agreeing)}
    leaders = connect(len(entries), agreeing)
    originals = {entry: entries[leader][1] for entry, leader in zip(entries, leaders, strict=True)}
    return Copies(originals, [(first, second) for first, second in sorted(disputed)])


class Links:
    """What ties a split's images together. Given groups and copies always hold, and found links may be cut."""

    def __init__(self, split: Split, copies: Copies, find: bool) -> None:
        self.images, self.strata = copies.of(split), split.strata()
        self.firm = [*sharing(split.groups.tolist(), NO_GROUP), *sharing(picture for _, picture in self.images)]
        self.found: list[Pair] = []  # the closest first
        self.chains = 0  # clusters that fell apart
        if find and split.thumbnails is not None:
            self.find(split, split.thumbnails)
        self.groups = connect(len(split), self.firm + self.found)

    def find(self, split: Split, thumbnails: np.ndarray) -> None:
        """Only one of a picture's copies takes part, so that copies change nothing."""
        index_of = {image: index for index, image in enumerate(split.contents())}
        indices = sorted({image: index_of.get(image, index) for index, image in enumerate(self.images)}.values())
        distinct, found = split.select(np.array(indices)), list[Link]()
        labels = distinct.labels
        tied = list(sharing(connect(len(split), self.firm)[indices].tolist()))
        for describe in (relatives.layout, relatives.colours):
            classes, is_layout = labels, describe is relatives.layout
            if is_layout and split.tag_sets is not None:  # a rare combination of tags may be just one scene
                classes = (labels + 1) * (labels.bincount()[labels] > RARE_TAGS)
            class_sizes = classes.bincount()[classes].tolist()
            links = relatives.find_links(describe, thumbnails, distinct.rows.numpy(), labels, classes)
            # A long video is one large cluster. Many pictures with the same colours only share a background.
            clusters = Clusters([*tied, *(link[1:] for link in found)], class_sizes, is_layout)
            found += clusters.without_chains(links)
            self.chains += len(clusters.pending)
        self.found = [(indices[one], indices[other]) for _, one, other in sorted(found)]

    def cut(self, caps: Sequence[float]) -> np.ndarray:
        """The groups without the weakest found links. `caps` has the largest size for each image's group."""
        return connect(len(self.images), self.firm, self.found, caps)

    def describe(self, groups: np.ndarray) -> list[str]:
        """`groups` are those that a split has kept whole."""
        sizes, notes = np.unique(groups, return_counts=True)[1], []
        if self.found:
            found = f"{len(groups):,} images form {len(sizes):,} groups of up to {sizes.max():,}"
            notes.append(f"Related pictures stay on one side of the hold-out: {found}.")
        if cut := self.chains + len(np.unique(self.groups[groups != self.groups])):
            notes.append(f"Had to cut {cut:,} group(s) with too much of a class, so relatives may be on both sides.")
        return notes


class Clusters:
    """In a class that looks alike throughout, links chain from picture to picture, and mean nothing.

    So a large cluster counts only if a clear gap parts it from the rest of its class.
    One that has none falls apart into the smaller clusters that had.
    """

    def __init__(self, tied: list[Pair], class_sizes: list[int], may_be_large: bool) -> None:
        self.sets, self.class_sizes, self.may_be_large = UnionFind(), class_sizes, may_be_large
        self.pending: dict[int, list[Link]] = {}  # each cluster's links since it last stood apart, the longest last
        for pair in tied:
            self.sets.union(*pair)

    def without_chains(self, links: list[Link]) -> list[Link]:
        """The links come closest first. Those of chains are left pending."""
        kept = list[Link]()
        for link in links:
            if len(clusters := {self.sets[link.one], self.sets[link.other]}) == 2:
                for cluster in clusters & self.pending.keys():
                    kept += self.pending.pop(cluster) if self.stands_apart(cluster, link.distance) else []
                shorter, longer = sorted((self.pending.pop(cluster, []) for cluster in clusters), key=len)
                longer += [*shorter, link]
                self.sets.union(*clusters)
                self.pending[self.sets[link.one]] = longer
        for cluster in list(self.pending):
            kept += self.pending.pop(cluster) if self.is_small(cluster) or self.stands_apart(cluster, 1) else []
        return kept

    def is_small(self, cluster: int) -> bool:
        most = min(max(self.class_sizes[cluster] / 2, SMALL_GROUP), LARGE_GROUP)
        return self.sets.weights[cluster] <= most and self.leaves_a_rest(cluster)

    def leaves_a_rest(self, cluster: int) -> bool:
        return self.sets.weights[cluster] <= 0.8 * self.class_sizes[cluster]

    def stands_apart(self, cluster: int, distance: float) -> bool:
        may_count = self.leaves_a_rest(cluster) if self.may_be_large else self.is_small(cluster)
        return may_count and distance > CLEAR_GAP * self.pending[cluster][-1].distance
