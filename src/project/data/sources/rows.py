"""From tables and a choice of columns to a listing, in which each row is used or reported."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, require, some
from ...spec import Spec
from ..cache import File
from . import columns, names, tags
from .columns import Labels
from .listing import Listing, not_classes
from .table import Column, Table


class Found(NamedTuple):
    names: Column
    files: Sequence[Sequence[File]]  # for each row, all that its name may mean


class Choice(NamedTuple):
    files: str
    splits: str
    labels: Labels
    groups: list[str]
    is_multilabel: bool = False
    separator: str | None = None  # of the tags in a cell


class Row(NamedTuple):
    table: str
    line: int
    name: str
    file: File | None
    label: str
    split: str  # as the table calls it
    groups: tuple[str, ...]

    def says(self, problem: str) -> str:
        return f"{self.table}, line {self.line}: {problem}"


def find_files(table: Table, first: Table, title: str, split_column: str) -> Found:
    if table is not first and not (title in table.columns and table.has_header):  # it has a layout of its own
        title, *rivals = columns.file_columns(table, None)[0]
        require(not rivals, f"Several columns of {table.name} name files. Give it the training table's header.")
    written = table.columns[title]
    if title in table.pictures:
        return Found(written, [[partial(table.pictures[title], row)] for row in range(len(written))])
    found = [table.finder.find(name) if name else [] for name in written]
    if any(len(paths) > 1 for paths in found):  # the splits' folders may use the same names
        is_split = table.split or split_column in table.columns
        splits = columns.split_names(table, split_column) if is_split else [Path(table.name).stem] * len(found)
        found = list(map(table.finder.in_split, found, map(names.table_split, splits), strict=True))
    return Found(written, found)


def find_labels(table: Table, first: Table, choice: Choice, found: Found) -> Column:
    titles = choice.labels
    if len(titles) > 1 and choice.is_multilabel:
        return ["" if ones is None else tags.as_label(ones) for ones in tags.ones(table, titles)]
    if len(titles) > 1:
        return tags.one_hot(table, titles)
    if not titles:
        require(not choice.is_multilabel, f"{first.name} has no column of tags.")
        return [names.tidy(str(paths[0]).rsplit(os.sep, 2)[-2]) if paths else "" for paths in found.files]
    if (column := label_column(table, first, titles)) is None:
        return [""] * len(table.lines)
    return tags.in_cells(table, column, choice.separator) if choice.is_multilabel else column


def label_column(table: Table, first: Table, titles: Labels) -> Column | None:
    """Another split's table has it under the same header, or under its only usual one, or in the same place."""
    same = [title for title in table.columns if title.casefold() == titles[0].casefold()]
    if not (table.has_header and first.has_header):
        index = list(first.columns).index(titles[0])
        same = [list(table.columns)[index]] if len(table.columns) == len(first.columns) else []
    elif not same and list(titles) == first.called(names.LABEL_HEADERS):
        same = table.called(names.LABEL_HEADERS)
    return table.columns[same[0]] if len(same) == 1 else None


def rows_of(table: Table, first: Table, choice: Choice, found: Found) -> Iterator[Row]:
    labels, splits = find_labels(table, first, choice, found), columns.split_names(table, choice.splits)
    files, name = (
        (paths[0] if paths else None for paths in found.files),
        "/".join(Path(table.name).parts[-1 - bool(table.split) :]),
    )
    by_header = {title.casefold(): column for title, column in table.columns.items()}
    groups = [by_header.get(title.casefold(), repeat("")) for title in choice.groups]
    group_cells = zip(*groups, strict=False) if groups else repeat(())
    rows = zip(table.lines, found.names, files, labels, splits, group_cells, strict=False)
    return (Row(name, *cells) for cells in rows)


def with_all_tags(rows: list[Row], has_a_row_for_each: bool) -> list[Row]:
    """One row for each file. Test rows of which none has a tag are unlabelled, as a competition's are."""
    tagged = {row.split for row in rows if row.label not in ("", tags.NO_TAGS)}
    unlabelled = {split for split in {row.split for row in rows} - tagged if names.table_split(split) == "test"}
    rows = [row._replace(label="") if row.split in unlabelled else row for row in rows]
    if not has_a_row_for_each:
        return rows
    by_file = defaultdict[object, list[Row]](list)
    for row in rows:
        by_file[(row.file, row.split) if row.file and row.label else row].append(row)
    return [
        own[0]._replace(label=tags.as_label(tag for row in own for tag in json.loads(row.label))) if own[1:] else own[0]
        for own in by_file.values()
    ]


