"""What is wrong with a data set: doubtful labels, copies, and blank or odd images."""

import argparse
import re
import shutil
from pathlib import Path

from ...config.help import Parser
from ...data.datamodule import ImageData
from ...data.options import SourceOptions
from ...errors import PROGRAM, InputError, require, shell_line
from ...runs import process
from ...storage.files import write_csv
from ...storage.outputs import HINT, require_replaceable
from .. import pages
from .examination import Examination

ONLY_FOR_TRAINING = {"seed", "batch_size", "val_fraction", "shift", "min_batches", "mean", "std", "augment", "exclude"}
ONLY_FOR_TRAINING |= {"folds", "fold"}
FILES = ("index.html", "labels.csv", "duplicates.csv", "suspects.csv")
MAX_SHOWN = 100  # in each list on the page
SIGNATURE = '<meta name="generator" content="audit">'


def audit(args: list[str]) -> None:
    """Find doubtful labels, copies, and blank or odd images. It needs no run, and changes none of your files."""
    parser = Parser(prog=f"{PROGRAM} audit", description=str(audit.__doc__), allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--output", type=str, default="audit", help="The folder to write.")
    parser.add_argument("--overwrite", action="store_true", help="Replace files there that would be refused.")
    parser.add_class_arguments(ImageData, "data", skip=set(ONLY_FOR_TRAINING), instantiate=False)
    try:
        options = parser.parse_args(args)
    except argparse.ArgumentError as error:
        raise InputError(str(error)) from error
    data, folder = ImageData(**options.data.as_dict()), Path(options.output).expanduser()
    is_own = not folder.is_file() and folder.resolve() != Path(data.hparams.source)
    require(is_own, f"--output must be a folder of its own, not {folder}.")
    if not options.overwrite:
        require_ours(folder, Path(data.hparams.source))
    with process.guarded():
        found = Examination(SourceOptions.among(data.hparams))
    for note in found.notes:
        print(note)
    suspects = dict(found.suspects())
    groups = sorted(found.copies, key=lambda group: (-len(found.problems(group)), found.items[group[0]]))
    pages.write(Path(__file__).with_name("page.html"), folder / "index.html", page(found, suspects, groups, data))
    write_tables(folder, found, suspects, groups)
    print(f"{len(found.items):,} images: {len(suspects):,} suspects in training, {len(groups):,} groups of copies.")
    print(f"Wrote {folder / 'index.html'}. To train without the suspects, add to fit:")
    print(f"  {shell_line('--data.exclude', folder / 'suspects.csv')}")


def require_ours(folder: Path, source: Path) -> None:
    index = folder / "index.html"
    if not (index.is_file() and SIGNATURE.encode() in index.read_bytes()[:500]):
        for name in FILES:
            require(not (folder / name).exists(), f"{folder / name} is not from an audit. {HINT}")
    require(source != (folder / "labels.csv").resolve(), f"The source is {source}, which would be replaced. {HINT}")
    require_replaceable(folder / "labels.csv", re.compile(rb"item,split,label,suggested,doubt\r?\n"))


def write_tables(folder: Path, found: Examination, suspects: dict[int, str], groups: list[list[int]]) -> None:
    write_csv(folder / "labels.csv", ["item", "split", "label", "suggested", "doubt"], map(found.row, found.by_doubt))
    copies = [found.row(index) | {"group": number} for number, group in enumerate(groups, start=1) for index in group]
    write_csv(folder / "duplicates.csv", ["group", "item", "split", "label"], copies)
    path, new = folder / "suspects.csv", folder / ".suspects.csv"
    write_csv(new, ["item", "label", "reason"], [found.row(p) | {"reason": reason} for p, reason in suspects.items()])
    if path.exists() and path.read_bytes() != new.read_bytes():  # it may have been edited by hand
        names = (folder / f"suspects-earlier-{number}.csv" for number in range(1, 10**6))
        print(f"Kept the earlier list as {shutil.copy(path, next(name for name in names if not name.exists()))}")
    new.replace(path)


def page(found: Examination, suspects: dict[int, str], groups: list[list[int]], data: ImageData) -> dict[str, object]:
    doubted = [index for index in found.by_doubt if found.doubt[index] > 0.5]
    label_of = {name: label for label, name in enumerate(found.spec.classes)}
    names = {str(found.row(index)[key]) for index in doubted[:MAX_SHOWN] for key in ("label", "suggested")}
    typical = {name: found.typical(label_of[name]) for name in names}
    lists = {"doubted": doubted, "blank": found.blank, "outliers": found.outliers()}
    shown = {index for indices in lists.values() for index in indices[:MAX_SHOWN]}
    shown.update(*typical.values(), *(group[:8] for group in groups[:MAX_SHOWN]))
    return {
        **lists,
        "source": data.hparams.source,
        "found": found,
        "suspects": suspects,
        "groups": groups,
        "typical": typical,
        "most": MAX_SHOWN,
        "pictures": {index: pages.thumbnail(found.images.pixels(index)) for index in sorted(shown)},
    }
