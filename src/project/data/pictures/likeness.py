"""When two pictures are one picture, resized or recompressed. benchmarks/copies.py measures both kinds of error."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur

from .neighbours import pairs_within

SIDE, SKETCH = 32, 64
THUMBNAIL = np.dtype(
    [("size", "<i4", 2), ("codec", "<i4"), ("grey", "u1", (SIDE, SIDE)), ("colour", "u1", (2, 16, 16))]
)
MAX_BRIGHTER = 1.5  # grey levels; any more is another exposure
MAX_NOISE, BLUR = 4, 0.15  # in grey levels, and as a fraction of a tiny picture's contrast
MOST_COPIES = 6  # more pictures than this that match each other are the frames of a fixed camera
NEIGHBOURS = 8  # to examine for each picture


def thumbnail_of(image: Image.Image, size: tuple[int, int], codec: int) -> bytes:
    grey, *colour = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("YCbCr").split()
    return np.array(
        (sorted(size), codec, np.asarray(grey), [np.asarray(c.reduce(2)) for c in colour]), THUMBNAIL
    ).tobytes()


class Sketches(NamedTuple):
    """A few numbers for each picture, which tell how far apart two thumbnails are but can't restore one."""

    projections: Tensor
    brightness: Tensor
    contrast: Tensor
    size: Tensor  # the short side and the long side
    codec: Tensor

    @classmethod
    def of(cls, thumbnails: np.ndarray, rows: np.ndarray) -> "Sketches":
        """Only a few rows are in memory at a time."""
        size, codec = (torch.tensor(thumbnails[name][rows]) for name in ("size", "codec"))
        projections = torch.empty(len(rows), SKETCH, dtype=torch.half)
        brightness, contrast = torch.empty(len(rows)), torch.empty(len(rows))
        for part in torch.arange(len(rows)).tensor_split(len(rows) // 4096 + 1):
            grey, colour = (torch.tensor(thumbnails[name][rows[part.numpy()]]).float() for name in ("grey", "colour"))
            grey, colour = grey.flatten(1), F.avg_pool2d(colour, 4).flatten(1)
            brightness[part], contrast[part] = grey.mean(dim=1), grey.std(dim=1)
            centred = torch.cat([grey - grey.mean(dim=1, keepdim=True), colour - 128], dim=1)
            projections[part] = (centred @ _directions()).half()
        return cls(projections, brightness, contrast, size, codec)

    def select(self, which: Tensor) -> "Sketches":
        return Sketches(*(field[which] for field in self))


@cache
def _directions() -> Tensor:
    """Random signs, scaled so that two projections' distance is the root mean square of the thumbnails' difference."""
    values = SIDE**2 + 2 * 4**2
    signs = 2 * np.random.RandomState(0).randint(2, size=(values, SKETCH)) - 1  # RandomState never changes
    return torch.tensor(signs / (values * SKETCH) ** 0.5, dtype=torch.float32)


def allowed_noise(one: Sketches, other: Sketches) -> Tensor:
    """The grey levels by which copies may differ: more if one is small, and less if the picture is plain."""
    smaller = torch.minimum(one.size[:, 0], other.size[:, 0])
    converted = (one.codec != other.codec) | (one.size != other.size).any(dim=1)
    # Saving again with the same size and settings changes next to nothing, so more than that is another frame.
    noise = torch.where(converted, (0.6 + 160 / smaller).clamp(max=MAX_NOISE), 0.4)
    return torch.minimum(noise, 0.1 * torch.minimum(one.contrast, other.contrast))


def are_tiny_and_resized(one: Sketches, other: Sketches) -> Tensor:
    """Resizing such a picture blurs detail that its thumbnail still shows."""
    return (torch.minimum(one.size[:, 0], other.size[:, 0]) < 2 * SIDE) & (one.size != other.size).any(dim=1)


def near(these: Sketches, those: Sketches, slack: float) -> tuple[Tensor, Tensor]:
    """The pairs (one of these, one of those) that differ by no more than `slack` times the allowed noise.

    A picture that has many others nearly as close is a frame of a fixed camera, and is in no pair.
    """
    points = [torch.cat([side.projections, side.brightness[:, None].half()], dim=1) for side in (these, those)]
    limit = max(2 * MAX_NOISE, slack * BLUR * these.contrast.max().item()) + MAX_BRIGHTER
    first, second = pairs_within(points[0], points[1], limit, NEIGHBOURS)
    one, other = these.select(first), those.select(second)
    distance = (one.projections.float() - other.projections.float()).norm(dim=1)
    same_exposure = (one.brightness - other.brightness).abs() <= MAX_BRIGHTER
    blur = BLUR * one.contrast * are_tiny_and_resized(one, other)
    noise = allowed_noise(one, other)
    crowd = first[same_exposure & (distance < 2 * noise)].bincount(minlength=len(these.size))
    close = same_exposure & (distance < slack * torch.maximum(noise, blur)) & (crowd[first] <= MOST_COPIES)
    return first[close], second[close]


def copies(thumbnails: np.ndarray, rows: np.ndarray) -> list[tuple[int, int]]:
    """The pairs of `rows` that show one picture. A small defect or a moved object fails the test of every cell."""
    sketches, pairs = Sketches.of(thumbnails, rows), list[tuple[int, int]]()
    candidates = torch.stack(near(sketches, sketches, slack=1.5))
    candidates = candidates[:, candidates[0] != candidates[1]]
    for first, second in candidates.split(4096, dim=1) if candidates.numel() else ():
        noise = allowed_noise(sketches.select(first), sketches.select(second))
        grey, colour = (
            [torch.tensor(thumbnails[name][rows[i.numpy()]]).float() for i in (first, second)]
            for name in ("grey", "colour")
        )
        tiny = are_tiny_and_resized(sketches.select(first), sketches.select(second))[:, None, None]
        grey = [torch.where(tiny, gaussian_blur(picture, [7, 7], [1.5, 1.5]), picture) for picture in grey]
        overall = (grey[0] - grey[1]).flatten(1).square().mean(dim=1).sqrt()
        smaller = torch.minimum(sketches.size[first, 0], sketches.size[second, 0])
        trust = (smaller / 128).clamp(0.3, 1)  # a small JPEG keeps colour only coarsely
        local = torch.maximum(_largest_difference(*grey), trust * _largest_difference(*colour))
        same = (overall < noise) & (local < (3 * noise).clamp(min=3))
        pairs += zip(first[same].tolist(), second[same].tolist(), strict=True)
    return pairs


def _largest_difference(one: Tensor, other: Tensor) -> Tensor:
    """The largest difference of any cell, less an allowance at edges, which resizing blurs."""
    steepness = F.max_pool2d(one + other, 3, 1, 1) + F.max_pool2d(-one - other, 3, 1, 1)
    return ((one - other).abs() - 0.03 * steepness).flatten(1).amax(dim=1)
