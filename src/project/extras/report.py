"""One self-contained page about a run."""

import argparse
import base64
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from ..cli import add_device_option
from ..data.loaded import TITLES
from ..data.sources import cifar10
from ..errors import PROGRAM, InputError, require, shell_line
from ..logs import metrics, plots
from ..model import heatmaps
from ..predict import Predictor
from ..runs import accelerators
from ..runs.scoring import data_to_score
from ..storage.files import write_csv
from ..storage.run_folder import Results, Run, find_checkpoint, find_run
from . import pages, pictures
from .findings import Findings


def report(args: list[str]) -> None:
    """Write a run's report/ folder: its curves, what it gets wrong, and a prediction for every image."""
    parser = argparse.ArgumentParser(f"{PROGRAM} report", description=report.__doc__, allow_abbrev=False)
    parser.add_argument("run", nargs="?", default="last", metavar="RUN", help="a run; by default the newest")
    parser.add_argument(
        "--split", choices=["train", "val", "test"], help="by default test once fit has scored it, else val"
    )
    parser.add_argument("--data.source", metavar="PATH", help="where the image folder is, if it has moved")
    parser.add_argument("--data.root", metavar="PATH", help="where the downloads are, if they have moved")
    add_device_option(parser)
    options = parser.parse_args(args)
    device = str(accelerators.best_device(options.device))
    run = find_run(options.run)
    summary, history, folder = run.summary(), run.history(), run.path / "report"
    page: dict[str, object] = {
        "name": run.path.resolve().name,
        "status": run.status(),
        "summary": summary,
        "settings": {key: value for key, value in run.settings().items() if value is not None},
        "command": f"{PROGRAM} {shell_line('fit', '--config', run.config)}",
        "curves": curves(history, summary.get("best_epoch"), folder),
    }
    moved = {key.removeprefix("data."): value for key, value in vars(options).items() if "." in key and value}
    try:
        page |= examine(run, options.split or ("test" if metrics.of_split("test", summary) else "val"), moved, device)
    except InputError as error:
        page["missing"] = str(error)
        print(f"The report has only curves and settings. {error}")
    pages.write(Path(__file__).with_name("report.html"), folder / "index.html", page)
    print(f"Wrote {folder / 'index.html'}")


def curves(history: list[dict[str, float]], best_epoch: int | None, folder: Path) -> dict[str, str]:
    """A picture of each metric in metrics.csv, and of the learning rate, by title."""
    images = {}
    for name in plots.metric_names(history):
        figure, file = plots.metric_curves(name, history, best_epoch), plots.file_name(name)
        images[figure.axes[0].get_title()] = embed(figure, folder / file if file else None)
    if history:
        images["Learning Rate"] = embed(plots.lr_curve(history, best_epoch), None)
    return images


def other_metrics(summary: Results, split: str, known: Collection[str]) -> dict[str, str]:
    """What `fit` logged for the best checkpoint on a split, besides what the page works out itself."""
    logged = metrics.of_split(split, summary) if split != "train" else {}  # those are from while the weights changed
    others = [name for name in logged if name not in known and not metrics.is_detail(name)]
    return {name: metrics.formatted(name, logged[name]) for name in others}


def examine(run: Run, split: str, moved: dict[str, str], device: str) -> dict[str, object]:
    """Score the best checkpoint, write the files that need the data, and return their part of the page."""
    predictor, folder = Predictor(find_checkpoint(str(run.path))).on_best_device(device), run.path / "report"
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
        mistake["uri"] = pages.thumbnail(mistake["image"])
        mistake["item"] = mistake["item"].removeprefix(data.hparams.source).lstrip("/\\")
    notes = [note for note in data.loaded.notes if not note.endswith(": 0")]
    return {
        "split": TITLES[split],
        "heat_note": add_heat_maps(predictor, mistakes),
        "checkpoint": predictor.saved.path.name,
        "epoch": predictor.saved.contents["epoch"] + 1,
        "notes": notes + ["The model has trained on these images, so the figures flatter it."] * (split == "train"),
        "findings": findings,
        "other_metrics": other_metrics(run.summary(), split, findings.scores),
        "mistakes": mistakes,
        "confusion": embed(pictures.confusion(findings, names), folder / "confusion.png"),
        "reliability": embed(pictures.reliability(findings), None),
    }


def in_natural_order(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def embed(figure: Figure, path: Path | None) -> str:
    png = plots.save(figure, path) if path else plots.render(figure)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def add_heat_maps(predictor: Predictor, mistakes: list[dict[str, Any]]) -> str:
    """Add one to each mistake, and return what the page says about them."""
    for mistake in mistakes:
        pixels = predictor.spec.crop(torch.tensor(mistake["image"])[None]).to(predictor.model.temperature.device)
        try:
            heat_map = heatmaps.heat(predictor.model, predictor.spec.normalise(pixels))[0]
        except InputError as error:
            return str(error)
        mistake["heat"] = pages.thumbnail(heatmaps.overlay(pixels[0], heat_map))
    return "The bright parts spoke for the wrong class."
