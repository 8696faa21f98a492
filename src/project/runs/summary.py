"""summary.json: how a run stands, and what it ran on."""

import lightning as L

from ..logs import console
from ..logs.history import History
from ..logs.metrics import Metrics, Monitor, no_better_than_guessing, of_split
from ..storage.run_folder import Results, Run, Settings
from . import hardware
from .ending import LIMITS, ended_by


class Summary(L.Callback):
    def __init__(self, run: Run, history: History, settings: Settings, data: Results, writes: bool) -> None:
        self.run, self.history, self.settings, self.writes = run, history, settings, writes
        monitor = {"monitor": history.monitor.name, "monitor_mode": history.monitor.mode}
        self.facts = {**monitor, "seed": settings["seed_everything"], **hardware.software(), **data}
        self.results: Results = {}

    def on_fit_start(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        setup = hardware.describe(trainer)
        self.facts |= setup
        console.say(f"{console.heading(trainer, setup)}\nRun folder: {self.run.path}")

    def on_fit_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.facts["ended_by"] = ended_by(trainer)

    def update(self, best: Metrics | None) -> None:
        """Take the metrics of the best checkpoint so far."""
        self.results = {key: value for key, value in (best or {}).items() if key.startswith(("train_", "val_"))}
        if best:
            self.results["best_epoch"] = best["epoch"]
        self.write("running")

    def write(self, status: str) -> None:
        progress = {
            "epochs": len(self.history.rows),
            **{limit: self.settings[f"trainer.{limit}"] for limit in LIMITS},
            "train_seconds": round(self.history.train_seconds(), 3),
        }
        if self.writes:
            self.run.write_summary({"status": status} | self.results | progress | self.facts)


def print_results(run: Run) -> None:
    summary = run.summary()
    if of_split("val", summary):
        console.say(console.results_lines(summary, "val", f" (best epoch: {summary['best_epoch']})"))
    if of_split("test", summary):
        console.say(console.results_lines(summary, "test"))
    if warning := no_better_than_guessing(summary, Monitor.of_run(run)):
        console.say(warning)
    if summary.get("ended_by") == "max_time":
        console.say("It ran out of time. To go on, resume it with a larger --trainer.max_time, or null.")
    if summary.get("ended_by") == "max_epochs" and summary["max_steps"] > 0:
        console.say("It reached --trainer.max_epochs before --trainer.max_steps.")
    console.say(f"Trained for {summary['train_seconds']:.1f} s.")
