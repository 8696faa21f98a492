"""Which files are pictures, and which of those we can read."""

import importlib.util
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from ...errors import some

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"}
SUFFIXES |= {".heic", ".heif", ".hif"}
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM"]
FOREIGN = {
    "DICOM": ".dcm .dicom .ima",
    "RAW": ".3fr .arw .cr2 .cr3 .crw .dng .erf .iiq .kdc .mrw .nef .nrw .orf .pef .raf .raw .rw2 .sr2 .srw .x3f",
    "SVG": ".svg .svgz",
    "JPEG XL": ".jxl",
    "JPEG 2000": ".jp2 .j2k .jpx",
    "Photoshop": ".psd",
    "HDR": ".exr .hdr",
    "FITS": ".fits",
    "NIfTI": ".nii",
}
FOREIGN_BY_SUFFIX = {suffix: name for name, suffixes in FOREIGN.items() for suffix in suffixes.split()}

if importlib.util.find_spec("pillow_heif"):
    importlib.import_module("pillow_heif").register_heif_opener()
    FORMATS.append("HEIF")


class Unreadable(Exception):
    """Its message says why, and leaves the file's name to the caller."""


def suffix_of(path: str | Path) -> str:
    return os.path.splitext(path)[1].lower()  # noqa: PTH122


def has_suffix(name: str | Path) -> bool:
    """Whether a name ends as a picture's does."""
    return suffix_of(name) in SUFFIXES


def foreign_format(path: str | Path) -> str | None:
    """The name of a picture format that we can't read. Many RAW files pass for TIFFs, and give only a preview."""
    suffix = suffix_of(path)
    if suffix in SUFFIXES or suffix in FOREIGN_BY_SUFFIX:
        return FOREIGN_BY_SUFFIX.get(suffix)
    return "DICOM" if _start(Path(path))[128:] == b"DICM" else None  # scanners often give no extension


def unsupported(format_name: str) -> str:
    return f"{format_name} is a format that can't be read; convert it to PNG, TIFF or JPEG"


def count_by_format(files: Sequence[str]) -> str:
    counts = ", ".join(f"{count:,} {name}" for name, count in Counter(map(foreign_format, files)).items())
    return f"Left out pictures in formats that can't be read ({counts}): {some(files)}"


def is_image(path: str | Path) -> bool:
    """Whether a file is meant as an image: by its name, or failing that by its first bytes."""
    if has_suffix(path):
        return True
    if not Path(path).is_file():
        return False
    try:
        Image.open(path, formats=FORMATS).close()
    except Image.DecompressionBombError:
        return True
    except UnidentifiedImageError:
        return is_heic(_start(Path(path)))
    except OSError, ValueError:  # text that happens to start like an image
        return False
    return True


def is_heic(data: bytes) -> bool:
    return data[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1")


def _start(path: Path) -> bytes:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return b""
    with path.open("rb") as file:
        return file.read(132)
