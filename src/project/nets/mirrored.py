"""Convolutions whose filters come in mirrored pairs, so that an image also teaches what its mirror image would.

They are group convolutions (Cohen and Welling, 2016): mirroring the input mirrors each map and reverses the order of
the channels. A net's last layer is not paired, so it can still learn to tell left from right.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MirroredConv(nn.Conv2d):
    """A convolution that stores the filters of half of its outputs, and mirrors them for the other half."""

    def __init__(self, inputs: int, outputs: int, kernel: int, **options: Any) -> None:
        super().__init__(inputs, outputs // 2, kernel, **options)

    def partners(self) -> Tensor:
        return self.weight.flip(0, 1, 3)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, torch.cat([self.weight, self.partners()]), padding=self.padding)


class FirstMirroredConv(MirroredConv):
    """Its inputs are the `sums_and_differences`, and then their negatives. A mirror negates only the differences."""

    def partners(self) -> Tensor:
        sums, differences, minus_sums, minus_differences = self.weight.flip(0, 3).chunk(4, dim=1)
        return torch.cat([sums, minus_differences, minus_sums, differences], dim=1)


def sums_and_differences() -> Tensor:
    """Filters that add and subtract the left and right pixels of a 2x2 patch: [2, colours x rows, its 12 values]."""
    left, right = torch.eye(12)[0::2], torch.eye(12)[1::2]
    return torch.stack([left + right, left - right]) / 2**0.5
