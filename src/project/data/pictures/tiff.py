"""The planes of a TIFF. Pillow reads only the first page and the first channels, and can't open some files at all."""

import io
from contextlib import suppress

import numpy as np

from .formats import Unreadable
from .limits import require_within_limit

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PREVIEW = "a preview or a mask was left out"
AS_IN_FORMAT_2 = "this model gets only the first plane, or the negative, as it did in training"


def is_plain(data: bytes) -> bool:
    """Whether it has one page, and no channels but colours and alpha. If it is damaged, Pillow will say so."""
    import tifffile

    with suppress(Exception):
        file = tifffile.TiffFile(io.BytesIO(data))
        page = file.pages.first
        return len(file.pages) == 1 and file.series[0].size == page.size and all(page.extrasamples)
    return True


def read(data: bytes, format: int, has_pillow: bool) -> tuple[np.ndarray | int, str | None]:
    """([height, width, channels], or the number of an 8-bit page if Pillow has opened the file; what was left out)."""
    import tifffile

    file, kinds = tifffile.TiffFile(io.BytesIO(data)), tifffile.PHOTOMETRIC
    largest = max((one.keyframe for one in file.series), key=lambda page: page.imagelength * page.imagewidth)
    series = [
        one for one in file.series if one.keyframe.shaped[2:4] == largest.shaped[2:4] and not one.keyframe.is_mask
    ]
    planes = sum(one.size // one.keyframe.size for one in series)
    is_negative = largest.photometric == kinds.MINISWHITE and largest.bitspersample > 8
    page, remark = largest, PREVIEW if len(file.pages) > planes else None
    if format == 2 and (planes > 1 or is_negative or largest.index):
        page, planes, is_negative, remark = file.pages.first, 1, False, AS_IN_FORMAT_2
    require_within_limit(planes * page.size // page.samplesperpixel)
    has_alpha = any(page.extrasamples)
    channels = planes * page.samplesperpixel - has_alpha
    if has_pillow and page.bitspersample <= 8 and planes == 1 and (format == 2 or all(page.extrasamples)):
        return page.index, remark
    if channels not in (1, 3) or (planes > 1 and page.samplesperpixel > 1) or page.photometric > kinds.RGB:
        found = f"{planes} pages" if planes > 1 else f"{page.samplesperpixel} channels of {page.dtype}"
        raise Unreadable(f"has {found}, which are neither grey nor RGB; save the one or three planes to learn from")
    if planes > 1:
        values = np.dstack([plane for one in series for plane in one.asarray().reshape(-1, *page.shape)])
    else:
        values = np.atleast_3d(np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray())
    if is_negative or (page.photometric == kinds.MINISWHITE and format > 2):
        values = (2**page.bitspersample - 1 if values.dtype.kind == "u" else 0) - values
    return values, remark
