"""A run from start to end: take its folder, train, score the best checkpoint once, and write the results."""

import shutil
from contextlib import ExitStack, suppress
from typing import Any

import lightning as L
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ..errors import PROGRAM, Diverged, InputError, shell_line
from ..files import write_text
from . import checkpoint, console, hardware, internals, plots
from .board import Board, rewind
from .folder import Run, claim, exclusive, named
from .journal import Journal
from .resume import Saver
from .settings import Plan, as_yaml

STATUS_AFTER: dict[type, str] = {SystemExit: "interrupted", Diverged: "diverged"}


class Lifecycle(L.Callback):
    def __init__(self, plan: Plan, settings: dict[str, Any]) -> None:
        self.plan, self.settings = plan, settings
        self.journal = Journal()
        self.saver = Saver(self.journal, settings["trainer.enable_checkpointing"] is not False, self.write_summary)
        self.callbacks = [self, self.journal, self.saver]
        self.run = plan.run or Run(plan.root)  # until a new folder is claimed
        self.facts: dict[str, Any] = {}

    def fit(self, trainer: L.Trainer, model: L.LightningModule, data: Any) -> Run:
        self.trainer, self.data = trainer, data
        internals.take_over(trainer)
        if self.is_finished():
            print(f"{self.run.path} has finished: nothing to train. A larger --trainer.max_epochs extends it.")
            self.print_results()
            return self.run
        with ExitStack() as held:
            if trainer.is_global_zero:
                self.open_folder(held)
            try:
                with self.saver.handlers:
                    trainer.fit(model, datamodule=data, ckpt_path=self.plan.saved.path if self.plan.saved else None)
                self.finish(model)
            except BaseException as error:
                self.abandon(error, held)
                raise
        return self.run

    def is_finished(self) -> bool:
        summary = self.run.summary() if self.plan.run else {}
        return (
            summary.get("status") == "finished"
            and summary["max_epochs"] == self.settings["trainer.max_epochs"]
            and ("test_acc" in summary or not self.trainer.limit_test_batches)
        )

    def open_folder(self, held: ExitStack) -> None:
        plan, name = self.plan, self.plan.config.name
        if plan.run is None:
            # A job killed between making its folder and writing config.yaml may take that folder again.
            again = name and plan.config.ckpt_path == "last" and named(plan.root, name).path.is_dir()
            blank = again and all(path.name.startswith(".") for path in named(plan.root, name).path.iterdir())
            self.run = named(plan.root, name) if blank else claim(plan.root, name)
        held.enter_context(exclusive(self.run.path))
        self.journal.run, last = self.run, self.run.checkpoint("last")
        if plan.saved and plan.run is None:  # a new run that goes on from another's checkpoint
            is_best = (plan.saved.contents["resume"]["best"] or {}).get("step") == plan.saved.contents["global_step"]
            for which in ["best", "last"] if is_best else ["last"]:
                checkpoint.write(plan.saved.contents, self.run.checkpoint(which))
        write_text(self.run.config, as_yaml(self.settings))
        # Read again under the lock: the process before us may have saved since we looked.
        plan.saved = checkpoint.read(last) if last.exists() else None
        contents = plan.saved.contents if plan.saved else {}
        if contents:
            self.journal.restore(contents["journal"])
            self.saver.best = contents["resume"]["best"]
        rewind(self.run.path, contents["journal"]["event_sizes"] if contents else {})
        self.journal.write_csv()
        if self.settings["trainer.logger"] is not False:
            self.add_board(contents.get("global_step", 0))
        self.facts = {"seed": self.settings["seed_everything"], **hardware.software()}
        self.facts |= self.data.facts(self.trainer.limit_val_batches)
        self.write_summary()

    def add_board(self, step: int) -> None:
        history = self.journal.history
        earlier = history if self.plan.run is None else []  # a new folder gets the curves so far
        self.journal.board = Board(self.run.path, step, len(history) - len(earlier))
        self.trainer.loggers = [self.journal.board, *self.trainer.loggers]
        for row in earlier:
            self.journal.board.log_epoch(row)

    def setup(self, trainer: L.Trainer, model: L.LightningModule, stage: str) -> None:
        self.run = self.journal.run = trainer.strategy.broadcast(self.run)

    def on_fit_start(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        if trainer.strategy.root_device.type == "cpu":
            hardware.reuse_freed_memory()
        self.facts |= hardware.describe(trainer)
        print(f"{console.heading(trainer)}\nRun folder: {self.run.path}")

    def finish(self, model: L.LightningModule) -> None:
        trainer, best = self.trainer, self.run.checkpoint("best")
        source = best if self.saver.enabled and best.exists() else None  # else the weights in memory
        if source:
            self.saver.best = checkpoint.read(source).contents["resume"]["best"]
        elif self.journal.history:
            self.saver.best = self.journal.history[-1]
        scores: dict[str, float] = {}
        if trainer.limit_test_batches:
            print(f"Testing {source or 'the final weights'}")
            scores = dict(trainer.test(model, datamodule=self.data, ckpt_path=source, verbose=False)[0])
        if not trainer.is_global_zero:
            return
        results: dict[str, Any] = self.best_metrics() | scores
        for name in ("loss", "accuracy") if self.journal.history else ():
            figure = plots.curve(name, self.journal.history, results.get("best_epoch"))
            plots.save(figure, self.run.path / "report" / f"{name}.png")
        if board := self.journal.board:
            shown = {key: value for key, value in self.settings.items() if not key.startswith("trainer.")}
            shown["trainer.max_epochs"] = trainer.max_epochs
            board.log_hyperparams(shown, {f"final/{key}": value for key, value in results.items()}, trainer.global_step)
            board.finalize("success")
        self.write_summary("finished", scores)
        self.print_results()

    def abandon(self, error: BaseException, held: ExitStack) -> None:
        """Leave the folder in a state that says what happened."""
        if not self.trainer.is_global_zero:
            # Lightning's own launcher kills rank 0, which may still be writing, if a child exits with an error.
            launched = isinstance(getattr(self.trainer.strategy, "cluster_environment", None), LightningEnvironment)
            if launched and isinstance(error, SystemExit | Diverged | InputError):
                raise SystemExit(0)
        elif isinstance(error, ValueError | MisconfigurationException) and not self.journal.has_stepped:
            if self.plan.run is None:
                held.close()
                shutil.rmtree(self.run.path)
            raise InputError(str(error)) from error
        else:
            with suppress(OSError):  # a full disk may be why we are here
                self.write_summary(STATUS_AFTER.get(type(error), "failed"))
            if isinstance(error, SystemExit | OSError):
                print(f"Stopped. To resume: {PROGRAM} fit --ckpt_path {shell_line(self.run.path)}")

    def best_metrics(self) -> dict[str, Any]:
        best = self.saver.best or {}
        metrics = {key: value for key, value in best.items() if key.startswith(("train_", "val_"))}
        return metrics | ({"best_epoch": best["epoch"]} if best else {})

    def write_summary(self, status: str = "running", scores: dict[str, float] | None = None) -> None:
        if self.trainer.is_global_zero:
            progress = {
                "epochs": len(self.journal.history),
                "max_epochs": self.settings["trainer.max_epochs"],
                "train_seconds": round(self.journal.train_seconds(), 3),
            }
            self.run.write_summary({"status": status} | self.best_metrics() | (scores or {}) | progress | self.facts)

    def print_results(self) -> None:
        summary = self.run.summary()
        if "val_acc" in summary:
            print(f"{console.figures(summary, 'val')} (best epoch: {summary['best_epoch']})")
        if "test_acc" in summary:
            print(console.figures(summary, "test"))
        print(f"Trained for {summary['train_seconds']:.1f} s.")
