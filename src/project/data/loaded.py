"""What reading and splitting a source gives. Training, scoring and `audit` all start from this."""

from dataclasses import dataclass, replace

from torch import Tensor

from ..errors import InputError, require, some
from ..spec import Spec
from ..tasks import TASKS
from . import trained_images
from .pictures.prepare import digest
from .source import Source, Split
from .trained_images import TrainedImages

TITLES = {"train": "training", "val": "validation", "test": "test"}
MAX_CLASSES_SHOWN = 100


@dataclass(frozen=True)
class LoadedData:
    spec: Spec
    source: Source  # as it was read, before any image was held out or left out
    fingerprint: str  # of the source
    split_of: list[object]  # that, and the options which say what is held out
    splits: dict[str, Split]  # those of train, val and test that have images
    unrelated: dict[str, Split]  # of val and test, where many images have relatives in training, the others
    divided: Split | None  # the images that were divided into train and val, with their groups
    to_predict: Split  # the source's whole test split, or else all its images
    emptied: set[str]  # those that had some, until they were left out
    notes: list[str]
    excluded: str | None  # a digest of what --data.exclude left out

    def split(self, name: str) -> Split:
        """Raises an error that says why, if there is no such split."""
        if name in self.splits:
            return self.splits[name]
        if name == "predict":
            return self.to_predict.select(self.to_predict.order_of_items())
        if name == "train":
            reason = ": val and test have every training picture too. Remove them, and a part of train is held out"
            raise InputError(f"There are no training images{reason if name in self.emptied else ''}.")
        if name in self.emptied:
            raise InputError(f"The model has trained on all the {TITLES[name]} images, so none is left to score.")
        raise InputError(f"The data has no {TITLES[name]} split{', and none was held out' if name == 'val' else ''}.")

    def for_classes_of(self, model: Spec, scored: str) -> "LoadedData":
        """Without the classes that follow a model's own. A note counts their images in the split that is scored."""
        known, noun = len(model.classes), TASKS[model.task].noun
        counts = self.split(scored).class_counts(len(self.spec.classes)).tolist()
        new = some([f"{name} ({n:,})" for name, n in zip(self.spec.classes[known:], counts[known:], strict=True)], 100)
        note = f"Left out the {noun} that the model doesn't know, with this many {TITLES[scored]} images: {new}"
        splits = {name: kept for name, split in self.splits.items() if (kept := split.of_first_classes(known))}
        require(scored in splits, f"{note}. No image is left to score.")
        unrelated = {name: split.of_first_classes(known) for name, split in self.unrelated.items()}
        return replace(self, spec=model, splits=splits, unrelated=unrelated, notes=[*self.notes, note])

    def class_counts(self, split: str) -> Tensor:
        return self.splits[split].class_counts(len(self.spec.classes))

    def class_weights(self) -> Tensor:
        return TASKS[self.spec.task].class_weights(self.class_counts("train"), len(self.splits["train"]))

    def sample_pixels(self) -> Tensor:
        """Training images for data-dependent initialisation: about a million pixels, normalised."""
        train = self.split("train")
        step = max(len(train) * self.spec.image_size**2 // 10**6, 1)
        return self.spec.eval_input(train.images[train.rows[::step]])

    def with_training_images(self, record: TrainedImages | None) -> TrainedImages:
        splits = self.splits | {"train": self.split("train")}
        return trained_images.extended(record, splits, self.split_of, self.spec.classes)

    def describe(self) -> str:
        splits, classes, noun = self.splits, self.spec.classes, TASKS[self.spec.task].noun
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
        lines = [f"{sizes or 'no images'}; {len(classes):,} {noun}"]
        counts = {name: self.class_counts(name).tolist() for name in splits}
        if self.source.decoding and splits and len(classes) <= MAX_CLASSES_SHOWN:
            rows = [(*splits, "class"), *zip(*counts.values(), classes, strict=True)]
            lines += ["".join(f"{cell:>7}" for cell in cells) + f"  {name}" for *cells, name in rows]
        for split, own in counts.items() if self.source.decoding else ():
            if absent := [name for name, count in zip(classes, own, strict=True) if not count]:
                effect = "" if split == "train" else f". Means over the {noun} leave them out."
                lines.append(f"{noun.capitalize()} with no {TITLES[split]} image: {some(absent, 20)}{effect}")
        return "\n".join([*lines, *self.notes])

    def provenance(self) -> dict[str, object]:
        """Its part of a checkpoint, which holds no names of pictures."""
        reading = {name: value for name, value in self.source.choices.items() if name != "images"}  # they may move
        return {"data_fingerprint": self.fingerprint, "excluded": self.excluded, "reading": reading}

    def summary(self, val_batches: float) -> dict[str, object]:
        """Its part of summary.json."""
        val = self.splits.get("val")
        scored = val and (val.contents(), val_batches)
        names, task = [name for name in ("val", "test", "train") if name in self.splits], TASKS[self.spec.task]
        return {
            "data_fingerprint": self.fingerprint,
            "validation_fingerprint": digest(ascii(scored).encode()),
            "guessing": {name: task.guessing(self.class_counts(name), len(self.splits[name])) for name in names},
            "reading": self.source.reading,
            "skipped_files": self.source.skipped,
        }
