"""Whatever a caller may pass as pictures, as a flat stream of things that the decoder takes."""

import io
import sys
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image
from torch import Tensor

from ..errors import InputError, require
from .pictures.decoder import Encoded
from .pictures.formats import count_by_format, foreign_format
from .sources.walk import walk

Input = str | PathLike[str] | Image.Image | np.ndarray | Tensor | bytes | IO[bytes]
CHANNELS = (1, 3, 4)


def expand(inputs: Input | Iterable[Input], deep: bool = False) -> Iterator[Encoded]:
    """`deep` allows arrays of more than 8 bits, which only a model with a pixel range can interpret."""
    if isinstance(inputs, str | PathLike):
        yield from files_at(inputs)
    elif isinstance(inputs, Image.Image):
        yield inputs.copy()  # loaded now, because threads can't share an open file
    elif isinstance(inputs, np.ndarray | Tensor) and _holds_numbers(inputs):
        yield from (_as_pixels(array, deep) for array in (inputs if inputs.ndim == 4 else [inputs]))
    elif isinstance(inputs, bytes | bytearray | memoryview):
        yield bytes(inputs)
    elif hasattr(inputs, "read"):
        require(not isinstance(inputs, io.TextIOBase), 'An image file must be opened in binary mode, with "rb".')
        yield inputs.read()
    elif isinstance(inputs, Iterable):
        for part in inputs:
            yield from expand(part, deep)
    else:
        raise InputError(f"Expected a path, a PIL image, an array, a tensor, bytes or an open file, not {inputs!r}.")


def files_at(path: str | PathLike[str]) -> list[Path]:
    """The file itself, or the pictures in a folder."""
    path = Path(path).expanduser()
    if not path.is_dir():
        return [path]
    pictures = walk(path).all_pictures()
    if unread := [picture for picture in pictures if foreign_format(picture)]:
        print(count_by_format(unread), file=sys.stderr)
    return sorted(map(Path, set(pictures) - set(unread)))


def _holds_numbers(array: np.ndarray | Tensor) -> bool:
    """An array may also be a list of paths."""
    return isinstance(array, Tensor) or array.dtype.kind not in "OU"


def _as_pixels(array: np.ndarray | Tensor, deep: bool) -> np.ndarray:
    """Channels are last in an array and first in a tensor, unless the shape says otherwise."""
    pixels = array.detach().cpu().numpy() if isinstance(array, Tensor) else array
    require(
        deep or pixels.dtype == np.uint8,
        f"Pixels must be uint8, from 0 to 255, not {pixels.dtype}. Scale floats by 255 and convert them.",
    )
    if pixels.ndim == 3 and len(pixels) in CHANNELS and (isinstance(array, Tensor) or pixels.shape[2] not in CHANNELS):
        pixels = pixels.transpose(1, 2, 0)
    require(
        pixels.size and (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in CHANNELS)),
        f"An image has a height, a width, and 1, 3 or 4 channels, not the shape {tuple(array.shape)}.",
    )
    return np.atleast_3d(pixels).copy()  # the caller may reuse its buffer
