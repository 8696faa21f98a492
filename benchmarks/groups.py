"""What finding groups adds to the first decoding of CIFAR-10's images as files, which are very quick to decode."""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from PIL import Image

from project.data import loading, sources
from project.data.options import SourceOptions
from project.data.sources import cifar10
from project.data.splitting import split_source

from .common import parser_with_root, watch


def write(folder: Path, root: Path, count: int, classes: int) -> None:
    """A fifth as many test images are added, since their relatives in training are searched for too."""
    for name, split in cifar10.load(root).splits.items():
        for number, label in enumerate(split.labels.tolist()[: count if name == "train" else count // 5]):
            path = folder / name / f"class {label % classes}" / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(split.images[number].numpy()).save(path, quality=95)


def measure(home: Path) -> None:
    options, started = SourceOptions(str(home / "images"), str(home / "root")), time.perf_counter()
    source = sources.load(options, None)
    seconds, spec = [time.perf_counter() - started], loading.new_spec(source, options)
    for find_groups in (True, False):
        started = time.perf_counter()
        split_source(source, spec, replace(options, find_groups=find_groups), None)
        seconds.append(time.perf_counter() - started)
    (home / "seconds.json").write_text(json.dumps(seconds))


def main() -> None:
    parser = parser_with_root(__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[5_000, 50_000], help="of training images")
    parser.add_argument("--classes", type=int, nargs="+", default=[2, 10])
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options, results = parser.parse_args(), []
    if options.measure:
        return measure(options.measure)
    for count in options.counts:
        for classes in options.classes:
            with tempfile.TemporaryDirectory() as scratch:
                write(Path(scratch, "images"), options.root, count, classes)
                memory = watch([sys.executable, "-m", "benchmarks.groups", "--measure", scratch])["peak_gb"]
                decoding, with_groups, without = json.loads(Path(scratch, "seconds.json").read_text())
            added = with_groups - without
            times = f"decoding {decoding:.1f} s, splitting {without:.1f} s, groups {added:.1f} s"
            results.append(f"{count:,} in {classes} classes: {times} ({added / decoding:.0%}); {memory:.2f} GB at most")
    print("", *results, sep="\n")


if __name__ == "__main__":
    main()
