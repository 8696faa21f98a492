"""Which existing files a command may replace: its own earlier output, unless a run has been trained on that."""

import argparse
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from ..checks import Options
from ..errors import require
from .run_folder import RUNS, all_runs

HINT = "Choose another place, or add --overwrite."


def add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an output file that would be refused")


def require_replaceable(path: Path, start: re.Pattern[bytes], near: Path = RUNS, data: Options | None = None) -> None:
    """`start` matches how the command's own files begin. `near` is in or under a lightning_logs, whose runs count."""
    if not path.exists() or not path.stat().st_size:
        return
    with path.open("rb") as file:
        is_own = start.match(file.read(2**16).removeprefix(b"\xef\xbb\xbf"))
    require(is_own, f"{path} exists, and is not this command's own output. {HINT}")
    roots = [folder for folder in (near.resolve(), *near.resolve().parents) if folder.name == RUNS.name]
    in_runs = [pair for root in {RUNS.resolve(), *roots} for pair in sources(root)]
    for user, source in [*in_runs, ("The model", (data or {}).get("source"))]:
        is_source = isinstance(source, str) and Path(source).is_file() and path.samefile(source)
        require(not is_source, f"{user} takes its labels from {path}, and they would be lost. {HINT}")


def sources(root: Path) -> Iterator[tuple[str, object]]:
    """(a run, a file that it reads)."""
    for run in all_runs(root):
        with suppress(OSError, ValueError, yaml.YAMLError):  # a damaged run must not stop other commands
            yield f"The run {run.path}", run.settings().get("data.source")
            for table in (run.summary().get("reading") or {}).get("tables", []):
                yield f"The run {run.path}", table
