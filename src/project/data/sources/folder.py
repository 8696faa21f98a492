"""A folder of images: in class folders, or listed by tables that lie in it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from ...errors import PROGRAM, InputError, require, shell_line, some
from ...spec import Spec
from ...storage import format1
from ..options import SourceOptions
from ..pictures.formats import foreign_format, is_image
from ..source import LAYOUT
from . import names, table
from .layout import Layout, class_folders, find_layout, wrappers
from .listing import Listing, choose, count_by_format
from .sheet import SUFFIXES, NoFiles
from .walk import Folder, walk


def read(path: Path, options: SourceOptions, spec: Spec | None) -> Listing:
    root, known = walk(path), spec.classes if spec else ()
    if spec and spec.format == 1 and (listing := as_in_format_1(root, known)):
        return listing
    tables = [] if options.class_folder else find_tables(root, known)
    if table.is_asked_for(options) and not options.class_folder and (tables or not known):
        require(tables, f"{path} has no train.csv, labels.csv or such table. Give the table itself as --data.source.")
        return choose(table.readings(tables, options), known, path)
    by_table = {}
    with suppress(NoFiles):  # some other text file
        by_table = table.readings(tables, options) if tables else {}
    try:
        by_folder = folder_readings(root, options.class_folder, set(known))
    except InputError:
        if not by_table:
            raise
        by_folder = {}
    if by_table:
        by_folder = {option: listing for option, listing in by_folder.items() if len(listing.classes) > 1}
        if len(by_folder) == 1 and any(agree(*pair) for pair in product(by_folder.values(), by_table.values())):
            return choose(by_folder | (by_table if known else {}), known, path)
    return choose(by_folder | by_table, known, path)


def find_tables(root: Folder, known: Sequence[str]) -> list[Path]:
    for folder in wrappers(root, known):
        texts = [file for file in folder.others if file.parent == folder.path and file.suffix.lower() in SUFFIXES]
        splits = [file for file in texts if names.plain_split(file.stem)]
        whole = [file for file in texts if file.stem.lower() in ("labels", "annotations", "metadata")][:1]
        if splits or whole:
            return splits if any(names.plain_split(file.stem) == "train" for file in splits) else whole or splits
    return []


def agree(one: Listing, other: Listing) -> bool:
    """Whether two readings group the same files in the same way, whatever they call the groups."""
    first, second = (dict(zip(r.items, zip(r.labels, r.splits, strict=True), strict=True)) for r in (one, other))
    if first.keys() != second.keys() or any(first[item][1] != second[item][1] for item in first):
        return False
    return len({(first[item][0], second[item][0]) for item in first}) == len(one.classes) == len(other.classes)


def folder_readings(root: Folder, class_folder: str | None, known: set[str]) -> dict[str, Listing]:
    """Each sensible reading, by the option that selects it."""
    tables = [file for file in root.others if file.suffix.lower() in SUFFIXES]
    hint = f"\nIf {tables[0]} has the labels, give it as --data.source." if tables else ""
    require(root.count, f"There are no images in {root.path}.{LAYOUT}")
    layout = find_layout(root, known, all_are_classes=class_folder == "top")
    require(layout.classes, f"{root.all_pictures()[0]} is not in a class folder.{LAYOUT}{hint}")
    choices = [class_folder] if class_folder else ["top", "leaf"] if has_two_levels(layout) or known else ["top"]
    readings = {f"--data.class_folder {choice}": list_layout(root, layout, choice) for choice in choices}
    if known and len(choices) > 1:  # the first that fits; or else the plain one, whose unknown classes get named
        fitting = [option for option, listing in readings.items() if set(listing.labels) <= known]
        return {option: readings[option] for option in (fitting or list(readings))[:1]}
    if len(choices) > 1 and not layout.has_splits:
        inner = [top for top, _, _ in layout.classes if len(class_folders(top, known)) > 1]
        for top in sorted(inner, key=lambda folder: -folder.count)[:3]:
            with suppress(InputError):
                readings[shell_line("--data.source", top.path)] = list_layout(
                    top, find_layout(top, known, False), "top"
                )
    return readings


def has_two_levels(layout: Layout) -> bool:
    """Whether the folders inside the class folders could as well be the classes."""
    leaves = {top: {leaf.name for leaf in top.folders() if leaf.pictures} for top, _, _ in layout.classes}
    nested = [top for top in leaves if top.is_mostly_folders]
    fewer_inside = 1 < len(set().union(*leaves.values())) < len({name for _, name, _ in layout.classes})
    return any(len(leaves[top] - {top.name}) > 1 for top in nested) or (len(nested) == len(leaves) and fewer_inside)


def list_layout(root: Folder, layout: Layout, class_folder: str) -> Listing:
    listing, unread, lost = Listing(), [], set()
    splits = names.settle_eval(split for _, _, split in layout.classes)
    for (top, name, _), split in zip(layout.classes, splits, strict=True):
        for folder in top.folders():
            label = folder.name if class_folder == "leaf" and top.name == name else name
            for file in folder.pictures:
                if foreign_format(file):
                    unread.append(file)
                    lost.add((label, split))
                else:
                    listing.add(file, label, split)
    for label, split in sorted(lost - set(zip(listing.labels, listing.splits, strict=True))):
        listing.problems.append(f"every {split} picture of the class {label} is in a format that can't be read")
    if listing.problems:
        listing.problems.append(count_by_format(unread).removeprefix("Left out "))
    elif unread:
        listing.notes.append(count_by_format(unread))
    listing.notes += left_out(root, layout)
    return listing


def left_out(root: Folder, layout: Layout) -> list[str]:
    notes = []
    for top in layout.unlabelled:
        command = shell_line("predict", "--ckpt_path", "best", top.path)
        notes.append(f"Left out {top.path}, which has no class folders. To classify it: {PROGRAM} {command}")
        if not layout.has_splits:
            notes.append(f"If {top.name} is a class, add --data.class_folder top.")
    notes += [
        f"Left out {top.path} ({top.count:,} pictures), which is not train, val or test." for top in layout.foreign
    ]
    tops = [*(top for top, _, _ in layout.classes), *layout.unlabelled, *layout.foreign]
    covered = {folder for top in tops for folder in top.folders()}
    if strays := [picture for folder in root.folders() if folder not in covered for picture in folder.pictures]:
        notes.append(f"Left out {len(strays):,} picture(s) outside the class folders: {some(strays)}")
    if root.others:
        notes.append(f"Ignored files that are not images: {len(root.others)}, such as {root.others[0]}")
    return notes


def as_in_format_1(root: Folder, known: Sequence[str]) -> Listing | None:
    """Read a folder by format 1's rules. None if they don't give the model's classes, as for new data."""
    files, listing = [file for file in root.all_pictures() if not foreign_format(file) or is_image(file)], Listing()
    for file, (split, label) in zip(files, format1.splits_and_classes(files, root.path) or [], strict=False):
        listing.add(file, label, split)
    return listing if listing.labels and set(listing.labels) <= set(known) else None
