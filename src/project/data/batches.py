"""Batches as indices into an array. Order and randomness are functions of (seed, epoch, batch, rank)."""

import math
import os
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..runs.internals import batches_done
from .source import Split


class TrainOrder:
    """This device's indices for each training batch, from wherever the Trainer stands.

    It also works as a DataLoader's `batch_sampler`.
    """

    def __init__(self, trainer: Any, size: int, batch_size: int, min_batches: int = 0) -> None:
        self.trainer, self.size, self.device = trainer, size, torch.device("cpu")
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0))  # where seed_everything leaves it
        starts = list(range(0, size, batch_size))
        if len(starts) > 1 and size - starts[-1] < 2 * trainer.world_size:
            starts.pop()  # BatchNorm needs two images on each device, so these join the batch before
        self.bounds = list(zip(starts, [*starts[1:], size], strict=True))
        self.passes = max(math.ceil(min_batches / len(self.bounds)), 1)

    def __len__(self) -> int:
        return self.passes * len(self.bounds)

    def __iter__(self) -> Iterator[Tensor]:
        # A generator: Lightning calls `iter` before it restores the position, and `next` after.
        trainer, order = self.trainer, None
        epoch = 0 if trainer.overfit_batches else trainer.current_epoch
        for batch in range(batches_done(trainer), len(self)):
            turn, place = divmod(batch, len(self.bounds))
            if order is None or place == 0:
                generator = torch.Generator().manual_seed(mix(self.seed, 1, epoch, turn))
                order = torch.randperm(self.size, generator=generator).to(self.device)
            reseed(mix(self.seed, 2, epoch, batch, trainer.global_rank), trainer.strategy.root_device)
            start, stop = self.bounds[place]
            yield order[start + trainer.global_rank : stop : trainer.world_size]


class TrainBatches:
    """`transform(images, mirrored)` of each batch in an order, with its labels."""

    def __init__(self, split: Split, order: TrainOrder, transform: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.device, self.order, self.transform = order.trainer.strategy.root_device, order, transform
        self.split = on_device(split, self.device)
        order.device = self.split.images.device
        generator = torch.Generator().manual_seed(mix(order.seed, 0))
        self.coins = (torch.rand(len(split), generator=generator) < 0.5).to(order.device)

    def __len__(self) -> int:
        return len(self.order)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for indices in self.order:
            images = self.split.images.index_select(0, self.split.rows[indices])
            # Each image faces the other way in each epoch, which teaches more than a new coin toss.
            mirrored = self.coins[indices] ^ bool(self.order.trainer.current_epoch % 2)
            yield self.transform(images.to(self.device), mirrored.to(self.device)), self.split.labels[indices]

    def state_dict(self) -> dict:
        """Nothing to save. Having these two methods tells Lightning that we can resume mid-epoch."""
        return {}

    def load_state_dict(self, state: dict) -> None:
        pass


class EvalBatches:
    """A split in its order. A device with no images still gets one empty batch, so it joins the final sum."""

    def __init__(
        self, split: Split, batch_size: int, transform: Callable[[Tensor], Tensor], device: torch.device
    ) -> None:
        self.split, self.batch_size, self.transform, self.device = split, batch_size, transform, device

    def __len__(self) -> int:
        return max(math.ceil(len(self.split) / self.batch_size), 1)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            part = self.split.select(slice(start, start + self.batch_size))
            yield self.transform(part.images.index_select(0, part.rows).to(self.device)), part.labels


def on_device(split: Split, device: torch.device) -> Split:
    """The split on the GPU if it leaves most of the memory free for the net."""
    if device.type != "cuda" or split.images.nbytes > torch.cuda.mem_get_info(device)[0] / 4:
        return split
    return replace(split, **{name: getattr(split, name).to(device) for name in ("images", "rows", "labels")})


def mix(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def reseed(seed: int, device: torch.device) -> None:
    """Seed whatever augmentation and dropout draw from, so that a checkpoint needs no random state."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would also visit every kind of device
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
