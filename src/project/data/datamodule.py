"""The LightningDataModule: it loads a source, splits it, and serves augmented, normalised batches."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import lightning as L
import torch
from torch import Tensor

from ..checks import ABOVE_ZERO, BELOW_ONE, NOT_NEGATIVE, between, check_arguments, must_be
from ..errors import require
from ..spec import Spec
from . import augment
from .batches import Batch, EvalBatches, Place, TrainBatches, TrainOrder
from .cache import resized
from .source import Split, describe, digest
from .sources import SOURCES, folder, locate

THREE_NUMBERS = must_be("three numbers", lambda values: len(values) == 3)


class ImageData(L.LightningDataModule):
    """The images and how they are served.

    Args:
        source: cifar10, demo, or the path of an image folder.
        root: The folder for downloads and decoded images.
        batch_size: The total over all devices.
        image_size: The side of the net's input. By default a pretrained net's own, or 64 for a folder, or 32.
        val_fraction: The share of training images held out, if the source has no validation split.
        flip: Whether images may be mirrored. Turn it off for text, digits and the like.
        shift: How many pixels a training crop may reach past the image's edge.
        min_batches: An epoch goes over a small folder several times, to have this many batches.
        mean: For normalisation, of pixels from 0 to 1. By default a pretrained net's, or the source's.
        std: As for mean.
        skip_unreadable: Leave out files that can't be read, instead of stopping.
        seed: Decides the order of the batches and their augmentation.
    """

    hparams: Any

    def __init__(
        self,
        source: str = "cifar10",
        root: Annotated[str, must_be("a folder", lambda path: not Path(path).is_file())] = "data",
        batch_size: Annotated[int, ABOVE_ZERO] = 250,
        image_size: Annotated[int | None, between(16, 2048)] = None,
        val_fraction: Annotated[float, BELOW_ONE] = 0.1,
        flip: bool = True,
        shift: Annotated[int, between(0, 15)] = 1,
        min_batches: Annotated[int, NOT_NEGATIVE] = 50,
        mean: Annotated[list[float] | None, THREE_NUMBERS] = None,
        std: Annotated[list[float] | None, THREE_NUMBERS, must_be("above 0", lambda values: min(values) > 0)] = None,
        skip_unreadable: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="seed")
        settings, self.seed = self.hparams, int(seed)
        check_arguments(ImageData, "data", settings)
        settings.source, settings.root = locate(settings.source), str(Path(root).expanduser().resolve())
        self.is_folder = settings.source not in SOURCES
        settings.image_size = settings.image_size or (64 if self.is_folder else 32)

    @cached_property
    def spec(self) -> Spec:
        """What a model needs to know about these batches. The first look at it reads the source."""
        return self.load()

    @cached_property
    def splits(self) -> dict[str, Split]:
        self.load()
        return self.splits

    def setup(self, stage: str | None = None) -> None:
        # A model that came from a checkpoint needs its own classes, size and normalisation.
        wanted = getattr(self.trainer and self.trainer.lightning_module, "spec", None)
        if isinstance(wanted, Spec) and wanted != vars(self).get("spec"):
            self.load(wanted)

    def load(self, spec: Spec | None = None) -> Spec:
        """Read the source and settle the spec. A checkpoint's spec, if given, wins."""
        settings, root = self.hparams, Path(self.hparams.root)
        # Photos are stored a little larger (256 for 224), which leaves room for random crops.
        size = spec.stored_size if spec else round(settings.image_size * (8 / 7 if self.is_folder else 1))
        if self.is_folder:
            source = folder.load(Path(settings.source), root, size, settings.skip_unreadable)
        else:
            source = SOURCES[settings.source](root)
        self.source, self.fingerprint = source, source.fingerprint()
        mean, std = tuple(settings.mean or source.mean), tuple(settings.std or source.std)
        as_given = bool(settings.mean or settings.std)
        self.spec = spec or Spec(
            source.trained_classes(), settings.image_size, size, mean, std, settings.flip, as_given
        )
        self.splits = {name: resized(split, size, root) for name, split in source.matched(self.spec.classes).items()}
        if "train" in self.splits and "val" not in self.splits and settings.val_fraction:
            self.splits["train"], self.splits["val"] = self.splits["train"].hold_out(settings.val_fraction)
        self.splits = {name: self.splits[name] for name in ("train", "val", "test") if self.splits.get(name)}
        print(f"Data: {settings.source}, {describe(source, self.splits, self.spec.classes, self.is_folder)}")
        return self.spec

    def train_dataloader(self) -> TrainBatches:
        return TrainBatches(self.splits["train"], self.train_order(len(self.splits["train"])), self.augmented)

    def val_dataloader(self) -> EvalBatches | list:
        return self.eval_batches("val") if "val" in self.splits else []

    def test_dataloader(self) -> EvalBatches:
        return self.eval_batches("test")

    def predict_dataloader(self) -> EvalBatches:
        """The test images, or where there are none the validation images."""
        return self.eval_batches("test" if "test" in self.splits else "val")

    def augmented(self, images: Tensor, labels: Tensor, mirrored: Tensor) -> Batch:
        images = augment.crop_and_flip(images, self.spec.image_size, self.hparams.shift, mirrored & self.spec.flip)
        return self.spec.normalise(images), labels

    def plain(self, images: Tensor) -> Tensor:
        return self.spec.normalise(self.spec.crop(images))

    def train_order(self, size: int) -> TrainOrder:
        place = Place.of(self.trainer)
        batch_size = max(round(self.hparams.batch_size / place.devices), 1) * place.devices
        require(size >= place.devices, f"{size} training images are too few for {place.devices} devices.")
        order = TrainOrder(size, batch_size, self.hparams.min_batches if self.is_folder else 0, self.seed, place)
        if batch_size != self.hparams.batch_size:
            print(f"Batch size rounded from {self.hparams.batch_size} to {batch_size}, for {place.devices} devices.")
        if order.passes > 1:
            print(f"This set is small, so each epoch goes over it {order.passes} times (--data.min_batches).")
        return order

    def eval_batches(self, name: str) -> EvalBatches:
        """This device's share, with no padding, so each image counts once."""
        require(name in self.splits, f"{self.hparams.source} has no {name} split.")
        place = Place.of(self.trainer)
        share = self.splits[name].select(slice(place.rank, None, place.devices))
        return EvalBatches(share, self.spec.eval_batch_size, self.plain, place.device)

    def provenance(self) -> dict[str, Any]:
        """For a checkpoint: what its batches came from."""
        return {"seed": self.seed, "data_fingerprint": self.fingerprint}

    def facts(self, val_batches: float) -> dict[str, Any]:
        """For summary.json."""
        val = self.splits.get("val")
        scored = val and (val.contents(), val_batches)
        return {
            "data_fingerprint": self.fingerprint,
            "validation_fingerprint": digest(ascii(scored).encode()),
            "skipped_files": self.source.skipped,
        }

    def sample(self) -> Tensor:
        """Training images for data-dependent initialisation: a million pixels, the same on every device."""
        train = self.splits["train"]
        step = max(len(train) * self.spec.image_size**2 // 10**6, 1)
        return self.plain(train.images[train.rows[::step]])

    def class_weights(self) -> Tensor:
        """Weights that make each class count the same, and average 1 over the training images."""
        counts = torch.bincount(self.splits["train"].labels, minlength=len(self.spec.classes))
        return counts.sum() / (len(counts) * counts.clamp(min=1))
