"""Decoded images on disk, memory-mapped: each is decoded once, and memory doesn't grow with their number.

There is one cache for each stored size and resize rule. It goes by the files' contents, so they may move.
"""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np
import pooch
import torch
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from ..spec import Decoding
from ..storage.files import replacing, write_text
from .pictures.depth import Levels
from .pictures.likeness import THUMBNAIL
from .pictures.prepare import digest, in_parallel, prepare

PIXELS, THUMBNAILS = "uint8", "looks"  # the suffixes of its two arrays' files
PixelRange = tuple[float, ...] | None


class Sources(Protocol):
    """Paths, bytes or arrays. A hub data set reads each one only when it is asked for."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Path | bytes | np.ndarray: ...


class Outcome(NamedTuple):
    row: int = -1
    digest: str = ""
    levels: Levels | None = None
    error: str | None = None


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
        self.files: dict[str, list] = index.get("files", {})  # path: [its content, *its stamp]
        self.pathless: set[str] = set(index.get("pathless", []))  # contents that came from memory or a hub
        self.levels: dict[str, list] = index.get("levels", {})  # content: the levels of a file of more than 8 bits
        whole = min(self.path(name).stat().st_size // dtype.itemsize for name, dtype in self.dtypes.items())
        self.rows: list[list[str]] = index.get("rows", [])[:whole]  # [key, digest]
        self.has_changed = False

    def path(self, name: str) -> Path:
        path = self.folder / f"{self.generation}.{name}"
        if not path.exists():
            path.touch()
        return path

    def content_digests(self, sources: Sources) -> list[str]:
        """A digest of each source's bytes. A file is read only if its stamp has changed."""
        contents = [self.known_content(sources[i]) if isinstance(sources, list) else "" for i in range(len(sources))]
        new = [index for index, content in enumerate(contents) if not content]
        for index, content in zip(new, in_parallel(lambda index: self.read(sources[index]), new), strict=True):
            contents[index] = content
        return contents

    def known_content(self, source: Path | bytes | np.ndarray) -> str:
        if not isinstance(source, Path):
            return ""
        content, *stamp = self.files.get(str(source), [""])
        return content if content and stamp == _stamp(source) else ""

    def read(self, source: Path | bytes | np.ndarray) -> str:
        if not isinstance(source, Path):
            content = digest(source if isinstance(source, bytes) else ascii(source.shape).encode() + source.tobytes())
            self.has_changed |= content not in self.pathless
            self.pathless.add(content)
            return content
        stamp = _stamp(source)
        try:
            content = digest(source.read_bytes())
        except OSError:  # decoding will say why
            return f"unread:{digest(os.fsencode(source))}"
        self.files[str(source)], self.has_changed = [content, *stamp], True
        return content

    def get(
        self, sources: Sources, contents: list[str], pixel_range: PixelRange, measuring: bool = False
    ) -> list[Outcome]:
        """Each source's row, after decoding those that are new.

        While `measuring`, the pixel range is still unknown, so a file of more than 8 bits gets its levels and no row.
        """
        cached = {key for key, _ in self.rows}
        missing = {
            content: index
            for index, content in enumerate(contents)
            if self.key(content, pixel_range) not in cached and not (measuring and content in self.levels)
        }
        errors = self.add(sources, missing, pixel_range, measuring)
        rows = {key: (row, picture) for row, (key, picture) in enumerate(self.rows)}
        outcomes = []
        for content in contents:
            row, picture = rows.get(self.key(content, pixel_range), (-1, ""))
            levels = Levels(*self.levels[content]) if content in self.levels else None
            outcomes.append(Outcome(row, picture, levels, errors.get(content)))
        return outcomes

    def key(self, content: str, pixel_range: PixelRange) -> str:
        """A file of more than 8 bits has a row for each pixel range."""
        return f"{content} {pixel_range}" if content in self.levels else content

    def add(
        self, sources: Sources, indices: dict[str, int], pixel_range: PixelRange, measuring: bool
    ) -> dict[str, str]:
        """Decode and append sources, given as {content: index}. Returns the errors by content."""
        if indices:
            print(f"Decoding {len(indices):,} images into {self.folder}")
        decoding, errors = replace(self.decoding, pixel_range=pixel_range), {}
        results = in_parallel(lambda index: prepare(sources[index], decoding, identify=True), indices.values())
        progress = tqdm(results, total=len(indices), disable=None, leave=False)
        with self.appending() as (pixels, thumbnails):
            for content, result in zip(indices, progress, strict=True):
                if result.error or content.startswith("unread:"):  # an error is never kept, for its cause may pass
                    errors[content] = result.error or "it could not be read at first"
                    continue
                self.has_changed = True
                if result.levels:
                    self.levels[content] = list(result.levels)
                if not (measuring and result.levels):
                    pixels.write(result.pixels.tobytes())
                    thumbnails.write(result.thumbnail)
                    self.rows.append([self.key(content, pixel_range), result.digest])
        return errors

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
        self.files = {path: entry for path, entry in self.files.items() if entry[1:] == _stamp(Path(path))}
        live = self.pathless | {content for content, *_ in self.files.values()}
        kept = [row for row, (key, _) in enumerate(self.rows) if key.partition(" ")[0] in live]
        if compact and len(kept) <= len(self.rows) / 2:  # most of it is of files that are gone
            old = {name: self.mapped(name) for name in self.dtypes}
            self.generation, self.rows = self.generation + 1, [self.rows[row] for row in kept]
            for name, array in old.items():
                with replacing(self.path(name), binary=True) as file:
                    file.writelines(array[row].tobytes() for row in kept)
        index = {name: getattr(self, name) for name in ("generation", "files", "levels", "rows")}
        write_text(self.folder / "index.json", json.dumps(index | {"pathless": sorted(self.pathless)}))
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


def _stamp(file: Path) -> list[int]:
    """What tells that a file changed. ctime also catches a restored date."""
    try:
        stat = file.stat()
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
