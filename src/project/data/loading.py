"""From options to LoadedData: for a new run, for a checkpoint, or to find out what one has trained on."""

import io
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

from ..checks import Options, check_arguments
from ..errors import InputError, NotFound, require
from ..spec import Decoding, Spec
from ..storage.checkpoint import Checkpoint
from . import sources
from .loaded import LoadedData
from .options import GROUPING, READING, SourceOptions
from .pictures.depth import SIXTEEN_BITS
from .source import Source, Split
from .sources import decoding
from .sources.listing import Listing
from .splitting import split_source
from .trained_images import NO_RECORD, TrainedImages, was_trained_on, with_pictures


def check_options(datamodule: type, options: Options) -> None:
    """Check them, and make their paths absolute so that a run still finds its data from another directory."""
    for owner in (datamodule, SourceOptions):
        check_arguments(owner, "data", options)
    SourceOptions.among(options).check_together()
    options["source"] = sources.locate(options["source"])
    options["root"] = str(Path(options["root"]).expanduser().resolve())
    for name in ("images", "exclude"):
        options[name] = options[name] and str(Path(options[name]).expanduser().resolve())


def load(
    options: SourceOptions,
    spec: Spec | None = None,
    trained: TrainedImages | None = None,
    split_like: TrainedImages | None = None,
) -> LoadedData:
    source = sources.load(options, spec)
    return split_source(source, spec or new_spec(source, options), options, trained, split_like)


def new_spec(source: Source, options: SourceOptions) -> Spec:
    size = options.image_size or source.image_size
    decoding = source.decoding or Decoding(size, options.resize)
    return Spec(
        classes=source.trained_classes(),
        image_size=size,
        stored_size=decoding.size,
        mean=tuple(options.mean or source.mean),
        std=tuple(options.std or source.std),
        flip=options.flip,
        as_given=bool(options.mean or options.std),
        resize=decoding.resize,
        pixel_range=decoding.pixel_range,
        task=source.task,
    )


def read_again(options: SourceOptions, saved: Checkpoint, is_its_own: bool) -> Source:
    """A checkpoint's own source keeps its reading. Another takes from the run's options those that it can."""
    stored, fingerprint = SourceOptions.among(saved.data), saved.contents.get("data_fingerprint")
    inherited = [name for name in READING if name != "images" and getattr(options, name) == getattr(stored, name)]
    if not is_its_own:
        grouping = [name for name in GROUPING if getattr(options, name) == getattr(stored, name)]
        unset = (list[str](), grouping, inherited, grouping + inherited)
        attempts = [replace(options, **dict.fromkeys(names)) for names in unset]  # type: ignore[arg-type]
        if stored.images and not options.images:  # these come last, for they may have the new images' names
            attempts += [replace(attempt, images=stored.images) for attempt in attempts]
    elif {*inherited, "images"} == set(READING):
        attempts = [replace(options, **saved.contents.get("reading") or {}), options]
    else:
        attempts = [options]
    errors = []
    for attempt in [one for index, one in enumerate(attempts) if one not in attempts[:index]]:
        try:
            source = sources.load(attempt, saved.spec, fingerprint)
        except NotFound as error:
            errors.append(error)
            continue
        if attempt.images != options.images and source.fingerprint() != fingerprint:
            repeats = was_trained_on(saved.trained_images, Split.joined([*source.splits.values()]), source.classes)
            require(not repeats.any(), f"{errors[0]}\nThe run's own, in {attempt.images}, have the same names.")
        return source
    raise errors[0]


def load_to_resume(options: SourceOptions, saved: Checkpoint) -> LoadedData:
    source, record = read_again(options, saved, is_its_own=True), saved.trained_images
    return split_source(source, saved.spec, options, record, split_like=record)


def load_to_score(options: SourceOptions, saved: Checkpoint, split: str) -> tuple[LoadedData, str]:
    """(the data, the split to score). That is the one asked for, or val where there is no test."""
    if split != "train":
        options = replace(options, exclude=None)  # it changes only the training images, and its file may be gone
    is_its_own = options.source == saved.data.get("source")
    source = read_again(options, saved, is_its_own)
    if source.fingerprint() != saved.contents.get("data_fingerprint"):
        if is_its_own:
            source.notes.append("These images have changed since training, so the figures may differ.")
        else:
            options = replace(options, folds=None, fold=None)
            if list(source.splits) == ["train"]:  # new images with no splits are all there to be scored
                source.splits = {split: source.splits["train"]}
        if recover_trained_images(saved, options) is None:
            source.notes.append(NO_RECORD)
    if split == "test" and split not in source.splits:
        source.notes.append("There is no test split, so these are validation figures.")
        split = "val"
    known = set(saved.spec.classes)
    new = [name for name in source.classes if name not in known] if known & set(source.classes) else []
    # New classes take part in splitting, so a hold-out is the one that a model trained on them gets.
    spec = replace(saved.spec, classes=(*saved.spec.classes, *new))
    data = split_source(source, spec, options, saved.trained_images, saved.trained_images)
    return data.for_classes_of(saved.spec, split) if new else data, split


def recover_trained_images(saved: Checkpoint, at_hand: SourceOptions) -> TrainedImages | None:
    """A checkpoint's record. One that has none gets it from its data, if that is still as it was."""
    source = saved.data.get("source", "")
    if saved.trained_images is None and source and (source == at_hand.source or Path(source).is_absolute()):
        with suppress(InputError), redirect_stdout(io.StringIO()):
            options = replace(SourceOptions.among(saved.data), source=sources.locate(source), root=at_hand.root)
            data = load(options, saved.spec)
            if data.fingerprint == saved.contents["data_fingerprint"]:
                saved.contents["seen"] = data.with_training_images(None)
                if data.source.decoding:
                    saved.contents["seen"] = with_todays_pixels(saved.contents["seen"], data, options)
    return saved.trained_images


def with_todays_pixels(record: TrainedImages, data: LoadedData, options: SourceOptions) -> TrainedImages:
    """Format 1 decoded a large JPEG at full size, so a new run would not know it for the same picture."""
    listing, train = Listing({"class_folder": "top"}), data.split("train")
    for item, label in zip(train.items, train.labels.tolist(), strict=True):
        listing.add(item, data.spec.classes[label], "train", item)
    spec = replace(data.spec, format=Spec.format, pixel_range=SIXTEEN_BITS)
    source = decoding.load(listing, replace(options, skip_unreadable=True), spec, allow_flat=True)
    return with_pictures(record, source.splits["train"], source.classes)
