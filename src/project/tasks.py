"""What the logits mean. A task has the loss, the metrics, and the way from logits to an answer; the spec names it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .scores import Accuracies, TagScores

NO_THRESHOLD = 2.0  # for a class that has none: no probability reaches it


class SingleLabel:
    """Each image has one class. Targets are class indices, or after mixup a fraction for each class."""

    name, noun = "single_label", "classes"
    headline = "acc"  # the metric that stands beside the loss in metrics.csv
    scores = Accuracies
    columns: tuple[str, ...] = ()  # what a row of predictions needs besides its label

    def losses(self, logits: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """One loss for each image."""
        return F.cross_entropy(logits, targets, reduction="none", label_smoothing=label_smoothing)

    def class_weights(self, counts: Tensor, images: int) -> Tensor:
        """They make each class count the same, and average 1 over the images."""
        return images / (len(counts) * counts.clamp(min=1))

    def image_weights(self, targets: Tensor, class_weights: Tensor) -> Tensor:
        return class_weights[targets] if targets.ndim == 1 else (targets * class_weights).sum(dim=1)

    def default_monitor(self, balance_classes: bool) -> str:
        """The metric that chooses the best epoch, unless --model.monitor names another."""
        return "val_balanced_acc" if balance_classes else "val_acc"

    def guessing(self, counts: Tensor, images: int) -> dict[str, float]:
        """What the best answer that ignores the image would score."""
        return {"acc": int(counts.max()) / images, "balanced_acc": 1 / int(counts.count_nonzero())}

    def as_softmax(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The same as (logits, class indices) of a softmax, which is what calibration works on."""
        return logits, targets

    def evidence(self, logits: Tensor) -> Tensor:
        """What speaks for each class, which a heat map traces back."""
        return logits - logits.mean(dim=1, keepdim=True)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def predicted(self, probabilities: Tensor, thresholds: Tensor) -> Tensor:
        """A mask of the likeliest class that reaches its threshold, or else of the likeliest that has none."""
        reached = probabilities >= thresholds
        allowed = reached | (~reached.any(dim=1, keepdim=True) & (thresholds > 1))
        answers = probabilities.where(allowed, -1).argmax(dim=1, keepdim=True)
        return answers == torch.arange(len(thresholds), device=answers.device)

    def rank(self, probabilities: Tensor, predicted: Tensor) -> Tensor:
        """Each image's classes: its label, and then the likeliest."""
        return probabilities.masked_fill(predicted, 2).argsort(dim=1, descending=True, stable=True)


class MultiLabel:
    """Each image has any number of tags. Targets are [batch, tags] of 0 and 1, or after mixup between them."""

    name, noun = "multi_label", "tags"
    headline = "map"
    scores = TagScores
    columns: tuple[str, ...] = ("labels",)

    def losses(self, logits: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """One loss for each image and tag."""
        smoothed = targets.float() * (1 - label_smoothing) + label_smoothing / 2
        return F.binary_cross_entropy_with_logits(logits, smoothed, reduction="none")

    def class_weights(self, counts: Tensor, images: int) -> Tensor:
        """With these, a tag's positive images count as half of all."""
        return images / (2 * counts.clamp(0.5, images - 0.5))

    def image_weights(self, targets: Tensor, class_weights: Tensor) -> Tensor:
        of_negatives = class_weights / (2 * class_weights - 1)  # they count as the other half
        return of_negatives.lerp(class_weights, targets.float())

    def default_monitor(self, balance_classes: bool) -> str:
        return "val_map"

    def guessing(self, counts: Tensor, images: int) -> dict[str, float]:
        return {"map": int(counts.sum()) / images / max(int(counts.count_nonzero()), 1)}

    def as_softmax(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """A sigmoid is the softmax of 0 and the logit."""
        return F.pad(logits.reshape(-1, 1), (1, 0)), (targets >= 0.5).flatten().long()

    def evidence(self, logits: Tensor) -> Tensor:
        return logits

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def predicted(self, probabilities: Tensor, thresholds: Tensor) -> Tensor:
        return probabilities >= thresholds.where(thresholds <= 1, 0.5)

    def rank(self, probabilities: Tensor, predicted: Tensor) -> Tensor:
        return probabilities.argsort(dim=1, descending=True, stable=True)


Task = SingleLabel | MultiLabel
TASKS: dict[str, Task] = {task.name: task for task in (SingleLabel(), MultiLabel())}
