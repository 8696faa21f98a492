"""Batches as indices into an array. Order and randomness are functions of (seed, epoch, batch, rank)."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import lightning as L
import numpy as np
import torch
from torch import Tensor

from ..errors import require
from ..internals import batches_done
from ..spec import Batch, Spec
from .source import Split

MOST_EPOCHS_FOR_A_PASS = 4  # so that the recipes for photos show every image, however many there are


class Placement(NamedTuple):
    """Where batches go: to one of a Trainer's devices, or with no Trainer to the CPU."""

    trainer: L.Trainer | None = None
    rank: int = 0
    devices: int = 1
    device: torch.device = torch.device("cpu")

    @classmethod
    def of(cls, trainer: L.Trainer | None) -> "Placement":
        if trainer is None or trainer.state.status != "running":
            return cls()
        return cls(trainer, trainer.global_rank, trainer.world_size, trainer.strategy.root_device)


class TrainOrder:
    """This device's indices for each training batch: from wherever the Trainer stands, or else an epoch a pass.

    It also works as a DataLoader's `batch_sampler`.
    """

    def __init__(
        self,
        size: int,
        batch_size: int,
        min_batches: int,
        seed: int,
        placement: Placement,
        max_batches: int | None = None,
    ) -> None:
        self.size, self.seed, self.placement = size, seed, placement
        self.epoch, self.index_device = -1, torch.device("cpu")
        starts = list(range(0, size, batch_size))
        if len(starts) > 1 and size - starts[-1] < 2 * placement.devices:
            starts.pop()  # BatchNorm needs two images on each device, so these join the batch before
        self.bounds = list(zip(starts, [*starts[1:], size], strict=True))
        self.passes = max(math.ceil(min_batches / len(self.bounds)), 1)
        self.length = self.passes * len(self.bounds)
        if max_batches and max_batches < len(self.bounds):
            self.passes, self.length = 1, max(max_batches, math.ceil(len(self.bounds) / MOST_EPOCHS_FOR_A_PASS))

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Tensor]:
        # A generator: Lightning calls `iter` before it restores the position, and `next` after.
        trainer, rank, devices, device = self.placement
        self.epoch, done = (trainer.current_epoch, batches_done(trainer)) if trainer else (self.epoch + 1, 0)
        epoch, order = 0 if trainer and trainer.overfit_batches else self.epoch, None  # type: ignore[attr-defined]
        # An epoch that is only a part of the set goes on with the pass that the one before it left.
        first, shuffled_in = (epoch * len(self), 0) if len(self) < len(self.bounds) else (0, epoch)
        for batch in range(done, len(self)):
            turn, position = divmod(first + batch, len(self.bounds))
            if order is None or position == 0:
                generator = torch.Generator().manual_seed(derive_seed(self.seed, 1, shuffled_in, turn))
                order = torch.randperm(self.size, generator=generator).to(self.index_device)
            if trainer:  # in a loop of the user's own, the random state is theirs
                reseed(derive_seed(self.seed, 2, epoch, batch, rank), device)
            start, stop = self.bounds[position]
            yield order[start + rank : stop : devices]


def plan_order(
    size: int, batch_size: int, min_batches: int, max_batches: int | None, seed: int, placement: Placement
) -> TrainOrder:
    """An order whose batches divide evenly among the devices. It says what it changed."""
    devices = placement.devices
    require(size >= devices, f"{size} training images are too few for {devices} devices.")
    rounded = max(round(batch_size / devices), 1) * devices
    if rounded != batch_size:
        print(f"Batch size rounded from {batch_size} to {rounded}, for {devices} devices.")
    order = TrainOrder(size, rounded, min_batches, seed, placement, max_batches)
    if order.passes > 1:
        print(f"This set is small, so each epoch goes over it {order.passes} times (--data.min_batches).")
    if (part := len(order) / len(order.bounds)) < 1:
        print(f"This set is large, so each epoch takes the next {part:.0%} of it (--data.max_batches).")
    return order


def auto_batch_size(images: int, largest: int, repeats: bool) -> int:
    """A short run needs steps more than it needs large batches. A set that an epoch `repeats` has them anyway."""
    enough_for_largest, smallest = 25_000, 250 if repeats else 16
    return min(max(largest * images // enough_for_largest, smallest), largest)


class TrainBatches:
    """`transform(images, labels, mirrored)` of each batch in an order."""

    def __init__(self, split: Split, order: TrainOrder, transform: Callable[[Tensor, Tensor, Tensor], Batch]) -> None:
        self.device, self.order, self.transform = order.placement.device, order, transform
        self.split = preload(split, self.device)
        order.index_device = self.split.images.device
        generator = torch.Generator().manual_seed(derive_seed(order.seed, 0))
        self.starts_mirrored = (torch.rand(len(split), generator=generator) < 0.5).to(order.index_device)

    def __len__(self) -> int:
        return len(self.order)

    def __iter__(self) -> Iterator[Batch]:
        for indices in self.order:
            images = self.split.images.index_select(0, self.split.rows[indices])
            # Each image faces the other way in each epoch, which teaches more than a new coin toss.
            mirrored = self.starts_mirrored[indices] ^ bool(self.order.epoch % 2)
            parts = (images, self.split.targets(indices), mirrored)
            yield self.transform(*(to_device(part, self.device) for part in parts))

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

    @classmethod
    def of(cls, split: Split, spec: Spec, device: torch.device) -> "EvalBatches":
        return cls(split, spec.eval_batch_size, spec.eval_input, device)

    def __len__(self) -> int:
        return max(math.ceil(len(self.split) / self.batch_size), 1)

    def __iter__(self) -> Iterator[Batch]:
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            part = self.split.select(slice(start, start + self.batch_size))
            yield self.transform(to_device(part.images.index_select(0, part.rows), self.device)), part.targets()


def preload(split: Split, device: torch.device) -> Split:
    """Copy the split to the GPU, if that leaves most of its memory free for the net."""
    if device.type != "cuda" or len(split) * split.images[0].nbytes > torch.cuda.mem_get_info(device)[0] / 4:
        return split
    images = split.images.index_select(0, split.rows).to(device)  # the array may also hold other data
    rows, tag_sets = torch.arange(len(split), device=device), split.tag_sets
    tag_sets = None if tag_sets is None else tag_sets.to(device)
    return replace(split, images=images, rows=rows, labels=split.labels.to(device), tag_sets=tag_sets)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a CUDA card needn't wait for the step before it to end."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def derive_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def reseed(seed: int, device: torch.device) -> None:
    """Seed whatever augmentation and dropout draw from, so that a checkpoint needs no random state."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would also visit every kind of device
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
