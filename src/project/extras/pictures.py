"""The report's plots."""

import math
from collections.abc import Iterable
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .findings import ClassFindings, Findings, Mistake

LONGEST_NAME = 22


class Names:
    """Class names as a plot can draw them: short, never read as maths, and in a font that has their letters."""

    def __init__(self, classes: Iterable[str]) -> None:
        self.numbers = {name: number for number, name in enumerate(classes, start=1)}
        self.missing = {letter for name in self.numbers for letter in name}
        families = []
        installed = sorted(font_manager.fontManager.ttflist, key=lambda f: (f.name != "DejaVu Sans", f.name))
        for font in installed:
            if self.missing and font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name:
                face = font_manager.get_font(font.fname)
                if found := {letter for letter in self.missing if face.get_char_index(ord(letter))}:
                    families.append(font.name)
                    self.missing -= found
        self.style: dict[str, Any] = {"family": families or None, "parse_math": False}

    def __getitem__(self, name: str) -> str:
        number = self.numbers[name]  # as in the page's table of classes
        if self.missing & set(name):
            return f"#{number}"
        return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 5]}… ({number})"


def confusion(findings: ClassFindings, names: Names) -> Figure:
    classes, counts, images = findings.confusion()
    labels, part = [names[name] for name in classes], "" if len(classes) == len(findings.classes) else ", worst classes"
    side = min(4.5 + 0.16 * len(labels), 24)
    figure = Figure(figsize=(side + 0.8, side), dpi=110, layout="constrained")
    axes = figure.subplots()
    fractions = counts / images[:, None].clamp(min=1)
    image = axes.imshow(fractions.numpy(), cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, shrink=0.6, format=PercentFormatter(1), label="Fraction of the true class")
    style: dict[str, Any] = names.style | {"fontsize": min(9, 1000 / len(labels))}
    axes.set_xticks(
        range(len(labels)),
        labels,
        rotation=90 if len(labels) > 20 else 45,
        ha="right",
        va="center",
        rotation_mode="anchor",
        **style,
    )
    axes.set_yticks(range(len(labels)), labels, **style)
    axes.set(title=f"Confusion matrix{part}", xlabel="Predicted", ylabel="True")
    for row, column in counts.nonzero().tolist():
        colour = "white" if fractions[row, column] > 0.5 else "black"
        axes.text(
            column,
            row,
            str(int(counts[row, column])),
            ha="center",
            va="center",
            color=colour,
            fontsize=9 if len(labels) <= 15 else 6,
        )
    return figure


def mistakes(worst: list[Mistake], findings: Findings, names: Names) -> Figure:
    rows = max(math.ceil(len(worst) / 6), 1)
    figure = Figure(figsize=(12, 0.4 + 2.1 * rows), dpi=90, layout="constrained")
    figure.suptitle("Most confident mistakes" if worst else "No mistakes")
    for position, mistake in enumerate(worst, start=1):
        axes = figure.add_subplot(rows, 6, position)
        axes.imshow(findings.split.pixels(mistake.index))
        what = f"is: {names[mistake.true]}" if mistake.true else mistake.kind
        caption = f"{what}\n{mistake.probability:.0%}: {names[findings.classes[mistake.label]]}"
        axes.set_title(caption, fontsize=9, **names.style)
        axes.set_axis_off()
    return figure


def reliability(findings: Findings) -> Figure:
    confidence, accuracy, counts = zip(*findings.reliability(), strict=True)
    figure = Figure(figsize=(5.2, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey", label="Perfect calibration")
    axes.plot(confidence, accuracy, linewidth=1, label="This model (area: answers)")
    axes.scatter(confidence, accuracy, [6 + 200 * count / max(counts) for count in counts])
    axes.set(title="Reliability", xlabel="Stated probability", ylabel="How often it was right")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure
