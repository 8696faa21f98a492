"""Where folders, tables and hub data sets all end: a list of (file, label, split), decoded into a Source."""

import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from ...errors import InputError, lines, require, some
from ...spec import Decoding, Spec
from .. import cache
from ..options import SourceOptions
from ..pictures import depth, formats, limits
from ..source import Source, Split

MAX_IMAGES, MAX_CLASSES = 1_000_000, 25_000
USUAL_SIZE, LEAST_SIZE = 64, 16  # for training from scratch
SKIP_HINT = "Mend or remove them, or leave them out with --data.skip_unreadable true."


@dataclass
class Listing:
    files: cache.Sources = field(default_factory=list[Path])
    labels: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    items: list[str] = field(default_factory=list)  # the files' names
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # rows or classes that are lost, unless they are mended

    def add(self, file: Path, label: str, split: str) -> None:
        assert isinstance(self.files, list)
        self.files.append(file)
        self.items.append(str(file))
        self.labels.append(label)
        self.splits.append(split)

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.labels))


def tidy(name: str) -> str:
    """A class's name. macOS stores "é" as two code points, and other systems as one."""
    return unicodedata.normalize("NFC", name).strip()


def choose(readings: dict[str, Listing], known: Sequence[str], where: object) -> Listing:
    """The one reading of a source; each is named by the option that selects it. A model's classes settle it."""
    fitting = [listing for listing in readings.values() if known and set(listing.labels) <= set(known)]
    if fitting or len(readings) == 1:
        return max(fitting or readings.values(), key=lambda listing: len(listing.classes))
    shown = [f"{option}\n      {len(r.classes):,} classes: {some(r.classes, 8)}" for option, r in readings.items()]
    raise InputError(f"{where} can be read in more than one way. Choose one with:{lines(shown)}")


def require_within_limits(images: int, classes: int = 0) -> None:
    require(images <= MAX_IMAGES, f"There are more than {MAX_IMAGES:,} images or rows, which is the limit.")
    require(classes <= MAX_CLASSES, f"There are {classes:,} classes, and the limit is {MAX_CLASSES:,}.")


def load(listing: Listing, options: SourceOptions, spec: Spec | None, allow_flat: bool = False) -> Source:
    """Decode the files, by a checkpoint's spec if there is one."""
    require_within_limits(len(listing.labels), len(listing.classes))
    may_skip = options.skip_unreadable
    require(may_skip or not listing.problems, f"In {options.source}:{lines(listing.problems)}\n{SKIP_HINT}")
    require(listing.labels, f"There are no labelled images in {options.source}.")
    image_size, decoding = (spec.image_size, spec.decoding) if spec else choose_decoding(listing, options)
    files = decode_files(listing, decoding, Path(options.root), finds_range=not spec and not decoding.pixel_range)

    errors = {index: outcome.error for index, outcome in enumerate(files.outcomes) if outcome.error}
    if decoding.format > 1 and not allow_flat:
        errors |= flat_pictures(files)
    unreadable = [f"{listing.items[index]}: {error}" for index, error in sorted(errors.items())]
    require(may_skip or not errors, f"{len(errors)} of the files can't be read:{lines(unreadable)}\n{SKIP_HINT}")
    readable = [index for index in range(len(listing.labels)) if index not in errors]
    require(readable, f"None of the images in {options.source} can be read.")

    classes = tuple(sorted({listing.labels[index] for index in readable}))
    skipped = [*listing.problems, *unreadable]
    notes = [*listing.notes, *lookalike_names(classes), *([f"Left out:{lines(skipped)}"] if skipped else [])]
    if files.decoding.pixel_range and any(outcome.levels for outcome in files.outcomes):
        black, white = files.decoding.pixel_range
        notes.append(f"In files of more than 8 bits, {black:g} is black and {white:g} is white (--data.pixel_range).")
    splits = build_splits(listing, files, readable, classes)
    return Source(
        classes, splits, notes=notes, skipped=skipped, image_size=image_size, decoding=files.decoding, may_repeat=True
    )


class DecodedFiles(NamedTuple):
    decoding: Decoding  # with the pixel range that was found
    contents: list[str]  # a digest of each file's bytes
    outcomes: list[cache.Outcome]  # each file's row in the two arrays, or its error
    images: torch.Tensor
    thumbnails: np.ndarray


def decode_files(listing: Listing, decoding: Decoding, root: Path, finds_range: bool) -> DecodedFiles:
    with cache.opened(root, decoding) as store:
        contents = store.content_digests(listing.files)
        outcomes = store.get(listing.files, contents, decoding.pixel_range, measuring=finds_range)
        if finds_range and any(outcome.levels for outcome in outcomes):
            decoding = replace(decoding, pixel_range=training_range(outcomes, listing.splits))
            outcomes = store.get(listing.files, contents, decoding.pixel_range)
        if not store.rows:  # an empty file can't be mapped
            return DecodedFiles(decoding, contents, outcomes, torch.empty(0), np.empty(0))
        return DecodedFiles(decoding, contents, outcomes, store.images(), store.mapped(cache.THUMBNAILS))


def build_splits(listing: Listing, files: DecodedFiles, kept: list[int], classes: Sequence[str]) -> dict[str, Split]:
    """The images are in the order of their contents, so that file names can't change a run."""
    outcomes, label_of, splits = files.outcomes, {name: label for label, name in enumerate(classes)}, {}
    kept = sorted(kept, key=lambda index: (outcomes[index].digest, listing.labels[index]))
    for name in sorted({listing.splits[index] for index in kept}):
        indices = [index for index in kept if listing.splits[index] == name]
        rows, labels = torch.tensor([(outcomes[i].row, label_of[listing.labels[i]]) for i in indices]).T
        items, digests = np.array([(listing.items[i], outcomes[i].digest) for i in indices], dtype=object).T
        splits[name] = Split(files.images, rows, labels, items, digests, files.thumbnails)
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
        opening = file if isinstance(file, Path) else io.BytesIO(bytes(file))
        with suppress(Exception), limits.our_limit(), Image.open(opening, formats=formats.FORMATS) as image:
            largest = max(largest, *image.size)  # decoding will name the files that fail here
        if largest > enough:
            break
    return largest or enough + 1


def training_range(outcomes: list[cache.Outcome], splits: list[str]) -> tuple[float, float]:
    """The pixel range of the training images, or of the others if only they have more than 8 bits."""
    training = [
        outcome for outcome, split in zip(outcomes, splits, strict=True) if split == "train" and not outcome.error
    ]
    measured = training if any(outcome.levels for outcome in training) else outcomes
    deep = [outcome.levels for outcome in measured if outcome.levels]
    return depth.find_range(deep, beside_8_bits=any(not outcome.levels for outcome in training))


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


def count_by_format(files: Sequence[Path]) -> str:
    counts = Counter(map(formats.foreign_format, files))
    formats_found = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    return f"Left out pictures in formats that can't be read ({formats_found}): {some(files)}"
