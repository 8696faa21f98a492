"""Between a batch and the net: pretrained normalisation, the size that a step trains at, and test-time views."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..spec import Spec

if TYPE_CHECKING:
    from .base import BaseClassifier

SMALLEST_TRAIN_SIZE = 80  # for train_sizes, because a smaller picture has no detail to spare


class Adapter(nn.Module):
    """Turns batches that follow one spec into the input that a net expects. It has no weights to save."""

    scale: Tensor
    shift: Tensor

    def __init__(self, given: Spec, expected: Spec) -> None:
        super().__init__()
        self.train_size: int | None = None  # callbacks.PrepareStep sets it before each training step
        self.renormalises = (given.mean, given.std) != (expected.mean, expected.std)
        self.size = None if given.image_size == expected.image_size else expected.image_size
        if self.size:
            print(f"Images of {given.image_size} pixels are resized to {self.size}, to suit the net's patches.")
        mean, std, new_mean, new_std = torch.tensor([given.mean, given.std, expected.mean, expected.std])
        self.register_buffer("scale", (std / new_std).view(3, 1, 1), persistent=False)
        self.register_buffer("shift", ((mean - new_mean) / new_std).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if images.device.type == "mps":
            images = images.contiguous()  # see kernels.suit_device
        if self.size:
            images = F.interpolate(images, self.size, mode="bilinear")
        if self.renormalises:
            images = images * self.scale + self.shift
        return self.at_train_size(images) if self.training else images

    def at_train_size(self, images: Tensor) -> Tensor:
        return F.interpolate(images, self.train_size, mode="bilinear") if self.train_size else images


def train_size(model: "BaseClassifier", step: int, epoch: int) -> int | None:
    """A step's image size by low_res_epochs or train_sizes, or None for the full size. Coarse shapes need less."""
    size, fractions, architecture = model.spec.image_size, model.hparams.train_sizes, model.architecture
    is_low_res = epoch < model.hparams.low_res_epochs and architecture.takes_low_res_epochs
    has_sizes = fractions and architecture.takes_train_sizes and size > SMALLEST_TRAIN_SIZE
    if not (is_low_res or has_sizes):
        return None
    # The head is fitted at step 0, before the Trainer can tell the number of steps.
    progress = step / model.trainer.estimated_stepping_batches if step else 0
    if is_low_res:
        return max(size * 3 // 4, 16) if progress < 0.5 else None  # even a short run ends at full size
    fraction = fractions[min(int(progress * len(fractions)), len(fractions) - 1)]
    return architecture.nearest_size(max(size * fraction, SMALLEST_TRAIN_SIZE))


def tta_views(images: Tensor, flip: bool) -> list[Tensor]:
    """The images, two one-pixel shifts of them, and with `flip` the mirror images of all three."""
    padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
    views = [images, padded[:, :, :-2, :-2], padded[:, :, 2:, 2:]]
    return views + [view.flip(3) for view in views] if flip else views
