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
        make = _channels.__wrapped__ if torch.compiler.is_exporting() else _channels
        mean, std = make(self.mean, images.device), make(self.std, images.device)
        # Permuting without copying gives channels-last memory, which convolutions are fastest on.
        return (images.permute(0, 3, 1, 2).float() / 255 - mean) / std


@cache  # copying even three numbers to a GPU would make every step wait for it
def _channels(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, device=device).view(3, 1, 1)
