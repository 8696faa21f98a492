"""The core's commands: each parses, calls and prints. Nothing here decides what is learnt."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from . import train
from .config import plan as planning
from .config.parser import add_threshold_option, parse_thresholds
from .data.inputs import files_at
from .data.sources.walk import HEAT_MAP_SUFFIX
from .errors import PROGRAM, require
from .logs import console
from .model import heatmaps
from .model.familiarity import why_no_flag
from .predict import Prediction, Predictor
from .runs import process, scoring
from .runs.trainer import build_trainer
from .storage.files import replacing, write_csv
from .storage.outputs import add_overwrite_option, require_replaceable
from .storage.run_folder import Run

# How the files that `write` makes begin.
OWN_OUTPUT = re.compile(
    rb"path,label,probability,error(,label_\d+,probability_\d+)*(,labels)?(,unfamiliar)?\r?\n"
    rb'|\[\s*\{\s*"path": .*,\s+"label": .*,\s+"probability": [^,]*,\s+"error": '
)


def fit(args: list[str]) -> Run | None:
    """Train. Returns the run, if this process is the one that writes its folder."""
    run = train.fit(flags=args)
    return run if process.rank() == 0 and run.path.exists() else None


def validate(args: list[str]) -> None:
    score("validate", "val", args)


def test(args: list[str]) -> None:
    score("test", "test", args)


def score(command: str, split: str, args: list[str]) -> None:
    with process.guarded():
        plan = planning.for_scoring(command, args)
        assert plan.saved
        print(plan.saved.describe())
        trainer = build_trainer(plan.trainer_arguments())
        results, split = scoring.score(plan.saved, split, plan.config.data.as_dict(), trainer)
        print(*console.recall_lines(results.get("recalls", {})), console.results_lines(results, split), sep="\n")


def checkpoint_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"{PROGRAM} {command}", description=description, allow_abbrev=False)
    parser.add_argument("--ckpt_path", required=True, metavar="REF", help="a checkpoint, a run folder, best or last")
    parser.add_argument("--name", help="the run that best or last refers to; by default the newest")
    add_threshold_option(parser)
    return parser


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:1 or mps; by default the best that works")


def number_list(text: str) -> list[float]:
    return [float(number) for number in text.strip("[] ").split(",")]


def add_predictor_options(parser: argparse.ArgumentParser) -> None:
    add_device_option(parser)
    parser.add_argument(
        "--data.pixel_range",
        dest="pixel_range",
        type=number_list,
        metavar="[BLACK,WHITE]",
        help="for files of more than 8 bits, if training had none",
    )


def predictor_for(options: argparse.Namespace) -> Predictor:
    predictor = Predictor(options.ckpt_path, options.name, options.pixel_range, parse_thresholds(options.threshold))
    print(predictor.on_best_device(options.device).saved.describe())
    return predictor


def predict(args: list[str]) -> None:
    """Classify image files, and the images in folders."""
    parser = checkpoint_parser("predict", predict.__doc__)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="an image, or a folder to search at any depth")
    parser.add_argument("--top_k", type=int, default=1, metavar="K", help="how many of the likeliest classes to give")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write a .csv or .json file instead of printing")
    parser.add_argument("--heatmaps", type=Path, metavar="DIR", help="also write pictures of where the model looked")
    add_predictor_options(parser)
    add_overwrite_option(parser)
    options = parser.parse_intermixed_args(args)
    output = options.output and options.output.expanduser()
    require(not output or output.suffix.lower() in (".csv", ".json"), "--output must end in .csv or .json.")
    predictor = predictor_for(options)
    if (output or predictor.model.flags_unfamiliar) and (reason := why_no_flag(predictor.model)):
        print(reason, file=sys.stderr)
    if output and not options.overwrite:
        require_replaceable(output, OWN_OUTPUT, predictor.saved.path, predictor.saved.data)
    files = [file for path in options.paths for file in files_at(path)]
    require(files, f"There are no images in {', '.join(options.paths)}.")
    failures: list[Prediction] = []
    results = collecting_failures(predictor.stream(files, options.top_k), failures)
    if output:
        write(output, predictor.columns(options.top_k), (predictor.row(result, options.top_k) for result in results))
        print(f"Wrote {output}")
    else:
        for result in results:
            print(describe(result))
    if options.heatmaps:
        write_heatmaps(predictor, files, options.heatmaps.expanduser())
    lines = "".join(f"\n  {failure.path}: {failure.error}" for failure in failures)
    require(not failures, f"{len(failures)} of {len(files)} files could not be read:{lines}")


def describe(result: Prediction) -> str:
    """What was predicted, and then the other classes that --top_k asks for."""
    others = [name for name, _ in result.top if name not in result.labels] if result.top[1:] else []
    parts = [f"{name} {result.probabilities[name]:.1%}" for name in (*result.labels, *others)]
    answer = ", ".join(parts if result.labels else ["unreadable" if result.error else "no tag", *parts])
    return f"{result.path}: {answer}" + " (unfamiliar)" * bool(result.unfamiliar)


def write_heatmaps(predictor: Predictor, files: list[Path], folder: Path) -> None:
    """The pictures are laid out as the files are, so that equal names in two folders stay apart."""
    top = os.path.commonpath([file.absolute().parent for file in files])
    for paths, images, pixels in predictor.batches(files):
        maps = heatmaps.heat(predictor.model, predictor.spec.normalise(pixels))
        for path, image, picture, heat_map in zip(paths, images, pixels, maps, strict=True):
            if not image.error:
                name = Path(os.path.relpath(str(path), top) + HEAT_MAP_SUFFIX)
                with replacing(folder.joinpath(*(part for part in name.parts if part != "..")), binary=True) as file:
                    heatmaps.overlay(picture, heat_map).save(file, "PNG")
    print(f"Wrote the heat maps into {folder}")


def collecting_failures(results: Iterator[Prediction], failures: list[Prediction]) -> Iterator[Prediction]:
    for result in results:
        if result.error:
            failures.append(result)
        yield result


def write(output: Path, columns: list[str], rows: Iterable[dict[str, object]]) -> None:
    """Write row by row, so that memory stays flat."""
    if output.suffix.lower() == ".csv":
        write_csv(output, columns, rows)
        return
    with replacing(output) as file:
        for number, row in enumerate(rows):
            file.write((",\n" if number else "[\n") + json.dumps(row))
        file.write("\n]\n")
