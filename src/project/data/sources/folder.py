"""A folder of photos, with one sub-folder for each class."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

import torch

from ...errors import InputError, require
from .. import images
from ..cache import cached
from ..source import LAYOUT, Source, Split

SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


def load(path: Path, root: Path, size: int, skip_unreadable: bool) -> Source:
    files, others = find_images(path)
    require(files, f"There are no images in {path}.{LAYOUT}")
    places = place(files, path)
    stamps = [(str(file), _stamp(file)) for file in files]
    pixels, digests, errors = cached(root, str(path), (stamps, images.FORMATS), files, size)
    unreadable = [f"{file}: {error}" for file, error in zip(files, errors, strict=True) if error]
    require(
        skip_unreadable or not unreadable,
        "\n  ".join([f"{len(unreadable)} of the files can't be read:", *unreadable])
        + "\nMend or remove them, or leave them out with --data.skip_unreadable true.",
    )
    # In order of content, so that file names can't change a run.
    kept = sorted((digests[row], *places[row], row) for row, error in enumerate(errors) if not error)
    require(kept, f"None of the images in {path} can be read.")
    classes = tuple(sorted({name for _, _, name, _ in kept}))
    label_of, items = {name: label for label, name in enumerate(classes)}, [str(file) for file in files]
    splits = {}
    for split in dict.fromkeys(split for _, split, _, _ in kept):
        rows, labels = torch.tensor([(row, label_of[name]) for _, part, name, row in kept if part == split]).T
        splits[split] = Split(pixels, rows, labels, items, digests)
    notes = [f"Left out {line}" for line in unreadable]
    if others:
        notes.append(f"Ignored files that are not images: {len(others)}, such as {others[0]}")
    return Source(classes, splits, notes=notes, skipped=unreadable)


def find_images(folder: Path) -> tuple[list[Path], list[Path]]:
    """(images, other files) at any depth."""
    found: dict[bool, list[Path]] = {True: [], False: []}
    for file in _walk(folder, ()):
        found[images.is_image(file)].append(file)
    return found[True], found[False]


def _walk(folder: Path, parents: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in parents:  # a link back to a folder above
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"Can't read the folder {folder}: {error.strerror}.") from error
    for entry in entries:
        if not entry.name.startswith(".") and entry.name.lower() not in CLUTTER:
            yield from _walk(entry, (*parents, real)) if entry.is_dir() else [entry]


def place(files: list[Path], path: Path) -> list[tuple[str, str]]:
    """The split and class of each file."""
    # macOS stores "é" as two code points, and other systems as one.
    routes = [[unicodedata.normalize("NFC", part) for part in file.relative_to(path).parent.parts] for file in files]
    tops = {route[0].lower() for route in routes if route}
    # "train" is also a vehicle: it names a split only if it holds class folders and no images.
    depths = [len(route) for route in routes if route and route[0].lower() == "train"]
    in_splits = tops <= SPLIT_NAMES.keys() or min(depths, default=0) > 1
    for file, route in zip(files, routes, strict=True):
        require(len(route) > in_splits, f"{file} is not in a class folder.{LAYOUT}")
        if in_splits:
            require(route[0].lower() in SPLIT_NAMES, f"{path / route[0]} is not train, val or test.{LAYOUT}")
    return [(SPLIT_NAMES[route[0].lower()], route[1]) if in_splits else ("train", route[0]) for route in routes]


def _stamp(file: Path) -> tuple[int, ...]:
    """What tells that a file changed. ctime also catches a mended permission and a restored date."""
    stat = file.stat() if file.exists() else file.lstat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
