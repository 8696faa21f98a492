"""Where images come from. To add a built-in source, write its function and add its row."""

from collections.abc import Callable
from pathlib import Path

from ...errors import require
from ...spec import Spec
from ..options import SourceOptions
from ..source import Source
from . import cifar10, demo, folder, hub, listing, sheet, table

# name: load(root)
SOURCES: dict[str, Callable[[Path], Source]] = {
    "cifar10": cifar10.load,
    "demo": demo.load,
}


def locate(source: str) -> str:
    """A source's name or its full path, so that a run still finds it from another directory."""
    if source in SOURCES or source.startswith(hub.PREFIX):
        return source
    path = Path(source).expanduser()
    is_table = path.is_file() and path.suffix.lower() in (*sheet.SUFFIXES, ".parquet")
    require(
        source and (path.is_dir() or is_table),
        f"--data.source {source} is not a folder, a table (.csv, .tsv, .txt), {hub.PREFIX}OWNER/NAME, "
        f"nor one of: {', '.join(SOURCES)}.",
    )
    return str(path.resolve())


def load(options: SourceOptions, spec: Spec | None) -> Source:
    """A trained model's spec, if given, says how files are decoded."""
    if options.source in SOURCES:
        return SOURCES[options.source](Path(options.root))
    return listing.load(list_files(options, spec), options, spec)


def list_files(options: SourceOptions, spec: Spec | None) -> listing.Listing:
    source, known = options.source, spec.classes if spec else ()
    keeps_folders = options.class_folder or (spec and spec.format == 1 and Path(source).is_dir())
    if source.startswith(hub.PREFIX) or (not keeps_folders and hub.is_local_copy(Path(source))):
        return hub.read(options, known)
    if Path(source).is_dir():
        return folder.read(Path(source), options, spec)
    return listing.choose(table.readings([Path(source)], options), known, source)
