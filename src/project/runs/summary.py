"""summary.json: how a run stands, and what it ran on."""

from typing import Any

import lightning as L

from ..logs import console
from ..logs.journal import Journal
from . import hardware
from .directory import Run
from .ending import LIMITS, ended_by
from .ranking import no_better_than_guessing


class Summary(L.Callback):
    def __init__(
        self, run: Run, journal: Journal, settings: dict[str, Any], facts: dict[str, Any], writes: bool
    ) -> None:
        self.run, self.journal, self.settings, self.writes = run, journal, settings, writes
        self.facts = {"seed": settings["seed_everything"], **hardware.software(), **facts}
        self.results: dict[str, Any] = {}

    def on_fit_start(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        setup = hardware.describe(trainer)
        self.facts |= setup
        console.say(f"{console.heading(trainer, setup)}\nRun folder: {self.run.path}")

    def on_fit_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.facts["ended_by"] = ended_by(trainer)

    def update(self, best: dict[str, Any] | None) -> None:
        """With the metrics of the best checkpoint so far."""
        self.results = {key: value for key, value in (best or {}).items() if key.startswith(("train_", "val_"))}
        if best:
            self.results["best_epoch"] = best["epoch"]
        self.write("running")

    def write(self, status: str) -> None:
        progress = {
            "epochs": len(self.journal.history),
            **{limit: self.settings[f"trainer.{limit}"] for limit in LIMITS},
            "train_seconds": round(self.journal.train_seconds(), 3),
        }
        if self.writes:
            self.run.write_summary({"status": status} | self.results | progress | self.facts)


def print_results(run: Run, balanced: bool) -> None:
    summary = run.summary()
    if "val_acc" in summary:
        console.say(f"{console.figures(summary, 'val')} (best epoch: {summary['best_epoch']})")
    if "test_acc" in summary:
        console.say(console.figures(summary, "test"))
    if warning := no_better_than_guessing(summary, balanced):
        console.say(warning)
    if summary.get("ended_by") == "max_time":
        console.say("It ran out of time. To go on, resume it with a larger --trainer.max_time, or null.")
    if summary.get("ended_by") == "max_epochs" and summary["max_steps"] > 0:
        console.say("It reached --trainer.max_epochs before --trainer.max_steps.")
    console.say(f"Trained for {summary['train_seconds']:.1f} s.")
