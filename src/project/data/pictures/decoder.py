"""The one decoder and the one resize, used by training and by `predict`."""

import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageStat, UnidentifiedImageError

from ...errors import install_hint
from ...spec import Decoding
from ...storage import format1
from . import depth, formats, limits, tiff
from .formats import Unreadable
from .repair import repaired

Encoded = Path | bytes | Image.Image | np.ndarray  # an array is [height, width, channels]
LEAST_SIDE = 256  # a JPEG is decoded at a half, a quarter or an eighth of its size, but no smaller than this
RESIZES = {  # all bicubic
    "squash": lambda image, size: image.resize((size, size), Image.Resampling.BICUBIC),
    "pad": lambda image, size: ImageOps.pad(_not_too_thin(image, size), (size, size), color=(128, 128, 128)),
    "crop": lambda image, size: ImageOps.fit(image, (size, size)),
}
TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270"}
TURNS |= {7: "TRANSVERSE", 8: "ROTATE_90"}  # by EXIF orientation


class Decoded(NamedTuple):
    image: Image.Image  # as a viewer shows it: upright 8-bit RGB
    size: tuple[int, int]  # in the file
    codec: int = 0  # a number for the lossy format and its settings; 0 if it is lossless
    values: np.ndarray | None = None  # of a file of more than 8 bits
    levels: depth.Levels | None = None
    remark: str | None = None  # what of the file is not in the picture


def decode(source: Encoded, decoding: Decoding | None = None) -> Image.Image:
    """The picture as a viewer shows it. With no `decoding`, at full size."""
    with decoded(source, decoding or Decoding(limits.MAX_PIXELS, "squash", depth.OWN_RANGE)) as picture:
        return picture.image


def resize(image: Image.Image, decoding: Decoding) -> np.ndarray:
    return np.asarray(RESIZES[decoding.resize](image, decoding.size))


@contextmanager
def decoded(source: Encoded, decoding: Decoding) -> Iterator[Decoded]:
    """A context, because a large picture keeps its part of the memory until the caller has shrunk it."""
    with limits.our_limit(), ExitStack() as memory:
        data = b""
        try:
            if isinstance(source, Path) and decoding.format > 1 and (name := formats.foreign_format(source)):
                raise Unreadable(formats.unsupported(name))
            data = source.read_bytes() if isinstance(source, Path) else source if isinstance(source, bytes) else b""
            picture = (
                _from_bytes(data, decoding, memory) if isinstance(source, Path | bytes) else _given(source, decoding)
            )
        except Unreadable:
            raise
        except Exception as error:  # the decoders raise many types on damaged files
            raise Unreadable(_reason(error, data)) from error
        yield picture


def _given(source: Image.Image | np.ndarray, decoding: Decoding) -> Decoded:
    if isinstance(source, Image.Image):
        return _from_image(source, b"", decoding, _turn(source))
    return _from_values(source, decoding, None)


