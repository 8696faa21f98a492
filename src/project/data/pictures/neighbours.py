"""Which points lie near each other, in about linear time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

BLOCK = 1500  # points that are all compared with each other
OVERLAP = 0.04  # the fraction of the points, on either side of a cut, that goes into both halves


def squared_distances(these: Tensor, those: Tensor) -> Tensor:
    """Exact for small whole numbers, so that no CPU or number of threads changes what is near."""
    these, those = these.float(), those.float()
    norms = these.square().sum(dim=1, keepdim=True) + those.square().sum(dim=1)
    return norms.addmm_(these, those.T, alpha=-2).clamp_(min=0)


def blocks(points: Tensor, indices: Tensor) -> Iterator[Tensor]:
    """Overlapping parts of `indices`, such that two near points nearly always share one: a spill tree's leaves."""
    if len(indices) <= BLOCK:
        yield indices
        return
    sample = points[indices[:: len(indices) // 200]].float()
    one, other = divmod(int(squared_distances(sample, sample).argmax()), len(sample))
    positions = torch.cat([points[part].float() @ (sample[one] - sample[other]) for part in indices.split(8192)])
    ordered, half = indices[positions.argsort(stable=True)], round(len(indices) * (0.5 + OVERLAP))
    yield from blocks(points, ordered[:half])
    yield from blocks(points, ordered[-half:])


def pairs_within(these: Tensor, those: Tensor, limit: float, most: int) -> tuple[Tensor, Tensor]:
    """The indices of each of these, and of those within `limit` of it: about the `most` nearest."""
    points, pairs = torch.cat([these, those]), [torch.empty(2, 0, dtype=torch.long)]
    for block in blocks(points, torch.arange(len(points))):
        ours, theirs = block[block < len(these)], block[block >= len(these)]
        nearest = squared_distances(points[ours], points[theirs]).topk(min(most, len(theirs)), largest=False)
        rows, ranks = (nearest.values < limit**2).nonzero().T
        pairs.append(torch.stack([ours[rows], theirs[nearest.indices[rows, ranks]] - len(these)]))
    first, second = torch.cat(pairs, dim=1)
    numbers = (first * len(those) + second).unique()
    return numbers // len(those), numbers % len(those)


def spanning_tree(distances: np.ndarray) -> Iterator[tuple[float, int, int]]:
    """(distance, one, other) of the shortest links that connect all the points, by Prim's algorithm."""
    shortest, source = np.full(len(distances), np.inf, distances.dtype), np.zeros(len(distances), int)
    is_outside, newest = np.ones(len(distances), bool), 0
    for _ in range(len(distances) - 1):
        is_outside[newest], shortest[newest] = False, np.inf
        is_nearer = is_outside & (distances[newest] < shortest)
        shortest[is_nearer], source[is_nearer] = distances[newest][is_nearer], newest
        newest = int(shortest.argmin())
        yield float(shortest[newest]), int(source[newest]), newest
