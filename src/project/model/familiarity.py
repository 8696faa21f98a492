"""Whether an image is like those that a model trained on, by the angle between its features and each class's mean."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypedDict

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from ..data.batches import EvalBatches
from ..data.loaded import LoadedData
from ..data.source import Split
from ..nets.head import recording
from ..spec import Batch

if TYPE_CHECKING:
    from .base import BaseClassifier

TRAIN_IMAGES, VAL_IMAGES = 200, 500  # about as many are measured, and two of each class at least
LEAST_VAL_IMAGES = 12  # a threshold from fewer often flags more than a tenth of ordinary images
MARGIN = 0.5  # of the distance from the median similarity down to its 5th percentile
LEAST_MARGIN = 0.03  # validation images can be more alike than later ones will be, as from one day or camera
FLOOR = 0.4  # of the median similarity


class Reference(TypedDict):
    """What a checkpoint stores under "familiar"."""

    means: Tensor  # [classes, features], of unit length
    threshold: Tensor  # an image whose similarity is lower is unfamiliar


def similarity(features: Tensor, means: Tensor) -> Tensor:
    """The cosine with the nearest class."""
    return (F.normalize(features.float()) @ means.to(features.device).float().T).amax(dim=1)


def why_no_flag(model: "BaseClassifier") -> str | None:
    if model.familiar:
        return None
    if not model.flags_unfamiliar:
        return "`unfamiliar` is empty: it takes a pretrained net."
    return f"`unfamiliar` is empty: it takes a finished run with {LEAST_VAL_IMAGES} validation images, or crossval."


def sample_of(model: "BaseClassifier", split: Split, images: int) -> EvalBatches:
    return EvalBatches.of(split.some_of_each_class(images), model.spec, model.device)


def measure_on_data(model: "BaseClassifier", data: LoadedData) -> Reference | None:
    train, val = data.split("train"), data.split("val")
    return measure(model, sample_of(model, train, TRAIN_IMAGES), sample_of(model, val, VAL_IMAGES))


def measure_on_loaders(model: "BaseClassifier", trainer: L.Trainer) -> Reference | None:
    def first(loader: Iterable[Batch], images: int) -> Iterator[Batch]:
        for batch in loader:
            batch = trainer.strategy.batch_to_device(model.on_before_batch_transfer(batch, 0))
            if images <= 0 or not (isinstance(batch, list | tuple) and isinstance(batch[0], Tensor)):
                return
            images -= len(batch[0])
            yield batch[0], batch[1]

    train, val = trainer.train_dataloader, trainer.val_dataloaders
    if train is None or val is None or isinstance(train, list | dict):  # several loaders give batches of no known form
        return None
    with isolate_rng():  # shuffling must not change the training that follows
        # Shuffled batches take about ten images for each class to include nearly all of them.
        enough = max(TRAIN_IMAGES, 10 * len(model.spec.classes))
        return measure(model, first(train, enough), first(val[0] if isinstance(val, list) else val, VAL_IMAGES))


def measure(model: "BaseClassifier", train: Iterable[Batch], val: Iterable[Batch]) -> Reference | None:
    """The means come from training images, and the threshold from validation images. The model is in eval mode."""
    means = class_means(model, train)
    similarities = [] if means is None else similarities_of(model, val, means)
    least = LEAST_VAL_IMAGES if model.spec.format > 2 else 1  # an earlier run keeps its flag
    if means is None or sum(map(len, similarities)) < least:
        return None
    return {"means": means, "threshold": threshold(torch.cat(similarities))}


def class_means(model: "BaseClassifier", train: Iterable[Batch]) -> Tensor | None:
    if not (batches := list(features_of(model, train))):
        return None
    features, targets = map(torch.cat, zip(*batches, strict=True))
    if targets.ndim == 1:
        sums = torch.zeros(len(model.spec.classes), features.shape[1]).index_add_(0, targets, F.normalize(features))
    else:  # images with no tag get a mean of their own
        sums = torch.cat([targets, ~targets.any(dim=1, keepdim=True)], dim=1).T.float() @ F.normalize(features)
    return F.normalize(sums).half()


def similarities_of(model: "BaseClassifier", batches: Iterable[Batch], means: Tensor) -> list[Tensor]:
    return [similarity(features, means) for features, _ in features_of(model, batches)]


def features_of(model: "BaseClassifier", batches: Iterable[Batch]) -> Iterator[Batch]:
    """(features, targets) on the CPU. There are none if the model has no flag, or `forward` goes around the head."""
    layers = model.find_head().layers if model.flags_unfamiliar else []
    for images, targets in batches if layers else ():
        with torch.no_grad(), recording(layers[0]) as recorded:
            model.evaluate(images, tta=False)
        if not recorded:
            return
        yield recorded[0].float().cpu(), targets.cpu()


def threshold(similarities: Tensor) -> Tensor:
    """A similarity that nearly all validation images reach."""
    low, lowish, median = (similarities.kthvalue(math.ceil(q * len(similarities))).values for q in (0.05, 0.07, 0.5))
    # The margin allows for a small validation split, and for new images that differ a little more than it does.
    # Where a few validation images are odd themselves, it would let everything pass, so it has a floor.
    widening = 2 if len(similarities) < 2 * LEAST_VAL_IMAGES else 1
    margin = (widening * MARGIN * (median - low)).clamp(min=LEAST_MARGIN)
    return torch.maximum(low - margin, torch.minimum(lowish, FLOOR * median))
