"""The crop and the mirror that every training batch gets, on uint8 [batch, height, width, 3]."""

import torch
from torch import Tensor


def crop_and_flip(images: Tensor, size: int, shift: int, mirrored: Tensor) -> Tensor:
    """A random square of each image, up to `shift` pixels past its reflected edges, in one gather."""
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
