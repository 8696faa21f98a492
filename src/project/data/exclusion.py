"""--data.exclude: a table whose `item`s are left out of training."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, require, some
from ..files import FORMULA_STARTS
from .source import Split
from .sources import sheet
from .sources.listing import tidy


def short_names(split: Split, settings: Any) -> list[str]:
    """Each image's item, from the source's folder on, so that it still matches after the folder has moved."""
    source = Path(settings.images or settings.source)
    folder = f"{(source.parent if source.is_file() else source).as_posix()}/"
    return [Path(item).as_posix().removeprefix(folder) for item in split.items]


def excluded(splits: dict[str, Split], settings: Any) -> tuple[Tensor, list[str]]:
    """(a mask of the training images, notes)."""
    wanted = read_items(Path(settings.exclude))
    names = {name: list(map(tidy, short_names(split, settings))) for name, split in splits.items()}
    mask = torch.tensor([name in wanted for name in names["train"]])
    unknown = sorted(wanted.difference(*names.values()))
    require(not wanted or len(unknown) < len(wanted), f"No item of {settings.exclude} is in the data: {some(unknown)}")
    notes = [f"Left out of training {int(mask.sum()):,} of the {len(wanted):,} items of {settings.exclude}."]
    return mask, notes + [f"Its items that are not in the data: {some(unknown)}"] * bool(unknown)


def read_items(path: Path) -> set[str]:
    require(path.is_file(), f"--data.exclude {path} is not a file.")
    text = sheet.read_text(path)
    for separator in sheet.SEPARATORS[:-1]:
        rows = [cells for _, cells in sheet.split(text, separator, path)]
        for place, cells in enumerate(rows):
            if "item" in (titles := [title.lower() for title in cells]):
                items = {sheet.cell(row, titles.index("item")).replace("\\", "/") for row in rows[place + 1 :]}
                return {_unescaped(item) for item in items} - {""}
    raise InputError(f"{path} needs a column called item, as in the suspects.csv that audit writes.")


def _unescaped(item: str) -> str:
    """Without the mark that kept a spreadsheet from running it."""
    return item[1:] if item.startswith("'") and item[1:].startswith(FORMULA_STARTS) else item
