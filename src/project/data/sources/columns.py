"""Which columns of a table may hold its files, its splits and its labels. Each function lists all that may."""

import re
from collections import Counter
from collections.abc import Collection

from ...errors import require, some
from ..options import NO_COLUMN, SourceOptions
from ..pictures.formats import has_suffix
from . import names
from .table import Column, Table
from .text import no_files

FOLDER = "folder"  # for --data.label_column
TRUTH = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
MOST_SPLIT_NAMES = 10  # a column with more values, such as train_0 to train_99, names files
Labels = tuple[str, ...]  # one column, several of 0 and 1, or none for the name of each file's folder


def file_columns(table: Table, asked: str | int | None) -> tuple[list[str], str | None]:
    """(the columns, a reason to ask even if there is only one)."""
    if asked is not None:
        return [table.title("path_column", asked)], None
    usual = table.called(names.FILE_HEADERS)
    if table.pictures:
        return [title for title in usual if title in table.pictures] or list(table.pictures), None
    samples = {title: table.sample(title) for title in table.columns}
    for titles in (usual, list(table.columns)):
        counts = {title: sum(bool(table.finder.find(name)) for name in samples[title]) for title in titles}
        found = [title for title in titles if counts[title] > max(counts.values()) / 2]
        if found and counts[found[0]] > max(map(len, samples.values())) / 2:
            break
    if not found:
        raise no_files(table.name, table.finder, f"It has: {some([*table.columns], 30)}.")
    # Row numbers pass for files such as 7.jpg, also where the column with the real names finds nothing.
    found = [title for title in found if not (is_index(table, title) or names.is_called(title, names.MASKS))] or found
    numbers = [title for title in found if all(map(str.isdecimal, samples[title]))]
    if numbers and numbers != found and counts_rows(table.columns[numbers[0]], in_order=True):
        return [title for title in found if title != numbers[0]], f"The column {numbers[0]} seems to count the rows."
    named = [title for title in samples if title in usual or any(map(has_suffix, samples[title]))]
    if named and not set(named) & set(found) and numbers:
        return found, f"The files of the column {named[0]} are not in {table.finder.folder}. See --data.images."
    return found, None


def split_columns(table: Table, options: SourceOptions, taken: Collection[str]) -> list[str]:
    if options.split_column is not None:
        is_none = str(options.split_column).lower() == NO_COLUMN
        return [] if is_none else [table.title("split_column", options.split_column)]
    found = [title for title in table.columns if title not in taken and holds_splits(table, title)]
    return [title for title in found if title.lower() == "split"] or found


def holds_splits(table: Table, title: str) -> bool:
    is_beside_labels = table.called(names.LABEL_HEADERS) and is_flag(table.columns[title])  # or it may be one-hot
    if names.is_called(title, names.SPLIT_HEADERS) or (is_beside_labels and names.is_called(title, "train|test")):
        return True
    values = set(table.columns[title])
    if not 1 < len(values) <= MOST_SPLIT_NAMES:
        return False
    splits = {names.table_split(value) for value in values - {""}}
    if names.is_called(title, names.LABEL_HEADERS):  # a class may be called train, or test tube
        return all(map(names.plain_split, values))
    is_mostly_train = sum(names.plain_split(cell) == "train" for cell in table.columns[title]) > len(table.lines) / 3
    return None not in splits or len(splits - {None}) > 1 or (is_mostly_train and len(table.columns) > 2)


def split_names(table: Table, title: str | None) -> Column:
    """What each row's split is called. In a column such as is_valid, the header names one of two."""
    if title not in table.columns:
        return [table.split or "train"] * len(table.lines)
    if named := re.fullmatch(r"(?:is[\W_]?)?(train|val|test)(ing|id|idation)?", title.lower()):
        meaning = {True: named[1], False: "test" if named[1] == "train" else "train"}
        return [meaning[TRUTH[cell.lower()]] if cell.lower() in TRUTH else cell for cell in table.columns[title]]
    return table.columns[title]


def group_columns(table: Table, options: SourceOptions) -> list[str]:
    if options.group_column is None:
        return table.called(names.GROUP_HEADERS)
    words = options.group_column if isinstance(options.group_column, list) else [options.group_column]
    return [table.title("group_column", word) for word in words if options.names_group_columns()]


def asked_labels(table: Table, options: SourceOptions) -> Labels:
    asked = options.label_column
    if asked is None or (asked == FOLDER and FOLDER not in table.columns):
        return ()
    return tuple(table.title("label_column", word) for word in (asked if isinstance(asked, list) else [asked]))


def label_columns(table: Table, options: SourceOptions, taken: Collection[str]) -> list[Labels]:
    if options.label_column is not None:
        asked = asked_labels(table, options)
        require(not set(asked) & set(taken), f"--data.label_column {options.label_column} has files or groups.")
        return [asked]
    others = [title for title in table.columns if title not in taken and title not in table.pictures]
    others = [title for title in others if not is_index(table, title)]
    if usual := [title for title in others if title in table.encoded or names.is_called(title, names.LABEL_HEADERS)]:
        return [(title,) for title in usual]
    others = [title for title in others if not counts_rows(table.columns[title])] or others
    flags = tuple(title for title in others if is_flag(table.columns[title]))
    flags = flags if len(flags) > 1 and table.has_header else ()
    rest = [
        title for title in others if title not in flags and not (flags and names.is_called(title, names.GROUP_HEADERS))
    ]
    return [*([flags] if flags else []), *((title,) for title in rest)] or [()]


def is_index(table: Table, title: str) -> bool:
    """A data frame's, or the empty column after a trailing separator."""
    is_unnamed = names.is_called(title, names.INDEX_HEADERS) or not (table.has_header or any(table.columns[title]))
    return is_unnamed and all(map(str.isdecimal, table.sample(title)))


def counts_rows(column: Column, in_order: bool = False) -> bool:
    if not all(map(str.isdecimal, column)) or len(set(column)) < len(column):
        return False
    return not in_order or column == sorted(column, key=int)


def is_flag(column: Column) -> bool:
    """Blanks, -1 and a few other cells pass here, so that they get an error with their line."""
    counts = Counter(column)
    flags = sum(count for cell, count in counts.items() if cell.lower() in TRUTH)
    others = len(column) - flags - counts[""] - counts["-1"] - counts["-1.0"]
    return others < flags / 10
