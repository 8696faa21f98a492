"""A text table as people save it: its separator, its header if it has one, and the column that names files."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import charset_normalizer

from ...errors import InputError, require, some
from ..pictures import formats
from .listing import require_within_limits, tidy
from .names import hinted_split
from .walk import walk

SUFFIXES = (".csv", ".tsv", ".txt")
SEPARATORS = (",", "\t", ";", "|", " ")
PATH_NAMES = r"((image|img|file|photo|picture)s?)?(id|name|filename|path|filepath)?s?|fname"
LABEL_NAMES = r"(label|class|category|target|breed|species|diagnosis|y)(s|es|name|id|idx|index)?"
SAMPLE = 200  # rows that decide the separator and the column of files
Row = tuple[int, list[str]]  # its line, counted from 1, and its cells


class NoFiles(InputError):
    """No column of a table names files that exist."""


class Finder:
    """From a name in a table to its file. The name may lack its folder or its extension."""

    def __init__(self, table: Path, images: Path | None) -> None:
        self.folder, self.split = images or table.parent, hinted_split(table.stem)

    def direct(self, name: str) -> list[Path]:
        name = name.replace("\\", "/")
        parts = name.split("/")
        from_elsewhere = parts[0] == "" or parts[0].endswith(":")  # a full path, maybe of another computer
        tails = ["/".join(parts[start:]) for start in range(len(parts) if from_elsewhere else 1)]
        return [self.folder / tail for tail in tails if os.path.isfile(self.folder / tail)][:1]  # noqa: PTH113

    def search(self, name: str) -> list[Path]:
        if found := self.direct(name):
            return found
        *folders, last = tidy(name).casefold().replace("\\", "/").removeprefix("./").split("/")
        found = [path for path in self.by_name.get(last, []) if ends_alike(path.parent, folders)]
        in_split = [
            p for p in found if self.split and self.split in map(hinted_split, p.relative_to(self.folder).parts)
        ]
        return in_split or found

    @cached_property
    def by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in walk(self.folder).all_pictures():
            for name in {path.name} if formats.foreign_format(path) else {path.name, path.stem}:
                index[tidy(name).casefold()].append(path)
        return index


def ends_alike(folder: Path, names: list[str]) -> bool:
    """Whether the folders that a table gives for a file are the last ones of its real path."""
    parts = [tidy(part).casefold() for part in folder.parts]
    return not names or parts[-len(names) :] == names


@dataclass
class Sheet:
    path: Path
    header: list[str] | None
    rows: list[Row]
    width: int
    files: int  # the column that names them
    finder: Finder

    def titles(self) -> list[str]:
        return [(self.header[i] if self.header else "") or str(i + 1) for i in range(self.width)]

    def column(self, option: str, word: str | int) -> int:
        """Find a column by its header name, or by its number counted from 1."""
        titles = [title.casefold() for title in self.titles()]
        if (name := str(word).strip().casefold()) in titles and not name.isdecimal():
            return titles.index(name)
        known = name.isdecimal() and 1 <= int(name) <= self.width
        require(known, f"{option} {word} is not a column of {self.path}. It has: {some(self.titles(), 30)}.")
        return int(name) - 1

    def named(self, pattern: str) -> list[int]:
        return [column for column, title in enumerate(self.header or []) if is_called(title, pattern)]


def is_called(title: str, pattern: str) -> bool:
    return bool(title and re.fullmatch(pattern, re.sub(r"[\W_]", "", title.lower())))


def read_text(path: Path) -> str:
    data = path.read_bytes()
    require_within_limits(max(data.count(b"\n"), data.count(b"\r")) - 1)
    text = charset_normalizer.from_bytes(data, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise NoFiles(f"{path} is not text. Save it as CSV, in UTF-8.")
    return str(text).removeprefix("\ufeff")


def read(path: Path, images: Path | None, path_column: str | int | None) -> Sheet:
    finder, whole = Finder(path, images), read_text(path)
    samples = {separator: list(islice(split(whole, separator, path), SAMPLE)) for separator in SEPARATORS}
    for find in (finder.direct, finder.search):  # searching walks the whole folder, so it comes second
        counts = {separator: count_files(sample, find) for separator, sample in samples.items()}
        separator = max(counts, key=lambda key: (max(counts[key], default=0), len(counts[key]) > 1))
        if max(counts[separator], default=0) > len(samples[separator]) / 2:
            break
    found = counts[separator]
    if not any(found):
        first = next((cells for _, cells in samples[","]), [])
        raise NoFiles(
            f"No column of {path} names files that exist in {finder.folder}. It starts with: {some(first, 30)}.\n"
            "Say where the images are with --data.images, and which column names them with --data.path_column."
        )
    column = found.index(max(found))
    header, rows = cut_header(list(split(whole, separator, path)), column, finder)
    sheet = Sheet(path, header, rows, len(header) if header else len(rows[0][1]), column, finder)
    if path_column is not None:
        sheet.files = sheet.column("--data.path_column", path_column)
        return sheet
    rivals = [i for i in range(sheet.width) if i < len(found) and found[i] == max(found)]
    rivals = [i for i in rivals if i in sheet.named(PATH_NAMES)] or rivals
    same = all(len({tuple(finder.search(cell(cells, i))) for i in rivals}) == 1 for _, cells in rows[:SAMPLE])
    require(
        same, f"In {path}, {some([sheet.titles()[i] for i in rivals])} all name files. Choose with --data.path_column."
    )
    sheet.files = rivals[0] if rivals else column
    return sheet


def cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def split(text: str, separator: str, path: Path) -> Iterator[Row]:
    """The rows that aren't empty."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [tidy(part) for part in cells]
            if separator == " ":
                cells = with_spaces_in_names([part for part in cells if part])
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise NoFiles(f"{path}, line {reader.line_num}: {error}. Is a quotation mark left open?") from error


def with_spaces_in_names(cells: list[str]) -> list[str]:
    """In a list such as `my cat.jpg 3`, the name runs up to its extension."""
    end = next((index for index, part in enumerate(cells) if has_suffix(part)), 0)
    starts_with_label = end == len(cells) - 1
    return cells if starts_with_label else [" ".join(cells[: end + 1]), *cells[end + 1 :]]


def has_suffix(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in formats.SUFFIXES


def count_files(rows: list[Row], find: Callable[[str], list[Path]]) -> list[int]:
    """How many different names of files each column has. Labels such as 0 and 1 may pass for a few."""
    width = max((len(cells) for _, cells in rows), default=0)
    columns = [{cell(cells, column) for _, cells in rows} - {""} for column in range(width)]
    return [sum(bool(find(name)) for name in column) for column in columns]


def cut_header(rows: list[Row], column: int, finder: Finder) -> tuple[list[str] | None, list[Row]]:
    """(the header, the rows below it). Lines above the header are titles."""
    start = next(index for index, (_, cells) in enumerate(rows) if finder.search(cell(cells, column)))
    width, below = len(rows[start][1]), {part for _, cells in rows[start:] for part in cells if part}
    while start:  # the first rows may be data whose files are missing
        cells = rows[start - 1][1]
        is_header = is_called(cell(cells, column), PATH_NAMES)
        if is_header or len(cells) != width or not (has_suffix(cells[column]) or below.intersection(cells)):
            break
        start -= 1
    above = rows[start - 1][1] if start else []
    filled = sum(map(bool, above))
    fits = len(above) >= width or is_called(cell(above, column), PATH_NAMES)
    return above if fits and filled >= min(width, 2) else None, rows[start:]
