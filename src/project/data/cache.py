"""Decoded images on disk, memory-mapped: each is decoded once, and memory doesn't grow with their number.

There is one cache for each stored size and resize rule. It goes by the files' contents, so they may move.
"""

import json
import os
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pooch
import torch
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from ..errors import require
from ..spec import Decoding
from ..storage.files import replacing, write_text
from .pictures.depth import OWN_RANGE, Levels
from .pictures.likeness import THUMBNAIL
from .pictures.prepare import digest, in_parallel, prepare

PIXELS, THUMBNAILS = "uint8", "looks"  # the suffixes of its two arrays' files
VERSION = 2  # of the index; a cache of another is decoded again
PixelRange = tuple[float, ...] | None
File = str | Callable[[], bytes]  # a path, or what reads a picture inside a table
Sources = Sequence[File | np.ndarray]


class Outcome(NamedTuple):
    row: int = -1
    digest: str = ""
    levels: Levels | None = None
    error: str | None = None
    remark: str | None = None


@contextmanager
def opened(root: Path, decoding: Decoding) -> Iterator["Cache"]:
    # Hidden, so that it can't be taken for a class when the root is inside the image folder.
    folder = writable(root) / ".image-cache" / f"{decoding.size}-{decoding.resize}-{decoding.format}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        yield Cache(folder, decoding)


