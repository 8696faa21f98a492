"""Each task's metrics. They are computed over whole splits, so no batch size or number of devices changes them."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import binary_average_precision
from torchmetrics.utilities import dim_zero_cat


class Scores(Metric):
    """`update` takes logits and targets, and a mask of the predicted classes if thresholds may have changed those."""

    full_state_update = False
    loss: Tensor
    seen: Tensor  # the number of images of each class
    correct: Tensor  # and of those, the number that it was predicted for

    def __init__(self, num_classes: int, sync_on_compute: bool = True) -> None:
        super().__init__(sync_on_compute=sync_on_compute)
        self.add_state("loss", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("seen", torch.zeros(num_classes, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("correct", torch.zeros(num_classes, dtype=torch.long), dist_reduce_fx="sum")

    def compute(self) -> dict[str, Tensor]:
        """torchmetrics first gathers the states of all devices."""
        return self.running()

    def running(self) -> dict[str, Tensor]:
        """The values so far on this device, for the progress bar."""
        raise NotImplementedError

    def is_empty(self) -> bool:
        # A resumed metric has images without a call of `update`, and a device's empty batch has the reverse.
        return not (self.update_called or self.seen.any() or self.loss)


class Accuracies(Scores):
    """Plain cross-entropy, accuracy and balanced accuracy.

    It is one metric in place of torchmetrics' three, whose input checks make a GPU step wait for the host.
    """

    def update(self, logits: Tensor, targets: Tensor, predicted: Tensor | None = None) -> None:
        self.loss += F.cross_entropy(logits, targets, reduction="sum")
        # A mix of images counts as the class that has the largest fraction.
        labels = targets if targets.ndim == 1 else targets.argmax(dim=1)
        answers = (logits if predicted is None else predicted.float()).argmax(dim=1)
        self.seen.index_add_(0, labels, torch.ones_like(labels))
        self.correct.index_add_(0, labels, (answers == labels).long())

    def running(self) -> dict[str, Tensor]:
        return {
            "loss": self.loss / self.seen.sum(),
            "acc": self.correct.sum() / self.seen.sum(),
            "balanced_acc": (self.correct / self.seen).nanmean(),  # over the classes that occur
        }


class TagScores(Scores):
    """Plain binary cross-entropy, and the mean F1 and average precision of the tags that occur."""

    images: Tensor
    predicted: Tensor
    logits: list[Tensor]  # average precision is exact only if they are all kept
    truth: list[Tensor]

    def __init__(self, num_classes: int, sync_on_compute: bool = True) -> None:
        super().__init__(num_classes, sync_on_compute)
        self.add_state("images", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("predicted", torch.zeros(num_classes, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("logits", [], dist_reduce_fx="cat")
        self.add_state("truth", [], dist_reduce_fx="cat")

    def update(self, logits: Tensor, targets: Tensor, predicted: Tensor | None = None) -> None:
        self.loss += F.binary_cross_entropy_with_logits(logits, targets.float(), reduction="sum") / logits.shape[1]
        truth = targets >= 0.5  # a mix of images has the tags of its larger part
        predicted = logits >= 0 if predicted is None else predicted
        self.images += len(logits)
        self.seen += truth.sum(dim=0)
        self.predicted += predicted.sum(dim=0)
        self.correct += (truth & predicted).sum(dim=0)
        self.logits.append(logits.detach().float())
        self.truth.append(truth.byte())

    def compute(self) -> dict[str, Tensor]:
        precisions = average_precisions(dim_zero_cat(self.logits), dim_zero_cat(self.truth))
        return self.running() | {"map": precisions.nanmean().to(self.device)}

    def running(self) -> dict[str, Tensor]:
        f1 = 2 * self.correct / (self.seen + self.predicted)
        return {"loss": self.loss / self.images, "f1": f1[self.seen > 0].mean()}


def average_precisions(logits: Tensor, truth: Tensor) -> Tensor:
    """Each tag's, or NaN for one with no positive image."""
    precisions = torch.full([logits.shape[1]], torch.nan)
    for tag, (own, is_true) in enumerate(zip(logits.T.cpu(), truth.T.cpu(), strict=True)):
        if is_true.any():  # in single precision, the sigmoid would tie all the confident answers
            precisions[tag] = binary_average_precision(own.double().sigmoid(), is_true.long(), validate_args=False)
    return precisions
