"""Which folders of a tree are wrappers, splits and classes."""

from collections.abc import Collection
from dataclasses import dataclass, field

from ...errors import require
from ..source import LAYOUT
from . import names
from .walk import Folder


@dataclass
class Layout:
    classes: list[tuple[Folder, str, str]]  # (folder, its class by the top folder's name, its split)
    unlabelled: list[Folder] = field(default_factory=list)  # images to predict
    foreign: list[Folder] = field(default_factory=list)  # beside the splits, and no part of them
    has_splits: bool = True


def find_layout(root: Folder, known: Collection[str], all_are_classes: bool) -> Layout:
    """`known` has a model's classes. `all_are_classes` keeps folders with names such as "test" as classes."""
    tops = wrappers(root, known)[-1].children
    if is_split_within_classes(tops):
        parts = [(part, top.name, names.plain_split(part.name) or "") for top in tops for part in top.children]
        return Layout(parts)
    splits = split_folders(tops, known)
    rest = [top for top in tops if top not in splits]
    classes = [(folder, folder.name, split) for top, split in splits.items() for folder in class_folders(top, known)]
    if "train" in splits.values():
        unlabelled = [top for top in rest if is_unlabelled(top, known)]
        foreign = [top for top in rest if top not in unlabelled]
        labels = {name for _, name, _ in classes}
        for top in foreign:
            more = labels & {folder.name for folder in class_folders(top, known)}
            require(
                not more, f"{top.path} is not train, val or test, but has their classes. Rename or move it.{LAYOUT}"
            )
        if len(splits) > 1 or not foreign:
            return Layout(classes, unlabelled, foreign)
        return Layout([(top, top.name, "train") for top in tops], has_splits=False)  # "train" may be a vehicle
    unlabelled = []
    if not all_are_classes:
        loose = {names.plain_split(top.name): top for top in tops if top.name not in known}
        if "train" in loose and (len(tops) == 1 or loose.keys() & {"val", "test", "eval"}):
            hint = "If these folders are classes, add --data.class_folder top."
            require(False, f"{loose['train'].all_pictures()[0]} is not in a class folder. {hint}{LAYOUT}")
        # "valid" is left alone, because it is a common name for a class.
        unlabelled = [
            top for top in rest if is_unlabelled(top, known) and names.plain_split(top.name) in ("test", None)
        ]
        unlabelled = [top for top in unlabelled if names.plain_split(top.name) or names.says_unlabelled(top.name)]
        unlabelled = unlabelled if len(rest) - len(unlabelled) > 1 else []
    classes += [(top, top.name, "train") for top in rest if top not in unlabelled]
    return Layout(classes, unlabelled, has_splits=bool(splits))


def wrappers(folder: Folder, known: Collection[str], through_splits: bool = False) -> list[Folder]:
    """The folder, and each one inside that is all that the last one holds."""
    if len(folder.children) == 1:
        (only,) = folder.children
        is_split = names.plain_split(only.name) and not through_splits
        if only.is_mostly_folders and only.name not in known and not is_split:
            return [folder, *wrappers(only, known, through_splits)]
    return [folder]


def class_folders(split: Folder, known: Collection[str]) -> list[Folder]:
    """A split's class folders. It has none if its images are loose, or all in one folder such as "images"."""
    inner = wrappers(split, known, through_splits=True)[-1]
    if len(inner.children) == 1 and (name := inner.children[0].name) not in known:
        repeats_split = names.hinted_split(name) and names.hinted_split(name) == names.hinted_split(split.name)
        if repeats_split or names.says_unlabelled(name) or name.lower() in ("images", "imgs", "unknown"):
            return []
    return inner.children if inner.is_mostly_folders else []


def split_folders(tops: list[Folder], known: Collection[str]) -> dict[Folder, str]:
    """A name alone is not enough, because a class may be called "train" or "test tube"."""
    hinted = {top: split for top in tops if (split := names.hinted_split(top.name)) and top.name not in known}
    inside = {top: {folder.name for folder in class_folders(top, known)} for top in hinted}
    found = {}
    for top, split in hinted.items():
        classes_elsewhere = {other.name for other in tops if other is not top}
        classes_elsewhere.update(*(inside[other] for other in hinted if hinted[other] != split))
        only_splits = all(names.plain_split(other.name) for other in tops)
        is_plain = names.plain_split(top.name) and (split == "train" or only_splits)
        beside_unlabelled = split == "train" and any(hinted[other] != split and not inside[other] for other in hinted)
        if inside[top] and (is_plain or beside_unlabelled or inside[top] & classes_elsewhere):
            found[top] = split
    if "train" in found.values():  # then a plain val or test is a split whatever its classes are
        found |= {top: split for top, split in hinted.items() if inside[top] and names.plain_split(top.name)}
    return found


def is_unlabelled(top: Folder, known: Collection[str]) -> bool:
    named = names.hinted_split(top.name) or names.says_unlabelled(top.name)
    return bool(named) and top.name not in known and not class_folders(top, known)


def is_split_within_classes(tops: list[Folder]) -> bool:
    """Whether the splits are inside the classes, as in cats/train/ and cats/test/."""
    splits = [names.plain_split(part.name) for top in tops for part in top.children]
    only_folders = all(top.is_mostly_folders and not names.plain_split(top.name) for top in tops)
    loose = not any(part.is_mostly_folders for top in tops for part in top.children)
    return only_folders and loose and "train" in splits and None not in splits