def add_rows(listing: Listing, tables: list[Table], found: list[Found], choice: Choice, spec: Spec | None) -> None:
    """Raises an error, which --data.skip_unreadable can't hide, if the tables can't be meant in this way."""
    first, is_strict = tables[0], not spec or spec.format > 2  # an earlier run goes on with the rows that it had
    parts = [list(rows_of(table, first, choice, paths)) for table, paths in zip(tables, found, strict=True)]
    if choice.is_multilabel:
        is_plain = len(choice.labels) == 1 and not (
            choice.separator or tags.holds_lists(first.columns[choice.labels[0]])
        )
        parts = [with_all_tags(rows, is_plain) for rows in parts]
    labels = [row.label for rows in parts for row in rows if row.label]
    if not spec and (reason := not_classes(labels, listing.classes_in(labels))):
        what = (
            f"The column {some(choice.labels)} of"
            if choice.labels
            else "There is no column of labels, and the files' folder in"
        )
        raise InputError(f"{what} {first.name} {reason}")
    splits = names.settle_splits(row.split for rows in parts for row in rows)
    earlier: dict[File, Row] = {}
    disputed, left_out, numbers = dict[File, str](), Counter[str](), Counter[str]()
    for table, rows in zip(tables, parts, strict=True):
        listing.notes += table.notes
        missing, prefix = [row for row in rows if not row.file and row.label], item_prefix(table)
        if is_strict and len(missing) > len(rows) / 2:
            example = missing[0].says(f"there is no file {missing[0].name!r}")
            raise InputError(f"{len(missing):,} of {len(rows):,} files are missing. See --data.images.\n  {example}")
        for row in rows:
            numbers[prefix] += 1
            split = splits.get(row.split)
            if not split and choice.splits in table.columns and not names.table_split(row.split):
                is_in_doubt = row.split and len(splits) < 2
                hint = f" If {choice.splits} holds no splits, add --data.split_column none." if is_in_doubt else ""
                raise InputError(row.says(f"{row.split!r} is not train, val or test.{hint}"))
            if not split:
                left_out[f"{row.split}, which is not train, val or test"] += 1
            elif split == "test" and not row.label:
                left_out[f"the split {row.split}, which has no labels for them"] += 1
            elif not (row.file and row.label):
                problem = f"{row.name or 'it'} has no label" if row.file else f"there is no file {row.name!r}"
                listing.lose(row.label, split, row.says(problem))
            elif (before := earlier.setdefault(row.file, row)).label != row.label:
                problem = f"{row.name} is {row.label!r} here and {before.label!r} on line {before.line}"
                problem += "" if choice.is_multilabel or spec else ". If those are tags, add --data.multilabel true."
                disputed[row.file] = row.says(problem)
                listing.lose(row.label, split, disputed[row.file])
                listing.lost[before.label, splits[before.split]] += 1
            elif before is row or splits[before.split] != split:
                item = row.file if isinstance(row.file, str) else f"{prefix}/{numbers[prefix] - 1}"
                listing.add(row.file, row.label, split, item, row.groups)
            else:
                left_out[f"{row.table} that repeat an earlier one"] += 1
    if is_strict and disputed:
        example = f"\n  {next(iter(disputed.values()))}"
        require(len(disputed) <= max(len(earlier) / 10, 1), f"{len(disputed):,} files have several labels.{example}")
        listing.drop(disputed)
    listing.notes += [f"Left out {count:,} row(s) of {which}." for which, count in left_out.items()]


def item_prefix(table: Table) -> str:
    """A picture inside a table is named by its split, as the hub calls it, and its number there."""
    if table.split == table.name:
        return table.split
    split = names.table_split(table.split) or "train"
    return {"val": "validation", "eval": "test"}.get(split, split)
