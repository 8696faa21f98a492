"""--data.exclude: a table whose `item`s are left out of training."""

from pathlib import Path

import torch

from ..errors import InputError, require, some
from ..storage.files import FORMULA_STARTS
from .options import SourceOptions
from .pictures.prepare import digest
from .source import Split
from .sources import sheet
from .sources.listing import tidy


def short_names(split: Split, options: SourceOptions) -> list[str]:
    """Each image's item, from the source's folder on, so that it still matches after the folder has moved."""
    source = Path(options.images or options.source)
    folder = f"{(source.parent if source.is_file() else source).as_posix()}/"
    return [Path(item).as_posix().removeprefix(folder) for item in split.items]


def drop_excluded(splits: dict[str, Split], table: Path, options: SourceOptions) -> tuple[str, list[str]]:
    """Take a table's items out of the training split. Returns (a digest of those images, notes)."""
    items, train = read_items(table), splits["train"]
    names = {name: list(map(tidy, short_names(split, options))) for name, split in splits.items()}
    unknown = sorted(items.difference(*names.values()))
    require(not items or len(unknown) < len(items), f"No item of {table} is in the data: {some(unknown)}")
    mask = torch.tensor([name in items for name in names["train"]])
    splits["train"] = train.select(~mask)
    notes = [f"Left out of training {int(mask.sum()):,} of the {len(items):,} items of {table}."]
    if unknown:
        notes.append(f"Its items that are not in the data: {some(unknown)}")
    return digest(ascii(train.select(mask).contents()).encode()), notes


def read_items(path: Path) -> set[str]:
    require(path.is_file(), f"--data.exclude {path} is not a file.")
    text = sheet.read_text(path)
    for separator in sheet.SEPARATORS[:-1]:
        rows = [cells for _, cells in sheet.split(text, separator, path)]
        for index, cells in enumerate(rows):
            if "item" in (titles := [title.lower() for title in cells]):
                items = {sheet.cell(row, titles.index("item")).replace("\\", "/") for row in rows[index + 1 :]}
                return {_unescaped(item) for item in items} - {""}
    raise InputError(f"{path} needs a column called item, as in the suspects.csv that audit writes.")


def _unescaped(item: str) -> str:
    """Remove the apostrophe that kept a spreadsheet from running it."""
    return item[1:] if item.startswith("'") and item[1:].startswith(FORMULA_STARTS) else item
