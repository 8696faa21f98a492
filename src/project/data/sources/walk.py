"""The files under a folder, as a tree. Their paths are strings, which are far cheaper than a million Paths."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import InputError
from ...storage.run_folder import RUN_FILES, RUNS
from ..pictures import formats, limits
from .names import tidy

CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", RUNS.name}
HEAT_MAP_SUFFIX = ".heat.png"


@dataclass(eq=False, slots=True)
class Folder:
    path: str
    name: str
    pictures: list[str] = field(default_factory=list)  # directly in it, in any format
    children: list["Folder"] = field(default_factory=list)  # those that have pictures, at any depth
    others: list[str] = field(default_factory=list)  # the files that aren't pictures, at any depth
    count: int = 0  # of pictures, at any depth

    @property
    def is_mostly_folders(self) -> bool:
        """Whether any pictures directly in it are few enough to be strays."""
        return len(self.pictures) < self.count / 5

    def folders(self) -> Iterator["Folder"]:
        """Itself and all below it."""
        yield self
        for child in self.children:
            yield from child.folders()

    def all_pictures(self) -> list[str]:
        return [picture for folder in self.folders() for picture in folder.pictures]


def walk(path: Path) -> Folder:
    """List a folder, without hidden files, other systems' clutter, and this program's runs and heat maps."""
    with limits.our_limit():
        return _walk(Folder(str(path), tidy(path.name)), parents=())


def _walk(folder: Folder, parents: tuple[tuple[int, int], ...]) -> Folder:
    try:
        stat = os.stat(folder.path)  # noqa: PTH116
        entries = sorted(os.scandir(folder.path), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Can't read the folder {folder.path}: {error.strerror}.") from error
    identity = (stat.st_dev, stat.st_ino)
    leads_back = stat.st_ino and identity in parents  # a link may; some file systems have no such numbers
    if leads_back or (parents and {entry.name for entry in entries} >= RUN_FILES):
        return folder
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in CLUTTER or entry.name.endswith(HEAT_MAP_SUFFIX):
            continue
        if entry.is_dir():
            child = _walk(Folder(entry.path, tidy(entry.name)), (*parents, identity))
            folder.others += child.others
            folder.children += [child] if child.count else []
        else:
            is_picture = formats.foreign_format(entry.path) or formats.is_image(entry.path)
            (folder.pictures if is_picture else folder.others).append(entry.path)
    folder.count = len(folder.pictures) + sum(child.count for child in folder.children)
    return folder
