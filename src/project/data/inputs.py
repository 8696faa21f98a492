"""Whatever a caller may pass as pictures, as a flat stream of things that the decoder takes."""

import io
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image
from torch import Tensor

from ..errors import InputError, require
from .sources.folder import find_images

Input = str | PathLike[str] | Image.Image | np.ndarray | Tensor | bytes | IO[bytes]
CHANNELS = (1, 3, 4)


def expand(inputs: Input | Iterable[Input]) -> Iterator[Path | bytes | Image.Image]:
    if isinstance(inputs, str | PathLike):
        path = Path(inputs).expanduser()
        yield from find_images(path)[0] if path.is_dir() else [path]
    elif isinstance(inputs, Image.Image):
        yield inputs.copy()  # loaded now, because threads can't share an open file
    elif isinstance(inputs, np.ndarray | Tensor) and _holds_numbers(inputs):
        yield from map(_as_image, inputs if inputs.ndim == 4 else [inputs])
    elif isinstance(inputs, bytes | bytearray | memoryview):
        yield bytes(inputs)
    elif hasattr(inputs, "read"):
        require(not isinstance(inputs, io.TextIOBase), 'An image file must be opened in binary mode, with "rb".')
        yield inputs.read()
    elif isinstance(inputs, Iterable):
        for part in inputs:
            yield from expand(part)
    else:
        raise InputError(f"Expected a path, a PIL image, an array, a tensor, bytes or an open file, not {inputs!r}.")


def _holds_numbers(array: np.ndarray | Tensor) -> bool:
    """An array may also be a list of paths."""
    return isinstance(array, Tensor) or array.dtype.kind not in "OU"


def _as_image(array: Any) -> Image.Image:
    """Channels are last in an array and first in a tensor, unless the shape says otherwise."""
    pixels = array.detach().cpu().numpy() if isinstance(array, Tensor) else array
    require(
        pixels.dtype == np.uint8,
        f"Pixels must be uint8, from 0 to 255, not {pixels.dtype}. Scale floats by 255 and convert them.",
    )
    if pixels.ndim == 3 and len(pixels) in CHANNELS and (isinstance(array, Tensor) or pixels.shape[2] not in CHANNELS):
        pixels = pixels.transpose(1, 2, 0)
    require(
        pixels.size and (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in CHANNELS)),
        f"An image has a height, a width, and 1, 3 or 4 channels, not the shape {tuple(array.shape)}.",
    )
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)
