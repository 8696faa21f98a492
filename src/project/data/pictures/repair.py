"""A second chance for a sound picture in a faulty file."""

import io
import random

import numpy as np
from PIL import Image

from .limits import require_within_limit

PNG_START, JPEG_START, JPEG_END = b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"\xff\xd9"
PIXELS_IN_DOUBT = 2 * 16 * 16  # a JPEG's last two blocks


def repaired(data: bytes) -> bytes:
    """The file with only what its pixels depend on, and with its end marker if nothing more is missing."""
    bare = without_metadata(data)
    return bare + JPEG_END if bare.startswith(JPEG_START) and _lacks_only_its_end(bare) else bare


def without_metadata(data: bytes) -> bytes:
    if data.startswith(PNG_START):
        return _bare_png(data)
    return _bare_jpeg(data) if data.startswith(JPEG_START) else data


def _bare_png(data: bytes) -> bytes:
    kept, start = [PNG_START], len(PNG_START)
    while start < len(data):
        stop = start + 12 + int.from_bytes(data[start : start + 4])
        if data[start + 4 : start + 8] in (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"):
            kept.append(data[start:stop])
        start = stop
    return b"".join(kept)


def _bare_jpeg(data: bytes) -> bytes:
    """Remove the metadata segments APP1 to APP13. APP0 and APP14 stay, because they tell the colour space."""
    kept, start = [JPEG_START], len(JPEG_START)
    while len(marker := data[start : start + 2]) == 2 and marker[0] == 0xFF and marker[1] != 0xDA:
        stop = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if not 0xE1 <= marker[1] <= 0xED:
            kept.append(data[start:stop])
        start = stop
    return b"".join([*kept, data[start:]])


def _lacks_only_its_end(data: bytes) -> bool:
    """The decoder invents whatever is missing. What changes with the bytes that follow the file is invented."""
    pictures = []
    for filler in (b"", random.Random(0).randbytes(4096).replace(b"\xff", b"")):
        with Image.open(io.BytesIO(data + filler + JPEG_END), formats=["JPEG"]) as image:
            require_within_limit(image.width * image.height)
            pictures.append(np.asarray(image.convert("RGB")))
    return int((pictures[0] != pictures[1]).any(axis=2).sum()) <= PIXELS_IN_DOUBT
