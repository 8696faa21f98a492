"""Tables of files and labels: one with every image, or one for each split."""

import re
from collections import Counter
from pathlib import Path

from ...errors import require, shell_line, some
from ..options import SourceOptions
from ..pictures.formats import foreign_format
from . import names, sheet
from .listing import Listing, count_by_format, require_within_limits
from .sheet import LABEL_NAMES, Sheet, cell

SPLIT_NAMES = r"split|set|subset|partition|phase|usage|dataset|datasplit|isvalid"
ONE_LABEL = "one label for each image is the limit"
MOST_READINGS = 12


def is_asked_for(options: SourceOptions) -> bool:
    return any(value is not None for value in (options.path_column, options.label_column, options.images))


def readings(paths: list[Path], options: SourceOptions) -> dict[str, Listing]:
    """One reading for each column that may hold the labels, by the option that selects it."""
    images = Path(options.images) if options.images else None
    require(not images or images.is_dir(), f"--data.images {images} is not a folder.")
    paths = sorted(paths, key=lambda path: (names.plain_split(path.stem) != "train", path))
    sheets = [sheet.read(path, images, options.path_column) for path in paths[:1]]
    notes = []
    for path in paths[1:]:
        try:
            sheets.append(sheet.read(path, images, options.path_column))
        except sheet.NoFiles as error:  # a competition's test images may be kept secret
            require(names.plain_split(path.stem) == "test", str(error))
            notes.append(f"Left out {path}, whose files are not here.")
    first, result = sheets[0], {}
    columns = label_columns(first, options.label_column)
    for column in columns[:MOST_READINGS]:
        listing = Listing(notes=list(notes))
        for one in sheets:
            split = names.plain_split(one.path.stem) if Path(options.source).is_dir() else None
            add_rows(listing, one, same_column(first, column, one), split or "train")
        listing.splits = names.settle_eval(listing.splits)
        result[shell_line("--data.label_column", first.titles()[column])] = listing
    require(
        len(columns) <= MOST_READINGS,
        f"{first.path} has the columns {some(first.titles(), 60)}. Choose the "
        f"labels with --data.label_column; {ONE_LABEL}.",
    )
    return result


def label_columns(table: Sheet, asked: str | int | None) -> list[int]:
    if asked is not None:
        column = table.column("--data.label_column", asked)
        require(column != table.files, f"--data.label_column {asked} is the column of files.")
        return [column]
    others = [i for i in range(table.width) if i not in (table.files, split_column(table))]
    others = [i for i in others if any(cell(cells, i) for _, cells in table.rows)]
    if not others:
        raise sheet.NoFiles(f"{table.path} has no column of labels, only: {some(table.titles())}.")
    # A column with no value twice is a row's number.
    repeating = [i for i in others if len({cell(cells, i) for _, cells in table.rows}) < len(table.rows)]
    return [i for i in others if i in table.named(LABEL_NAMES)] or repeating or others


def split_column(table: Sheet) -> int | None:
    """One called `split`, or one with a like name or no header that holds the names of splits."""
    for column in table.named(SPLIT_NAMES) if table.header else range(table.width if table.width > 2 else 0):
        values = {cell(cells, column) for _, cells in table.rows}
        if column in table.named("split|isvalid") or all(map(names.hinted_split, values)):
            return column
    return None


def same_column(first: Sheet, column: int, other: Sheet) -> int | None:
    """Another table's column of labels: by its name, or its position, or as the only one that there is."""
    title = first.titles()[column].casefold()
    titles = [name.casefold() for name in other.titles()]
    if first.header and other.header:
        if title in titles:
            return titles.index(title)
        return next(iter(other.named(LABEL_NAMES)), None) if len(first.named(LABEL_NAMES)) == 1 else None
    return column if other.width == first.width else None


def add_rows(listing: Listing, table: Sheet, labels: int | None, usual_split: str) -> None:
    by_split, unlabelled, unread = split_column(table), 0, []
    counts = Counter(cell(cells, labels) for _, cells in table.rows) if labels is not None else Counter()
    require(counts or usual_split == "test", f"{table.path} lacks the column of labels that the training table has.")
    require_within_limits(len(listing.labels) + len(table.rows))
    first_seen: dict[Path, tuple[int, str, str]] = {}
    for line, cells in table.rows:
        name, label = cell(cells, table.files), cell(cells, labels) if labels is not None else ""
        split = usual_split if by_split in (None, labels) else split_of(table, cell(cells, by_split), by_split)
        if cells == table.header:  # tables that were joined
            continue
        if not label and split == "test":
            unlabelled += 1
            continue
        found, problem = table.finder.search(name), None
        if any(cells[table.width :]):
            problem = f"has more cells than the table has columns; {ONE_LABEL}, and one with a comma needs quotes"
        elif not found:
            problem = f"there is no file {name!r}"
        elif len(found) > 1:
            problem = f"{name} may be {some(found, 3)}; name their folder with --data.images"
        elif not label:
            problem = f"{name} has no label"
        elif split is None:
            problem = f"{cell(cells, by_split or 0)!r} is not train, val or test"
        elif is_several(label, counts):
            problem = f"{name} has the labels {label!r}, and {ONE_LABEL}"
        elif (earlier := first_seen.setdefault(found[0], (line, label, split)))[1] != label:
            problem = f"{name} is {label!r} here and {earlier[1]!r} on line {earlier[0]}, and {ONE_LABEL}"
        elif foreign_format(found[0]):
            unread.append((found[0], label))
        elif earlier[0] == line or earlier[2] != split:  # a repeated row counts once
            listing.add(found[0], label, split)
        if problem:
            listing.problems.append(f"{table.path.name}, line {line}: {problem}")
    if unread:
        lost = sorted({label for _, label in unread} - set(listing.labels))
        listing.problems += [f"every picture of the class {label} is in a format that can't be read" for label in lost]
        (listing.problems if lost else listing.notes).append(count_by_format([file for file, _ in unread]))
    if unlabelled:
        listing.notes.append(f"Left out {unlabelled:,} test images of {table.path}, which have no label.")


def split_of(table: Sheet, value: str, column: int) -> str | None:
    if column in table.named("isvalid"):  # fastai's tables
        return {"true": "val", "1": "val", "false": "train", "0": "train"}.get(value.lower())
    return names.hinted_split(value)


def is_several(label: str, all_labels: Counter[str]) -> bool:
    """Whether a cell such as "cat;dog" joins labels that also occur alone."""
    for separator in (r"\s*[;|,]\s*", " "):
        parts = [part.strip("'\" ") for part in re.split(separator, label.strip("[]"))]
        if len(parts) > 1 and all(part in all_labels or f"['{part}']" in all_labels for part in parts):
            return True
    return False
