"""The LightningDataModule: it loads a source, splits it, and serves augmented, normalised batches."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning as L
import torch
from torch import Tensor

from ..errors import require
from ..spec import Spec
from . import augment, cifar10, demo, folder
from .batches import EvalBatches, TrainBatches, TrainOrder
from .cache import resized
from .source import Source, describe, digest

# name: load(root). Any other --data.source is the path of an image folder.
SOURCES: dict[str, Callable[[Path], Source]] = {
    "cifar10": cifar10.load,
    "demo": demo.load,
}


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
    """

    hparams: Any
    trainer: L.Trainer

    def __init__(
        self,
        source: str = "cifar10",
        root: str = "data",
        batch_size: int = 250,
        image_size: int | None = None,
        val_fraction: float = 0.1,
        flip: bool = True,
        shift: int = 1,
        min_batches: int = 50,
        mean: list[float] | None = None,
        std: list[float] | None = None,
        skip_unreadable: bool = False,
    ) -> None:
        super().__init__()
        self.is_folder = source not in SOURCES
        source, root = locate(source), str(Path(root).expanduser().resolve())
        image_size = (64 if self.is_folder else 32) if image_size is None else image_size
        self.save_hyperparameters()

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
        self.spec = spec or Spec(source.trained_classes(), settings.image_size, size, mean, std, settings.flip)
        self.splits = {name: resized(split, size, root) for name, split in source.matched(self.spec.classes).items()}
        if "train" in self.splits and "val" not in self.splits and settings.val_fraction:
            self.splits["train"], self.splits["val"] = self.splits["train"].hold_out(settings.val_fraction)
        self.splits = {name: self.splits[name] for name in ("train", "val", "test") if self.splits.get(name)}
        return self.spec

    def train_dataloader(self) -> TrainBatches:
        return TrainBatches(self.splits["train"], self.train_order(len(self.splits["train"])), self.augmented)

    def val_dataloader(self) -> EvalBatches:
        return self.eval_batches("val")

    def test_dataloader(self) -> EvalBatches:
        return self.eval_batches("test")

    def augmented(self, images: Tensor, mirrored: Tensor) -> Tensor:
        images = augment.crop_and_flip(images, self.spec.image_size, self.hparams.shift, mirrored & self.spec.flip)
        return self.spec.normalise(images)

    def plain(self, images: Tensor) -> Tensor:
        return self.spec.normalise(self.spec.crop(images))

    def train_order(self, size: int) -> TrainOrder:
        devices = self.trainer.world_size
        batch_size = max(round(self.hparams.batch_size / devices), 1) * devices
        require(size >= devices, f"{size} training images are too few for {devices} devices.")
        order = TrainOrder(self.trainer, size, batch_size, self.hparams.min_batches if self.is_folder else 0)
        if batch_size != self.hparams.batch_size:
            print(f"Batch size rounded from {self.hparams.batch_size} to {batch_size}, for {devices} devices.")
        if order.passes > 1:
            print(f"This set is small, so each epoch goes over it {order.passes} times (--data.min_batches).")
        return order

    def eval_batches(self, name: str) -> EvalBatches:
        """This device's share, with no padding, so each image counts once."""
        share = self.splits[name].select(slice(self.trainer.global_rank, None, self.trainer.world_size))
        return EvalBatches(share, self.spec.eval_batch_size, self.plain, self.trainer.strategy.root_device)

    def describe(self) -> str:
        return describe(self.source, self.splits, self.spec.classes, by_class=self.is_folder)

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


def locate(source: str) -> str:
    """A source's name, or a folder's full path, so that a run still finds it from another directory."""
    if source in SOURCES:
        return source
    path = Path(source).expanduser()
    known = ", ".join(SOURCES)
    require(source and path.is_dir(), f"--data.source {source} is not a folder, nor one of: {known}.")
    return str(path.resolve())
