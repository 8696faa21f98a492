"""Text tables as people save them, and JSON Lines."""

import csv
import io
import json
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import charset_normalizer

from ...errors import InputError, NotFound, some
from ..pictures.formats import has_suffix
from .finder import Finder
from .listing import require_within_limits
from .names import FILE_HEADERS, is_called, tidy
from .table import SAMPLE, Table, as_text, titles_of

SEPARATORS = (",", "\t", ";", "|", " ")
Line = tuple[int, list[str]]  # its first line, counted from 1, and its cells


def read_text(path: Path) -> str:
    data = path.read_bytes()
    require_within_limits(max(data.count(b"\n"), data.count(b"\r")) - 1)
    text = charset_normalizer.from_bytes(data, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise NotFound(f"{path} is not text. Save it as CSV, in UTF-8.")
    return str(text).removeprefix("\ufeff")


def read_json_lines(path: Path, finder: Finder) -> Table:
    rows: dict[int, dict[str, object]] = {}
    for line, text in enumerate(io.StringIO(read_text(path), newline=None), start=1):
        try:
            rows |= {line: {**json.loads(text)}} if text.strip() else {}
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}, line {line}: this is not one JSON object ({error}).") from error
    keys = dict.fromkeys(key for row in rows.values() for key in row)
    columns = [[as_text(row.get(key)) for row in rows.values()] for key in keys]
    return Table(str(path), dict(zip(titles_of(keys), columns, strict=True)), list(rows), finder)


def read(path: Path, finder: Finder) -> Table:
    text = read_text(path)
    separator, files = find_separator(text, path, finder)
    rows = list(split(text, separator, path))
    for line, cells in rows:
        swallowed = (part for text in cells if "\n" in text for part in text.split("\n")[1:])
        if any(finder.find(cell(part.split(separator), files)) for part in swallowed):
            raise InputError(f"{path}, line {line}: a quotation mark is left open, and takes in the rows below it.")
    start = first_row(rows, files, finder)
    above, first = rows[start - 1][1] if start else [], rows[start][1]
    fits = len(above) >= len(first) and sum(map(bool, above)) >= min(len(first), 2) and separator != " "
    header = above if fits or len(above) == len(first) or is_called(cell(above, files), FILE_HEADERS) else []
    titles = titles_of(header) or [str(number + 1) for number in range(len(first))]
    skipped, rows = rows[: start - bool(header)], [row for row in rows[start:] if row[1] != header]  # of joined tables
    for line, cells in rows:
        # A space may also be inside a label, which only rows of different lengths would show.
        is_ragged = any(cells[len(titles) :]) or (separator == " " and 1 < len(cells) < len(titles))
        if is_ragged:
            found = f"{len(cells)} cells for {len(titles)} columns"
            raise InputError(f"{path}, line {line}: it has {found}. A cell with {separator!r} in it needs quotes.")
    columns = {title: [cell(cells, index) for _, cells in rows] for index, title in enumerate(titles)}
    notes = [f"Took line(s) {some([line for line, _ in skipped])} of {path} for a title."] if skipped else []
    return Table(str(path), columns, [line for line, _ in rows], finder, bool(header), notes=notes)


def find_separator(text: str, path: Path, finder: Finder) -> tuple[str, int]:
    """(the separator that gives the most names of files in one column, that column)."""
    start = "".join(islice(io.StringIO(text, newline=None), SAMPLE))[: csv.field_size_limit()]
    samples = {separator: [cells for _, cells in split(start, separator, path)] for separator in SEPARATORS}

    def count_files(find: Callable[[str], list[str]]) -> dict[tuple[str, int], int]:
        return {
            (separator, column): sum(bool(find(name)) for name in {cell(cells, column) for cells in rows} - {""})
            for separator, rows in samples.items()
            for column in range(max(map(len, rows), default=1))
        }

    counts = count_files(finder.direct)
    if max(counts.values()) <= len(samples[","]) / 2:  # searching walks the whole folder, so it comes second
        counts = count_files(finder.find)
    if not any(counts.values()):
        raise no_files(str(path), finder, f"It starts with: {some(next(iter(samples[',']), []), 30)}.")
    if max(counts.values()) < finder.least:  # as in a README, or a numbered list of the classes
        raise NotFound(f"{path} names only a few of the pictures. To read it anyway, give it as --data.source.")
    return max(counts, key=counts.__getitem__)


def no_files(table: str, finder: Finder, contents: str) -> NotFound:
    return NotFound(
        f"No column of {table} names files that exist in {finder.folder}. {contents}\n"
        "Say where the images are with --data.images."
    )


def first_row(rows: list[Line], files: int, finder: Finder) -> int:
    """Where the data starts. A row whose file is missing is data if its cells are like those of others."""
    top = rows[0][1]
    is_numbered = [text for text in top if text] == [str(number) for number in range(len(top) - (not top[0]))]
    if is_numbered and len(rows) > 1 and (not top[0] or any(map(has_suffix, rows[1][1]))):
        return 1  # pandas' header for columns without names
    names = ("" if is_called(cell(cells, files), FILE_HEADERS) else cell(cells, files) for _, cells in rows)
    start = next((index for index, name in enumerate(names) if name and finder.find(name)), 0)
    sample = [cells for _, cells in rows[: start + SAMPLE]]
    counts = Counter(pair for cells in sample for pair in enumerate(cells) if pair[1])
    while start and len(cells := sample[start - 1]) == len(rows[start][1]):
        repeats = any(counts[pair] > sample.count(cells) for pair in enumerate(cells))
        is_header = any(is_called(text, FILE_HEADERS) for text in cells)
        if is_header or not (repeats or any(map(has_suffix, cells))):
            break
        start -= 1
    return start


def cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def split(text: str, separator: str, path: Path) -> Iterator[Line]:
    """The rows that aren't empty."""
    reader, line = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            cells = [tidy(part) for part in cells]
            if any(cells):
                yield line, with_spaces_in_names([part for part in cells if part]) if separator == " " else cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Is a quotation mark left open?") from error


def with_spaces_in_names(cells: list[str]) -> list[str]:
    """In a list such as `my cat.jpg 3`, the name runs up to its extension."""
    end = next((index for index, part in enumerate(cells) if has_suffix(part)), 0)
    starts_with_label = end == len(cells) - 1
    return cells if starts_with_label else [" ".join(cells[: end + 1]), *cells[end + 1 :]]
