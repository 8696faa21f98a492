"""Tags in a table: columns of 0 and 1, cells with several, or a row for each. All become one form, a JSON list."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...errors import InputError, require, some
from .columns import TRUTH, Labels
from .names import plain_split
from .table import Column, Table, as_text

NO_TAGS = "[]"  # a blank is a missing label


def as_label(tags: Iterable[str]) -> str:
    return json.dumps(sorted(set(tags) - {""}), ensure_ascii=False)


def ones(table: Table, titles: Labels) -> Iterator[list[str] | None]:
    """The headers of each row's ones, or None if it is blank. Another split's table may lack some of the columns."""
    titles = tuple(title for title in titles if title in table.columns)
    for line, *cells in zip(table.lines, *(table.columns[title] for title in titles), strict=True):
        values = [TRUTH.get(cell.lower()) for cell in cells]
        if any(cells) and None in values:
            odd = [
                f"{cell!r} under {title}"
                for title, cell in zip(titles, cells, strict=True)
                if cell.lower() not in TRUTH
            ]
            raise InputError(
                f"{table.name}, line {line}: it has {some(odd)}, among columns of 0 and 1. "
                "Mend that, or list the columns to use in --data.label_column."
            )
        yield [title for title, value in zip(titles, values, strict=True) if value] if any(cells) else None


def one_hot(table: Table, titles: Labels) -> Column:
    labels = []
    for line, found in zip(table.lines, ones(table, titles), strict=True):
        if found is not None and len(found) != 1:
            counted = f"the columns {some(titles, 8)} have {len(found)} ones"
            raise InputError(f"{table.name}, line {line}: {counted}, and each image is to have one label.")
        labels.append(found[0] if found else "")
    return labels


def named_like_a_split(table: Table, titles: Labels) -> str | None:
    """Among columns of 0 and 1. A train that is on few of the images is the vehicle."""
    for title in filter(plain_split, titles if titles[1:] else ()):
        is_on_most = sum(TRUTH.get(cell.lower(), False) for cell in table.columns[title]) > len(table.lines) / 2
        if is_on_most or plain_split(title) != "train":
            return title
    return None


def parse_list(cell: str) -> list[str] | None:
    """A list as JSON, Python or NumPy writes it."""
    with_commas = re.sub(r"""(?<=['"])\s+(?=['"])""", ",", cell)  # Python would join NumPy's strings into one
    for parse, text in ((json.loads, cell), (ast.literal_eval, with_commas)) if cell.startswith("[") else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(found := parse(text), list) and all(isinstance(tag, str | int | float) for tag in found):
                return list(map(as_text, found))
    return None


def holds_lists(column: Column) -> bool:
    """Most of the cells decide, so that a broken one gets an error with its line."""
    sample = [cell for cell in column if cell][:100]
    return sum(parse_list(cell) is not None for cell in sample) > len(sample) / 2


def in_cells(table: Table, column: Column, separator: str | None) -> Column:
    """Among lists, a blank is a missing label. Otherwise it is an image with no tag."""
    if holds_lists(column):
        tags = {cell: parse_list(cell) for cell in set(column) - {""}}
    else:
        bare = {cell: re.sub(r"^\[([^][]*)\]$", r"\1", cell) for cell in set(column)}
        tags = {cell: list(map(as_text, text.split(separator))) if separator else [cell] for cell, text in bare.items()}
    for line, cell in zip(table.lines, column, strict=True):
        if tags.get(cell, []) is None:
            raise InputError(f"{table.name}, line {line}: {cell!r} is not a list of tags, as the other cells are.")
    lists = [found for found in tags.values() if found]
    are_vectors = all(
        {tag.lower() for tag in found} <= TRUTH.keys() and len(found) == len(lists[0]) > 1 for found in lists
    )
    require(not (lists and are_vectors), f"{table.name} has lists of 0 and 1. Give each tag a column with its name.")
    labels = {cell: as_label(found or ()) for cell, found in tags.items()}
    return [labels.get(cell, "") for cell in column]


def separator_in(labels: Iterable[str]) -> tuple[str, str] | None:
    """(a separator, a label with it), if labels look like lists of tags because their parts are in others too."""
    labels = set(labels)
    for separator in ";|, ":
        parts = {label: {part.strip("[]'\" ") for part in label.split(separator)} - {""} for label in labels}
        counts = Counter(part for found in parts.values() for part in found)
        shared = {part for part, count in counts.items() if count > 1}
        joined = sorted(label for label in labels if len(parts[label]) > 1 and parts[label] & shared)
        # Names share words too, as orange and orange juice do. Only tags make more labels than there are words.
        if joined and (separator != " " or (len(joined) > 1 and len(labels) > len(counts))):
            return separator, joined[0]
    return None
