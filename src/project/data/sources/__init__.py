"""The built-in sources, by name. To add one, write its function and add its row."""

from collections.abc import Callable
from pathlib import Path

from ...errors import require
from ..source import Source
from . import cifar10, demo

# name: load(root). Any other --data.source is the path of an image folder.
SOURCES: dict[str, Callable[[Path], Source]] = {
    "cifar10": cifar10.load,
    "demo": demo.load,
}


def locate(source: str) -> str:
    """A source's name, or a folder's full path, so that a run still finds it from another directory."""
    if source in SOURCES:
        return source
    path = Path(source).expanduser()
    known = ", ".join(SOURCES)
    require(source and path.is_dir(), f"--data.source {source} is not a folder, nor one of: {known}.")
    return str(path.resolve())
