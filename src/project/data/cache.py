"""Decoded images on disk, memory-mapped: each is decoded once, and memory doesn't grow with their number."""

import json
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pooch
import torch
from filelock import FileLock
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from ..files import replacing, write_text
from .images import Unreadable, decode, resize
from .source import Split, digest

THREADS = min(os.cpu_count() or 1, 8)  # Pillow releases the GIL; the cap bounds memory on huge photos
CHUNK = 64


class Prepared(NamedTuple):
    pixels: np.ndarray  # black if there is an error
    digest: str
    error: str | None


def prepare(sources: Sequence[Any], size: int, read: Callable[[Any], Image.Image] = decode) -> Iterator[Prepared]:
    """Decode and resize in parallel, in order, holding only a few results at a time."""

    def one(source: Any) -> Prepared:
        try:
            image = read(source)
        except Unreadable as error:
            return Prepared(np.zeros((size, size, 3), np.uint8), "", str(error))
        return Prepared(resize(image, size), digest(image.tobytes()), None)

    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, len(sources), CHUNK):
            yield from pool.map(one, sources[start : start + CHUNK])


def cached(
    root: Path,
    name: str,
    version: Any,
    sources: Sequence[Any],
    size: int,
    read: Callable[[Any], Image.Image] = decode,
) -> tuple[Tensor, list[str], list[str | None]]:
    """The images, their digests and their errors. A new `version` of a `name` replaces the old one."""
    # Hidden, so that it can't be taken for a class when the root is inside the image folder.
    folder = writable(root) / ".image-cache" / digest(ascii((name, size)).encode())
    folder.mkdir(parents=True, exist_ok=True)
    pixels = folder / f"{digest(ascii(version).encode())}.uint8"
    index, shape = pixels.with_suffix(".json"), (len(sources), size, size, 3)
    with FileLock(folder / "lock"):
        if not (index.exists() and pixels.exists() and pixels.stat().st_size == np.prod(shape)):
            for stale in [*folder.glob("*.json"), *folder.glob("*.uint8"), *folder.glob(".*.partial")]:
                stale.unlink()
            print(f"Decoding {len(sources):,} images into {folder}")
            outcomes = []
            with replacing(pixels, binary=True) as file:
                for image in tqdm(prepare(sources, size, read), total=len(sources), disable=None, leave=False):
                    file.write(image.pixels.tobytes())
                    outcomes.append((image.digest, image.error))
            write_text(index, json.dumps(outcomes))
        digests, errors = zip(*json.loads(index.read_bytes()), strict=True)
        with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors; we never write
            return (
                torch.from_numpy(np.memmap(pixels, np.uint8, "r", shape=shape)),
                list(digests),
                list(errors),
            )


def resized(split: Split, size: int, root: Path) -> Split:
    """A split of a source in memory, at another size."""
    if split.images.shape[1:3] == (size, size):
        return split
    name = digest("".join(split.digests).encode())
    images, _, _ = cached(root, name, None, split.images.numpy(), size, Image.fromarray)  # type: ignore[arg-type]
    return replace(split, images=images)


def writable(root: Path) -> Path:
    """`root`, or the user's cache folder if `root` is read-only."""
    existing = next(folder for folder in (root, *root.absolute().parents) if folder.exists())
    if not os.access(existing, os.W_OK):
        root = pooch.os_cache(__name__.partition(".")[0])
    root.mkdir(parents=True, exist_ok=True)
    return root
