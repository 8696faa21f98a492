"""The readings of a tree of class folders: which of its folders are wrappers, splits and classes."""

from collections.abc import Collection
from dataclasses import dataclass, field

from ...errors import PROGRAM, InputError, require, shell_line, some
from . import names
from .listing import Listing, fitting, not_classes
from .walk import Folder

STORAGE_FOLDERS = r"((jpeg)?images|imgs|annotations)\d*"


@dataclass
class Layout:
    classes: list[tuple[Folder, str, str]]  # (folder, its class by the top folder's name, its split's name)
    unlabelled: list[Folder] = field(default_factory=list)  # images to predict
    foreign: list[Folder] = field(default_factory=list)  # beside the splits, and no part of them
    has_splits: bool = True


def readings(root: Folder, class_folder: str | None, known: Collection[str]) -> list[Listing]:
    """`known` has a trained model's classes."""
    try:
        require(root.count, f"There are no images in {root.path}.")
        layout = find_layout(root, known, all_are_classes=class_folder == "top" and not known)
        require(layout.classes, f"{root.all_pictures()[0]} is not in a class folder.")
    except InputError as error:
        return [Listing(fault=str(error))]
    levels = [class_folder] if class_folder else ["top", "leaf"] if has_two_levels(layout) or known else ["top"]
    found = [list_layout(root, layout, level) for level in levels]
    if known or class_folder:  # if none fits, the plain one gets its unknown classes named
        return (fitting(found, known) or found)[:1]
    if len(levels) > 1 and not layout.has_splits:  # one of the outer folders may be the whole data set
        inner = [top for top, _, _ in layout.classes if len(class_folders(top, known)) > 1]
        for top in sorted(inner, key=lambda folder: -folder.count)[:3]:
            alone = readings(top, None, known)[0]
            alone.choices = {"source": top.path} | alone.choices
            found += [] if alone.fault else [alone]
    for reading in found:
        stores = len(reading.classes) > 1 and any(names.is_called(name, STORAGE_FOLDERS) for name in reading.classes)
        reason = f"gives {some(reading.classes)}, which are not classes." if stores else not_classes(reading.labels)
        if reason and not reading.foreign:
            reading.fault = f"In {root.path}, the {reading.choices['class_folder']} folder's name {reason}"
    return found


def find_layout(root: Folder, known: Collection[str], all_are_classes: bool) -> Layout:
    """`all_are_classes` keeps folders with names such as "test" as classes."""
    tops = wrappers(root, known)[-1].children
    if is_split_within_classes(tops):
        return Layout([(part, top.name, part.name) for top in tops for part in top.children])
    splits = split_folders(tops, known)
    rest = [top for top in tops if top not in splits]
    classes = [(folder, folder.name, top.name) for top in splits for folder in class_folders(top, known)]
    if "train" not in splits.values():  # the rest are the training classes
        unlabelled = [] if all_are_classes else loose_test_folders(tops, rest, known)
        classes += [(top, top.name, "train") for top in rest if top not in unlabelled]
        return Layout(classes, unlabelled, has_splits=bool(splits))
    unlabelled = [top for top in rest if is_unlabelled(top, known)]
    foreign = [top for top in rest if top not in unlabelled]
    for top in foreign:
        shared = {name for _, name, _ in classes} & {folder.name for folder in class_folders(top, known)}
        require(not shared, f"{top.path} is not train, val or test, but has their classes. Rename or move it.")
    if len(splits) == 1 and foreign:  # "train" may be a vehicle
        return Layout([(top, top.name, "train") for top in tops], has_splits=False)
    return Layout(classes, unlabelled, foreign)


def loose_test_folders(tops: list[Folder], rest: list[Folder], known: Collection[str]) -> list[Folder]:
    """Those that hold images to predict, beside two or more classes. "valid" is a common name for a class."""
    loose = {names.plain_split(top.name): top for top in tops if top.name not in known}
    if "train" in loose and (len(tops) == 1 or loose.keys() & {"val", "test", "eval"}):
        raise InputError(f"{loose['train'].all_pictures()[0]} is not in a class folder.")
    named = [top for top in rest if names.plain_split(top.name) == "test" or names.says_unlabelled(top.name)]
    unlabelled = [top for top in named if is_unlabelled(top, known)]
    return unlabelled if len(rest) - len(unlabelled) > 1 else []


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


def has_two_levels(layout: Layout) -> bool:
    """Whether the folders inside the class folders could as well be the classes."""
    leaves = {top: {leaf.name for leaf in top.folders() if leaf.pictures} for top, _, _ in layout.classes}
    nested = [top for top in leaves if top.is_mostly_folders]
    fewer_inside = 1 < len(set().union(*leaves.values())) < len({name for _, name, _ in layout.classes})
    return any(len(leaves[top] - {top.name}) > 1 for top in nested) or (len(nested) == len(leaves) and fewer_inside)


def list_layout(root: Folder, layout: Layout, level: str) -> Listing:
    listing = Listing({"class_folder": level})
    splits = names.settle_splits(split for _, _, split in layout.classes)
    for top, name, split in layout.classes:
        for folder in top.folders() if split in splits else ():
            label = folder.name if level == "leaf" and top.name == name else name
            for file in folder.pictures:
                listing.add(file, label, splits[split], file)
    notes = listing.notes
    for top in layout.unlabelled:
        command = shell_line("predict", "--ckpt_path", "best", top.path)
        notes.append(f"Left out {top.path}, which has no class folders. To classify it: {PROGRAM} {command}")
        notes += [] if layout.has_splits else [f"If {top.name} is a class, add --data.class_folder top."]
    others = [f"{top.path} ({top.count:,} pictures)" for top in layout.foreign]
    others += sorted({split for _, _, split in layout.classes} - splits.keys())
    notes += [f"Left out {other}, which is not train, val or test." for other in others]
    tops = [*(top for top, _, _ in layout.classes), *layout.unlabelled, *layout.foreign]
    covered = {folder for top in tops for folder in top.folders()}
    if strays := [picture for folder in root.folders() if folder not in covered for picture in folder.pictures]:
        notes.append(f"Left out {len(strays):,} picture(s) outside the class folders: {some(strays)}")
    if root.others:
        notes.append(f"Ignored files that are not images: {len(root.others)}, such as {root.others[0]}")
    return listing
