"""The LightningDataModule: it serves a source's splits as augmented, normalised batches."""

from dataclasses import asdict
from functools import cached_property
from typing import Annotated, Any

import lightning as L
from lightning.pytorch.utilities.parsing import AttributeDict
from torch import Tensor

from ..checks import ABOVE_ZERO, NOT_NEGATIVE, between, must_be
from ..spec import Batch, Spec
from . import loading, trained_images
from .augment import KNOWN_AUGMENTATIONS, apply_augmentations, crop_and_flip
from .batches import EvalBatches, Placement, TrainBatches, TrainOrder, auto_batch_size, plan_order
from .loaded import LoadedData
from .options import SourceOptions
from .source import Split
from .trained_images import TrainedImages

BATCH_SIZE = must_be("above 0, or auto", lambda size: size == "auto" if isinstance(size, str) else size > 0)


class ImageData(L.LightningDataModule):
    """The images and how they are served.

    Args:
        source: cifar10, demo, a folder, a table of files and labels, or hf:OWNER/NAME.
        batch_size: The total over all devices, or auto for one that suits the number of images.
        max_batch_size: The batch size that auto means on a large source.
        min_batches: An epoch repeats a small set of your own until it has this many batches.
        max_batches: An epoch takes only this many batches of a large set, but a quarter of it at least.
        shift: How many pixels a training crop may reach past the image's edge.
        augment: Any of resized_crop, rotation, colour, vertical_flip, erasing, mixup and cutmix.
        seed: Decides the order of the batches and their augmentation.
        options: How the source is read and split, which SourceOptions lists.
    """

    hparams: AttributeDict

    def __init__(
        self,
        source: str = "cifar10",
        *,
        batch_size: Annotated[int | str, BATCH_SIZE] = 250,
        max_batch_size: Annotated[int, ABOVE_ZERO] = 250,
        min_batches: Annotated[int, NOT_NEGATIVE] = 50,
        max_batches: Annotated[int | None, ABOVE_ZERO] = None,
        shift: Annotated[int, between(0, 15)] = 1,
        augment: Annotated[list[str] | str | None, KNOWN_AUGMENTATIONS] = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="seed")
        self.hparams.update(asdict(SourceOptions(source=source, **options)))
        loading.check_options(type(self), self.hparams)
        self.seed = int(seed)
        self.trained_images: TrainedImages | None = None  # the model's record, which no score may count

    @cached_property
    def loaded(self) -> LoadedData:
        """The source is read when this, the spec or the splits are first used."""
        return self.load()

    @property
    def spec(self) -> Spec:
        """What a model needs to know about these batches."""
        return self.loaded.spec

    @property
    def splits(self) -> dict[str, Split]:
        return self.loaded.splits

    def load(
        self, spec: Spec | None = None, trained: TrainedImages | None = None, split_like: TrainedImages | None = None
    ) -> LoadedData:
        """Read and split the source. A trained model's spec, and the split in a record, win over the rules."""
        return self.serve(loading.load(SourceOptions.among(self.hparams), spec, trained, split_like), trained)

    def serve(self, loaded: LoadedData, trained: TrainedImages | None = None) -> LoadedData:
        self.loaded, self.trained_images, self.hparams.image_size = loaded, trained, loaded.spec.image_size
        if self.hparams.batch_size == "auto" and "train" in loaded.splits:
            repeats = loaded.source.may_repeat and self.hparams.min_batches > 0
            self.hparams.batch_size = auto_batch_size(len(loaded.splits["train"]), self.hparams.max_batch_size, repeats)
        print(f"Data: {self.hparams.source}, {loaded.describe()}")
        return loaded

    def setup(self, stage: str | None = None) -> None:
        """Follow the Trainer's model, which may come from a checkpoint with a spec and a record of its own."""
        model = self.trainer.lightning_module if self.trainer else None
        spec, trained = getattr(model, "spec", None), getattr(model, "trained_images", None)
        is_served = "loaded" in vars(self) and spec == self.spec and trained_images.same(trained, self.trained_images)
        if isinstance(spec, Spec) and not is_served:
            self.load(spec, trained, split_like=None if stage == "fit" else trained)

    def train_dataloader(self) -> TrainBatches:
        train = self.loaded.split("train")
        return TrainBatches(train, self.train_order(len(train)), self.train_transform)

    def val_dataloader(self) -> EvalBatches | list:
        return self.eval_batches("val") if "val" in self.splits else []

    def test_dataloader(self) -> EvalBatches:
        return self.eval_batches("test")

    def predict_dataloader(self) -> EvalBatches:
        """The test images, or every image if there is no test split, in the order of `predict_items`."""
        return self.eval_batches("predict")

    @property
    def predict_items(self) -> list[str]:
        """The file of each row that `trainer.predict` gives."""
        return list(self.loaded.split("predict").items)

    def train_transform(self, images: Tensor, labels: Tensor, mirrored: Tensor) -> Batch:
        """From stored uint8 images to a training batch. Evaluation uses `spec.eval_input` instead."""
        images = crop_and_flip(images, self.spec.image_size, self.hparams.shift, mirrored & self.spec.flip)
        images, targets = apply_augmentations(self.hparams.augment, images, labels, self.spec)
        return self.spec.normalise(images), targets

    def train_order(self, size: int) -> TrainOrder:
        options, placement = self.hparams, Placement.of(self.trainer)
        min_batches = options.min_batches if self.loaded.source.may_repeat else 0
        return plan_order(size, options.batch_size, min_batches, options.max_batches, self.seed, placement)

    def eval_batches(self, name: str) -> EvalBatches:
        """This device's shard, with no padding, so that each image counts once."""
        placement = Placement.of(self.trainer)
        if placement.trainer:
            self.setup()  # a checkpoint may have been loaded since
        shard = self.loaded.split(name).select(slice(placement.rank, None, placement.devices))
        return EvalBatches(shard, self.spec.eval_batch_size, self.spec.eval_input, placement.device)

    def record_training(self) -> TrainedImages:
        """Add the training images to the model's record."""
        self.trained_images = self.loaded.with_training_images(self.trained_images)
        return self.trained_images

    def provenance(self) -> dict[str, object]:
        """What a checkpoint records about its batches."""
        return {"seed": self.seed, **self.loaded.provenance()}
