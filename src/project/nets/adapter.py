"""Between the batches and a net that was pretrained on other input."""

import torch
from torch import Tensor, nn

from ..spec import Spec


class Adapter(nn.Module):
    """Turns images that follow one spec into images that follow another. It has no weights to save."""

    scale: Tensor
    shift: Tensor

    def __init__(self, given: Spec, expected: Spec) -> None:
        super().__init__()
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
            images = nn.functional.interpolate(images, self.size, mode="bilinear")
        return images * self.scale + self.shift if self.renormalises else images
