"""How large a picture may be, and how many large ones are decoded at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from .formats import Unreadable

MAX_PIXELS = 256_000_000
PIXELS_AT_ONCE = 100_000_000  # over all threads; each takes about 12 bytes while it is decoded
TOO_LARGE = f"larger than {MAX_PIXELS // 10**6} megapixels"

_change = threading.Condition()
_pixels_in_work = _decoders = 0
_pillows_limit: int | None = None


@contextmanager
def our_limit() -> Iterator[None]:
    """Pillow's own limit is global and lower. It is out of the way only while one of our threads decodes."""
    global _decoders, _pillows_limit
    with _change:
        if _decoders == 0:
            _pillows_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        _decoders += 1
    try:
        yield
    finally:
        with _change:
            _decoders -= 1
            if _decoders == 0:
                Image.MAX_IMAGE_PIXELS = _pillows_limit


def require_within_limit(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise Unreadable(TOO_LARGE)


@contextmanager
def room_for(pixels: int) -> Iterator[None]:
    """Wait for other threads, so that memory doesn't grow with the number of cores."""
    global _pixels_in_work
    with _change:
        _change.wait_for(lambda: _pixels_in_work == 0 or _pixels_in_work + pixels <= PIXELS_AT_ONCE)
        _pixels_in_work += pixels
    try:
        yield
    finally:
        with _change:
            _pixels_in_work -= pixels
            _change.notify_all()
