"""The files under a folder, as a tree."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import InputError
from ...storage.run_folder import RUNS, is_output
from ..pictures import formats, limits
from .listing import tidy

CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", RUNS.name}
HEAT_MAP_SUFFIX = ".heat.png"


@dataclass(eq=False)
class Folder:
    path: Path
    pictures: list[Path] = field(default_factory=list)  # directly in it, in any format
    children: list["Folder"] = field(default_factory=list)  # those that have pictures, at any depth
    others: list[Path] = field(default_factory=list)  # the files that aren't pictures, at any depth
    count: int = 0  # of pictures, at any depth

    @property
    def name(self) -> str:
        return tidy(self.path.name)

    @property
    def is_mostly_folders(self) -> bool:
        """Whether any pictures directly in it are few enough to be strays."""
        return len(self.pictures) < self.count / 5

    def folders(self) -> Iterator["Folder"]:
        """Itself and all below it."""
        yield self
        for child in self.children:
            yield from child.folders()

    def all_pictures(self) -> list[Path]:
        return sorted(picture for folder in self.folders() for picture in folder.pictures)


def walk(path: Path, parents: tuple[Path, ...] = ()) -> Folder:
    """List a folder, without hidden files, other systems' clutter, and what this program wrote itself."""
    folder, real = Folder(path), path.resolve()
    try:
        entries = [] if real in parents else sorted(path.iterdir())  # a link may lead back to a folder above
    except OSError as error:
        raise InputError(f"Can't read the folder {path}: {error.strerror}.") from error
    with limits.our_limit():
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in CLUTTER or entry.name.endswith(HEAT_MAP_SUFFIX):
                continue
            if not entry.is_dir():
                is_picture = formats.foreign_format(entry) or formats.is_image(entry)
                (folder.pictures if is_picture else folder.others).append(entry)
            elif not is_output(entry):
                child = walk(entry, (*parents, real))
                folder.others += child.others
                folder.children += [child] if child.count else []
    folder.count = len(folder.pictures) + sum(child.count for child in folder.children)
    return folder
