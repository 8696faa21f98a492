"""Temperature scaling, which makes a model's probabilities match how often it is right."""

import torch
from torch import Tensor
from torchmetrics import Metric

from ..tasks import Task


class Temperature(Metric):
    """The divisor of the logits that calibrates their probabilities best (Guo et al., 2017).

    It sums the loss of every candidate as batches go by, so no logits are kept.
    """

    full_state_update = False
    candidates: Tensor
    count: Tensor
    label_loss: Tensor
    wrong_loss: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.register_buffer("candidates", torch.logspace(-1, 1, 161), persistent=False)  # 3% apart
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("label_loss", torch.zeros_like(self.candidates), dist_reduce_fx="sum")
        self.add_state("wrong_loss", torch.zeros_like(self.candidates), dist_reduce_fx="sum")

    def update(self, logits: Tensor, targets: Tensor) -> None:
        logits, labels = self.task.as_softmax(logits, targets)
        self.count += len(labels)
        at_once = max(2**22 // max(logits.numel(), 1), 1)  # all the candidates, unless there are very many classes
        normalisers = [(logits / part.view(-1, 1, 1)).logsumexp(dim=2) for part in self.candidates.split(at_once)]
        total = torch.cat(normalisers).sum(dim=1)
        of_labels = logits[torch.arange(len(labels)), labels].sum()
        mean_of_others = (logits.sum() - of_labels) / max(logits.shape[1] - 1, 1)
        self.label_loss += total - of_labels / self.candidates
        self.wrong_loss += total - mean_of_others / self.candidates

    def compute(self) -> Tensor:
        # A few images, all of them right, are no reason for certainty. Jeffreys' prior adds half a wrong one.
        doubt = 0.5 / (self.count + 1)
        return self.candidates[torch.lerp(self.label_loss, self.wrong_loss, doubt).argmin()]
