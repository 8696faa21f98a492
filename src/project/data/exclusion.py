"""--data.exclude: a table whose `item`s are left out of training."""

from pathlib import Path

import torch

from ..errors import InputError, require, some
from ..spec import Spec
from ..storage.files import FORMULA_STARTS
from .groups import Copies
from .options import SourceOptions
from .pictures.prepare import digest
from .source import Split
from .sources import text
from .sources.names import tidy


def drop_excluded(
    splits: dict[str, Split], copies: Copies | None, spec: Spec, options: SourceOptions
) -> tuple[str, list[str]]:
    """Take a table's items, and their copies with the same label, out of training. Returns (a digest, notes)."""
    table = Path(options.exclude or "")
    items, train = read_items(table), splits["train"]
    names = {name: list(map(tidy, options.short_names(split.items))) for name, split in splits.items()}
    unknown = sorted(items.difference(*names.values()))
    require(not items or len(unknown) < len(items), f"No item of {table} is in the data: {some(unknown)}")
    mask = torch.tensor([name in items for name in names["train"]])
    notes = [f"Left out of training {int(mask.sum()):,} of the {len(items):,} items of {table}."]
    listed = train.select(mask)
    if copies and spec.format > 2:  # an earlier run goes on with the images that it had
        named, originals = len(listed), set(copies.of(listed))
        mask = torch.tensor([original in originals for original in copies.of(train)])
        notes += [f"Left out {int(mask.sum()) - named:,} of their copies too."] * (int(mask.sum()) > named)
        before, after = (split.class_counts(len(spec.classes)) > 0 for split in (train, train.select(~mask)))
        lost = [spec.classes[label] for label in (before & ~after).nonzero()]
        require(not lost, f"{table} leaves no training image of: {some(lost, 20)}. Keep some, or remove the class.")
    splits["train"] = train.select(~mask)
    if unknown:
        notes.append(f"Its items that are not in the data: {some(unknown)}")
    return digest(ascii(listed.contents()).encode()), notes


def read_items(path: Path) -> set[str]:
    require(path.is_file(), f"--data.exclude {path} is not a file.")
    whole = text.read_text(path)
    for separator in text.SEPARATORS[:-1]:
        rows = [cells for _, cells in text.split(whole, separator, path)]
        for index, cells in enumerate(rows):
            if "item" in (titles := [title.lower() for title in cells]):
                items = {text.cell(row, titles.index("item")).replace("\\", "/") for row in rows[index + 1 :]}
                return {_unescaped(item) for item in items} - {""}
    raise InputError(f"{path} needs a column called item, as in the suspects.csv that audit writes.")


def _unescaped(item: str) -> str:
    """Remove the apostrophe that kept a spreadsheet from running it."""
    return item[1:] if item.startswith("'") and item[1:].startswith(FORMULA_STARTS) else item
