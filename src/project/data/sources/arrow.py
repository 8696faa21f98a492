"""Parquet files, and the Arrow tables of the hub. Their pictures are read only when they are asked for."""

import json
import re
import threading
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import ZipFile

from ...errors import InputError, import_extra
from .finder import Finder
from .listing import require_within_limits
from .table import Table, as_text

if TYPE_CHECKING:
    from pyarrow import ChunkedArray, Schema
    from pyarrow.parquet import ParquetFile

Chunk = Callable[[str, int], tuple["ChunkedArray", int]]  # (column, row) to (an array that has it, its row there)
_ONE_READER = threading.Lock()  # or each thread would load the same row group
_archive = lru_cache(16)(ZipFile)


def read_parquet(path: Path, finder: Finder) -> Table:
    parquet = import_extra("pyarrow.parquet", "hub")
    try:
        file = parquet.ParquetFile(path)
    except ValueError as error:
        raise InputError(f"Can't read {path}: {error}") from error
    require_within_limits(file.metadata.num_rows)
    starts = [0, *accumulate(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))]

    def chunk(column: str, row: int) -> tuple["ChunkedArray", int]:
        group = bisect_right(starts, row) - 1
        with _ONE_READER:
            return _row_group(file, column, group), row - starts[group]

    return as_table(str(path), file.schema_arrow, starts[-1], lambda column: file.read([column])[0], chunk, finder)


@lru_cache(2)
def _row_group(file: "ParquetFile", column: str, group: int) -> "ChunkedArray":
    return file.read_row_group(group, [column])[0]


def as_table(
    name: str, schema: "Schema", rows: int, read: Callable[[str], "ChunkedArray"], chunk: Chunk, finder: Finder
) -> Table:
    table = Table(name, {}, range(1, rows + 1), finder)
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for field in schema:
        classes = declared_classes(features.get(field.name))
        if re.match(r"(large_)?binary|struct<.*\bbytes: ", str(field.type)):
            table.columns[field.name], table.pictures[field.name] = [""] * rows, partial(picture, chunk, field.name)
        elif classes:
            table.columns[field.name] = [named(value, classes) for value in read(field.name).to_pylist()]
            table.encoded.add(field.name)
        else:
            table.columns[field.name] = list(map(as_text, read(field.name).to_pylist()))
    return table


def declared_classes(feature: object) -> dict[int, str]:
    """The names of a column of class labels, or of lists of them."""
    feature = feature[0] if isinstance(feature, list) and feature else feature
    feature = feature.get("feature", feature) if isinstance(feature, dict) else {}
    names = feature.get("names") if isinstance(feature, dict) else None
    return dict(enumerate(map(as_text, names))) if isinstance(names, list) else {}


def named(value: int | list[int], classes: dict[int, str]) -> str:
    """-1 stands for no label."""
    if isinstance(value, list):
        return as_text([classes[number] for number in value]) if set(value) <= classes.keys() else ""
    return classes.get(value, "")


def picture(chunk: Chunk, column: str, row: int) -> bytes:
    """Empty if it is missing, which decoding reports."""
    array, row = chunk(column, row)
    value = array[row].as_py() or b""
    if isinstance(value, bytes) or value["bytes"]:
        return value if isinstance(value, bytes) else value["bytes"]
    member, _, archive = (value.get("path") or "").partition("::")
    with suppress(OSError, KeyError):
        return _archive(archive).read(member.removeprefix("zip://")) if archive else Path(member).read_bytes()
    return b""
