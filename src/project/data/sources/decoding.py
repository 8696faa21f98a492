"""From a listing to a Source: its files are decoded into the cache, and whatever is lost on the way is said."""

import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from ...errors import lines, require, some
from ...spec import Decoding, Spec
from .. import cache
from ..options import SourceOptions
from ..pictures import depth, formats, limits
from ..source import Source, Split
from .grouping import given_groups
from .listing import MAX_TAG_CELLS, Listing, require_within_limits

USUAL_SIZE, LEAST_SIZE = 64, 16  # for training from scratch
SKIP_HINT = "Mend or remove them, or leave them out with --data.skip_unreadable true."


class DecodedFiles(NamedTuple):
    decoding: Decoding  # with the pixel range that was found
    contents: list[str]  # a digest of each file's bytes
    outcomes: list[cache.Outcome]  # each file's row in the two arrays, or its error
    images: torch.Tensor
    thumbnails: np.ndarray


def load(listing: Listing, options: SourceOptions, spec: Spec | None, allow_flat: bool = False) -> Source:
    """Decode the files, by a checkpoint's spec if there is one."""
    require_within_limits(len(listing.labels), len(listing.classes))
    cells = len(listing.labels) * len(listing.classes) * listing.is_multilabel
    require(cells <= MAX_TAG_CELLS, f"Images times tags is {cells:,}, and the limit is {MAX_TAG_CELLS:,}.")
    groups = given_groups(listing, options)
    print(listing.describe())
    foreign = [formats.count_by_format(listing.foreign)] if listing.foreign else []
    may_skip, where = options.skip_unreadable, f"In {options.source}:{lines([*listing.problems, *foreign])}"
    require(may_skip or not listing.problems, f"{where}\n{SKIP_HINT}")
    require_no_loss(listing, listing.lost, set(zip(listing.labels, listing.splits, strict=True)), spec, where)
    require(listing.labels, f"There are no labelled images in {options.source}.")
    image_size, decoding = (spec.image_size, spec.decoding) if spec else choose_decoding(listing, options)
    files = decode_files(listing, decoding, Path(options.root), finds_range=not spec and not decoding.pixel_range)

    errors = {index: outcome.error for index, outcome in enumerate(files.outcomes) if outcome.error}
    if decoding.format > 1 and not allow_flat:
        errors |= flat_pictures(files)
    unreadable = [f"{listing.items[index]}: {error}" for index, error in sorted(errors.items())]
    where = f"{len(errors)} of the files can't be read:{lines(unreadable)}"
    require(not any("--data.pixel_range" in error for error in errors.values()), where)  # the files are sound
    require(may_skip or not errors, f"{where}\n{SKIP_HINT}")
    readable = [index for index in range(len(listing.labels)) if index not in errors]
    lost, kept = (Counter((listing.labels[i], listing.splits[i]) for i in indices) for indices in (errors, readable))
    require_no_loss(listing, lost + listing.lost, kept, spec, where)
    require(readable, where)

    classes, skipped = tuple(listing.classes_in(label for label, _ in kept)), [*listing.problems, *unreadable]
    notes = [*listing.notes, *foreign, *lookalike_names(classes), *([f"Left out:{lines(skipped)}"] if skipped else [])]
    splits = build_splits(listing, files, groups, readable, classes)
    source = Source(classes, splits, image_size=image_size, may_repeat=True)
    source.notes, source.skipped, source.decoding = notes + pixel_notes(listing, files), skipped, files.decoding
    source.reading, source.choices = listing.reading(), listing.choices
    return source


def require_no_loss(
    listing: Listing, lost: Counter[tuple[str, str]], kept: Collection[tuple[str, str]], spec: Spec | None, why: str
) -> None:
    """Leaving files out may not cost a class, except for its only val or test picture."""
    if not lost or (spec and spec.format < 3):  # an earlier run goes on with the images that it had
        return
    by_class = Counter((name, split) for label, split in lost.elements() for name in listing.classes_in([label]))
    present = {(name, split) for label, split in kept for name in listing.classes_in([label])}
    for (name, split), count in sorted(by_class.items()):
        is_lost = (name, split) not in present and (split == "train" or count > 1)
        require(not is_lost, f"{why}\nThat leaves no {split} picture of the class {name}. Mend or remove those.")


def decode_files(listing: Listing, decoding: Decoding, root: Path, finds_range: bool) -> DecodedFiles:
    with cache.opened(root, decoding) as store:
        contents = store.content_digests(listing.files)
        outcomes = store.get(listing.files, contents, depth.OWN_RANGE if finds_range else decoding.pixel_range)
        if finds_range and any(outcome.levels for outcome in outcomes):
            training = [
                o for o, split in zip(outcomes, listing.splits, strict=True) if split == "train" and not o.error
            ]
            if deep := [outcome.levels for outcome in training if outcome.levels]:
                decoding = replace(decoding, pixel_range=depth.training_range(deep, len(deep) < len(training)))
            outcomes = store.get(listing.files, contents, decoding.pixel_range)
        if not store.rows:  # an empty file can't be mapped
            return DecodedFiles(decoding, contents, outcomes, torch.empty(0), np.empty(0))
        return DecodedFiles(decoding, contents, outcomes, store.images(), store.mapped(cache.THUMBNAILS))


