"""A run from start to end: take its folder, train, score the best checkpoint once, and write the results."""

import shutil
from contextlib import ExitStack
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import ModelSummary, ProgressBar, Timer

from .. import checkpoint
from ..checkpoint import Saved
from ..errors import require
from ..logs import console, plots
from ..logs.board import Board
from ..logs.forecast import Forecast
from ..logs.journal import Journal
from . import failures, hardware, internals
from .directory import Run
from .divergence import DivergenceGuard
from .ending import LIMITS, FinalValidation
from .opening import Start, open_run
from .saver import Saver
from .state import ResumeState
from .summary import Summary, print_results


def carry_out(start: Start, trainer: L.Trainer, model: L.LightningModule, data: Any) -> Run:
    if start.run and has_finished(start.run, start.settings, trainer):
        print_results(start.run, start.settings["model.balance_classes"])
        return start.run
    facts = {"data_fingerprint": data.fingerprint, **data.division.facts(trainer.limit_val_batches)}
    with ExitStack() as held:
        # The other devices learn of the folder once the Trainer has connected them.
        run, saved = open_run(start, held) if trainer.is_global_zero else (Run(start.root), start.saved)
        saver, summary = attach_callbacks(trainer, start, run, saved, facts | {"skipped_files": data.source.skipped})
        try:
            trainer.fit(model, datamodule=data, ckpt_path=saved.path if saved else None)
            finish(trainer, data, saver, summary)
        except BaseException as error:
            mistake = failures.as_users_mistake(error, saver.journal.has_stepped)
            if not trainer.is_global_zero:
                failures.leave_quietly(trainer, mistake or error)
            elif mistake and start.run is None and not saver.has_saved:
                held.close()
                shutil.rmtree(run.path)  # there is nothing in it to keep
            else:
                failures.record(summary, error)
            if mistake:
                raise mistake from error
            raise
    return saver.run


def has_finished(run: Run, settings: dict[str, Any], trainer: L.Trainer) -> bool:
    summary = run.summary()
    if summary.get("status") != "finished":
        return False
    before = {limit: summary.get(limit, run.settings().get(f"trainer.{limit}")) for limit in LIMITS}
    changed = [limit for limit in LIMITS if before[limit] != settings[f"trainer.{limit}"]]
    binding = summary["ended_by"] if summary.get("ended_by") in LIMITS else "max_epochs"
    advice = f"A larger --trainer.{binding} extends it."
    require(not changed or binding in changed or "ended_by" not in summary, f"{run.path} ended by {binding}. {advice}")
    if changed or ("test_acc" not in summary and trainer.limit_test_batches):
        return False
    print(f"{run.path} has finished: nothing to train. {advice}")
    return True


def attach_callbacks(
    trainer: Any, start: Start, run: Run, saved: Saved | None, facts: dict[str, Any]
) -> tuple[Saver, Summary]:
    contents, settings = saved.contents if saved else {}, start.settings
    board = None
    if trainer.is_global_zero and settings["trainer.logger"] is not False:
        board = open_board(run, contents, is_new=start.run is None)
        trainer.loggers = [board, *trainer.loggers]
    journal = Journal(run.path, board, contents.get("journal", {}), settings["model.balance_classes"])
    summary = Summary(run, journal, settings, facts, writes=trainer.is_global_zero)
    best = contents["resume"]["best"] if contents and run.checkpoint("best").exists() else None
    saver = Saver(run, journal, best, settings, summary.update)
    if trainer.is_global_zero:
        journal.write_csv()
        summary.update(best)
    theirs = [type(c).__name__ for c in trainer.callbacks if not isinstance(c, ProgressBar | ModelSummary | Timer)]
    trainer.callbacks += [hardware.Tuning(), ResumeState(theirs), summary, Forecast()]
    trainer.callbacks += [FinalValidation(), DivergenceGuard(), journal, saver]  # in the order that they are called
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
    contents = checkpoint.read(best).contents if best else {}
    summary.update(contents["resume"]["best"] if contents else history[-1] if history else None)
    if trainer.limit_test_batches:
        console.say(f"Testing {best or 'the final weights'}")
        if contents:  # not by ckpt_path, with which a callback that averages weights would put back the plain ones
            trainer.lightning_module.load_state_dict(contents["state_dict"])
        summary.results |= trainer.test(trainer.lightning_module, datamodule=data, verbose=False)[0]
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
    print_results(run, saver.balanced)
