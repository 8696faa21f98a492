"""The readings of a folder: by its class folders, and by the tables that lie in it."""

import re
from collections import Counter
from collections.abc import Sequence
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
from .listing import Listing, adds_nothing, same_labels
from .table import Table
from .walk import Folder, walk

READERS = dict.fromkeys((".csv", ".tsv", ".txt"), text.read) | {".jsonl": text.read_json_lines}
READERS[".parquet"] = arrow.read_parquet
OTHER_TABLES = (".xlsx", ".xls", ".ods", ".json", ".xml", ".mat", ".pkl", ".npy", ".lst", ".arrow")
SHARD = re.compile(r"(-\d+-of-\d+(-\w+)?|(?<=/)\d+|[-_]\d{4,5})(?=\.parquet$)")
OWN_HEADERS = (
    b"path,label,probability,",
    b"item,true,",
    b"item,split,label,sugg",
    b"item,label,reason",
    b"group,item,",
)
MOST_TABLES = 50  # in one folder; more are annotations of single pictures


def readings(path: Path, options: SourceOptions, spec: Spec | None) -> list[Listing]:
    root, known = walk(path), spec.classes if spec else ()
    if spec and spec.format == 1 and (listing := as_in_format_1(root, known)):
        return [listing]
    by_folder = [] if options.names_a_table() else layout.readings(root, options.class_folder, known)
    by_table, reasons, has_class_folders = [], [], any(not reading.fault for reading in by_folder)
    for name, group in ({} if options.class_folder else table_groups(root, options, bool(known))).items():
        try:
            found = list(tables.readings(read_group(group, options, root), options, spec, has_class_folders))
        except NotFound as error:  # some other text file
            reasons.append(str(error))
            continue
        except InputError as error:
            found = [Listing(fault=str(error))]
        for reading in found:
            reading.choices = {"table": name} | reading.choices
        by_table += worth_asking(found, by_folder, is_in_class_folder(path / name, by_folder))
    if not by_table and options.names_a_table():
        raise NotFound("\n".join(reasons) or f"{path} has no {options.table or 'table of files and labels'}.")
    # A table of all the images gives way to those of the splits, if it agrees with them.
    named = [reading for reading in by_table if not reading.fault and split_in(reading.choices["table"])]
    by_table = [one for one in by_table if one in named or not any(same_labels(one, other) for other in named)]
    found = [reading for reading in by_folder if not (reading.fault and by_table)] + by_table
    if all(reading.fault for reading in found):
        found += [Listing(fault=reason) for reason in reasons[:3]]
    others = [file for file in root.others if suffix_of(file) in (*READERS, *OTHER_TABLES)]
    for reading in found:
        if unused := sorted(set(others) - set(reading.tables), key=lambda file: (len(Path(file).parts), file)):
            reading.notes.append(f"Did not use these files, which may hold labels or splits: {some(unused)}")
    return found


def worth_asking(by_table: list[Listing], by_folder: list[Listing], is_in_class: bool) -> list[Listing]:
    """A table that bears out the class folders needs no other reading, and one inside a class need give none."""
    if len(by_folder) == 1 and not by_folder[0].fault:
        sound = [reading for reading in by_table if not reading.fault]
        by_column = [reading for reading in sound if reading.choices["label_column"] != FOLDER]
        if agreeing := [reading for reading in by_column if adds_nothing(reading, by_folder[0])]:
            return agreeing[:1]
        if is_in_class and not sound:
            return []
    return by_table


def is_in_class_folder(table: Path, by_folder: list[Listing]) -> bool:
    return any(table.parent.name in reading.labels for reading in by_folder[:1])


def read_group(splits: dict[Path, str], options: SourceOptions, root: Folder) -> list[Table]:
    group: list[Table] = []
    for path, split in splits.items():
        try:
            group.append(read_table(path, split, options, root))
        except NotFound as error:
            if not group:
                raise
            require(names.table_split(split) == "test", str(error))  # a competition may keep its test images secret
    return group


