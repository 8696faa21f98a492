"""Augmentations by name, for --data.augment. To add one, write its function and add its row.

Each takes a whole batch on the training device: images [batch, 3, height, width] from 0 to 255, and their labels.
Draw from torch's global generator, which is reseeded before each batch, and resume stays exact.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import require_known
from ..spec import Spec

Batch = tuple[Tensor, Tensor]


def uniform(images: Tensor, low: float, high: float) -> Tensor:
    """A number for each image, [batch, 1, 1, 1]. torchvision's transforms would draw one for the whole batch."""
    return low + (high - low) * torch.rand(len(images), 1, 1, 1, device=images.device)


def resized_crop(images: Tensor, labels: Tensor, spec: Spec) -> Batch:
    """A window of 65 to 100% of the side."""
    side = uniform(images, 0.65, 1)
    x, y, zero = uniform(images, -1, 1) * (1 - side), uniform(images, -1, 1) * (1 - side), torch.zeros_like(side)
    return _warp(images, [side, zero, x, zero, side, y]), labels


def rotation(images: Tensor, labels: Tensor, spec: Spec) -> Batch:
    """By up to 10 degrees."""
    angle = uniform(images, -1, 1) * math.radians(10)
    zero = torch.zeros_like(angle)
    return _warp(images, [angle.cos(), -angle.sin(), zero, angle.sin(), angle.cos(), zero]), labels


def colour(images: Tensor, labels: Tensor, spec: Spec) -> Batch:
    """Brightness and contrast, by up to a fifth. Hue stays, because it often tells the class."""
    brightness, contrast = uniform(images, 0.8, 1.2), uniform(images, 0.8, 1.2)
    offset = images.mean(dim=(1, 2, 3), keepdim=True) * brightness * (1 - contrast)
    return torch.addcmul(offset, images, brightness * contrast).clamp_(0, 255), labels


def vertical_flip(images: Tensor, labels: Tensor, spec: Spec) -> Batch:
    flipped = uniform(images, 0, 1) < 0.5 * spec.flip
    return torch.where(flipped, images.flip(2), images), labels


def erasing(images: Tensor, labels: Tensor, spec: Spec) -> Batch:
    """In half of the images, a square of up to a quarter of the area turns grey (Zhong et al., 2017)."""
    area = uniform(images, 0.02, 0.25) * (uniform(images, 0, 1) < 0.5)
    return images.masked_fill(_square(images, area), 128), labels


def mixup(images: Tensor, labels: Tensor, spec: Spec) -> Batch:
    """Each image is blended with its neighbour in the batch, mostly a little (Zhang et al., 2017)."""
    share = uniform(images, 0, 1) ** 3 / 2
    return images.lerp(images.roll(1, 0), share), _mixed(labels, share, spec)


def cutmix(images: Tensor, labels: Tensor, spec: Spec) -> Batch:
    """A square of each image, up to half of it, comes from its neighbour in the batch (Yun et al., 2019)."""
    square = _square(images, uniform(images, 0, 0.5))
    return torch.where(square, images.roll(1, 0), images), _mixed(labels, square.float().mean(dim=(2, 3)), spec)


# They are applied in this order.
AUGMENTATIONS: dict[str, Callable[[Tensor, Tensor, Spec], Batch]] = {
    "resized_crop": resized_crop,
    "rotation": rotation,
    "colour": colour,
    "vertical_flip": vertical_flip,
    "erasing": erasing,
    "mixup": mixup,
    "cutmix": cutmix,
}


def names_in(option: list[str] | str | None) -> list[str]:
    """A list, or names with commas between them."""
    return option.replace(",", " ").split() if isinstance(option, str) else option or []


def known_augmentations(option: str, value: list[str] | str) -> None:
    for name in names_in(value):
        require_known("augmentation", name, AUGMENTATIONS)


def _warp(images: Tensor, matrix: list[Tensor]) -> Tensor:
    """`matrix` has the six numbers, row by row, that take a place in the result to its place in the image."""
    grid = F.affine_grid(torch.cat(matrix, dim=1).view(-1, 2, 3), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _square(images: Tensor, area: Tensor) -> Tensor:
    """A mask [batch, 1, height, width] of a square at a random place in each image."""
    side = area.sqrt()
    places = (torch.arange(images.shape[2], device=images.device) + 0.5) / images.shape[2]
    ys, xs = places[:, None] - uniform(images, 0, 1) * (1 - side), places - uniform(images, 0, 1) * (1 - side)
    return ((ys >= 0) & (ys < side)) & ((xs >= 0) & (xs < side))


def _mixed(labels: Tensor, share: Tensor, spec: Spec) -> Tensor:
    shares = F.one_hot(labels, len(spec.classes)).float() if labels.ndim == 1 else labels
    return shares.lerp(shares.roll(1, 0), share.view(-1, 1))
