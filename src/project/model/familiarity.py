"""Whether an image is like those that a model trained on, by the angle between its features and each class's mean."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypedDict

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from ..data.batches import EvalBatches
from ..data.loaded import LoadedData
from ..nets.head import recording
from ..spec import Batch

if TYPE_CHECKING:
    from .base import BaseClassifier

TRAIN_IMAGES, VAL_IMAGES = 200, 500  # about as many are measured, and two of each class at least
LEAST_VAL_IMAGES = 12  # a threshold from fewer often flags more than a tenth of ordinary images
MARGIN = 0.5  # of the distance from the median similarity down to its 5th percentile
LEAST_MARGIN = 0.01  # so that rounding can't flag anything, if the validation images are all alike
FLOOR = 0.4  # of the median similarity


class Reference(TypedDict):
    """What a checkpoint stores under "familiar"."""

    means: Tensor  # [classes, features], of unit length
    threshold: Tensor  # an image whose similarity is lower is unfamiliar


def similarity(features: Tensor, means: Tensor) -> Tensor:
    """The cosine with the nearest class."""
    return (F.normalize(features.float()) @ means.to(features.device).float().T).amax(dim=1)


def measure_on_data(model: "BaseClassifier", data: LoadedData) -> Reference | None:
    def batches(split: str, images: int) -> EvalBatches:
        sample = data.split(split).some_of_each_class(images)
        return EvalBatches(sample, model.spec.eval_batch_size, model.spec.eval_input, model.device)

    return measure(model, batches("train", TRAIN_IMAGES), batches("val", VAL_IMAGES))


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
    layers = model.find_head().layers if model.flags_unfamiliar else []
    if not layers:
        return None
    train_pass, val_pass = (features_of(model, layers[0], batches) for batches in (train, val))
    if not (train_pass and val_pass):
        return None
    if len(val_pass[0]) < LEAST_VAL_IMAGES and model.spec.format > 2:  # an earlier run keeps its flag
        return None
    features, targets = train_pass
    sums = torch.zeros(len(model.spec.classes), features.shape[1])
    sums.index_add_(0, targets if targets.ndim == 1 else targets.argmax(dim=1), F.normalize(features))
    means = F.normalize(sums).half()
    return {"means": means, "threshold": threshold(similarity(val_pass[0], means))}


@torch.no_grad()
def features_of(model: "BaseClassifier", head: nn.Module, batches: Iterable[Batch]) -> tuple[Tensor, Tensor] | None:
    """(features, targets) on the CPU. None if there are no batches, or if an edited `forward` goes around the head."""
    features, targets = [], []
    for images, batch_targets in batches:
        with recording(head) as recorded:
            model.evaluate(images, tta=False)
        if not recorded:
            return None
        features.append(recorded[0].float().cpu())
        targets.append(batch_targets.cpu())
    return (torch.cat(features), torch.cat(targets)) if features else None


def threshold(similarities: Tensor) -> Tensor:
    """A similarity that nearly all validation images reach."""
    low, lowish, median = (similarities.kthvalue(math.ceil(q * len(similarities))).values for q in (0.05, 0.07, 0.5))
    # The margin allows for a small validation split, and for new images that differ a little more than it does.
    # Where a few validation images are odd themselves, it would let everything pass, so it has a floor.
    margin = (MARGIN * (median - low)).clamp(min=LEAST_MARGIN)
    return torch.maximum(low - margin, torch.minimum(lowish, FLOOR * median))
