"""The --data.* options that say how a source is read and split. ImageData has those about batches."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

from ..checks import BELOW_ONE, RISING_PAIR, Options, between, must_be, one_of
from ..errors import require
from .pictures.decoder import RESIZES

THREE_NUMBERS = must_be("three numbers", lambda values: len(values) == 3)
ALL_ABOVE_ZERO = must_be("above 0", lambda values: min(values) > 0)
# These select a reading.
READING = ("class_folder", "table", "path_column", "label_column", "label_separator", "split_column", "images")
GROUPING = ("group_column", "group_pattern")
FOLDER = must_be("a folder", lambda path: not Path(path).is_file())
NO_COLUMN, ALL_FOLDS = "none", "all"


def has_a_capture(pattern: str) -> bool:
    try:
        return re.compile(pattern).groups > 0
    except re.error:
        return False


@dataclass(frozen=True)
class SourceOptions:
    """Which images to read, and how.

    Args:
        source: cifar10, demo, a folder, a table of files and labels, or hf:OWNER/NAME.
        root: The folder for downloads and decoded images.
        image_size: The side of the net's input. By default a pretrained net's own, or the images' up to 64.
        val_fraction: The fraction of training images held out, if the source has no validation split.
        folds: Divide the training and validation images into this many folds, in place of val_fraction.
        fold: The fold to validate on, counted from 1, or all to train on every one.
        group_column: A table's column whose rows stay on one side of the hold-out, a list of them, or none.
        group_pattern: The same from each file's path: a regular expression whose first capture names the group.
        find_groups: Also keep together the pictures that look related.
        flip: Whether images may be mirrored. Turn it off for text, digits and the like.
        mean: For normalisation, of pixels from 0 to 1. By default a pretrained net's, or the source's.
        std: As for mean.
        resize: How a picture becomes square: squash, pad, or crop to its centre.
        pixel_range: The values of black and white in files of more than 8 bits. By default they are found.
        class_folder: Which folder names the class, where the layout doesn't settle it: top or leaf.
        table: Which of a folder's tables to read, by its path there. Those of the other splits come with it.
        path_column: A table's column of files: a header name, or a number counted from 1.
        label_column: A table's column of labels, a list of columns of 0 and 1, or folder for each file's folder.
        split_column: A table's column of splits, or none.
        multilabel: Whether an image may have several tags, or none. By default, what the table shows.
        label_separator: Splits a cell into tags.
        images: The folder that a table's file names are in.
        skip_unreadable: Leave out files and rows that can't be read, instead of stopping.
        exclude: A table, such as audit's suspects.csv, whose items are left out of training.
    """

    source: str = "cifar10"
    root: Annotated[str, FOLDER] = "data"
    image_size: Annotated[int | None, between(16, 2048)] = None
    val_fraction: Annotated[float, BELOW_ONE] = 0.1
    folds: Annotated[int | None, between(2, 100)] = None
    fold: int | str | None = None
    group_column: int | list[int | str] | str | None = None
    group_pattern: Annotated[str | None, must_be("a regular expression with a (capture)", has_a_capture)] = None
    find_groups: bool = True
    flip: bool = True
    mean: Annotated[list[float] | None, THREE_NUMBERS] = None
    std: Annotated[list[float] | None, THREE_NUMBERS, ALL_ABOVE_ZERO] = None
    resize: Annotated[str, one_of(RESIZES)] = "squash"
    pixel_range: Annotated[list[float] | None, RISING_PAIR] = None
    class_folder: Annotated[str | None, one_of(["top", "leaf"])] = None
    table: str | None = None
    path_column: int | str | None = None
    label_column: int | list[int | str] | str | None = None
    split_column: int | str | None = None
    multilabel: bool | None = None
    label_separator: Annotated[str | None, must_be("one or more characters", bool)] = None
    images: str | None = None
    skip_unreadable: bool = False
    exclude: str | None = None

    @classmethod
    def among(cls, options: Options) -> "SourceOptions":
        """Pick these out of all of ImageData's options."""
        return cls(**{field.name: options[field.name] for field in fields(cls) if field.name in options})

    def names_a_table(self) -> bool:
        has_table_options = any(getattr(self, name) is not None for name in READING)
        return not self.class_folder and (has_table_options or self.names_group_columns() or self.asks_for_tags())

    def asks_for_tags(self) -> bool:
        return bool(self.multilabel or self.label_separator)

    def names_group_columns(self) -> bool:
        return self.group_column is not None and str(self.group_column).lower() != NO_COLUMN

    def check_together(self) -> None:
        require(not (self.asks_for_tags() and self.class_folder), "Tags come from a table, not --data.class_folder.")
        is_refused = self.multilabel is False and self.label_separator
        require(not is_refused, "--data.label_separator gives several tags, and --data.multilabel is false.")
        require((self.folds is None) == (self.fold is None), "--data.folds and --data.fold go together.")
        allowed = [None, ALL_FOLDS, *range(1, (self.folds or 0) + 1)]
        require(self.fold in allowed, f"--data.fold must be from 1 to {self.folds}, or {ALL_FOLDS}, not {self.fold}.")

    def short_names(self, items: Iterable[str]) -> list[str]:
        """Files' paths from the source's folder on, which stay the same when that folder moves."""
        source = Path(self.images or self.source)
        folder = f"{(source.parent if source.is_file() else source).as_posix()}/"
        return [Path(item).as_posix().removeprefix(folder) for item in items]
