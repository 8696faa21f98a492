"""Many files to stored pixels, in parallel."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...spec import Decoding
from . import depth, likeness
from .decoder import LEAST_SIDE, Decoded, Encoded, decoded, resize
from .formats import Unreadable

THREADS = min(os.cpu_count() or 1, 8)  # Pillow releases the GIL
CHUNK = 64


class Prepared(NamedTuple):
    pixels: np.ndarray  # black if there is an error
    error: str | None = None
    digest: str = ""  # the picture's identity: of its pixels, whatever its name, its format or the training size
    thumbnail: bytes = b""  # what its copies are known by
    levels: depth.Levels | None = None  # of a file of more than 8 bits
    remark: str | None = None  # what of the file is not in its pixels


def in_parallel[Item, Result](function: Callable[[Item], Result], inputs: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on several threads. It holds only a few results at a time."""
    remaining = iter(inputs)
    with ThreadPoolExecutor(THREADS) as pool:
        while chunk := list(islice(remaining, CHUNK)):
            yield from pool.map(function, chunk)


def prepare(source: Encoded, decoding: Decoding, identify: bool = False) -> Prepared:
    try:
        with decoded(source, decoding) as picture:
            prepared = Prepared(resize(picture.image, decoding), levels=picture.levels, remark=picture.remark)
            if not identify:
                return prepared
            if decoding.format == 1 or is_as_small_as_it_gets(picture):
                return prepared._replace(digest=identity(picture), thumbnail=thumbnail(picture))
        with decoded(source, replace(decoding, size=LEAST_SIDE)) as picture:
            return prepared._replace(digest=identity(picture), thumbnail=thumbnail(picture))
    except Unreadable as error:
        return Prepared(np.zeros((decoding.size, decoding.size, 3), np.uint8), str(error))


def is_as_small_as_it_gets(picture: Decoded) -> bool:
    """Whether it was decoded as it would be for any smaller training size."""
    reduction = round(min(picture.size) / min(picture.image.size))
    return not picture.codec or reduction == 8 or min(picture.size) // LEAST_SIDE < 2 * reduction


def identity(picture: Decoded) -> str:
    if picture.values is None:
        return digest(picture.image.tobytes())
    if picture.levels and picture.levels.widened:  # the same picture as its 8-bit twin
        return digest(depth.to_8_bits(picture.values, depth.SIXTEEN_BITS).convert("RGB").tobytes())
    return digest(picture.values.astype("<f8").tobytes())


def thumbnail(picture: Decoded) -> bytes:
    """Like the identity, it must not depend on the data set's pixel range."""
    image = picture.image
    if picture.values is not None and picture.levels:
        image = depth.to_8_bits(picture.values, depth.find_range([picture.levels], beside_8_bits=True)).convert("RGB")
    return likeness.thumbnail_of(image, picture.size, picture.codec)


def digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