def read_table(path: Path, split: str, options: SourceOptions, root: Folder | None) -> Table:
    if options.images:
        finder = Finder(Path(options.images))
    else:  # a table inside a split's folder names only files of that folder
        is_inside = names.table_split(path.parent.name) and not names.table_split(path.stem)
        finder = Finder(path.parent, None if is_inside else root, beside=not root)
    table = READERS[path.suffix.lower()](path, finder)
    table.split = split
    return table


def table_groups(root: Folder, options: SourceOptions, any_split: bool) -> dict[str, dict[Path, str]]:
    """The tables that are read together, each with the name of its split, by the first one's path in the folder."""
    splits = {name: split_in(name) for name in table_names(root, options)}
    kinds = {name: names.table_split(split) for name, split in splits.items()}
    stems = {SHARD.sub("", name): name for name in reversed(splits)}  # the first of each table's shards
    heads = [name for name in stems.values() if kinds[name] == "train"]
    narrow = [name for name in heads if not names.TRAINVAL.search(name)]
    heads = [name for name in heads if name in narrow or not twins(name, narrow)]  # trainval gives way to train
    groups = {}
    for head in [*heads, *(name for name in stems.values() if not kinds[name])]:
        group = [name for name in splits if SHARD.sub("", name) == SHARD.sub("", head)]
        scored = [name for name in splits if kinds[name] not in (None, "train")] if kinds[head] else []
        groups[head] = group + (twins(head, scored) or (scored if len(heads) == 1 else twins("", scored)))
    if any_split and not heads and any(kinds.values()):
        groups[next(filter(kinds.get, splits))] = list(filter(kinds.get, splits))
    if options.table:
        groups = {options.table: groups[options.table]} if options.table in groups else {}
    return {head: {Path(root.path, name): splits[name] for name in groups[head]} for head in sorted(groups)}


def table_names(root: Folder, options: SourceOptions) -> list[str]:
    """Their paths in the folder. This program's own tables, and a competition's sample, hold no true labels."""
    paths = [Path(file) for file in root.others if suffix_of(file) in READERS and file != options.exclude]
    counts, found = Counter(path.parent for path in paths if path.suffix != ".parquet"), []
    stems = {picture.rpartition(".")[0] for picture in root.all_pictures()} if paths else set()
    for path in paths:
        if counts[path.parent] > MOST_TABLES or str(path.with_suffix("")) in stems or "submission" in path.name.lower():
            continue
        with suppress(OSError), path.open("rb") as file:
            found += [] if file.read(32).startswith(OWN_HEADERS) else [path.relative_to(root.path).as_posix()]
    return sorted(found)


def split_in(name: str) -> str:
    """The part of a table's path that names a split: its own name, or else a folder's."""
    parts = SHARD.sub("", name).rpartition(".")[0].split("/")
    return next((part for part in reversed(parts) if names.table_split(part)), "")


def twins(name: str, others: list[str]) -> list[str]:
    """The other tables whose paths differ from this one's only in the split that they name."""

    def rest(name: str) -> list[str]:
        name = SHARD.sub("", names.TRAINVAL.sub("train", name)).rpartition(".")[0]
        words = [word for word in names.words(name) if not names.hinted_split(word)]
        return [word for word in words if not re.fullmatch(names.FILLER, word)] + re.findall(r"\d+", name)

    same = [other for other in others if other != name and rest(other) == rest(name)]
    return [other for other in same if suffix_of(other) == suffix_of(name)] or same


def as_in_format_1(root: Folder, known: Sequence[str]) -> Listing | None:
    """Read a folder by format 1's rules. None if they don't give the model's classes, as for new data."""
    files = [file for file in root.all_pictures() if not foreign_format(file) or is_image(file)]
    places = format1.splits_and_classes(list(map(Path, files)), Path(root.path)) or []
    labels, splits = [label for _, label in places], [split for split, _ in places]
    listing = Listing({"class_folder": "top"}, files=[*files], labels=labels, splits=splits, items=files)
    return listing if listing.labels and set(listing.labels) <= set(known) else None
