"""Files of more than 8 bits: their values, and the range of them that becomes black to white."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from .formats import Unreadable
from .limits import require_within_limit

USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
BITS_PER_SAMPLE = 258  # a TIFF tag


class Levels(NamedTuple):
    lowest: float
    low: float  # without the outermost thousandth, which may be dead or hot pixels
    high: float
    highest: float
    widened: bool  # whether it is an 8-bit picture stretched to 16 bits


def is_deep(image: Image.Image, data: bytes) -> bool:
    if image.format == "TIFF":
        return max(image.tag_v2.get(BITS_PER_SAMPLE, [1])) > 8  # type: ignore[attr-defined]
    return image.mode.startswith(("I", "F")) or (image.format == "PNG" and data[24:25] == b"\x10")


def read(image: Image.Image | None, data: bytes) -> np.ndarray:
    """[height, width, channels]. Pillow would cut colour to 8 bits, and can't open some TIFFs at all."""
    if data.startswith(TIFF_STARTS):
        import tifffile

        page = tifffile.TiffFile(io.BytesIO(data)).pages.first
        require_within_limit(page.size // page.samplesperpixel)
        values = np.atleast_3d(np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray())
        channels, has_alpha = values.shape[2], any(page.extrasamples)
        if values.ndim != 3 or channels - has_alpha not in (1, 3) or page.photometric > tifffile.PHOTOMETRIC.RGB:
            raise Unreadable(f"has {channels} channels of {values.dtype}, which are neither grey nor RGB")
        return values
    if data and image and image.format == "PNG" and not image.mode.startswith("I"):
        import imagecodecs

        return imagecodecs.png_decode(data)
    return np.atleast_3d(np.asarray(image))


def colours(values: np.ndarray) -> np.ndarray:
    return values[:, :, : 3 if values.shape[2] >= 3 else 1]


def measure(values: np.ndarray) -> Levels:
    finite = colours(values).ravel()
    finite = finite[np.isfinite(finite)] if finite.dtype.kind == "f" else finite
    if not finite.size:
        raise Unreadable("holds no finite values")
    low, high = np.quantile(finite[:: finite.size // 100_000 * 3 + 1], [0.001, 0.999], method="nearest").tolist()
    widened = finite.dtype.kind in "iu" and int(finite.max()) > 257 and not (finite.astype(np.int32) % 257).any()
    return Levels(float(finite.min()), low, high, float(finite.max()), bool(widened))


def find_range(files: Sequence[Levels], beside_8_bits: bool) -> tuple[float, float]:
    """One range for many files. A usual one, such as 12 bits, if they fill half of it or must match 8-bit files."""
    if all(file.widened for file in files):
        return 0.0, 65535.0
    black, white = min(file.lowest for file in files), max(file.highest for file in files)
    low, high = min(file.low for file in files), max(file.high for file in files)
    if 0 < high - low < (white - black) / 4:
        black, white = low, high
    usual = next((usual for usual in USUAL_WHITES if black >= 0 and white <= usual), None)
    if usual and (beside_8_bits or white - black >= usual / 2):
        return 0.0, float(usual)
    return float(black), float(white if white > black else black + 1)


def to_8_bits(values: np.ndarray, pixel_range: Sequence[float]) -> Image.Image:
    """Cut the range into 256 equal steps, so that 16 bits give their high byte. NaN becomes black."""
    black, white = pixel_range
    steps = (colours(values).astype(np.float64) - black) * (256 / (white - black))
    pixels = np.nan_to_num(steps, copy=False).clip(0, 255, out=steps).astype(np.uint8)
    if values.shape[2] in (2, 4):
        alpha = values[:, :, -1] / (values[:, :, -1].max() or 1)
        pixels = np.dstack([pixels, (255 * alpha).astype(np.uint8)])
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def require_near(levels: Levels, pixel_range: Sequence[float]) -> None:
    """Refuse a file on another scale altogether, which would come out flat."""
    black, white = pixel_range
    middle = (levels.low + levels.high) / 2
    if not black - (white - black) <= middle <= white + (white - black):
        found = f"its values, {levels.lowest:g} to {levels.highest:g},"
        raise Unreadable(f"{found} are far outside the pixel range, {black:g} to {white:g}")
