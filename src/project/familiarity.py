"""Whether an image is like those that a model trained on: by the angle between its features and each class's mean."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics import Metric

from .nets.head import ClassLayer, pooled

MARGIN = 0.5  # of the way from the median similarity down to the lowest twentieth, taken off again
FLOOR = 0.4  # of the median similarity
STEPS = 1000  # of the histogram of similarities, from -1 to 1


class Sum(Metric):
    """Rows that are summed over batches and devices. As a Metric's state, they resume exactly."""

    full_state_update = False
    rows: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.add_state("rows", torch.zeros(shape), dist_reduce_fx="sum")

    def update(self, places: Tensor, values: Tensor) -> None:
        self.rows.index_add_(0, places, values)

    def compute(self) -> Tensor:
        return self.rows


class Familiarity(nn.Module):
    """It watches the passes that training and validation make anyway. `reference` is what a checkpoint stores."""

    def __init__(self, layer: ClassLayer, classes: int) -> None:
        super().__init__()
        self.sums, self.histogram = Sum(classes, layer.weight.shape[1]), Sum(STEPS + 1)
        self.reference: dict[str, Tensor] | None = None
        self.means: Tensor | None = None  # during a validation
        layer.register_forward_pre_hook(self.watch)

    def watch(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if not torch.compiler.is_exporting():
            self.latest = pooled(layer, inputs[0]).detach()

    def learn(self, labels: Tensor, batch_idx: int) -> None:
        """From the training batch that the net has just seen. Later ones count more, because the features drift."""
        if batch_idx == 0:
            self.sums.reset()
        weighted = F.normalize(self.latest.float()) * (batch_idx + 1) ** 3
        self.sums.update(labels if labels.ndim == 1 else labels.argmax(dim=1), weighted)

    def begin_validation(self, trainer: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.means = F.normalize(self.sums.compute())

    def measure(self) -> None:
        """The validation batch that the net has just seen."""
        if self.means is not None:
            steps = ((similarity(self.latest, self.means) + 1) * STEPS / 2).nan_to_num().long().clamp(0, STEPS)
            self.histogram.update(steps, torch.ones_like(steps, dtype=torch.float32))

    def end_validation(self) -> None:
        if self.means is not None:
            shares = self.histogram.compute().cumsum(dim=0)
            places = [(shares < share * shares[-1]).sum() for share in (0.05, 0.07, 0.5)]
            low, lowish, middle = (2 * place / STEPS - 1 for place in places)
            # The margin allows for a small validation split, and for new images that differ a little more than it does.
            # Where a few validation images are odd themselves, it would let everything pass, so it has a floor.
            threshold = torch.maximum(low - MARGIN * (middle - low), torch.minimum(lowish, FLOOR * middle))
            self.reference = {"means": self.means.half().cpu(), "threshold": threshold.cpu()}
            self.histogram.reset()
        self.means = None


def similarity(features: Tensor, means: Tensor) -> Tensor:
    """The cosine with the nearest class."""
    return (F.normalize(features.float()) @ means.to(features.device).float().T).amax(dim=1)
