"""One self-contained page about a run."""

import argparse
import base64
import io
import re
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from ..data.sources import cifar10
from ..errors import PROGRAM, InputError, require, shell_line
from ..files import write_csv, write_text
from ..logs import plots
from ..predict import Predictor
from ..runs.directory import Run, find_checkpoint, find_run
from ..scoring import data_to_score
from . import pictures
from .findings import Findings


def report(args: list[str]) -> None:
    """Write a run's report/ folder: its curves, what it gets wrong, and a prediction for every image."""
    parser = argparse.ArgumentParser(f"{PROGRAM} report", description=report.__doc__, allow_abbrev=False)
    parser.add_argument("run", nargs="?", default="last", metavar="RUN", help="a run; by default the newest")
    parser.add_argument("--split", choices=["val", "test"], help="by default test once fit has scored it, else val")
    parser.add_argument("--data.source", metavar="PATH", help="where the image folder is, if it has moved")
    parser.add_argument("--data.root", metavar="PATH", help="where the downloads are, if they have moved")
    options = parser.parse_args(args)
    run = find_run(options.run)
    summary, history, folder = run.summary(), run.history(), run.path / "report"
    page: dict[str, Any] = {
        "name": run.path.resolve().name,
        "status": run.status(),
        "summary": summary,
        "settings": {key: value for key, value in run.settings().items() if value is not None},
        "command": f"{PROGRAM} {shell_line('fit', '--config', run.config)}",
        "curves": {},
    }
    for name in plots.PLOTS if history else ():
        figure = plots.curve(name, history, summary.get("best_epoch"))
        page["curves"][plots.PLOTS[name][0]] = embed(figure, folder / f"{name}.png" if name != "lr" else None)
    moved = {key.removeprefix("data."): value for key, value in vars(options).items() if "." in key and value}
    try:
        page |= examine(run, options.split or ("test" if "test_acc" in summary else "val"), moved)
    except InputError as error:
        page["missing"] = str(error)
        print(f"The report has only curves and settings. {error}")
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["percent"] = "{:.2%}".format
    write_text(folder / "index.html", environment.from_string(template).render(page))
    print(f"Wrote {folder / 'index.html'}")


def examine(run: Run, split: str, moved: dict[str, str]) -> dict[str, Any]:
    """Score the best checkpoint, write the files that need the data, and return their part of the page."""
    predictor, folder = Predictor(find_checkpoint(str(run.path))).on_best_device(), run.path / "report"
    print(f"Checkpoint: {predictor.saved.path}")
    settings = {"root": "data"} | predictor.saved.data | moved
    gone = settings["source"] == "cifar10" and not cifar10.is_present(Path(settings["root"]).expanduser())
    require(not gone, f"CIFAR-10 is not in {settings['root']}. Say where it is with --data.root.")
    data, split = data_to_score(predictor.saved, split, settings)
    findings = Findings(predictor, data.splits[split])
    names, mistakes = pictures.Names(findings.classes), findings.mistakes()
    rows = map(
        findings.row,
        sorted(range(len(findings.split)), key=lambda index: in_natural_order(findings.split.items[index])),
    )
    write_csv(folder / "predictions.csv", ["item", "true", "label", "probability"], rows)
    plots.save(pictures.mistakes(mistakes, names), folder / "mistakes.png")
    for mistake in mistakes:
        mistake["uri"] = thumbnail(mistake["image"])
        mistake["item"] = mistake["item"].removeprefix(data.hparams.source).lstrip("/\\")
    return {
        "split": "test" if split == "test" else "validation",
        "checkpoint": predictor.saved.path.name,
        "epoch": predictor.saved.contents["epoch"] + 1,
        "notes": data.division.notes,
        "findings": findings,
        "mistakes": mistakes,
        "confusion": embed(pictures.confusion(findings, names), folder / "confusion.png"),
        "reliability": embed(pictures.reliability(findings), None),
    }


def in_natural_order(name: str) -> list[Any]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def embed(figure: Any, path: Path | None) -> str:
    png = plots.save(figure, path) if path else plots.render(figure)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def thumbnail(pixels: Any) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=92, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
