"""The groups that a source states: in a table's columns, in its files' paths, or as sub-folders of its classes."""

import os
import re
from collections import Counter, defaultdict
from functools import cache
from itertools import chain, takewhile
from pathlib import Path

import numpy as np

from ...errors import NotFound, some
from ..groups import connect, sharing
from ..options import NO_COLUMN, SourceOptions
from ..source import NO_GROUP
from . import names
from .listing import Listing

LEAST_GROUPS = 4  # that could be held out, for groups that nobody asked for
NOT_KNOWN = {"", "-", "-1", "?", "na", "n/a", "nan", "none", "null", "unknown"}
Keys = list[str]  # for each file its group's name, or "" for none


def given_groups(listing: Listing, options: SourceOptions) -> np.ndarray:
    """A number for each file's group. The listing is told what was used, and what was passed over."""
    used, optional = dict[str, Keys](), dict[str, Keys]()
    for index, title in enumerate(listing.group_columns):
        keys = ["" if cells[index].lower() in NOT_KNOWN else cells[index] for cells in listing.group_cells]
        (optional if options.group_column is None else used)[f"the column {title}"] = keys
    if options.group_column is None and any(keys := sub_folders(listing)):
        optional["the sub-folders of the classes"] = keys
    elif options.names_group_columns() and not used:
        raise NotFound(f"--data.group_column takes a table's column or {NO_COLUMN}, and {options.source} is no table.")
    if options.group_pattern:
        used["--data.group_pattern"] = matches(listing, options)
    for origin, keys in optional.items():
        if has_enough(listing, joined([*used.values(), keys], len(keys))):
            used[origin] = keys
        else:
            listing.notes.append(f"Did not group by {origin}: too few of those groups could be held out.")
    groups = joined(list(used.values()), len(listing.files))
    if used:
        count, loose = len(set(groups.tolist()) - {NO_GROUP}), int((groups == NO_GROUP).sum())
        rest = f" {loose:,} image(s) have none." if loose else ""
        listing.notes.append(f"{count:,} groups are given by {some(list(used))}.{rest}")
        listing.unused = [title for title in listing.unused if f"the column {title}" not in used]
    listing.grouped_by = list(used)
    return groups


def joined(columns: list[Keys], count: int) -> np.ndarray:
    """Files that share a key in any of the columns are one group."""
    has_one = np.array([list(map(bool, keys)) for keys in columns]).any(axis=0)
    return np.where(has_one, connect(count, chain(*(sharing(keys, "") for keys in columns))), NO_GROUP)


def has_enough(listing: Listing, groups: np.ndarray) -> bool:
    """A group could be held out if it has at most a quarter of the images, and leaves half of each class."""
    by_group, sizes = defaultdict[int, Counter[str]](Counter), Counter[str]()
    classes_in = cache(lambda label: listing.classes_in([label]) or [label])
    has_training = "train" in listing.splits
    for group, label, split in zip(groups.tolist(), listing.labels, listing.splits, strict=True):
        if split == "train" or not has_training:
            by_group[group].update(classes_in(label))
            sizes.update(classes_in(label))
    by_group.pop(NO_GROUP, None)
    quarter = sizes.total() / 4
    small = [counts for counts in by_group.values() if counts.total() <= quarter]
    return sum(all(count <= sizes[label] / 2 for label, count in counts.items()) for counts in small) >= LEAST_GROUPS


def sub_folders(listing: Listing) -> Keys:
    """The first folder inside the one that has the class's name. Equal names in two classes are one group."""
    ends = (Path(end(listing.items, default="")).parts for end in (min, max))
    shared = max(sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(*ends, strict=False))) - 1, 0)

    @cache
    def inside(folder: str, label: str) -> str:
        parts = [names.tidy(part) for part in Path(folder).parts[shared:]]
        inner = parts[len(parts) - parts[::-1].index(label) :] if label in parts else []
        return next((p for p in inner if not names.plain_split(p) and not names.is_called(p, names.FILLER)), "")

    folders = (item.rpartition(os.sep)[0] for item in listing.items)
    return list(map(inside, folders, listing.labels, strict=True))


def matches(listing: Listing, options: SourceOptions) -> Keys:
    pattern, paths = re.compile(options.group_pattern or ""), options.short_names(listing.items)
    keys = [(match[1] or "") if (match := pattern.search(path)) else "" for path in paths]
    if not any(keys):
        raise NotFound(f"--data.group_pattern {pattern.pattern} matches no file's path, such as {some(paths, 2)}.")
    return keys
