"""Where images come from. To add a built-in source, write its function and add its row."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path

from ...errors import InputError, NotFound, require, some
from ...spec import Spec
from ..options import SourceOptions
from ..source import Source
from . import cifar10, decoding, demo, folder, hub, listing, names, tables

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
    is_table = path.is_file() and path.suffix.lower() in folder.READERS
    require(
        source and (path.is_dir() or is_table),
        f"--data.source {source} is not a folder, a table ({', '.join(folder.READERS)}), {hub.PREFIX}OWNER/NAME, "
        f"nor one of: {', '.join(SOURCES)}.",
    )
    return str(path.resolve())


def load(options: SourceOptions, spec: Spec | None, fingerprint: str | None = None) -> Source:
    """A trained model's spec says how files are decoded, and its run's fingerprint picks among several readings."""
    if options.source in SOURCES:
        if options.group_pattern or options.names_group_columns() or options.asks_for_tags():
            raise NotFound(f"{options.source} has no table and no paths to take groups or tags from.")
        return SOURCES[options.source](Path(options.root))
    found, known = readings(options, spec), spec.classes if spec else ()
    for reading in listing.fitting(found, known) if fingerprint and len(found) > 1 else ():
        with suppress(InputError):
            with redirect_stdout(io.StringIO()) as output:
                source = decoding.load(reading, options, spec)
            if source.fingerprint() == fingerprint:
                print(output.getvalue(), end="")
                return source
    return decoding.load(listing.choose(found, known, options.source), options, spec)


def readings(options: SourceOptions, spec: Spec | None) -> list[listing.Listing]:
    require(not options.images or Path(options.images).is_dir(), f"--data.images {options.images} is not a folder.")
    path = Path(options.source)
    if options.source.startswith(hub.PREFIX):
        group = hub.read(options)
    elif path.is_dir():
        return folder.readings(path, options, spec)
    else:
        group = [folder.read_table(path, options, None)]
        others = [other.name for other in sorted(path.parent.glob(f"*{path.suffix}")) if other != path]
        if splits := [name for name in others if names.table_split(Path(name).stem)]:
            group[0].notes.append(f"Did not use {some(splits)} beside it. For those splits, give the folder.")
    return list(tables.readings(group, options, spec))
