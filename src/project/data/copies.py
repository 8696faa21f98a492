"""Which images of a data set show the same picture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .pictures import likeness
from .source import Split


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
    entries = sorted(item_of, key=lambda entry: entry[::-1])  # by digest, so equal pictures are neighbours
    pairs = [(i, i + 1) for i in range(len(entries) - 1) if entries[i][1] == entries[i + 1][1]]
    areas = np.zeros(len(entries))
    if splits[0].thumbnails is not None and not exact_only:
        thumbnails, rows = splits[0].thumbnails, np.array([row_of[entry] for entry in entries])
        pairs, areas = pairs + likeness.copies(thumbnails, rows), thumbnails["size"][rows].prod(axis=1)
    agreeing = [(i, j) for i, j in pairs if entries[i][0] == entries[j][0]]
    leaders = connect(len(entries), agreeing, rank=(-areas).tolist())
    disputed = {tuple(sorted((item_of[entries[i]], item_of[entries[j]]))) for i, j in set(pairs) - set(agreeing)}
    originals = {entry: entries[leader][1] for entry, leader in zip(entries, leaders, strict=True)}
    return Copies(originals, [(first, second) for first, second in sorted(disputed)])


def connect(count: int, pairs: list[tuple[int, int]], rank: Sequence[float]) -> list[int]:
    """For each of `count` things, the lowest in rank of those that it is linked with, directly or not."""
    parent = list(range(count))

    def leader(thing: int) -> int:
        while parent[thing] != thing:
            parent[thing] = parent[parent[thing]]
            thing = parent[thing]
        return thing

    for pair in pairs:
        first, second = sorted(map(leader, pair), key=lambda thing: (rank[thing], thing))
        parent[second] = first
    return [leader(thing) for thing in range(count)]
