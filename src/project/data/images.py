"""The one decoder and the one resize, used by training and by `predict`."""

import importlib.util
import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import install_hint

MAX_PIXELS = 256_000_000
HEIC_SUFFIXES = {".heic", ".heif", ".hif"}
SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".avif",
    *HEIC_SUFFIXES,
}
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM"]

if importlib.util.find_spec("pillow_heif"):
    importlib.import_module("pillow_heif").register_heif_opener()
    FORMATS.append("HEIF")

# Pillow refuses at twice this value, from the header alone, and only warns above it.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Unreadable(Exception):
    """Its message says why, and leaves the file's name to the caller."""


def decode(source: Path | bytes | Image.Image) -> Image.Image:
    """The picture as a viewer shows it: upright 8-bit RGB, with transparency on white."""
    try:
        if isinstance(source, Image.Image):
            return _as_shown(source)
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS) as image:
            return _as_shown(image)
    except Image.DecompressionBombError as error:
        raise Unreadable(f"larger than {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        if "HEIF" not in FORMATS and isinstance(source, Path) and _is_heic(source):
            raise Unreadable(f"HEIC needs pillow-heif; {install_hint('heic')}") from error
        raise Unreadable("not an image, or damaged") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise Unreadable(getattr(error, "strerror", None) or str(error) or type(error).__name__) from error


def _as_shown(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def resize(image: Image.Image, size: int) -> np.ndarray:
    """The largest central square, scaled to `size`."""
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC))


def is_image(path: Path) -> bool:
    """Whether a file is meant as an image: by its name, or failing that by its first bytes."""
    if path.suffix.lower() in SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        Image.open(path, formats=FORMATS).close()
    except Image.DecompressionBombError:
        return True
    except UnidentifiedImageError:
        return _is_heic(path)
    except (OSError, ValueError):  # text that happens to start like an image
        return False
    return True


def _is_heic(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(12)[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1")
