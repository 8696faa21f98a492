"""A Hugging Face data set, `hf:OWNER/NAME`, or a local copy of one in the hub's Parquet layout."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import InputError, import_extra, require, shell_line, some
from ..cache import writable
from ..options import SourceOptions
from . import names
from .listing import Listing, choose, require_within_limits, tidy
from .sheet import LABEL_NAMES, is_called

PREFIX = "hf:"


def is_local_copy(path: Path) -> bool:
    if path.is_file():
        return path.suffix == ".parquet"
    tables = [*path.glob("[!.]*.parquet"), *path.glob("[!.]*/*.parquet"), *path.glob("[!.]*/*/*.parquet")]
    return any(names.hinted_split(table.stem) or names.hinted_split(table.parent.name) for table in tables)


@dataclass
class Files:
    """The bytes of some rows' images, read only when they are asked for."""

    column: str
    rows: list[tuple[Any, int]]  # (a split of the data set, a row of it)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> bytes | Path:
        part, row = self.rows[index]
        image = part.data.column(self.column)[row].as_py() or {}
        return Path(image["path"]) if image.get("path") and not image.get("bytes") else image.get("bytes") or b""


def read(options: SourceOptions, known: tuple[str, ...]) -> Listing:
    datasets, source = import_extra("datasets", "hub"), options.source
    parts = download(datasets, source, writable(Path(options.root)) / ".hub-cache")
    features = next(iter(parts.values())).features
    pictures = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
    pictures = asked_for("--data.path_column", options.path_column, features) or pictures
    require(
        len(pictures) == 1 and isinstance(features[pictures[0]], datasets.Image),
        f"{source} has the columns {some(list(features), 30)}. Choose its images with --data.path_column.",
    )
    plain = [name for name, feature in features.items() if isinstance(feature, datasets.ClassLabel | datasets.Value)]
    usual = [name for name in plain if isinstance(features[name], datasets.ClassLabel) or is_called(name, LABEL_NAMES)]
    columns = asked_for("--data.label_column", options.label_column, features) or usual or plain
    require(
        columns and columns[0] in plain, f"{source} needs a column with one label for each image, which is the limit."
    )
    require_within_limits(sum(map(len, parts.values())))
    readings = {shell_line("--data.label_column", column): list_rows(parts, pictures[0], column) for column in columns}
    return choose(readings, known, source)


def download(datasets: Any, source: str, cache: Path) -> Any:
    name, arguments = source.removeprefix(PREFIX), {}
    if source.startswith(PREFIX):
        require(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name), f"{source} is not of the form {PREFIX}OWNER/NAME.")
    elif Path(source).is_file():
        name, arguments = "parquet", {"data_files": glob.escape(source)}
    try:
        return datasets.load_dataset(name, cache_dir=str(cache), **arguments)
    except Exception as error:  # the hub's client raises many types, with no common base
        raise InputError(f"Could not load {source}: {error}") from error


def asked_for(option: str, word: str | int | None, features: Any) -> list[str]:
    """The column that an option names, or numbers from 1. The list is empty if the option is unset."""
    columns = {str(number): name for number, name in enumerate(features, start=1)} | {name: name for name in features}
    require(word is None or str(word) in columns, f"{option} {word} is not one of: {some(list(features), 30)}.")
    return [] if word is None else [columns[str(word)]]


def list_rows(parts: Any, pictures: str, column: str) -> Listing:
    files = Files(pictures, [])
    listing = Listing(files)
    for name, part in parts.items():
        split = names.hinted_split(name) if len(parts) > 1 or names.hinted_split(name) else "train"
        class_names = getattr(part.features[column], "names", None)
        values = part.data.column(column).to_pylist()
        labelled = [
            row for row, value in enumerate(values) if value not in (None, "") and not (class_names and value < 0)
        ]
        if split is None or not labelled:
            reason = "has no labels" if not labelled else "is not train, validation or test"
            listing.notes.append(f"Left out the split {name}, which {reason}.")
            continue
        if len(labelled) < len(values):
            listing.notes.append(f"Left out {len(values) - len(labelled):,} images of {name}, which have no label.")
        files.rows += [(part, row) for row in labelled]
        listing.items += [f"{name}/{row}" for row in labelled]
        listing.labels += [tidy(class_names[values[row]] if class_names else str(values[row])) for row in labelled]
        listing.splits += [split] * len(labelled)
    listing.splits = names.settle_eval(listing.splits)
    return listing
