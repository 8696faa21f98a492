"""Files of more than 8 bits: their values, and the range of them that becomes black to white."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...errors import require
from .formats import Unreadable

USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
SIXTEEN_BITS = (0.0, 65535.0)
OWN_RANGE = ()  # in place of a range: only to measure a file, or to know its copies by
BITS_PER_SAMPLE = 258  # a TIFF tag
SMALLEST_SUBJECTS = ((2, 2), (1, 3), (3, 1))  # in pixels; anything smaller may be a dead or hot pixel


class Levels(NamedTuple):
    lowest: float
    low: float  # without isolated pixels
    bulk_low: float  # without the outermost thousandth, nor the two extreme values, which may stand for "no data"
    bulk_high: float
    high: float
    highest: float
    widened: bool  # whether it is an 8-bit picture stretched to 16 bits


def is_deep(image: Image.Image, data: bytes) -> bool:
    if image.format == "TIFF":
        return max(image.tag_v2.get(BITS_PER_SAMPLE, [1])) > 8  # type: ignore[attr-defined]
    return image.mode.startswith(("I", "F")) or (image.format == "PNG" and data[24:25] == b"\x10")


def read(image: Image.Image, data: bytes) -> np.ndarray:
    """[height, width, channels]. Pillow would cut colour to 8 bits."""
    if data and image.format == "PNG" and not image.mode.startswith("I"):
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
    lowest, highest = float(finite.min()), float(finite.max())
    sample = finite[:: finite.size // 100_000 * 3 + 1]
    inner = sample[(sample > lowest) & (sample < highest)]
    bulk = np.quantile(inner, [0.001, 0.999], method="nearest").tolist() if inner.size else [lowest, highest]
    low, high = min(reached(values, np.maximum), default=lowest), max(reached(values, np.minimum), default=highest)
    widened = finite.dtype.kind in "iu" and highest > 257 and not (finite.astype(np.int32) % 257).any()
    return Levels(lowest, low, bulk[0], bulk[1], high, highest, bool(widened))


def reached(values: np.ndarray, weakest: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> list[float]:
    """The extremes of the values that all the pixels of a smallest subject reach: an erosion, or a dilation."""
    extremes, (height, width) = [], values.shape[:2]
    for rows, columns in SMALLEST_SUBJECTS:
        shifted = (values[y : height - rows + 1 + y, x : width - columns + 1 + x] for y, x in np.ndindex(rows, columns))
        joint = reduce(weakest, map(colours, shifted))
        joint = joint[np.isfinite(joint)] if joint.dtype.kind == "f" else joint
        extremes += [float(joint.min()), float(joint.max())] if joint.size else []
    return extremes


def training_range(files: Sequence[Levels], beside_8_bits: bool) -> tuple[float, float]:
    """The range for a data set. If that would flatten its pictures, we ask."""
    black, white = find_range(files, beside_8_bits)
    low, high = min(file.low for file in files), max(file.high for file in files)
    inner_low = min(file.bulk_low if file.low == low else file.low for file in files)
    inner_high = max(file.bulk_high if file.high == high else file.high for file in files)
    # A value such as -9999 or 65535 is likelier to mean "no data" than any other, so it needs a smaller gap.
    gaps = [(inner_low - low, low < 0), (high - inner_high, high >= 9999)]
    is_filled = any(gap > (3 if is_usual else 63) * (inner_high - inner_low) > 0 for gap, is_usual in gaps)
    flat = [file for file in files if 0 < file.high - file.low < (white - black) / 64]
    if not is_filled and flat:
        inner_low, inner_high = min(file.low for file in flat), max(file.high for file in flat)
    is_stretched = len(flat) > len(files) / 2 and inner_high - inner_low < (white - black) / 16
    require(
        not (is_filled or is_stretched),
        f"The training images' values run from {low:g} to {high:g}, but nearly all lie from {inner_low:g} to "
        f"{inner_high:g}, and the whole range would flatten them. If the others mean nothing, add "
        f'--data.pixel_range "[{inner_low:g}, {inner_high:g}]". If they are the subject, give a range that has them.',
    )
    # Hot pixels are about as bright in every file. Single pixels that differ may be the subject.
    peaks = [file.highest - black for file in files if file.highest > white]
    require(
        len(peaks) <= len(files) / 2 or max(peaks) < 1.5 * min(peaks),
        f"Single pixels of the training images reach {max(file.highest for file in files):g}, and all others lie from "
        f'{low:g} to {high:g}. Add --data.pixel_range "[BLACK, WHITE]", with them if they are the subject.',
    )
    return black, white


def find_range(files: Sequence[Levels], beside_8_bits: bool) -> tuple[float, float]:
    """One range for many files. A usual one, such as 12 bits, if they fill half of it or must match 8-bit files."""
    if all(file.widened for file in files):
        return SIXTEEN_BITS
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


def range_for(values: np.ndarray, levels: Levels, pixel_range: Sequence[float] | None) -> Sequence[float]:
    """The range that scales a file. One that is on another scale than the training files is refused."""
    found = f"its values, {levels.lowest:g} to {levels.highest:g},"
    if pixel_range is None:  # the training files had 8 bits
        is_full_range = levels.widened or levels.high > USUAL_WHITES[-2]
        if values.dtype.kind == "f" or not is_full_range or levels.lowest < 0 or levels.highest > SIXTEEN_BITS[1]:
            raise Unreadable(f'{found} need a scale, as training had 8 bits: add --data.pixel_range "[BLACK, WHITE]"')
        return SIXTEEN_BITS
    if not pixel_range:
        return find_range([levels], beside_8_bits=True)
    black, white = pixel_range
    width, middle, varies = white - black, (levels.bulk_low + levels.bulk_high) / 2, levels.high > levels.low
    is_outside = not black - width <= middle <= white + width
    # A dark frame on the right scale is flat too, but its values lie on a pedestal.
    is_within_a_step = varies and levels.low < levels.high / 2 and max(-levels.low, levels.high) <= width / 255
    if is_outside or is_within_a_step:
        where = "are far outside" if is_outside else "would be one flat shade in"
        raise Unreadable(f"{found} {where} the pixel range, {black:g} to {white:g}")
    return pixel_range
