"""The readings that some tables allow: one table with every image, or one for each split."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

from ...errors import InputError, require, shell_line, some
from ...spec import Spec
from ...tasks import MultiLabel
from ..options import NO_COLUMN, SourceOptions
from . import columns, names, rows, tags
from .columns import FOLDER, Labels
from .finder import Finder
from .listing import Listing, require_within_limits
from .rows import Choice, Found
from .table import SAMPLE, Table

MOST_READINGS = 12


def readings(
    tables: list[Table], options: SourceOptions, spec: Spec | None, has_class_folders: bool = False
) -> Iterator[Listing]:
    """The first table decides the columns."""
    require_within_limits(sum(len(table.lines) for table in tables))
    first = tables[0]
    files, doubt = columns.file_columns(first, options.path_column)
    groups = columns.group_columns(first, options)
    taken = files + (groups if options.group_column is not None else [])
    splits = columns.split_columns(first, options, [*taken, *columns.asked_labels(first, options)])
    labels = columns.label_columns(first, options, [*taken, *splits])
    is_named = options.label_column is not None or first.called(names.LABEL_HEADERS) or first.pictures
    if has_class_folders and (splits or first.split or groups) and not is_named and () not in labels:
        labels.append(())  # the table may give only their splits or groups
    if spec and spec.task != MultiLabel.name:
        labels = [one for one in labels if len(one) != 1 or {*first.columns[one[0]]} <= {*spec.classes, ""}] or labels
    require(
        len(labels) <= MOST_READINGS,
        f"{first.name} has the columns {some([*first.columns], 60)}. Choose the labels with --data.label_column.",
    )
    if doubt:
        yield Listing({"path_column": None}, doubt)
    # A column of splits may disagree with the tables' names.
    may_ignore = not splits or (len({table.split for table in tables}) > 1 and options.split_column is None)
    for file, split in product(files, [*splits, *[NO_COLUMN] * may_ignore]):
        found = [rows.find_files(table, first, file, split) for table in tables]
        if shared := next((list(map(str, paths)) for part in found for paths in part.files if len(paths) > 1), None):
            yield Listing({"images": None}, f"In {first.name}, one name may mean {some(shared, 3)}. See --data.images.")
            yield from in_each_folder(tables, shared, options, spec)
        else:
            for label in labels:
                others = [title for title in groups if title not in (file, split, *label)]
                is_multilabel = spec.task == MultiLabel.name if spec else has_tags(tables, label, options)
                choice = Choice(file, split, label, others, is_multilabel, options.label_separator)
                yield from with_rivals(choice, tables, found, options, spec)


def has_tags(tables: list[Table], labels: Labels, options: SourceOptions) -> bool:
    if options.multilabel is not None or options.label_separator:
        return options.multilabel is not False
    if len(labels) < 2:
        return bool(labels) and tags.holds_lists(tables[0].columns[labels[0]])
    with suppress(InputError):  # reading the rows reports it
        return any(ones is not None and len(ones) != 1 for table in tables for ones in tags.ones(table, labels))
    return True


def with_rivals(
    choice: Choice, tables: list[Table], found: list[Found], options: SourceOptions, spec: Spec | None
) -> Iterator[Listing]:
    """A reading, and another if its cells may each hold several tags. Or a question, if a tag may be a split."""
    is_open = not spec and options.label_column is None and options.split_column is None
    if is_open and choice.is_multilabel and (title := tags.named_like_a_split(tables[0], choice.labels)):
        advice = f"Add {shell_line('--data.split_column', title)}, or --data.split_column none."
        yield Listing(fault=f"The column {title} of {tables[0].name} may be a split or a tag. {advice}")
        return
    listing, column = read_as(choice, tables, found, spec), tables[0].columns[choice.labels[0]] if choice.labels else []
    is_settled = spec or choice.separator or options.multilabel is False or len(choice.labels) != 1
    if not (is_settled or tags.holds_lists(column)) and (seen := tags.separator_in(column)):
        separator, example = seen
        rival = read_as(choice._replace(is_multilabel=True, separator=separator), tables, found, spec)
        rival.choices["label_separator"] = separator
        yield Listing({"multilabel": None}, f"{example!r} looks like a list of tags.")
        yield rival
        if options.multilabel:
            return
        listing.choices["multilabel"] = False
    elif choice.separator and len(choice.labels) == 1 and not any(choice.separator in cell for cell in column):
        listing.notes.append(f"No cell of {choice.labels[0]} has the separator {choice.separator!r}.")
    yield listing


def read_as(choice: Choice, tables: list[Table], found: list[Found], spec: Spec | None) -> Listing:
    first = tables[0]
    labels = [first.word(title) for title in choice.labels] or [FOLDER]
    listing = Listing(
        {
            "path_column": first.word(choice.files),
            "split_column": first.word(choice.splits),
            "label_column": labels if len(labels) > 1 else labels[0],
        },
        is_multilabel=choice.is_multilabel,
        tables=[table.name for table in tables],
        unused=[title for title in first.columns if title not in (choice.files, choice.splits, *choice.labels)],
        group_columns=choice.groups,
    )
    try:
        rows.add_rows(listing, tables, found, choice, spec)
    except InputError as error:
        listing.fault = str(error)
    if len(set(listing.splits)) == 1 and isinstance(listing.files[0], str):
        sample = listing.items[:: len(listing.items) // SAMPLE + 1]
        folders = {names.plain_split(part) for item in sample for part in Path(item).parts[-3:-1]}
        if len(folders - {None}) > 1:
            listing.notes.append("Its files lie in the folders of several splits. To keep those, add a column split.")
    if choice.is_multilabel and choice.labels[1:] and (unused := sorted(set(choice.labels) - set(listing.classes))):
        listing.notes.append(f"Columns with no 1 in them: {some(unused, 20)}")
    return listing


def in_each_folder(
    tables: list[Table], shared: list[str], options: SourceOptions, spec: Spec | None
) -> Iterator[Listing]:
    """The readings that --data.images allows, where files in several folders share a name."""
    top = Path(os.path.commonpath(shared))
    routes = [Path(path).relative_to(top).parts[:-1] for path in shared[:MOST_READINGS]]
    routes = [route for route in routes if route and not any(names.is_called(part, names.MASKS) for part in route)]
    for folder in sorted({top / route[0] for route in routes}):
        finder = Finder(folder)
        try:
            found = list(readings([replace(table, finder=finder) for table in tables], options, spec))
        except InputError:
            continue
        for listing in found:
            listing.choices = {"images": str(folder)} | listing.choices
            if not listing.fault and len(listing.problems) < len(listing.files) / 9:
                yield listing
