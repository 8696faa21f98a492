"""The "Train vs Valid" plots."""

import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..storage.files import replacing
from . import metrics
from .metrics import Metrics

LEGENDS = {"train": "Train", "val": "Valid"}


def metric_names(history: list[dict[str, float]]) -> list[str]:
    """Those that metrics.csv has for either split."""
    return list(dict.fromkeys(name for row in history for split in LEGENDS for name in metrics.of_split(split, row)))


def file_name(name: str) -> str | None:
    """Only the loss and the task's own metrics get a file, because a user's name may not suit one."""
    return f"{metrics.title(name).replace(' ', '_').lower()}.png" if name in ("loss", *metrics.PERCENTAGES) else None


def metric_curves(name: str, history: list[dict[str, float]], best_epoch: int | None) -> Figure:
    columns = {f"{split}_{name}": legend for split, legend in LEGENDS.items()}
    columns = {column: legend for column, legend in columns.items() if any(column in row for row in history)}
    label = metrics.heading(name) if file_name(name) else name
    title = f"{' vs '.join(columns.values())} {'Losses' if name == 'loss' else label}"
    figure = curves(title, label, columns, history, best_epoch)
    if name in metrics.PERCENTAGES:
        figure.axes[0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def lr_curve(history: list[dict[str, float]], best_epoch: int | None) -> Figure:
    return curves("Learning Rate", "At the epoch's last step", {"lr": "Learning rate"}, history, best_epoch)


def curves(title: str, label: str, legends: dict[str, str], history: Sequence[Metrics], best: int | None) -> Figure:
    """`legends` has one for each column to draw."""
    figure = Figure(figsize=(5.2, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    for column, legend in legends.items():
        rows = [row for row in history if column in row]
        colour = "C1" if column.startswith("val_") else "C0"
        axes.plot([row["epoch"] for row in rows], [row[column] for row in rows], f"{colour}-o", label=legend, ms=4)
    if best:
        axes.axvline(best, color="grey", linestyle=":", label=f"Best epoch ({best})")
    axes.set_title(title, parse_math=False)
    axes.set_ylabel(label, parse_math=False)
    axes.set_xlabel("Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def render(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> bytes:
    png = render(figure)
    with replacing(path, binary=True) as file:
        file.write(png)
    return png
