"""Pictures that are much more alike than unrelated ones of their source: of one object, scene or video."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .neighbours import blocks, spanning_tree, squared_distances

UNIT = 1024  # features are whole numbers, and this is their length
NOISE = 0.1 * UNIT  # part of every distance, so that a fixed camera's noise makes no picture nearer than another
BY_CHANCE = 0.25  # the fraction of the pictures that have one of another class within the limit
OF_USUAL = 0.7  # the limit is also at most this fraction of a usual distance within the class
SAMPLE = 500  # pictures that the limits are measured on
YCBCR_TO_RGB = torch.tensor([[1, 0, 1.402], [1, -0.344, -0.714], [1, 1.772, 0]])


class Link(NamedTuple):
    distance: float  # as a fraction of the limit
    one: int
    other: int


def find_links(
    describe: Callable[[np.ndarray], Tensor], thumbnails: np.ndarray, rows: np.ndarray, labels: Tensor, classes: Tensor
) -> list[Link]:
    """The links between pictures of one class that are alike in their `layout` or their `colours`, closest first."""
    features = centred([describe(thumbnails[part]) for part in np.array_split(rows, len(rows) // 1024 + 1)])
    by_chance, links = distance_by_chance(features, labels), list[Link]()
    for members in classes.argsort(stable=True).split(classes.bincount().tolist()):
        if len(members) > 2:
            sample = features[members[:: len(members) // 100 + 1]]
            usual = distances(sample, sample)[~torch.eye(len(sample), dtype=torch.bool)].quantile(0.75)
            limit = min(by_chance, OF_USUAL * float(usual))
            for block in blocks(features, members):
                tree, indices = spanning_tree(distances(features[block], features[block]).numpy()), block.tolist()
                links += [Link(length / limit, indices[i], indices[j]) for length, i, j in tree if length < limit]
    return sorted(links)


def layout(thumbnails: np.ndarray) -> Tensor:
    """Light and dark on a grid of 8 by 8, whatever the exposure."""
    grey = F.avg_pool2d(torch.tensor(thumbnails["grey"]).float(), 4).flatten(1)
    return (F.normalize(grey - grey.mean(dim=1, keepdim=True), eps=8) * UNIT).round().short()


def colours(thumbnails: np.ndarray) -> Tensor:
    """The root of a histogram of 6 by 6 by 6 colours, wherever they are in the picture."""
    grey, colour = (torch.tensor(thumbnails[name]).float() for name in ("grey", "colour"))
    ycbcr = torch.cat([grey[:, None], F.interpolate(colour - 128, scale_factor=2)], dim=1).flatten(2)
    red, green, blue = (YCBCR_TO_RGB @ ycbcr * (6 / 256)).clamp(0, 5).byte().unbind(1)
    bins = (36 * red + 6 * green + blue).long()
    counts = torch.zeros(len(bins), 216).scatter_add_(1, bins, torch.ones(bins.shape))
    return (F.normalize(counts.sqrt()) * UNIT).round().short()


def centred(parts: list[Tensor]) -> Tensor:
    """Less what all pictures share. Only what is left of real differences is enlarged to the unit length."""
    mean = torch.stack([part.sum(dim=0) for part in parts]).sum(dim=0) // sum(map(len, parts))
    return torch.cat([(F.normalize((part - mean).float(), eps=UNIT / 2) * UNIT).round().short() for part in parts])


def distances(these: Tensor, those: Tensor) -> Tensor:
    return squared_distances(these, those).add_(NOISE**2).sqrt_()


def distance_by_chance(features: Tensor, labels: Tensor) -> float:
    """Pictures with two labels are taken as unrelated, so they show how near chance brings two pictures."""
    sample = torch.arange(0, len(labels), len(labels) // SAMPLE + 1)
    nearest = torch.full([len(sample)], 4.0 * UNIT)
    for part, their_labels in zip(features.split(4096), labels.split(4096), strict=True):
        others = distances(features[sample], part).masked_fill_(labels[sample, None] == their_labels, torch.inf)
        nearest = torch.minimum(nearest, others.amin(dim=1))
    return float(nearest.quantile(BY_CHANCE))