def _from_bytes(data: bytes, decoding: Decoding, memory: ExitStack) -> Decoded:
    turn = None
    try:
        with _opened(data, decoding, memory) as (image, size):
            turn = _turn(image)
            is_tiff = image.format == "TIFF" and decoding.format > 1
            if is_tiff and (depth.is_deep(image, data) or not tiff.is_plain(data)):
                return _from_tiff(image, data, decoding, turn)
            return _from_image(image, data, decoding, turn)._replace(size=size)
    except Unreadable, MemoryError, Image.DecompressionBombError:
        raise
    except Exception:
        if decoding.format == 1:
            raise
    memory.close()
    if data.startswith(tiff.STARTS):  # Pillow lacks float colour and 64 bits
        memory.enter_context(limits.room_for(limits.PIXELS_AT_ONCE // 2))
        return _from_tiff(None, data, decoding, turn)
    data = repaired(data)
    with _opened(data, decoding, memory) as (image, size):
        return _from_image(image, data, decoding, turn)._replace(size=size)


@contextmanager
def _opened(data: bytes, decoding: Decoding, memory: ExitStack) -> Iterator[tuple[Image.Image, tuple[int, int]]]:
    """(the image, not yet decoded; its full size)."""
    with Image.open(io.BytesIO(data), formats=formats.FORMATS) as image:
        size = image.size
        limits.require_within_limit(image.width * image.height)
        if decoding.format > 1 and image.format in ("JPEG", "MPO"):  # HEIC would answer with its thumbnail
            image.draft(None, (max(decoding.size, LEAST_SIDE),) * 2)
        # A progressive JPEG holds all its coefficients, whatever size it is decoded at.
        held = size[0] * size[1] // 2 if image.info.get("progressive") else 0
        work = image.width * image.height * (4 if depth.is_deep(image, data) else 1)
        memory.enter_context(limits.room_for(held + work))
        yield image, size


def _from_tiff(image: Image.Image | None, data: bytes, decoding: Decoding, turn: Image.Transpose | None) -> Decoded:
    values, remark = tiff.read(data, decoding.format, has_pillow=image is not None)
    if isinstance(values, np.ndarray):
        return _from_values(values, decoding, turn)._replace(remark=remark)
    assert image
    image.seek(values)
    return _from_image(image, data, decoding, turn)._replace(remark=remark)


def _from_image(image: Image.Image, data: bytes, decoding: Decoding, turn: Image.Transpose | None) -> Decoded:
    is_lossy = image.format in ("JPEG", "MPO", "WEBP", "AVIF", "HEIF", "GIF")
    settings = getattr(image, "quantization", len(data))  # only a JPEG states them, so any other file may differ
    codec = is_lossy * (1 + zlib.crc32(ascii((image.format, settings)).encode()) // 4)
    if decoding.format == 1:
        return Decoded(format1.as_shown(image), image.size, codec)
    if depth.is_deep(image, data) and (data or image.mode.startswith(("I", "F"))):
        return _from_values(depth.read(image, data), decoding, turn)
    image.load()
    if image.format == "TIFF":  # Pillow has turned it already
        turn = None
    is_animation = image.format != "MPO" and getattr(image, "is_animated", False)  # a phone's JPEG may have a preview
    return Decoded(
        _upright_rgb(image, turn), image.size, codec, remark="only one frame was read" if is_animation else None
    )


def _from_values(values: np.ndarray, decoding: Decoding, turn: Image.Transpose | None) -> Decoded:
    if values.dtype == np.uint8:
        return _from_image(Image.fromarray(values[:, :, 0] if values.shape[2] == 1 else values), b"", decoding, turn)
    levels = depth.measure(values)
    image = _upright_rgb(depth.to_8_bits(values, depth.range_for(values, levels, decoding.pixel_range)), turn)
    return Decoded(image, image.size, 0, values, levels)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """ImageOps.exif_transpose would also rewrite all the other tags, and fail on an odd one."""
    with suppress(Exception):
        return Image.Transpose[TURNS[image.getexif()[ExifTags.Base.Orientation]]]
    return None


def _upright_rgb(image: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    if turn is not None:
        image = image.transpose(turn)
    return (_opaque(image.convert("RGBA")) if image.has_transparency_data else image).convert("RGB")


def _opaque(image: Image.Image) -> Image.Image:
    """Put a transparent picture on white, or on black if white would hide it."""
    alpha = image.getchannel("A")
    least, most = alpha.getextrema()
    if most == 0 and any(low != high for low, high in image.getextrema()):  # type: ignore[misc]
        return image  # its writer left the alpha channel blank
    visible = image.convert("L").histogram(mask=alpha)
    is_white = sum(visible[240:]) > 0.9 * sum(visible)
    has_outline = ImageStat.Stat(alpha).stddev[0] > 40 or (least != most and not any(visible[:240]))
    return Image.alpha_composite(Image.new("RGBA", image.size, "black" if is_white and has_outline else "white"), image)


def _not_too_thin(image: Image.Image, size: int) -> Image.Image:
    """Padding needs at least one pixel on the short side."""
    return image.resize((max(image.width, image.height // size + 1), max(image.height, image.width // size + 1)))


def _reason(error: Exception, data: bytes) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return limits.TOO_LARGE
    if isinstance(error, MemoryError):
        return "there was not enough memory to decode it"
    if isinstance(error, UnidentifiedImageError):
        needs_extra = formats.is_heic(data) and "HEIF" not in formats.FORMATS
        return f"HEIC needs pillow-heif; {install_hint('heic')}" if needs_extra else "not an image, or damaged"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
