"""Which of two sets of figures is better: for best.ckpt, for sweeps and for `compare`. It doesn't import torch."""

from collections.abc import Mapping
from typing import Any


def deciding_figure(balanced: bool) -> str:
    return "val_balanced_acc" if balanced else "val_acc"


def merit(figures: Mapping[str, Any], balanced: bool) -> tuple[float, float]:
    """Higher is better. With few images, accuracy often ties, and then the lower loss wins."""
    return figures.get(deciding_figure(balanced), -1.0), -(figures.get("val_loss") or 0.0)


def no_better_than_guessing(summary: Mapping[str, Any], balanced: bool) -> str | None:
    """A warning, if always guessing the largest class would have done as well."""
    for split, guessing in summary.get("guessing", {}).items():
        name = "balanced_acc" if balanced else "acc"
        if f"{split}_{name}" in summary:
            if summary[f"{split}_{name}"] > guessing[name] + 1e-6:
                return None
            return (
                f"This is no better than always guessing the largest class, which scores {guessing[name]:.2%}. "
                "Check the labels, or try another --model.lr or more epochs."
            )
    return None
