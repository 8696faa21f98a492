"""A reading of a source: a list of (file, label, split), and the options that select it. One is taken, or we ask."""

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress

from ...checks import Options
from ...errors import InputError, lines, require, shell_line, some
from ..cache import File
from ..pictures.formats import foreign_format
from ..source import LAYOUT
from .names import plain_split

MAX_IMAGES, MAX_CLASSES = 2_000_000, 25_000
MAX_TAG_CELLS = 100_000_000  # images times tags: average precision needs all their logits in memory


@dataclass(eq=False)
class Listing:
    choices: Options = field(default_factory=dict)  # the --data options that select it; None for one that must be given
    fault: str | None = None  # why the source can't be meant in this way
    is_multilabel: bool = False  # then each label is a JSON list of tags
    tables: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # the tables' other columns
    files: list[File] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    items: list[str] = field(default_factory=list)  # the files' names
    group_columns: list[str] = field(default_factory=list)  # those that may give groups
    group_cells: list[tuple[str, ...]] = field(default_factory=list)  # each file's, in those columns
    grouped_by: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # rows that --data.skip_unreadable may leave out
    foreign: list[str] = field(default_factory=list)  # pictures in formats that can't be read
    lost: Counter[tuple[str, str]] = field(default_factory=Counter)  # those two, by label and split

    def add(self, file: File, label: str, split: str, item: str, group_cells: tuple[str, ...] = ()) -> None:
        if isinstance(file, str) and foreign_format(file):
            self.foreign.append(file)
            self.lost[label, split] += 1
            return
        self.files.append(file)
        self.labels.append(label)
        self.splits.append(split)
        self.items.append(item)
        self.group_cells.append(group_cells)

    def lose(self, label: str, split: str, problem: str) -> None:
        self.problems.append(problem)
        self.lost[label, split] += 1

    def drop(self, files: Collection[File]) -> None:
        kept = [file not in files for file in self.files]
        self.files = list(compress(self.files, kept))
        self.group_cells = list(compress(self.group_cells, kept))
        for column in (self.labels, self.splits, self.items):
            column[:] = compress(column, kept)

    @property
    def classes(self) -> list[str]:
        return self.classes_in(self.labels)

    def classes_in(self, labels: Iterable[str]) -> list[str]:
        distinct = set(labels) - {""}
        return sorted({tag for label in distinct for tag in json.loads(label)} if self.is_multilabel else distinct)

    def reading(self) -> Options:
        """What summary.json says about it."""
        paths = [file for file in self.files if isinstance(file, str)]
        images = os.path.commonpath([os.path.dirname(path) for path in (min(paths), max(paths))]) if paths else None  # noqa: PTH120
        shown = sorted({0, len(self.files) // 2, len(self.files) - 1}) if self.files else []
        rows = [[self.items[index], self.labels[index], self.splits[index]] for index in shown]
        of_tables = {"tables": self.tables, "unused_columns": self.unused} if self.tables else {}
        return self.choices | of_tables | {"images": images, "groups": self.grouped_by, "rows": rows}

    def describe(self) -> str:
        reading = self.reading()
        parts = {"table": some(self.tables), "images": reading["images"]}
        if self.tables:
            columns = [reading[f"{role}_column"] for role in ("path", "label", "split")]
            columns[2] = "each table's name" if columns[2] == "none" and len(set(self.splits)) > 1 else columns[2]
            columns[1] = some(columns[1], 30) if isinstance(columns[1], list) else columns[1]
            kind = "tags" if self.is_multilabel else "labels"
            parts["columns"] = f"{columns[0]} for files; {columns[1]} for {kind}; {columns[2]} for splits"
            parts["unused"] = some(self.unused, 30)
        else:
            parts["labels"] = f"the {reading['class_folder']} folder's name"
        says = "has {}" if self.is_multilabel else "is {!r}"
        rows = [f"{split:<9}{item} {says.format(label)}" for item, label, split in reading["rows"]]
        return "Reading:" + lines([*(f"{name:<9}{value}" for name, value in parts.items() if value), *rows])


def require_within_limits(images: int, classes: int = 0) -> None:
    require(images <= MAX_IMAGES, f"There are more than {MAX_IMAGES:,} images or rows, which is the limit.")
    require(classes <= MAX_CLASSES, f"There are {classes:,} classes, and the limit is {MAX_CLASSES:,}.")


def not_classes(labels: Sequence[str], classes: Sequence[str] | None = None) -> str | None:
    """Why these labels can't be trained on, as the end of a sentence about them. Tags have other `classes`."""
    classes = classes or sorted(set(labels))
    if len(set(labels)) < 2:
        return f"gives only one class: {labels[0]}." if labels else "is empty."
    are_measurements = len(classes) > 20 and all(re.fullmatch(r"-?\d*[.,]?\d+", name) for name in classes)
    are_measurements = are_measurements and any(re.search(r"[.,]\d*[1-9]", name) for name in classes)
    if are_measurements or (len(classes) > 4 and len(classes) > 0.75 * len(labels)):
        return f"gives {len(classes):,} labels for {len(labels):,} images, such as {some(classes, 3)}: not classes."
    return f"gives the names of splits, not classes: {some(classes)}." if all(map(plain_split, classes)) else None


def fitting(readings: list[Listing], known: Collection[str]) -> list[Listing]:
    """Those that give no other classes than a trained model's."""
    return [reading for reading in readings if known and not reading.fault and set(reading.classes) <= set(known)]


def choose(readings: list[Listing], known: Sequence[str], source: str) -> Listing:
    """The only reading. A model's classes may rule out the others."""
    fits, faults = fitting(readings, known), list(dict.fromkeys(r.fault for r in readings if r.fault))
    distinct: list[Listing] = []
    sound = fits or [reading for reading in readings if not reading.fault]
    for reading in sorted(sound, key=lambda one: (-len(set(one.splits)), not one.group_columns)):
        distinct += [] if any(adds_nothing(reading, other) for other in distinct) else [reading]
    is_open = any(None in reading.choices.values() for reading in readings)  # no model's classes can tell files apart
    if len(distinct) == 1 and not is_open and (fits or not faults):
        return distinct[0]
    require(distinct, "\n".join(faults[:5]) + LAYOUT)
    shown = [f"{hint(reading, readings)}\n      {outline(reading)}" for reading in distinct]
    opening = "\n".join([f"{source} can be read in more than one way.", *faults[:5]])
    plain = "If none is right, give a table with the columns path,label,split as --data.source."
    raise InputError(f"{opening}\nChoose a reading with its options:{lines(shown, 20)}\n{plain}")


def same_labels(reading: Listing, other: Listing) -> bool:
    """Whether they share files, and agree on those. A table may number the class folders."""
    theirs = dict(zip(other.files, other.labels, strict=True))
    pairs = {(label, theirs[file]) for file, label in zip(reading.files, reading.labels, strict=True) if file in theirs}
    tables = [one for one in (reading, other) if one.tables]
    if len(tables) == 1 and all(map(str.isdecimal, tables[0].classes)):
        return 0 < len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
    return {ours == label for ours, label in pairs} == {True}


def adds_nothing(reading: Listing, other: Listing) -> bool:
    """Whether `other` has the same labels, and either the same files and splits or splits that this one lacks."""
    ours, theirs = (set(zip(one.files, one.splits, strict=True)) for one in (reading, other))
    return same_labels(reading, other) and (ours == theirs or len(set(reading.splits)) == 1 < len(set(other.splits)))


def hint(reading: Listing, readings: list[Listing]) -> str:
    """The options in which it differs from another reading, and the one that says where its labels are."""
    words = []
    for key, value in reading.choices.items():
        differs = any(other.choices.get(key, value) != value for other in readings)
        if differs or key in ("source", "class_folder", "label_column", "label_separator"):
            words += [f"--data.{key}", json.dumps(value) if isinstance(value, list | bool) else value]
    return shell_line(*words)


def outline(reading: Listing) -> str:
    sizes = ", ".join(f"{count:,} {split}" for split, count in Counter(reading.splits).items())
    example = f", such as {os.path.basename(reading.items[0])}: {reading.labels[0]}" if reading.items else ""  # noqa: PTH119
    kind = "tags" if reading.is_multilabel else "classes"
    return f"{len(reading.classes):,} {kind}: {some(reading.classes, 8)}; {sizes}{example}"
