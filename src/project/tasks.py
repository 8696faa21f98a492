"""What the logits mean. A task has the loss, the metrics, and the way from logits to an answer; the spec names it."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric


class SingleLabel:
    """Each image has one class. Targets are class indices, or after mixup a fraction for each class."""

    headline = "acc"  # the metric that stands beside the loss in metrics.csv

    def losses(self, logits: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """One loss for each image."""
        return F.cross_entropy(logits, targets, reduction="none", label_smoothing=label_smoothing)

    def image_weights(self, targets: Tensor, class_weights: Tensor) -> Tensor:
        return class_weights[targets] if targets.ndim == 1 else (targets * class_weights).sum(dim=1)

    def scores(self, num_classes: int) -> "Scores":
        return Scores(num_classes)

    def default_monitor(self, balance_classes: bool) -> str:
        """The metric that chooses the best epoch, unless --model.monitor names another."""
        return "val_balanced_acc" if balance_classes else "val_acc"

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def rank(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's (probabilities, classes), with the answer first."""
        return probabilities.sort(dim=1, descending=True, stable=True)


class Scores(Metric):
    """Plain cross-entropy, accuracy and balanced accuracy, as sums over images: no batch size changes them.

    It is one metric in place of torchmetrics' three, whose input checks make a GPU step wait for the host.
    """

    full_state_update = False
    loss: Tensor
    seen: Tensor  # the number of images of each class
    correct: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.add_state("loss", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("seen", torch.zeros(num_classes, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("correct", torch.zeros(num_classes, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, logits: Tensor, targets: Tensor) -> None:
        self.loss += F.cross_entropy(logits, targets, reduction="sum")
        # A mix of images counts as the class that has the largest fraction.
        labels = targets if targets.ndim == 1 else targets.argmax(dim=1)
        self.seen.index_add_(0, labels, torch.ones_like(labels))
        self.correct.index_add_(0, labels, (logits.argmax(dim=1) == labels).long())

    def compute(self) -> dict[str, Tensor]:
        """torchmetrics first sums the states over all devices."""
        return self.running()

    def running(self) -> dict[str, Tensor]:
        """The values so far on this device."""
        return {
            "loss": self.loss / self.seen.sum(),
            "acc": self.correct.sum() / self.seen.sum(),
            "balanced_acc": (self.correct / self.seen).nanmean(),  # over the classes that occur
        }

    def is_empty(self) -> bool:
        # A resumed metric has images without a call of `update`, and a device's empty batch has the reverse.
        return not (self.update_called or self.seen.any())


TASKS = {"single_label": SingleLabel()}
