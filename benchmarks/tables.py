"""Listing, indexing and splitting a table of many rows, each size in a process of its own."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from project.data import loading, sources
from project.data.options import SourceOptions
from project.data.sources import decoding, listing
from project.data.splitting import split_source

from .common import watch


def write(folder: Path, rows: int) -> None:
    """Tiny pictures of 100 classes. The table's names lack their folder and extension, so each is searched for."""
    chance, lines = np.random.default_rng(0), ["id,label"]
    for row in range(rows):
        path = folder / "images" / f"{row // 1000}" / f"{row}.bmp"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(chance.integers(chance.integers(64, 257), size=(8, 8, 3), dtype=np.uint8)).save(path)
        lines.append(f"{row},class {row % 100}")
    (folder / "labels.csv").write_text("\n".join(lines))


def measure(folder: Path) -> None:
    options, marks = SourceOptions(str(folder / "labels.csv"), str(folder / ".root")), [time.perf_counter()]
    files = listing.choose(sources.readings(options, None), (), options.source)
    marks.append(time.perf_counter())
    source = decoding.load(files, options, None)
    del files
    marks.append(time.perf_counter())
    split_source(source, loading.new_spec(source, options), options, None)
    marks.append(time.perf_counter())
    (folder / "seconds.json").write_text(json.dumps(np.diff(marks).tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 500_000])
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options, results = parser.parse_args(), []
    if options.measure:
        return measure(options.measure)
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch), rows)
            for cache in ("empty", "full"):
                memory = watch([sys.executable, "-m", "benchmarks.tables", "--measure", scratch])["private_gb"]
                seconds = json.loads(Path(scratch, "seconds.json").read_text())
                times = "listing {:.1f} s, indexing {:.1f} s, splitting {:.1f} s".format(*seconds)
                results.append(f"{rows:,} rows, {cache} cache: {times}; {memory:.2f} GB private memory")
    print("", *results, sep="\n")


if __name__ == "__main__":
    main()