class Cache:
    """Rows are only ever appended to its files, so that a run which has them mapped is safe."""

    def __init__(self, folder: Path, decoding: Decoding) -> None:
        self.folder, self.decoding = folder, decoding
        self.dtypes = {PIXELS: np.dtype((np.uint8, (decoding.size, decoding.size, 3))), THUMBNAILS: THUMBNAIL}
        index: dict[str, Any] = {}
        with suppress(FileNotFoundError, ValueError):
            index = json.loads((folder / "index.json").read_bytes())
        self.generation: int = index.get("generation", 0)
        if index and index.get("version") != VERSION:
            index, self.generation = {}, self.generation + 1
        self.files: dict[str, list] = index.get("files", {})  # path: [its content, *its stamp]
        self.pathless: set[str] = set(index.get("pathless", []))  # contents that came from memory or a hub
        self.levels: dict[str, list] = index.get("levels", {})  # content: the levels of a file of more than 8 bits
        self.remarks: dict[str, str] = index.get("remarks", {})  # content: what of the file is not in its pixels
        whole = min(self.path(name).stat().st_size // dtype.itemsize for name, dtype in self.dtypes.items())
        self.rows: list[list[str]] = index.get("rows", [])[:whole]  # [key, digest]
        self.has_changed = False
        if whole < len(index.get("rows", [])):  # or a failed append would leave other pixels under the lost rows' keys
            self.save(compact=False)

    def path(self, name: str) -> Path:
        path = self.folder / f"{self.generation}.{name}"
        if not path.exists():
            path.touch()
        return path

    def content_digests(self, sources: Sources) -> list[str]:
        """A digest of each source's bytes. A file is read only if its stamp has changed."""
        contents = list(map(self.known_content, sources))
        new = [index for index, content in enumerate(contents) if not content]
        for index, content in zip(new, in_parallel(lambda index: self.read(sources[index]), new), strict=True):
            contents[index] = content
        return contents

    def known_content(self, source: File | np.ndarray) -> str:
        if not isinstance(source, str):
            return ""
        content, *stamp = self.files.get(source, [""])
        return content if content and stamp == _stamp(source) else ""

    def read(self, source: File | np.ndarray) -> str:
        if not isinstance(source, str):
            content = digest(source() if callable(source) else ascii(source.shape).encode() + source.tobytes())
            self.has_changed |= content not in self.pathless
            self.pathless.add(content)
            return content
        stamp = _stamp(source)
        try:
            content = digest(Path(source).read_bytes())
        except OSError:  # decoding will say why
            return f"unread:{digest(os.fsencode(source))}"
        self.files[source], self.has_changed = [content, *stamp], True
        return content

    def get(self, sources: Sources, contents: list[str], pixel_range: PixelRange) -> list[Outcome]:
        """Each source's row, after decoding those that are new.

        With OWN_RANGE, a file of more than 8 bits gets its levels and no row, so that a range can be found for all.
        """
        measured = self.levels if pixel_range == OWN_RANGE else {}
        cached = {key for key, _ in self.rows}
        missing = {
            content: index
            for index, content in enumerate(contents)
            if self.key(content, pixel_range) not in cached and content not in measured
        }
        errors = self.add(sources, missing, pixel_range)
        rows = {key: (row, picture) for row, (key, picture) in enumerate(self.rows)}
        outcomes = []
        for content in contents:
            row, picture = rows.get(self.key(content, pixel_range), (-1, ""))
            levels = Levels(*self.levels[content]) if content in self.levels else None
            outcomes.append(Outcome(row, picture, levels, errors.get(content), self.remarks.get(content)))
        return outcomes

    def key(self, content: str, pixel_range: PixelRange) -> str:
        """A file of more than 8 bits has a row for each pixel range."""
        return f"{content} {pixel_range}" if content in self.levels else content

    def add(self, sources: Sources, indices: dict[str, int], pixel_range: PixelRange) -> dict[str, str]:
        """Decode and append sources, given as {content: index}. Returns the errors by content."""
        if indices:
            self.require_room(len(indices))
        decoding, errors = replace(self.decoding, pixel_range=pixel_range), {}
        results = in_parallel(
            lambda index: prepare(_encoded(sources[index]), decoding, identify=True), indices.values()
        )
        progress = tqdm(results, total=len(indices), disable=None, leave=False)
        with self.appending() as (pixels, thumbnails):
            for content, result in zip(indices, progress, strict=True):
                if result.error or content.startswith("unread:"):  # an error is never kept, for its cause may pass
                    errors[content] = result.error or "it could not be read at first"
                    continue
                self.has_changed = True
                if result.levels:
                    self.levels[content] = list(result.levels)
                if result.remark:
                    self.remarks[content] = result.remark
                if not (result.levels and pixel_range == OWN_RANGE):
                    pixels.write(result.pixels.tobytes())
                    thumbnails.write(result.thumbnail)
                    self.rows.append([self.key(content, pixel_range), result.digest])
        return errors

    def require_room(self, images: int) -> None:
        needed = images * (sum(dtype.itemsize for dtype in self.dtypes.values()) + 300)  # the rest is for the index
        room = shutil.disk_usage(self.folder).free
        size, free = tqdm.format_sizeof(needed, "B"), tqdm.format_sizeof(room, "B")
        require(
            needed < room,
            f"{images:,} decoded images need {size} in {self.folder}, and that disk has {free} free. "
            "Choose another disk with --data.root, or a smaller --data.image_size.",
        )
        print(f"Decoding {images:,} images into {self.folder}, which takes {size}")

    @contextmanager
    def appending(self) -> Iterator[list[BinaryIO]]:
        """The index is written last, so it never names a row that isn't on disk. An interrupt keeps the work done."""
        count = len(self.rows)
        with self.path(PIXELS).open("r+b") as pixels, self.path(THUMBNAILS).open("r+b") as thumbnails:
            pixels.seek(count * self.dtypes[PIXELS].itemsize)
            thumbnails.seek(count * THUMBNAIL.itemsize)
            try:
                yield [pixels, thumbnails]
            finally:
                for file in (pixels, thumbnails) if self.has_changed else ():
                    file.flush()
                    os.fsync(file.fileno())
                if self.has_changed:
                    self.save(compact=len(self.rows) > count)

    def save(self, compact: bool) -> None:
        self.files = {path: entry for path, entry in self.files.items() if entry[1:] == _stamp(path)}
        live = self.pathless | {content for content, *_ in self.files.values()}
        kept = [row for row, (key, _) in enumerate(self.rows) if key.partition(" ")[0] in live]
        if compact and len(kept) <= len(self.rows) / 2:  # most of it is of files that are gone
            old = {name: self.mapped(name) for name in self.dtypes}
            self.generation, self.rows = self.generation + 1, [self.rows[row] for row in kept]
            for name, array in old.items():
                with replacing(self.path(name), binary=True) as file:
                    file.writelines(array[row].tobytes() for row in kept)
        index = {name: getattr(self, name) for name in ("generation", "files", "levels", "remarks", "rows")}
        write_text(
            self.folder / "index.json", json.dumps(index | {"version": VERSION, "pathless": sorted(self.pathless)})
        )
        self.has_changed = False
        for stale in self.folder.glob("[0-9]*.*"):
            if stale.stem != str(self.generation):
                with suppress(PermissionError):  # Windows keeps a file that a run has mapped
                    stale.unlink()

    def mapped(self, name: str) -> np.ndarray:
        return np.memmap(self.path(name), self.dtypes[name], "r", shape=len(self.rows))

    def images(self) -> Tensor:
        with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors; we never write
            return torch.from_numpy(self.mapped(PIXELS))


def _encoded(source: File | np.ndarray) -> Path | bytes | np.ndarray:
    return Path(source) if isinstance(source, str) else source() if callable(source) else source


def _stamp(file: str) -> list[int]:
    """What tells that a file changed. ctime also catches a restored date."""
    try:
        stat = os.stat(file)  # noqa: PTH116
    except OSError:
        return []
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def writable(root: Path) -> Path:
    """`root`, or the user's cache folder if `root` is read-only."""
    existing = next(folder for folder in (root, *root.absolute().parents) if folder.exists())
    if not os.access(existing, os.W_OK):
        root = pooch.os_cache(__name__.partition(".")[0])
    root.mkdir(parents=True, exist_ok=True)
    return root
