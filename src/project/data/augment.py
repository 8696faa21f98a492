"""Augmentation of whole uint8 batches, [batch, height, width, 3], on the device that holds them.

Draw from torch's global generator, which is reseeded before each batch, and resume stays exact.
"""

import torch
from torch import Tensor


def crop_and_flip(images: Tensor, size: int, shift: int, mirrored: Tensor) -> Tensor:
    """A random square of each image, up to `shift` pixels past its reflected edges, in one gather."""
    count, stored, device = len(images), images.shape[1], images.device
    starts = torch.randint(-shift, stored - size + shift + 1, (2, count, 1), device=device)
    last = stored - 1
    ys, xs = last - (last - (starts + torch.arange(size, device=device)).abs()).abs()
    xs = torch.where(mirrored[:, None], last - xs, xs)
    ys = ys + stored * torch.arange(count, device=device)[:, None]
    pixels = (stored * ys[:, :, None] + xs[:, None, :]).flatten()
    return images.reshape(-1, 3).index_select(0, pixels).view(count, size, size, 3)
