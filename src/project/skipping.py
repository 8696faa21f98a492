"""Skipping easy images, which teach little once the net has learnt them."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from .errors import require

HARD_SHARE, EASY_STRIDE = 3 / 8, 5  # the hardest of a batch, and one in five of the rest: half in all
LEAST_BATCH = 16  # a smaller one stays whole, for BatchNorm's sake
LEVELS = 2**16  # that a probability is rounded to


class Skipper(Metric):
    """Remembers how sure the net last was of each training image's label. As a Metric's state, that resumes exactly."""

    full_state_update = False
    latest: Tensor

    def __init__(self, after_epochs: int | None) -> None:
        super().__init__()
        self.after_epochs = after_epochs
        # For each image, step * LEVELS + the probability: the largest over all devices is then the latest.
        self.add_state("latest", torch.zeros(0, dtype=torch.long), dist_reduce_fx="max")

    def skips_in(self, epoch: int) -> bool:
        return self.after_epochs is not None and epoch >= self.after_epochs

    def choose(self, model: Any, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(the images to train on, their labels, how many of the batch each stands for in the logged figures)."""
        if self.after_epochs is not None:
            self.follow(model.trainer)
        counts = torch.ones(len(labels), dtype=torch.long, device=labels.device)
        if not self.skips_in(model.current_epoch) or len(labels) < LEAST_BATCH:
            return images, labels, counts
        hardest_first = (self.latest[self.indices] % LEVELS).argsort(stable=True)
        hard = int(len(labels) * HARD_SHARE)
        easy = hardest_first[hard + self.step % EASY_STRIDE :: EASY_STRIDE]
        chosen = torch.cat([hardest_first[:hard], easy])
        counts[hard:] = EASY_STRIDE
        self.indices = self.indices[chosen]
        return images[chosen], labels[chosen], counts[: len(chosen)]

    def follow(self, trainer: Any) -> None:
        """Find out which training images the batch in hand holds."""
        batches = trainer.train_dataloader
        require(hasattr(batches, "last_indices"), "With a loader of your own, add --model.skip_easy_after null.")
        if len(self.latest) != len(batches.split):
            self.latest = self.latest.new_zeros(len(batches.split))
        self.indices, self.step = batches.last_indices.to(self.device), trainer.global_step + 1

    def update(self, losses: Tensor) -> None:
        """With the plain losses of the images that were chosen."""
        if self.after_epochs is not None:
            self.latest[self.indices] = ((-losses).exp() * (LEVELS - 1)).long() + self.step * LEVELS

    def compute(self) -> Tensor:
        return self.latest

    def share_between_devices(self) -> None:
        """Between epochs, because the next one deals the images out anew."""
        if self.after_epochs is not None:
            self.latest = self.compute().clone()
