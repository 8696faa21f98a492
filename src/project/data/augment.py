"""Augmentations by name, for --data.augment. To add one, write its function and add its row.

Each takes a whole batch on the training device: images [batch, 3, height, width] from 0 to 255, and their labels.
Draw from torch's global generator, which is reseeded before each batch, and resume stays exact.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..checks import Check
from ..errors import require_known
from ..spec import Batch, Spec


def crop_and_flip(images: Tensor, size: int, shift: int, mirrored: Tensor) -> Tensor:
    """A random square of each image, up to `shift` pixels past its reflected edges, in one gather.

    Every training batch gets this first, while it is still uint8 [batch, height, width, 3].
    """
    count, stored, device = len(images), images.shape[1], images.device
    last = stored - 1
    corners = torch.randint(-shift, stored - size + shift + 1, (2, count, 1), device=device)
    positions = corners + torch.arange(size, device=device)  # [2, count, size]; some lie outside the image
    reflected_at_start = positions.abs()
    ys, xs = last - (last - reflected_at_start).abs()  # and at the end
    xs = torch.where(mirrored[:, None], last - xs, xs)
    rows = ys + stored * torch.arange(count, device=device)[:, None]  # counted through the whole batch
    pixels = (stored * rows[:, :, None] + xs[:, None, :]).flatten()
    return images.reshape(-1, 3).index_select(0, pixels).view(count, size, size, 3)


def uniform(images: Tensor, low: float, high: float) -> Tensor:
    """A number for each image, [batch, 1, 1, 1]. torchvision's transforms would draw one for the whole batch."""
    return low + (high - low) * torch.rand(len(images), 1, 1, 1, device=images.device)


def resized_crop(images: Tensor, labels: Tensor, spec: Spec) -> Batch:
    """Enlarge a window of 65 to 100% of the side."""
    side = uniform(images, 0.65, 1)
    x, y, zero = uniform(images, -1, 1) * (1 - side), uniform(images, -1, 1) * (1 - side), torch.zeros_like(side)
    return _warp(images, [side, zero, x, zero, side, y]), labels


def rotation(images: Tensor, labels: Tensor, spec: Spec) -> Batch:
    """Rotate by up to 10 degrees."""
    angle = uniform(images, -1, 1) * math.radians(10)
    zero = torch.zeros_like(angle)
    return _warp(images, [angle.cos(), -angle.sin(), zero, angle.sin(), angle.cos(), zero]), labels


def colour(images: Tensor, labels: Tensor, spec: Spec) -> Batch:
    """Vary brightness and contrast by up to a fifth. Hue stays, because it often tells the class."""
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
    fraction = uniform(images, 0, 1) ** 3 / 2
    return images.lerp(images.roll(1, 0), fraction), _mixed(labels, fraction, spec)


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


def apply_augmentations(option: list[str] | str | None, images: Tensor, labels: Tensor, spec: Spec) -> Batch:
    """Those that --data.augment names. The images come and go as [batch, height, width, 3]."""
    for name, augmentation in AUGMENTATIONS.items():
        if name in names_in(option):
            images, labels = augmentation(images.float().permute(0, 3, 1, 2), labels, spec)
            images = images.permute(0, 2, 3, 1)
    return images.contiguous(), labels


def names_in(option: list[str] | str | None) -> list[str]:
    """A list, or names with commas between them."""
    return option.replace(",", " ").split() if isinstance(option, str) else option or []


def _require_known(option: str, value: list[str] | str) -> None:
    for name in names_in(value):
        require_known("augmentation", name, AUGMENTATIONS)


KNOWN_AUGMENTATIONS = Check("names of augmentations", _require_known)


def _warp(images: Tensor, matrix: list[Tensor]) -> Tensor:
    """`matrix` has the six numbers, row by row, that take a point in the result to its position in the image."""
    grid = F.affine_grid(torch.cat(matrix, dim=1).view(-1, 2, 3), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _square(images: Tensor, area: Tensor) -> Tensor:
    """A mask [batch, 1, height, width] of a square at a random position in each image."""
    side = area.sqrt()
    positions = (torch.arange(images.shape[2], device=images.device) + 0.5) / images.shape[2]
    ys, xs = positions[:, None] - uniform(images, 0, 1) * (1 - side), positions - uniform(images, 0, 1) * (1 - side)
    return ((ys >= 0) & (ys < side)) & ((xs >= 0) & (xs < side))


def _mixed(labels: Tensor, fraction: Tensor, spec: Spec) -> Tensor:
    fractions = F.one_hot(labels, len(spec.classes)).float() if labels.ndim == 1 else labels
    return fractions.lerp(fractions.roll(1, 0), fraction.view(-1, 1))
