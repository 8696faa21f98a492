"""What one request may hold."""

import io
import math
from contextlib import suppress
from typing import NamedTuple

import tifffile
from fastapi import HTTPException, UploadFile
from PIL import Image

from ...data.pictures import formats, limits, repair, tiff

MAX_FILES = 64
MAX_BYTES = 64_000_000
MAX_PIXELS = 64_000_000  # of one picture
MAX_PIXELS_IN_ALL = 512_000_000
LIMITS = (
    f"A request may have {MAX_FILES} files, {MAX_BYTES // 10**6} MB and {MAX_PIXELS_IN_ALL // 10**6} megapixels, "
    f"and one picture {MAX_PIXELS // 10**6} megapixels."
)


class Upload(NamedTuple):
    name: str  # only ever text: nothing opens it
    data: bytes


def read(files: list[UploadFile]) -> list[Upload]:
    """Raises a 413 for too many pixels, before any is decoded."""
    uploads, total = [Upload(file.filename or "", file.file.read()) for file in files], 0
    for name, data in uploads:
        total += (pixels := declared_pixels(data))
        if pixels > MAX_PIXELS or total > MAX_PIXELS_IN_ALL:
            raise HTTPException(413, f"Too many pixels, at {name}. {LIMITS}")
    return uploads


def declared_pixels(data: bytes) -> int:
    """By the file's header. The decoder will give the reason for a file that has none."""
    for read_as in (bytes, repair.without_metadata):  # the decoder tries both
        version = read_as(data)
        with suppress(Exception), limits.our_limit():  # the readers raise many types on damaged files
            if version.startswith(tiff.STARTS):
                series = tifffile.TiffFile(io.BytesIO(version)).series
                return sum(one.size // one.keyframe.samplesperpixel for one in series)
            try:
                return math.prod(Image.open(io.BytesIO(version), formats=formats.FORMATS).size)
            except Image.DecompressionBombError:
                return limits.MAX_PIXELS
    return 0
