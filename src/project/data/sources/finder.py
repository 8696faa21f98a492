"""From a name in a table to its file. The name may lack its folder or its extension."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ..pictures import formats
from .names import hinted_split, is_called, tidy
from .walk import Folder, walk

IMAGE_FOLDERS = r"(jpeg)?images?|imgs?|photos|pictures|pics"
TABLE_FOLDERS = r"annotations?|anns?|meta(data)?|labels?|lists?|splits?"


class Finder:
    def __init__(self, folder: Path, tree: Folder | None = None, beside: bool = False) -> None:
        """Names start from `folder`. Others are searched for in `tree`, or else in the folder and maybe `beside` it."""
        self.folder, self.tree, self.beside = folder, tree, beside
        self.starts = [f"{start}{os.sep}" for start in dict.fromkeys([str(folder), tree.path if tree else str(folder)])]
        # A list in annotations/ is about the pictures beside it, whatever masks lie with it.
        self.may_hold_masks = (beside or len(self.starts) > 1) and is_called(folder.name, TABLE_FOLDERS)
        self.least = 0.0  # names that a text must have to pass for a table
        self.indexes: dict[int, dict[str, list[str]]] = {}

    def direct(self, name: str) -> list[str]:
        parts = name.replace("\\", "/").split("/")
        tails = [os.sep.join(parts)]  # noqa: PTH118
        if parts[0] == "" or parts[0].endswith(":"):  # a full path, maybe of another computer
            if os.path.isfile(tails[0]):  # noqa: PTH113
                return [os.path.normpath(tails[0])]
            tails = [os.sep.join(parts[start:]) for start in range(1, len(parts))]  # noqa: PTH118
        paths = (start + tail for tail in tails for start in self.starts)
        return next(([os.path.normpath(path)] for path in paths if os.path.isfile(path)), [])  # noqa: PTH113

    def find(self, name: str) -> list[str]:
        """The file, or else every picture whose path ends in the name."""
        key = _key(name).removeprefix("./").removeprefix("/")
        found = self.direct(name)
        if found and not (self.may_hold_masks and found[0].startswith(self.starts[0])):
            return found
        return self.index(key.count("/") + 1).get(key, found)

    def index(self, depth: int) -> dict[str, list[str]]:
        """The pictures by the last `depth` parts of their paths."""
        if depth not in self.indexes:
            index = self.indexes[depth] = defaultdict[str, list[str]](list)
            for path in self.pictures:
                key = "/".join(_key(path).split("/")[-depth:])
                index[key].append(path)
                if formats.has_suffix(key):
                    index[key.rpartition(".")[0]].append(path)
        return self.indexes[depth]

    @cached_property
    def pictures(self) -> list[str]:
        tree = self.tree or walk(self.folder)
        trees = [tree]
        if self.beside and not any(is_called(child.name, IMAGE_FOLDERS) for child in tree.children):
            others = [path for path in self.folder.parent.glob("[!.]*") if path.is_dir() and path != self.folder]
            trees += [walk(path) for path in others if self.may_hold_masks or is_called(path.name, IMAGE_FOLDERS)]
        return [picture for tree in trees for picture in tree.all_pictures()]

    def in_split(self, paths: list[str], split: str | None) -> list[str]:
        """Of files that share a name, those in the split's own folder. One in another split's is not a match."""
        start = len(self.starts[-1])
        splits = [set(map(hinted_split, _key(path[start:]).split("/")[:-1])) - {None} for path in paths]
        own = [path for path, named in zip(paths, splits, strict=True) if split in named]
        return own or (paths if len(paths) > 1 or not split or not any(splits) else [])


def _key(path: str) -> str:
    return tidy(path).casefold().replace("\\", "/")
