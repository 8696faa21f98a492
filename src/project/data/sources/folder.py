"""The readings of a folder: by its class folders, and by the tables that lie in it."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...errors import InputError, NotFound, require, some
from ...spec import Spec
from ...storage import format1
from ..options import SourceOptions
from ..pictures.formats import foreign_format, is_image, suffix_of
from . import arrow, layout, names, tables, text
from .columns import FOLDER
from .finder import Finder
from .listing import Listing, same_labels
from .table import SAMPLE, Table
from .walk import Folder, walk

READERS = dict.fromkeys((".csv", ".tsv", ".txt"), text.read) | {".jsonl": text.read_json_lines}
READERS[".parquet"] = arrow.read_parquet
OTHER_TABLES = (".xlsx", ".xls", ".ods", ".json", ".xml", ".mat", ".pkl", ".npy", ".lst", ".arrow")
SHARD = re.compile(r"(-\d+-of-\d+(-\w+)?|(?<=/)\d+|[-_]\d{4,5})(?=\.parquet$)")
# The tables of predict, report and audit hold a model's labels.
OWN_HEADERS = re.compile(rb"path,label,probability,|item,(true|label,reason|split,label,suggested),?|group,item,")
NUMBERED_PARTS = r"\w*(part|batch|shard|chunk|images|fold(er)?)\d+"
MOST_TABLES = 50  # at one depth; more are annotations of single pictures or classes


def readings(path: Path, options: SourceOptions, spec: Spec | None) -> list[Listing]:
    root, known = walk(path), spec.classes if spec else ()
    if spec and spec.format == 1 and (listing := as_in_format_1(root, known)):
        return [listing]
    by_folder = [] if options.names_a_table() else layout.readings(root, options.class_folder, known)
    sound = [reading for reading in by_folder if not reading.fault]
    by_table, reasons = ([], []) if options.class_folder else table_readings(root, options, spec, bool(sound))
    if not (by_table or by_folder):
        raise NotFound("\n".join(reasons) or f"{path} has no {options.table or 'table of files and labels'}.")
    for reading in sound if by_table and not spec else ():
        if all(names.is_called(name, NUMBERED_PARTS) for name in reading.classes):
            reading.fault = f"{some(reading.classes)} seem to be parts of one store of images, and not classes."
    found = sound + by_table if by_table else by_folder + [Listing(fault=reason) for reason in reasons[:3] if not sound]
    others = {file for file in root.others if suffix_of(file) in (*READERS, *OTHER_TABLES)}
    for reading in found:
        if unused := sorted(others - set(reading.tables), key=lambda file: (file.count(os.sep), file)):
            reading.notes.append(f"Did not use these files, which may hold labels or splits: {some(unused)}")
        if reading.tables and (unlisted := root.count - len(reading.files) - reading.lost.total()) > 0:
            reading.notes.append(f"Left out {unlisted:,} picture(s) that no table gives a label.")
    return found


def table_readings(
    root: Folder, options: SourceOptions, spec: Spec | None, has_class_folders: bool
) -> tuple[list[Listing], list[str]]:
    """(the readings, why the other tables give none)."""
    found, reasons = [], []
    for group in table_groups(root, options, needs_training=not spec):
        try:
            ours = list(tables.readings(read_group(group, options, root), options, spec, has_class_folders))
        except NotFound as error:  # some other text file
            reasons.append(str(error))
            continue
        except InputError as error:
            ours = [Listing(fault=str(error))]
        for reading in ours:
            reading.choices = {"table": group[0]} | reading.choices
        found += ours
    # A table of all the images gives way to those of the splits, unless their labels differ.
    named = [reading for reading in found if split_in(reading.choices["table"])]
    sound = [reading for reading in named if not reading.fault]
    others = [one for one in found if one not in named and not any(same_labels(one, other) for other in sound)]
    has_only_lists = not sound and any(reading.choices.get("label_column") == FOLDER for reading in named)
    return named + ([] if has_only_lists else others), reasons


def table_groups(root: Folder, options: SourceOptions, needs_training: bool) -> list[list[str]]:
    """The tables whose paths differ only in the split or the shard that they name, with a training table first."""
    groups = defaultdict[object, list[str]](list)
    for name in sorted(table_names(root, options), key=lambda name: names.table_split(split_in(name)) != "train"):
        stem = SHARD.sub("", name)
        parts = re.findall(r"\d+", stem) + names.words(names.TRAINVAL.sub("", stem.rpartition(".")[0]))
        rest = tuple(part for part in parts if not names.hinted_split(part) and not re.fullmatch(names.FILLER, part))
        groups[rest if split_in(name) else stem].append(name)
    found = [group for group in groups.values() if options.table in (None, *group)]
    trainable = [group for group in found if names.table_split(split_in(group[0])) in ("train", None)]
    return trainable if trainable or needs_training else found


def table_names(root: Folder, options: SourceOptions) -> Iterator[str]:
    """Their paths in the folder. A caption is named after its picture, and a competition's sample has no labels."""
    files = [file for file in root.others if suffix_of(file) in READERS and file != options.exclude]
    depths = Counter(file.count(os.sep) for file in files if not file.endswith(".parquet"))
    pictures = {picture.rpartition(".")[0] for picture in root.all_pictures()} if files else set()
    for file in sorted(files):
        path, is_caption = Path(file), file.rpartition(".")[0] in pictures
        if depths[file.count(os.sep)] <= MOST_TABLES and not is_caption and "submission" not in path.name.lower():
            with suppress(OSError), path.open("rb") as opened:
                if not OWN_HEADERS.match(opened.read(32)):
                    yield path.relative_to(root.path).as_posix()


def split_in(name: str) -> str:
    """The part of a table's path that names a split: its own name, or else a folder's."""
    parts = SHARD.sub("", name).rpartition(".")[0].split("/")
    return next((part for part in reversed(parts) if names.table_split(part)), "")


def read_group(group: list[str], options: SourceOptions, root: Folder) -> list[Table]:
    found: list[Table] = []
    for name in group:
        try:
            found.append(read_table(Path(root.path, name), options, root))
            found[-1].split = split_in(name)
        except NotFound as error:
            if not found:
                raise
            require(names.table_split(split_in(name)) == "test", str(error))  # a competition may keep those secret
    return found


def read_table(path: Path, options: SourceOptions, root: Folder | None) -> Table:
    is_in_split = names.table_split(path.parent.name) and not names.table_split(path.stem)  # then so are its files
    finder = Finder(path.parent, None if is_in_split else root, beside=not root)
    if root and not options.names_a_table() and not split_in(path.relative_to(root.path).as_posix()):
        finder.least = min(root.count / 8, SAMPLE / 4)
    return READERS[path.suffix.lower()](path, Finder(Path(options.images)) if options.images else finder)


def as_in_format_1(root: Folder, known: Sequence[str]) -> Listing | None:
    """Read a folder by format 1's rules. None if they don't give the model's classes, as for new data."""
    files = [file for file in root.all_pictures() if not foreign_format(file) or is_image(file)]
    places = format1.splits_and_classes(list(map(Path, files)), Path(root.path)) or []
    labels, splits = [label for _, label in places], [split for split, _ in places]
    listing = Listing({"class_folder": "top"}, files=[*files], labels=labels, splits=splits, items=files)
    return listing if listing.labels and set(listing.labels) <= set(known) else None