def pixel_notes(listing: Listing, files: DecodedFiles) -> list[str]:
    """How the files were scaled, and what was left out of them."""
    remarked = defaultdict(list)
    for item, outcome in zip(listing.items, files.outcomes, strict=True):
        if outcome.remark:
            remarked[outcome.remark].append(item)
    notes = [f"In {len(items):,} file(s), {remark}: {some(items, 3)}" for remark, items in remarked.items()]
    if levels := [outcome.levels for outcome in files.outcomes if outcome.levels]:
        black, white = files.decoding.pixel_range or depth.SIXTEEN_BITS
        notes.append(f"In files of more than 8 bits, {black:g} is black and {white:g} is white (--data.pixel_range).")
        lowest, highest = min(file.lowest for file in levels), max(file.highest for file in levels)
        if lowest < black or highest > white:
            notes.append(f"Their values run from {lowest:g} to {highest:g}, so some pixels are clipped.")
    return notes


def build_splits(
    listing: Listing, files: DecodedFiles, groups: np.ndarray, kept: list[int], classes: Sequence[str]
) -> dict[str, Split]:
    """The images are in the order of their contents, so that file names can't change a run."""
    label_of = {name: label for label, name in enumerate(sorted({listing.labels[index] for index in kept}))}
    outcomes, splits, tag_sets = files.outcomes, {}, None
    if listing.is_multilabel:
        column_of = {tag: column for column, tag in enumerate(classes)}
        cells = [(label, column_of[tag]) for name, label in label_of.items() for tag in listing.classes_in([name])]
        tag_sets = torch.zeros(len(label_of), len(classes), dtype=torch.bool)
        tag_sets[tuple(torch.tensor(cells, dtype=torch.long).view(-1, 2).T)] = True
    kept = sorted(kept, key=lambda index: (outcomes[index].digest, listing.labels[index]))
    for name in sorted({listing.splits[index] for index in kept}):
        indices = [index for index in kept if listing.splits[index] == name]
        rows, labels = torch.tensor([(outcomes[i].row, label_of[listing.labels[i]]) for i in indices]).T
        items, digests = np.array([(listing.items[i], outcomes[i].digest) for i in indices], dtype=object).T
        splits[name] = Split(files.images, rows, labels, items, digests, groups[indices], files.thumbnails, tag_sets)
    return splits


def choose_decoding(listing: Listing, options: SourceOptions) -> tuple[int, Decoding]:
    """(the image size, how to decode for it). Small images are not enlarged unless that is asked for."""
    largest = largest_side(listing, enough=max(options.image_size or 0, USUAL_SIZE))
    size = options.image_size or min(max(largest, LEAST_SIZE), USUAL_SIZE)
    # Under the crop rule, photos are stored a little larger (256 for 224), which leaves room for random crops.
    stored = round(size * 8 / 7) if options.resize == "crop" and largest > size else size
    pixel_range = tuple(map(float, options.pixel_range)) if options.pixel_range else None
    return size, Decoding(stored, options.resize, pixel_range)


def largest_side(listing: Listing, enough: int) -> int:
    """The longest side in the headers of up to 2,000 files, and of only one if it is a photo."""
    largest = 0
    for index in range(0, len(listing.labels), len(listing.labels) // 2000 + 1):
        file = listing.files[index]
        opening = file if isinstance(file, str) else io.BytesIO(file())
        with suppress(Exception), limits.our_limit(), Image.open(opening, formats=formats.FORMATS) as image:
            largest = max(largest, *image.size)  # decoding will name the files that fail here
        if largest > enough:
            break
    return largest or enough + 1


def flat_pictures(files: DecodedFiles) -> dict[int, str]:
    """Errors for many different files that came out as one flat picture: what was in them has been lost."""
    _, contents, outcomes, images, thumbnails = files
    by_colour = defaultdict(list)
    for index, outcome in enumerate(outcomes):
        if not outcome.error and (outcome.levels or np.ptp(thumbnails["grey"][outcome.row]) == 0):
            middle = images[outcome.row, images.shape[1] // 2, images.shape[2] // 2]
            if not outcome.levels or (images[outcome.row] == middle).all():
                by_colour[tuple(middle.tolist())].append(index)
    errors: dict[int, str] = {}
    for colour, indices in by_colour.items():
        if (count := len({contents[index] for index in indices})) >= max(5, len(outcomes) / 20):
            hint = "; check --data.pixel_range" if outcomes[indices[0]].levels else ""
            errors |= dict.fromkeys(
                indices, f"one of {count} different files that decode to one flat picture, {colour}{hint}"
            )
    return errors


def lookalike_names(classes: Sequence[str]) -> list[str]:
    """A note on classes whose names nearly agree. They stay apart, because the difference may be meant."""
    by_spelling = defaultdict(list)
    for name in classes:
        plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".0")
        by_spelling[re.sub(r"[\s_\x00]|\.$", "", plain)].append(repr(name))
    groups = [" looks like ".join(names) for names in by_spelling.values() if len(names) > 1]
    return [f"These are separate classes, but {some(groups)}."] if groups else []
