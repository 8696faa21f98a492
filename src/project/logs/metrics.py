"""How logged metrics are named, shown and ranked, for `best`, sweeps and `compare` alike. It doesn't import torch.

Files call a metric SPLIT_NAME, as in val_auroc. Any metric works; this file only adds how a few are shown.
"""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..storage.run_folder import Results, Run

Metrics = Mapping[str, float]
PERCENTAGES = {"acc": "accuracy", "balanced_acc": "balanced accuracy", "map": "mAP", "f1": "F1"}  # name: title


class Monitor(NamedTuple):
    """The validation metric that decides which weights or runs are better."""

    name: str
    mode: str  # min or max

    @classmethod
    def of(cls, name: str, mode: str | None = None) -> "Monitor":
        return cls(with_split("val", name), mode or ("min" if "loss" in name else "max"))

    @classmethod
    def of_run(cls, run: Run) -> "Monitor":
        summary = run.summary()
        if "monitor" in summary:
            return cls(summary["monitor"], summary["monitor_mode"])
        return cls.of("balanced_acc" if run.settings().get("model.balance_classes") else "acc")  # formats 1 and 2

    def rank(self, metrics: Metrics) -> tuple[float, float]:
        """Higher is better. With few images a metric often ties, and then the lower loss wins."""
        sign = 1 if self.mode == "max" else -1
        return sign * metrics.get(self.name, -sign * math.inf), -metrics.get("val_loss", math.inf)

    def shows(self, name: str) -> bool:
        """Whether a metric, such as val_auroc, belongs in the epoch's line, the tables and the curves."""
        return name == self.name or not is_detail(name.partition("_")[2])


def is_detail(name: str) -> bool:
    """Every run logs these, and they would crowd out the others. summary.json and TensorBoard have them."""
    return name == "balanced_acc" or name.startswith("plain_")


def with_split(split: str, logged_name: str) -> str:
    """auroc, val_auroc and val/auroc are all val_auroc."""
    return f"{split}_" + re.sub(f"^{split}[_/]", "", logged_name)


def named_for_files(split: str, logged: Metrics) -> dict[str, float]:
    """Lightning calls a metric NAME_epoch if it is logged by step too."""
    return {with_split(split, name.removesuffix("_epoch")): value for name, value in logged.items()}


def finite(metrics: Metrics) -> dict[str, float]:
    """A metric can be undefined in some epoch, and JSON has no way to say so."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def of_split(split: str, metrics: Metrics) -> dict[str, float]:
    """One split's metrics, without the prefix of their names."""
    prefix = f"{split}_"
    return {name.removeprefix(prefix): value for name, value in metrics.items() if name.startswith(prefix)}


def in_order(names: Iterable[str]) -> list[str]:
    """The task's own metrics, then the loss, then the user's."""
    names = list(dict.fromkeys(names))
    first = [name for name in (*PERCENTAGES, "loss") if name in names]
    return first + [name for name in names if name not in first]


def title(name: str) -> str:
    return PERCENTAGES.get(name, name)


def heading(name: str) -> str:
    return title(name).capitalize() if title(name).islower() else title(name)


def formatted(name: str, value: float) -> str:
    return f"{value:.2%}" if name in PERCENTAGES else f"{value:.4f}"


def wilson_interval(accuracy: float, groups: int) -> tuple[float, float]:
    """A 95% interval that holds near 100% too. The images of a group are right or wrong together, so it counts once."""
    spread = 1.96**2 / groups
    half = math.sqrt(spread * accuracy * (1 - accuracy) + spread**2 / 4)
    return max((accuracy + spread / 2 - half) / (1 + spread), 0), min((accuracy + spread / 2 + half) / (1 + spread), 1)


def interval_of(results: Results, split: str) -> tuple[float, float] | None:
    """A cross-validation's own, or that of the accuracy if the results say how many groups the split has."""
    if split == "val" and "interval" in results:
        return results["interval"]
    accuracy, groups = results.get(f"{split}_acc"), results.get("groups", {}).get(split)
    return wilson_interval(accuracy, groups) if groups and accuracy is not None else None


def no_better_than_guessing(summary: Results, monitor: Monitor) -> str | None:
    """A warning, if one answer for every image would have done as well on the first split that was scored."""
    for split, guessing in summary.get("guessing", {}).items():
        monitored = monitor.name.removeprefix("val_")
        name = monitored if monitored in guessing else next(iter(guessing))
        if f"{split}_{name}" in summary:
            if summary[f"{split}_{name}"] > guessing[name] + 1e-6:
                return None
            answer = "the largest class" if "acc" in guessing else "the same tags"
            return (
                f"This is no better than always guessing {answer}, which scores {guessing[name]:.2%}. "
                "Check the labels, or try another --model.lr or more epochs."
            )
    return None
