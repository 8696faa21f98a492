"""One self-contained page about a run."""

import argparse
import base64
import re
from collections.abc import Collection, Container, Iterable
from pathlib import Path

import torch
from matplotlib.figure import Figure

from ..cli import add_device_option
from ..config.parser import add_threshold_option, parse_thresholds
from ..data.datamodule import ImageData
from ..data.loaded import TITLES
from ..data.source import Split
from ..errors import PROGRAM, InputError, shell_line
from ..logs import metrics, plots
from ..model import heatmaps
from ..predict import Predictor
from ..runs import accelerators
from ..runs.scoring import own_data
from ..storage.files import write_csv
from ..storage.outputs import add_overwrite_option, require_replaceable
from ..storage.run_folder import CrossValidation, Results, Run, find_checkpoint, find_run
from . import pages, pictures
from .findings import FINDINGS, MANY_CLASSES, ClassFindings, Findings, Mistake, logits_of
from .thresholds import trade_offs

OWN_OUTPUT = re.compile(rb"item,true,label,probability(\r?\n|,labels\r?\n|(,labels)?,\"?probability_)")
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
    add_threshold_option(parser)
    add_overwrite_option(parser)
    options = parser.parse_args(args)
    device = str(accelerators.best_device(options.device))
    run = find_run(options.run)
    summary, folder = run.summary(), run.path / "report"
    usual = "test" if metrics.of_split("test", summary) else "val"
    moved = {key.removeprefix("data."): value for key, value in vars(options).items() if "." in key and value}
    page = about(run, summary, shell_line("fit", "--config", run.config))
    thresholds = parse_thresholds(options.threshold)
    try:
        predictor = Predictor(find_checkpoint(str(run.path)), thresholds=thresholds).on_best_device(device)
        data, split = load_data(predictor, options.split or usual, moved)
    except InputError as error:
        if thresholds:  # they would have nothing to apply to
            raise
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
    return own_data(predictor.saved, split, moved)


def examine_checkpoint(
    predictor: Predictor, data: ImageData, split: str, summary: Results, folder: Path
) -> dict[str, object]:
    findings, val = findings_on(predictor, data.splits[split]), data.splits.get("val")
    validation = findings if split == "val" else findings_on(predictor, val) if val else None
    notes = worth_showing(data.loaded.notes) + [predictor.saved.describe_thresholds()] * bool(
        predictor.saved.thresholds
    )
    notes += ["The model has trained on these images, so the figures flatter it."] * (split == "train")
    page = examine(findings, [(predictor, range(len(findings.split)))], folder, data.hparams.source)
    page |= about_thresholds(validation, findings if split == "test" else None)
    if CrossValidation.is_at(whole := folder.parents[1]) and not val:
        page["no_trade_offs"] = f"The folds' report has them, from out-of-fold predictions: {whole / 'report'}"
    return page | {
        "split": TITLES[split],
        "checkpoint": predictor.saved.path.name,
        "epoch": predictor.saved.contents["epoch"] + 1,
        "notes": notes,
        "unrelated": data.loaded.unrelated.get(split),
        "other_metrics": other_metrics(summary, split, findings.scores),
    }


def findings_on(predictor: Predictor, split: Split) -> Findings:
    model, images = predictor.model, split.select(split.order_of_items())
    plain = logits_of(model, images, tta=False) if model.hparams.tta else None
    return FINDINGS[model.spec.task](model, images, logits_of(model, images, model.hparams.tta), plain)


def about_thresholds(validation: Findings | None, test: Findings | None) -> dict[str, object]:
    found = list(trade_offs(validation, test)) if validation else []
    if len(found) > MANY_CLASSES:
        found.sort(key=lambda one: -one.positives)
    reason = "there are too many images and classes" if validation else "this run has none"
    missing = f"Thresholds are chosen on validation images, and {reason}."
    return {"trade_offs": found, "most_curves": MANY_CLASSES, "no_trade_offs": missing}


def worth_showing(notes: list[str]) -> list[str]:
    return [note for note in notes if not note.endswith(": 0")]


def examine(findings: Findings, predictors: Predictors, folder: Path, source: str) -> dict[str, object]:
    """Write the files that need the data, and return their part of the page."""
    names, mistakes = pictures.Names(findings.classes), findings.mistakes()
    write_csv(folder / "predictions.csv", findings.columns(), findings.rows())
    plots.save(pictures.mistakes(mistakes, findings, names), folder / "mistakes.png")
    confusion = pictures.confusion(findings, names) if isinstance(findings, ClassFindings) else None
    return {
        "heat_problem": add_heat_maps(predictors, mistakes, findings.split),
        "findings": findings,
        "titles": {name: metrics.heading(name) for name in findings.scores},
        "mistakes": mistakes,
        "source": source,
        "picture": lambda index: pages.thumbnail(findings.split.pixels(index)),
        "confusion": confusion and embed(confusion, folder / "confusion.png"),
        "reliability": embed(pictures.reliability(findings), None),
    }


def embed(figure: Figure, path: Path | None) -> str:
    png = plots.save(figure, path) if path else plots.render(figure)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def add_heat_maps(predictors: Predictors, mistakes: list[Mistake], split: Split) -> str | None:
    """Add one to each mistake, or return why there are none."""
    for predictor, indices in predictors:
        for mistake in (mistake for mistake in mistakes if mistake.index in indices):
            pixels = predictor.spec.crop(torch.tensor(split.pixels(mistake.index))[None])
            images = predictor.spec.normalise(pixels.to(predictor.model.temperature.device))
            try:
                heat_map = heatmaps.heat(predictor.model, images, mistake.label)[0]
            except InputError as error:
                return str(error)
            mistake.heat = pages.thumbnail(heatmaps.overlay(pixels[0], heat_map))
    return None
