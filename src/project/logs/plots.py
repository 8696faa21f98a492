"""The "Train vs Valid" plots."""

import io
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..files import replacing

# file name: (title, axis label, {column: legend})
PLOTS = {
    "loss": ("Train vs Valid Losses", "Cross-entropy", {"train_loss": "Train", "val_loss": "Valid"}),
    "accuracy": ("Train vs Valid Accuracy", "Accuracy", {"train_acc": "Train", "val_acc": "Valid"}),
    "lr": ("Learning Rate", "Rate at the epoch's last step", {"lr": "Learning rate"}),
}


def curve(name: str, history: list[dict[str, float]], best_epoch: int | None) -> Figure:
    title, label, columns = PLOTS[name]
    figure = Figure(figsize=(5.2, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    for column, legend in columns.items():
        if rows := [row for row in history if column in row]:
            axes.plot(
                [row["epoch"] for row in rows],
                [row[column] for row in rows],
                "-o",
                label=legend,
                markersize=4,
            )
    if best_epoch:
        axes.axvline(best_epoch, color="grey", linestyle=":", label=f"Best epoch ({best_epoch})")
    axes.set(title=title, xlabel="Epoch", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if name == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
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
