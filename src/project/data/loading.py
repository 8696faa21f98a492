"""From options to LoadedData: for a new run, to score a checkpoint, or to find out what one has trained on."""

import io
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

from ..checks import Options, check_arguments
from ..errors import InputError
from ..spec import Decoding, Spec
from ..storage.checkpoint import Checkpoint
from . import sources
from .loaded import LoadedData
from .options import SourceOptions
from .source import Source
from .splitting import split_source
from .trained_images import NO_RECORD, TrainedImages


def check_options(datamodule: type, options: Options) -> None:
    """Check them, and make their paths absolute so that a run still finds its data from another directory."""
    for owner in (datamodule, SourceOptions):
        check_arguments(owner, "data", options)
    options["source"] = sources.locate(options["source"])
    options["root"] = str(Path(options["root"]).expanduser().resolve())
    for name in ("images", "exclude"):
        options[name] = options[name] and str(Path(options[name]).expanduser().resolve())


def load(options: SourceOptions, spec: Spec | None = None, trained: TrainedImages | None = None) -> LoadedData:
    source = sources.load(options, spec)
    return split_source(source, spec or new_spec(source, options), options, trained)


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
    )


def load_to_score(options: SourceOptions, saved: Checkpoint, split: str) -> tuple[LoadedData, str]:
    """(the data, the split to score). That is the one asked for, or val where there is no test."""
    if split != "train":
        options = replace(options, exclude=None)  # it changes only the training images, and its file may be gone
    source = sources.load(options, saved.spec)
    if source.fingerprint() != saved.contents.get("data_fingerprint"):
        if options.source == saved.data.get("source"):
            source.notes.append("These images have changed since training, so the figures may differ.")
        elif list(source.splits) == ["train"]:  # new images with no splits are all there to be scored
            source.splits = {split: source.splits["train"]}
        if saved.trained_images is None:
            source.notes.append(NO_RECORD)
    if split == "test" and split not in source.splits:
        source.notes.append("There is no test split, so these are validation figures.")
        split = "val"
    return split_source(source, saved.spec, options, saved.trained_images), split


def recover_trained_images(saved: Checkpoint, source_at_hand: str) -> TrainedImages | None:
    """A checkpoint's record. One that has none gets it from its data, if that is still as it was."""
    source = saved.data.get("source", "")
    if saved.trained_images is None and source and (source == source_at_hand or Path(source).is_absolute()):
        with suppress(InputError), redirect_stdout(io.StringIO()):
            data = load(replace(SourceOptions.among(saved.data), source=sources.locate(source)), saved.spec)
            if data.fingerprint == saved.contents["data_fingerprint"]:
                saved.contents["seen"] = data.with_training_images(None)
    if saved.trained_images is None:
        print(NO_RECORD)
    return saved.trained_images
