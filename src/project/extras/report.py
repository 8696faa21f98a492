"""One self-contained page about a run."""

import argparse
import base64
import re
from collections.abc import Collection, Container, Iterable
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from ..cli import add_device_option
from ..data.datamodule import ImageData
from ..data.loaded import TITLES
from ..data.sources import cifar10
from ..errors import PROGRAM, InputError, require, shell_line
from ..logs import metrics, plots
from ..model import heatmaps
from ..predict import Predictor
from ..runs import accelerators
from ..runs.scoring import data_to_score
from ..storage.files import write_csv
from ..storage.outputs import add_overwrite_option, require_replaceable
from ..storage.run_folder import CrossValidation, Results, Run, find_checkpoint, find_run
from . import pages, pictures
from .findings import Findings, logits_of

OWN_OUTPUT = re.compile(rb"item,true,label,probability\r?\n")
Predictors = Iterable[tuple[Predictor, Container[int]]]  # each with the indices of the images that it scored
ONLY_CURVES = b"reliability diagram are missing"  # what report.html says without the data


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
    add_overwrite_option(parser)
    options = parser.parse_args(args)
    device = str(accelerators.best_device(options.device))
    run = find_run(options.run)
    summary, folder = run.summary(), run.path / "report"
    usual = "test" if metrics.of_split("test", summary) else "val"
    moved = {key.removeprefix("data."): value for key, value in vars(options).items() if "." in key and value}
    page = about(run, summary, shell_line("fit", "--config", run.config))
    try:
        predictor = Predictor(find_checkpoint(str(run.path))).on_best_device(device)
        data, split = load_data(predictor, options.split or usual, moved)
    except InputError as error:
        earlier = folder / "index.html"
        if earlier.exists() and ONLY_CURVES not in earlier.read_bytes():
            print(f"Kept the earlier page as {earlier.replace(folder / 'index-earlier.html')}")
        pooled = run.path.parent / "report" / "index.html"
        page["missing"] = f"{error} The folds' report is {pooled}." if CrossValidation.is_at(run.path.parent) else error
        print(f"The report has only curves and settings. {page['missing']}")
    else:
        folder = run.path / f"report-{split}" if options.split and split != usual else folder
        if not options.overwrite:
            require_replaceable(folder / "predictions.csv", OWN_OUTPUT, run.path)
        page |= examine_checkpoint(predictor, data, split, summary, folder)
    write_page(page, run.history(), summary.get("best_epoch"), folder)
    print(f"Wrote {folder / 'index.html'}")


def about(run: Run, summary: Results, command: str) -> dict[str, object]:
    return {
        "name": run.path.resolve().name,
        "status": run.status(),
        "summary": summary,
        "settings": {key: value for key, value in run.settings().items() if value is not None},
        "command": f"{PROGRAM} {command}",
    }


def write_page(page: dict[str, object], history: list[dict[str, float]], best_epoch: int | None, folder: Path) -> None:
    page = page | {"curves": curves(history, best_epoch, folder)}
    pages.write(Path(__file__).with_name("report.html"), folder / "index.html", page)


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


def load_data(predictor: Predictor, split: str, moved: dict[str, str]) -> tuple[ImageData, str]:
    print(f"Checkpoint: {predictor.saved.path}")
    settings = {"root": "data"} | predictor.saved.data_options(moved.get("source")) | moved
    gone = settings["source"] == "cifar10" and not cifar10.is_present(Path(settings["root"]).expanduser())
    require(not gone, f"CIFAR-10 is not in {settings['root']}. Say where it is with --data.root.")
    return data_to_score(predictor.saved, split, settings)


def examine_checkpoint(
    predictor: Predictor, data: ImageData, split: str, summary: Results, folder: Path
) -> dict[str, object]:
    model, images = predictor.model, data.splits[split].select(data.splits[split].order_of_items())
    plain = logits_of(model, images, tta=False) if model.hparams.tta else None
    findings = Findings(model, images, logits_of(model, images, model.hparams.tta), plain)
    flatters = ["The model has trained on these images, so the figures flatter it."] * (split == "train")
    return examine(findings, [(predictor, range(len(images)))], folder, data.hparams.source) | {
        "split": TITLES[split],
        "checkpoint": predictor.saved.path.name,
        "epoch": predictor.saved.contents["epoch"] + 1,
        "notes": worth_showing(data.loaded.notes) + flatters,
        "unrelated": data.loaded.unrelated.get(split),
        "other_metrics": other_metrics(summary, split, findings.scores),
    }


def worth_showing(notes: list[str]) -> list[str]:
    return [note for note in notes if not note.endswith(": 0")]


def examine(findings: Findings, predictors: Predictors, folder: Path, source: str) -> dict[str, object]:
    """Write the files that need the data, and return their part of the page."""
    names, mistakes = pictures.Names(findings.classes), findings.mistakes()
    rows = map(findings.row, range(len(findings.split)))
    write_csv(folder / "predictions.csv", ["item", "true", "label", "probability"], rows)
    plots.save(pictures.mistakes(mistakes, names), folder / "mistakes.png")
    for mistake in mistakes:
        mistake["uri"] = pages.thumbnail(mistake["image"])
        mistake["item"] = mistake["item"].removeprefix(source).lstrip("/\\")
    return {
        "heat_note": add_heat_maps(predictors, mistakes),
        "findings": findings,
        "mistakes": mistakes,
        "confusion": embed(pictures.confusion(findings, names), folder / "confusion.png"),
        "reliability": embed(pictures.reliability(findings), None),
    }


def embed(figure: Figure, path: Path | None) -> str:
    png = plots.save(figure, path) if path else plots.render(figure)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def add_heat_maps(predictors: Predictors, mistakes: list[dict[str, Any]]) -> str:
    """Add one to each mistake, and return what the page says about them."""
    for predictor, indices in predictors:
        for mistake in (mistake for mistake in mistakes if mistake["index"] in indices):
            pixels = predictor.spec.crop(torch.tensor(mistake["image"])[None]).to(predictor.model.temperature.device)
            try:
                heat_map = heatmaps.heat(predictor.model, predictor.spec.normalise(pixels))[0]
            except InputError as error:
                return str(error)
            mistake["heat"] = pages.thumbnail(heatmaps.overlay(pixels[0], heat_map))
    return "The bright parts spoke for the wrong class."
