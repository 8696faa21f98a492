"""A run from start to end: take its folder, train, score the best checkpoint once, and write the results."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import lightning as L
from lightning.pytorch.callbacks import ModelSummary, ProgressBar, Timer
from lightning.pytorch.loggers import MLFlowLogger

from .. import internals
from ..data.datamodule import ImageData
from ..errors import InputError, require
from ..logs import console, metrics, plots
from ..logs.forecast import Forecast
from ..logs.history import History
from ..logs.metrics import Monitor
from ..logs.tensorboard import TensorBoard
from ..model import familiarity
from ..model.base import BaseClassifier
from ..model.callbacks import MeasureFamiliarity
from ..storage import checkpoint
from ..storage.checkpoint import Checkpoint
from ..storage.migrations import Contents
from ..storage.run_folder import Run, Settings
from . import failures, hardware
from .divergence import DivergenceGuard
from .ending import LIMITS, FinalValidation
from .opening import Start, open_run
from .saver import Saver
from .scoring import about_groups, evaluate
from .state import ResumeState
from .summary import Summary, print_results


def run_training(start: Start, trainer: L.Trainer, model: BaseClassifier, data: ImageData) -> Run:
    if start.run and has_finished(start.run, start.settings, trainer):
        print_results(start.run)
        return start.run
    with ExitStack() as lock:
        # The other devices learn of the folder once the Trainer has connected them.
        run, saved = open_run(start, lock) if trainer.is_global_zero else (Run(start.root), start.saved)
        saver, summary = attach_callbacks(trainer, model, data, start, run, saved)
        try:
            with failures.bad_options_as_input_errors():
                trainer.fit(model, datamodule=data, ckpt_path=saved.path if saved else None)
                finish(trainer, model, data, saver, summary)
        except BaseException as error:
            if not trainer.is_global_zero:
                failures.leave_quietly(trainer, error)
            elif isinstance(error, InputError) and start.run is None and not saver.has_saved:
                lock.close()
                shutil.rmtree(run.path)  # an option was refused, and there is nothing in the folder to keep
            else:
                failures.record(summary, error)
            raise
    return saver.run


def has_finished(run: Run, settings: Settings, trainer: L.Trainer) -> bool:
    summary = run.summary()
    if summary.get("status") != "finished":
        return False
    before = {limit: summary.get(limit, run.settings().get(f"trainer.{limit}")) for limit in LIMITS}
    changed = [limit for limit in LIMITS if before[limit] != settings[f"trainer.{limit}"]]
    binding = summary["ended_by"] if summary.get("ended_by") in LIMITS else "max_epochs"
    advice = f"A larger --trainer.{binding} extends it."
    require(not changed or binding in changed or "ended_by" not in summary, f"{run.path} ended by {binding}. {advice}")
    if changed or (trainer.limit_test_batches and not metrics.of_split("test", summary)):
        return False
    print(f"{run.path} has finished: nothing to train. {advice}")
    return True


def attach_callbacks(
    trainer: L.Trainer, model: BaseClassifier, data: ImageData, start: Start, run: Run, saved: Checkpoint | None
) -> tuple[Saver, Summary]:
    contents, settings, options = saved.contents if saved else {}, start.settings, model.hparams
    monitor = Monitor.of(options.monitor or model.task.default_monitor(options.balance_classes), options.monitor_mode)
    history = History(run.path, monitor, model.task.headline, contents.get("journal", {}))
    if trainer.is_global_zero and settings["trainer.logger"] is not False:
        attach_loggers(trainer, history, contents, start, run)
    summary = Summary(run, history, settings, data.loaded.summary(trainer.limit_val_batches), trainer.is_global_zero)
    best = contents["resume"]["best"] if contents and run.checkpoint("best").exists() else None
    saver = Saver(run, history, best, settings["trainer.enable_checkpointing"] is not False, summary.update)
    if trainer.is_global_zero:
        history.write_csv()
        summary.update(best)
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    users = [type(c).__name__ for c in callbacks if not isinstance(c, ProgressBar | ModelSummary | Timer)]
    callbacks += [hardware.CpuTuning(), ResumeState(users), MeasureFamiliarity(at_each_validation=False)]
    callbacks += [
        summary,
        Forecast(),
        FinalValidation(history),
        DivergenceGuard(),
        history,
        saver,
    ]  # called in this order
    internals.take_over(trainer)
    return saver, summary


def attach_loggers(trainer: L.Trainer, history: History, contents: Contents, start: Start, run: Run) -> None:
    is_new = start.run is None
    history.tensorboard = TensorBoard(run.path, contents.get("global_step", 0), 0 if is_new else len(history.rows))
    for row in history.rows if is_new else []:  # a new folder gets the curves so far
        history.tensorboard.log_epoch(history.shown(row))
    for logger in trainer.loggers:
        if isinstance(logger, MLFlowLogger):  # it would draw a name from the generator that we have seeded
            name = run.path.relative_to(start.root).as_posix() if run.path.is_relative_to(start.root) else run.path.name
            logger.tags = {"mlflow.runName": name} | (logger.tags or {})
    trainer.loggers = [history.tensorboard, *trainer.loggers]


def finish(trainer: L.Trainer, model: BaseClassifier, data: ImageData, saver: Saver, summary: Summary) -> None:
    run, rows = saver.run, saver.history.rows
    if trainer.is_global_zero and model.flags_unfamiliar and trainer.enable_validation:
        store_familiarity(run, model.to(trainer.strategy.root_device).eval(), data)
    best = run.checkpoint("best") if saver.enabled and run.checkpoint("best").exists() else None
    # Without a checkpoint, the results are those of the weights in memory.
    contents = checkpoint.read(best).contents if best else {}
    summary.update(contents["resume"]["best"] if contents else rows[-1] if rows else None)
    if contents:  # not by ckpt_path, with which a callback that averages weights would put back the plain ones
        model.load_state_dict(contents["state_dict"])
    if trainer.limit_test_batches:
        console.say(f"Testing {best or 'the final weights'}")
        summary.results |= evaluate(trainer, model, data, "test")
    if trainer.is_global_zero:
        summary.facts |= about_groups(trainer, model, data, ["val", "test"])
        write_results(trainer, run, saver.history, summary)


def store_familiarity(run: Run, model: BaseClassifier, data: ImageData) -> None:
    """Give the run's two checkpoints what it takes to flag unfamiliar images."""
    by_step: dict[int, familiarity.Reference | None] = {}  # they often hold the same weights
    for path in filter(Path.exists, [run.checkpoint("last"), run.checkpoint("best")]):
        contents = checkpoint.read(path).contents
        if contents.get("familiar") is None:
            if (step := contents["global_step"]) not in by_step:
                model.load_state_dict(contents["state_dict"])
                by_step[step] = familiarity.measure_on_data(model, data.loaded)
            checkpoint.write(contents | {"familiar": by_step[step]}, path)


def write_results(trainer: L.Trainer, run: Run, history: History, summary: Summary) -> None:
    rows = [history.shown(row) for row in history.rows]
    for name in plots.metric_names(rows):
        if file := plots.file_name(name):
            plots.save(plots.metric_curves(name, rows, summary.results.get("best_epoch")), run.path / "report" / file)
    if history.tensorboard:
        options = {key: value for key, value in summary.settings.items() if not key.startswith("trainer.")}
        options["trainer.max_epochs"] = trainer.max_epochs
        final = {f"final/{key}": value for key, value in summary.results.items()}
        history.tensorboard.log_hyperparams(options, final, trainer.global_step)
        history.tensorboard.finalize("success")
    summary.write("finished")
    print_results(run)
