"""A run from start to end: take its folder, train, score the best checkpoint once, and write the results."""

import shutil
from contextlib import ExitStack, suppress
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import ModelSummary, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from .. import checkpoint
from ..checkpoint import Saved
from ..errors import PROGRAM, Diverged, InputError, Stopped, shell_line
from ..logs import console, plots
from ..logs.board import Board
from ..logs.journal import Journal
from . import hardware, internals
from .directory import Run
from .divergence import DivergenceGuard
from .opening import Start, open_run
from .saver import Saver
from .state import ResumeState
from .summary import Summary, print_results

STATUS_AFTER: dict[type, str] = {Stopped: "interrupted", Diverged: "diverged"}


def carry_out(start: Start, trainer: L.Trainer, model: L.LightningModule, data: Any) -> Run:
    if start.run and has_finished(start.run, start.settings, trainer):
        print(f"{start.run.path} has finished: nothing to train. A larger --trainer.max_epochs extends it.")
        print_results(start.run)
        return start.run
    with ExitStack() as held:
        # The other devices learn of the folder once the Trainer has connected them.
        run, saved = open_run(start, held) if trainer.is_global_zero else (Run(start.root), start.saved)
        saver, summary = attach_callbacks(trainer, start, run, saved, data.facts(trainer.limit_val_batches))
        try:
            trainer.fit(model, datamodule=data, ckpt_path=saved.path if saved else None)
            finish(trainer, data, saver, summary)
        except BaseException as error:
            if not trainer.is_global_zero:
                leave_quietly(trainer, error)
            elif isinstance(error, ValueError | MisconfigurationException) and not saver.journal.has_stepped:
                if start.run is None:
                    held.close()
                    shutil.rmtree(run.path)
                raise InputError(str(error)) from error
            else:
                record_failure(summary, error)
            raise
    return saver.run


def has_finished(run: Run, settings: dict[str, Any], trainer: L.Trainer) -> bool:
    summary = run.summary()
    return (
        summary.get("status") == "finished"
        and summary["max_epochs"] == settings["trainer.max_epochs"]
        and ("test_acc" in summary or not trainer.limit_test_batches)
    )


def attach_callbacks(
    trainer: Any, start: Start, run: Run, saved: Saved | None, facts: dict[str, Any]
) -> tuple[Saver, Summary]:
    contents, settings = saved.contents if saved else {}, start.settings
    board = None
    if trainer.is_global_zero and settings["trainer.logger"] is not False:
        board = open_board(run, contents, is_new=start.run is None)
        trainer.loggers = [board, *trainer.loggers]
    journal = Journal(run.path, board, contents.get("journal", {}))
    summary = Summary(run, journal, settings, facts, writes=trainer.is_global_zero)
    best = contents["resume"]["best"] if contents and run.checkpoint("best").exists() else None
    saver = Saver(run, journal, best, settings["trainer.enable_checkpointing"] is not False, summary.update)
    if trainer.is_global_zero:
        journal.write_csv()
        summary.update(best)
    theirs = [type(c).__name__ for c in trainer.callbacks if not isinstance(c, ProgressBar | ModelSummary)]
    trainer.callbacks += [hardware.Tuning(), ResumeState(theirs), summary, DivergenceGuard(), journal, saver]
    internals.take_over(trainer)
    return saver, summary


def open_board(run: Run, contents: dict[str, Any], is_new: bool) -> Board:
    history = contents["journal"]["history"] if contents else []
    board = Board(run.path, contents.get("global_step", 0), 0 if is_new else len(history))
    for row in history if is_new else []:  # a new folder gets the curves so far
        board.log_epoch(row)
    return board


def finish(trainer: L.Trainer, data: Any, saver: Saver, summary: Summary) -> None:
    run, history, board = saver.run, saver.journal.history, saver.journal.board
    best = run.checkpoint("best") if saver.enabled and run.checkpoint("best").exists() else None
    # Without a checkpoint, the figures are those of the weights in memory.
    summary.update(checkpoint.read(best).contents["resume"]["best"] if best else history[-1] if history else None)
    if trainer.limit_test_batches:
        console.say(f"Testing {best or 'the final weights'}")
        summary.results |= trainer.test(trainer.lightning_module, datamodule=data, ckpt_path=best, verbose=False)[0]
    if not trainer.is_global_zero:
        return
    for name in ("loss", "accuracy") if history else ():
        plots.save(plots.curve(name, history, summary.results.get("best_epoch")), run.path / "report" / f"{name}.png")
    if board:
        shown = {key: value for key, value in summary.settings.items() if not key.startswith("trainer.")}
        final = {f"final/{key}": value for key, value in summary.results.items()}
        board.log_hyperparams(shown | {"trainer.max_epochs": trainer.max_epochs}, final, trainer.global_step)
        board.finalize("success")
    summary.write("finished")
    print_results(run)


def record_failure(summary: Summary, error: BaseException) -> None:
    with suppress(OSError):  # a full disk may be why we are here
        summary.write(STATUS_AFTER.get(type(error), "failed"))
    if isinstance(error, Stopped | OSError):
        console.say(f"Stopped. To resume: {PROGRAM} fit --ckpt_path {shell_line(summary.run.path)}")


def leave_quietly(trainer: L.Trainer, error: BaseException) -> None:
    """Lightning's own launcher kills rank 0, which may still be writing, if a child exits with an error."""
    launched = isinstance(getattr(trainer.strategy, "cluster_environment", None), LightningEnvironment)
    if launched and isinstance(error, Stopped | Diverged | InputError):
        raise SystemExit(0)
