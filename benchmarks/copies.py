"""Both kinds of error in telling copies of a picture from other pictures, on folders of distinct photos."""

import argparse
import io
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance

from project.data.pictures import likeness
from project.data.pictures.prepare import prepare
from project.data.sources.walk import walk
from project.spec import Decoding


def saved(image: Image.Image, form: str = "JPEG", quality: int = 90) -> bytes:
    image.save(buffer := io.BytesIO(), form, quality=quality)
    return buffer.getvalue()


def scaled(image: Image.Image, factor: float, resample: int = Image.Resampling.BICUBIC) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)), resample)


def with_spot(image: Image.Image) -> Image.Image:
    """A defect of a twenty-fifth of each side, 60 grey levels from its surroundings."""
    image, (x, y) = image.copy(), (image.width // 3, image.height // 2)
    colour = tuple(value - 60 if value > 127 else value + 60 for value in image.getpixel((x, y)))
    ImageDraw.Draw(image).rectangle((x, y, x + image.width // 25, y + image.height // 25), colour)
    return image


COPIES: dict[str, Callable[[Image.Image], bytes]] = {
    "as PNG at half size": lambda image: saved(scaled(image, 0.5), "PNG"),
    "half size, quality 75": lambda image: saved(scaled(image, 0.5), quality=75),
    "twice the size": lambda image: saved(scaled(image, 2, Image.Resampling.BILINEAR)),
    "squashed to 224": lambda image: saved(image.resize((224, 224))),
    "quality 75": lambda image: saved(image, quality=75),
    "quality 40": lambda image: saved(image, quality=40),
    "WebP": lambda image: saved(image, "WEBP", 80),
}
OTHERS: dict[str, Callable[[Image.Image], bytes]] = {
    "8% brighter": lambda image: saved(ImageEnhance.Brightness(image).enhance(1.08)),
    "a small spot": lambda image: saved(with_spot(image)),
    "moved by 3%": lambda image: saved(image.crop((image.width * 3 // 100 + 1, 0, image.width, image.height))),
}


def looks(files: list[bytes]) -> np.ndarray:
    return np.frombuffer(
        b"".join(prepare(file, Decoding(16, "squash"), True).thumbnail for file in files), likeness.THUMBNAIL
    )


def measure(folder: Path) -> dict[str, str]:
    paths = sorted(map(Path, walk(folder).all_pictures()))
    files = list(dict.fromkeys(path.read_bytes() for path in paths))
    originals, images = looks(files), [Image.open(io.BytesIO(file)).convert("RGB") for file in files]
    merged = set(itertools.chain(*likeness.copies(originals, np.arange(len(files)))))
    row = {"its own files, merged with another": f"{len(merged)} of {len(files)}"}
    for name, change in (COPIES | OTHERS).items():
        both = np.concatenate([originals, looks([change(image) for image in images])])
        pairs = likeness.copies(both, np.arange(len(both)))
        found = {min(pair) for pair in pairs if max(pair) - min(pair) == len(files)}
        share = len(found) / len(files)
        row |= {f"{name}: missed": f"{1 - share:.1%}"} if name in COPIES else {f"{name}: merged": f"{share:.1%}"}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    columns = {folder.name: measure(folder) for folder in parser.parse_args().folders}
    print(f"| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name in next(iter(columns.values())):
        print(f"| {name} | {' | '.join(column[name] for column in columns.values())} |")


if __name__ == "__main__":
    main()
