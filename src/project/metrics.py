"""Sums over samples, so that neither a short batch nor the number of devices changes a figure."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric


class Scores(Metric):
    """Plain cross-entropy, accuracy and balanced accuracy.

    One metric instead of torchmetrics' three, whose input checks make a GPU step wait for the host.
    """

    full_state_update = False
    loss: Tensor
    seen: Tensor
    correct: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.add_state("loss", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("seen", torch.zeros(num_classes, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("correct", torch.zeros(num_classes, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, logits: Tensor, labels: Tensor) -> None:
        self.loss += F.cross_entropy(logits, labels, reduction="sum")
        if labels.ndim == 2:  # a mix of images counts as the class that has the largest share
            labels = labels.argmax(dim=1)
        self.seen.index_add_(0, labels, torch.ones_like(labels))
        self.correct.index_add_(0, labels, (logits.argmax(dim=1) == labels).long())

    def compute(self) -> dict[str, Tensor]:
        return {
            "loss": self.loss / self.seen.sum(),
            "acc": self.correct.sum() / self.seen.sum(),
            "balanced_acc": (self.correct / self.seen).nanmean(),  # over the classes that occur
        }


class Temperature(Metric):
    """The divisor of the logits that makes their probabilities most honest (Guo et al., 2017).

    It sums the loss of every candidate as batches go by, so no logits are kept.
    """

    full_state_update = False
    candidates: Tensor
    count: Tensor
    label_loss: Tensor
    uniform_loss: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("candidates", torch.logspace(-1, 1, 161), persistent=False)  # 3% apart
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("label_loss", torch.zeros_like(self.candidates), dist_reduce_fx="sum")
        self.add_state("uniform_loss", torch.zeros_like(self.candidates), dist_reduce_fx="sum")

    def update(self, logits: Tensor, labels: Tensor) -> None:
        self.count += len(labels)
        at_once = max(2**22 // max(logits.numel(), 1), 1)  # all the candidates, unless there are very many classes
        normalisers = [(logits / part.view(-1, 1, 1)).logsumexp(dim=2) for part in self.candidates.split(at_once)]
        total = torch.cat(normalisers).sum(dim=1)
        self.label_loss += total - logits[torch.arange(len(labels)), labels].sum() / self.candidates
        self.uniform_loss += total - logits.mean(dim=1).sum() / self.candidates

    def compute(self) -> Tensor:
        # Platt's smoothing: a few images, all of them right, are no reason for certainty.
        doubt = 2 / (self.count + 2)
        return self.candidates[torch.lerp(self.label_loss, self.uniform_loss, doubt).argmin()]
