"""What a checkpoint knows about its inputs. Training, `predict` and `export` all go through it."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor


@dataclass(frozen=True)
class Spec:
    classes: tuple[str, ...]
    image_size: int  # the side of the square that the net sees
    stored_size: int  # the side of the square that a photo is resized to; any excess is room for crops
    mean: tuple[float, ...]
    std: tuple[float, ...]
    flip: bool  # whether a mirrored image keeps its class

    @property
    def eval_batch_size(self) -> int:
        """The same for every command, and about the same memory at every image size."""
        return max(2**18 // self.image_size**2, 8)

    def crop(self, images: Tensor) -> Tensor:
        """The centre of stored images, [batch, height, width, 3]."""
        start = (self.stored_size - self.image_size) // 2
        return images[:, start : start + self.image_size, start : start + self.image_size]

    def normalise(self, images: Tensor) -> Tensor:
        """uint8 [batch, height, width, 3] to the net's input: float [batch, 3, height, width]."""
        make = _row.__wrapped__ if torch.compiler.is_exporting() else _row
        mean, std = (make(pixel, images.shape[2], images.device) for pixel in (self.mean, self.std))
        # Permuting without copying gives channels-last memory, which convolutions are fastest on.
        return ((images.float() / 255 - mean) / std).permute(0, 3, 1, 2)


@cache  # copying even three numbers to a GPU would make every step wait for it
def _row(pixel: tuple[float, ...], width: int, device: torch.device) -> Tensor:
    """A CPU can vectorise arithmetic with a whole row, but not with three numbers."""
    return torch.tensor([pixel] * width, device=device)
