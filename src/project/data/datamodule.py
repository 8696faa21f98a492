"""The LightningDataModule: it loads a source, splits it, and serves augmented, normalised batches."""

import math
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import lightning as L
import torch
from torch import Tensor

from ..checks import ABOVE_ZERO, BELOW_ONE, NOT_NEGATIVE, between, check_arguments, must_be, one_of
from ..errors import require
from ..spec import Decoding, Spec
from . import seen, sources, splitting
from .augment import AUGMENTATIONS, known_augmentations, names_in
from .batches import Batch, EvalBatches, Place, TrainBatches, TrainOrder, suitable_batch_size
from .cropping import crop_and_flip
from .pictures.decoder import RESIZES
from .source import Source, Split

BATCH_SIZE = must_be("above 0, or auto", lambda size: size == "auto" if isinstance(size, str) else size > 0)
THREE_NUMBERS = must_be("three numbers", lambda values: len(values) == 3)
RISING_PAIR = must_be("[black, white]", lambda pair: len(pair) == 2 and -math.inf < pair[0] < pair[1] < math.inf)


class ImageData(L.LightningDataModule):
    """The images and how they are served.

    Args:
        source: cifar10, demo, a folder, a table of files and labels, or hf:OWNER/NAME.
        root: The folder for downloads and decoded images.
        batch_size: The total over all devices, or auto for one that suits the number of images.
        image_size: The side of the net's input. By default a pretrained net's own, or the images' up to 64.
        val_fraction: The share of training images held out, if the source has no validation split.
        flip: Whether images may be mirrored. Turn it off for text, digits and the like.
        shift: How many pixels a training crop may reach past the image's edge.
        min_batches: An epoch goes over a small set of your own several times, to have this many batches.
        mean: For normalisation, of pixels from 0 to 1. By default a pretrained net's, or the source's.
        std: As for mean.
        skip_unreadable: Leave out files and rows that can't be read, instead of stopping.
        resize: How a picture becomes square: squash, pad, or crop to its centre.
        pixel_range: The values that mean black and white in files of more than 8 bits. By default they are found.
        class_folder: Which folder names the class, where the layout doesn't settle it: top or leaf.
        path_column: A table's column of files: a header name, or a number counted from 1.
        label_column: Its column of labels.
        images: The folder that a table's file names are in.
        augment: Any of resized_crop, rotation, colour, vertical_flip, erasing, mixup and cutmix.
        exclude: A table, such as audit's suspects.csv, whose items are left out of training.
        max_batch_size: The batch size that auto means on a large source.
        seed: Decides the order of the batches and their augmentation.
    """

    hparams: Any

    def __init__(
        self,
        source: str = "cifar10",
        root: Annotated[str, must_be("a folder", lambda path: not Path(path).is_file())] = "data",
        batch_size: Annotated[int | str, BATCH_SIZE] = 250,
        image_size: Annotated[int | None, between(16, 2048)] = None,
        val_fraction: Annotated[float, BELOW_ONE] = 0.1,
        flip: bool = True,
        shift: Annotated[int, between(0, 15)] = 1,
        min_batches: Annotated[int, NOT_NEGATIVE] = 50,
        mean: Annotated[list[float] | None, THREE_NUMBERS] = None,
        std: Annotated[list[float] | None, THREE_NUMBERS, must_be("above 0", lambda values: min(values) > 0)] = None,
        skip_unreadable: bool = False,
        resize: Annotated[str, one_of(RESIZES)] = "squash",
        pixel_range: Annotated[list[float] | None, RISING_PAIR] = None,
        class_folder: Annotated[str | None, one_of(["top", "leaf"])] = None,
        path_column: int | str | None = None,
        label_column: int | str | None = None,
        images: str | None = None,
        augment: Annotated[list[str] | str | None, known_augmentations] = None,
        exclude: str | None = None,
        max_batch_size: Annotated[int, ABOVE_ZERO] = 250,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="seed")
        settings, self.seed = self.hparams, int(seed)
        check_arguments(ImageData, "data", settings)
        settings.source = sources.locate(settings.source)
        settings.root = str(Path(root).expanduser().resolve())
        settings.images = images and str(Path(images).expanduser().resolve())
        settings.exclude = exclude and str(Path(exclude).expanduser().resolve())
        self.record: seen.Record | None = None  # of the pictures that the model has trained on

    @cached_property
    def spec(self) -> Spec:
        """What a model needs to know about these batches. The first look at it reads the source."""
        return self.load()

    @cached_property
    def splits(self) -> dict[str, Split]:
        self.load()
        return self.splits

    def setup(self, stage: str | None = None) -> None:
        """Follow the Trainer's model, which may come from a checkpoint with a spec and a record of its own."""
        model = self.trainer.lightning_module if self.trainer else None
        if isinstance(spec := getattr(model, "spec", None), Spec):
            record = getattr(model, "seen", None)
            if spec != vars(self).get("spec") or not seen.same(record, self.record):
                self.load(spec, record)

    def load(self, spec: Spec | None = None, record: seen.Record | None = None) -> Spec:
        """Read the source, and settle the spec and the splits. A trained model's spec, if given, wins."""
        source = sources.load(self.hparams, spec)
        return self.serve(source, spec or self.new_spec(source), record)

    def new_spec(self, source: Source) -> Spec:
        settings = self.hparams
        size = settings.image_size or source.image_size
        decoding = source.decoding or Decoding(size, settings.resize)
        return Spec(
            classes=source.trained_classes(),
            image_size=size,
            stored_size=decoding.size,
            mean=settings.mean or source.mean,
            std=settings.std or source.std,
            flip=settings.flip,
            as_given=bool(settings.mean or settings.std),
            resize=decoding.resize,
            pixel_range=decoding.pixel_range,
        )

    def serve(self, source: Source, spec: Spec, record: seen.Record | None) -> Spec:
        settings = self.hparams
        self.source, self.fingerprint, self.spec, self.record = source, source.fingerprint(), spec, record
        settings.image_size = spec.image_size
        self.division = splitting.divide(source, spec, settings, record)
        self.splits = self.division.splits
        if settings.batch_size == "auto" and "train" in self.splits:
            images = len(self.splits["train"])
            settings.batch_size = suitable_batch_size(images, settings.max_batch_size, repeats=self.min_batches > 0)
        print(f"Data: {settings.source}, {self.division.describe(spec.classes, by_class=bool(source.decoding))}")
        return spec

    def train_dataloader(self) -> TrainBatches:
        train = self.split("train")
        return TrainBatches(train, self.train_order(len(train)), self.augmented)

    def val_dataloader(self) -> EvalBatches | list:
        return self.eval_batches("val") if "val" in self.splits else []

    def test_dataloader(self) -> EvalBatches:
        return self.eval_batches("test")

    def predict_dataloader(self) -> EvalBatches:
        """The test images, or where there are none the validation images."""
        return self.eval_batches("test" if "test" in self.splits else "val")

    def augmented(self, images: Tensor, labels: Tensor, mirrored: Tensor) -> Batch:
        images = crop_and_flip(images, self.spec.image_size, self.hparams.shift, mirrored & self.spec.flip)
        for name, step in AUGMENTATIONS.items():
            if name in names_in(self.hparams.augment):
                images, labels = step(images.float().permute(0, 3, 1, 2), labels, self.spec)
                images = images.permute(0, 2, 3, 1)
        return self.spec.normalise(images.contiguous()), labels

    def plain(self, images: Tensor) -> Tensor:
        return self.spec.normalise(self.spec.crop(images))

    @property
    def min_batches(self) -> int:
        return self.hparams.min_batches if self.source.may_repeat else 0

    def train_order(self, size: int) -> TrainOrder:
        place = Place.of(self.trainer)
        batch_size = max(round(self.hparams.batch_size / place.devices), 1) * place.devices
        require(size >= place.devices, f"{size} training images are too few for {place.devices} devices.")
        order = TrainOrder(size, batch_size, self.min_batches, self.seed, place)
        if batch_size != self.hparams.batch_size:
            print(f"Batch size rounded from {self.hparams.batch_size} to {batch_size}, for {place.devices} devices.")
        if order.passes > 1:
            print(f"This set is small, so each epoch goes over it {order.passes} times (--data.min_batches).")
        return order

    def eval_batches(self, name: str) -> EvalBatches:
        """This device's share, with no padding, so each image counts once."""
        place = Place.of(self.trainer)
        if place.trainer:
            self.setup()  # a checkpoint may have been loaded since
        share = self.split(name).select(slice(place.rank, None, place.devices))
        return EvalBatches(share, self.spec.eval_batch_size, self.plain, place.device)

    def split(self, name: str) -> Split:
        """Or an error that says why there is none."""
        return self.splits.get(name) or self.division.explain_absence(name)

    def record_training(self) -> seen.Record:
        """Add the training images to the model's record."""
        self.record = seen.extended(self.record, self.split("train"), self.splits, self.spec.classes)
        return self.record

    def provenance(self) -> dict[str, Any]:
        """For a checkpoint: what its batches came from."""
        return {"seed": self.seed, "data_fingerprint": self.fingerprint, "excluded": self.division.excluded}

    def sample(self) -> Tensor:
        """Training images for data-dependent initialisation: a million pixels, the same on every device."""
        train = self.splits["train"]
        step = max(len(train) * self.spec.image_size**2 // 10**6, 1)
        return self.plain(train.images[train.rows[::step]])

    def head_batches(self) -> EvalBatches:
        """Training images to fit a new head on: about 2,000 at most, and the same on every device."""
        train = self.splits["train"]
        part = train.select(splitting.some_of_each_class(train.labels, 2000))
        return EvalBatches(part, 2 * self.spec.eval_batch_size, self.plain, Place.of(self.trainer).device)

    def class_weights(self) -> Tensor:
        """Weights that make each class count the same, and average 1 over the training images."""
        counts = torch.bincount(self.splits["train"].labels, minlength=len(self.spec.classes))
        return counts.sum() / (len(counts) * counts.clamp(min=1))
