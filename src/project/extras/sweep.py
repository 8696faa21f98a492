"""A search over settings, in which each trial is an ordinary run."""

import argparse
import contextlib
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..config import plan as planning
from ..config import recipes
from ..config.keywords import as_flags
from ..errors import PROGRAM, Diverged, require, shell_line
from ..logs import console
from ..logs.metrics import Monitor, no_better_than_guessing
from ..model import optim
from ..runs import process
from ..runs.trainer import build_trainer
from ..storage import checkpoint, format1
from ..storage.checkpoint import Checkpoint
from ..storage.run_folder import Results, Run, Settings, claim, exclusive, flatten, named
from ..tasks import TASKS
from ..train import fit, load_data, train
from . import compare
from .space import Space, optuna

if TYPE_CHECKING:
    from optuna import Study
    from optuna.trial import FrozenTrial

STORAGE = "optuna.db"
NO_TEST = ["--trainer.limit_test_batches", "0"]


def sweep(args: list[str]) -> None:
    """Search for better settings. Trials are ranked on validation, and only the winner is tested."""
    parser = argparse.ArgumentParser(
        f"{PROGRAM} sweep",
        description=sweep.__doc__,
        epilog="Any option of fit may follow, and applies to every trial.",
        allow_abbrev=False,
    )
    parser.add_argument("spec", type=Path, metavar="SPEC.yaml", help="see configs/sweeps/")
    parser.add_argument("--name", help="the sweep's folder in lightning_logs/; repeat it to go on after a stop")
    options, common = parser.parse_known_args(args)
    space = Space.read(options.spec.expanduser())
    root, monitor = dry_run(space, common)
    folder = open_folder(root, options.name)
    trials = Trials(folder, folder.relative_to(root).as_posix(), common)
    with exclusive(folder):
        study = open_study(folder, {"space": space.options, "options": common})
        try:
            winner = search(study, space, trials, monitor)
        except (SystemExit, KeyboardInterrupt):
            line = shell_line("sweep", options.spec, "--name", trials.name, *common)
            console.say(f"To go on with the sweep: {PROGRAM} {line}")
            raise
    print(f"\n{compare.describe(compare.ranked(compare.read([folder]), monitor))}")
    if winner:
        if warning := no_better_than_guessing(trials.run(winner.number).summary(), monitor):
            print(f"\nEven the winner has learnt nothing. {warning}")
        line = shell_line("fit", *common, *as_flags(space.values(winner.params)))
        print(f"\nTo train the best settings: {PROGRAM} {line}")


def search(study: "Study", space: Space, trials: "Trials", monitor: Monitor) -> "FrozenTrial | None":
    """Run the trials that are still to do. Returns the winner, unless only the seed varies."""
    ranks = list(space.options) != ["seed_everything"]
    while (number := len(study.trials)) < space.trials:
        params = space.propose(study.trials)
        print(f"\nTrial {number} (of 0 to {space.trials - 1}): {shell_line(*as_flags(space.values(params)))}")
        result = trials.train(number, space.values(params), after=NO_TEST if ranks else [])
        trial = optuna.trial.create_trial(
            params=params,
            distributions=space.distributions(),
            value=monitor.rank(result)[0],  # minus infinity steers the search away from what diverged
            user_attrs={"status": result["status"]},
        )
        study.add_trial(trial)
    if not ranks:
        return None
    finished = [trial for trial in study.trials if trial.user_attrs["status"] == "finished"]
    if not finished:
        raise Diverged("Every trial diverged. Try lower learning rates.")
    winner = max(finished, key=lambda trial: monitor.rank(trials.run(trial.number).summary()))
    print(f"\nThe winner is trial {winner.number}.")
    trials.train(winner.number, space.values(winner.params), before=["--trainer.limit_test_batches", "1.0"])
    trials.run(winner.number).mark_as_newest()  # so that it is what `best` means
    return winner


@dataclass
class Trials:
    folder: Path
    name: str
    common: list[str]  # options of fit

    def run(self, number: int) -> Run:
        return Run(self.folder / f"trial_{number}")

    def train(self, number: int, values: Settings, before: Sequence[str] = (), after: Sequence[str] = ()) -> Results:
        """Start or resume one trial, and return its summary."""
        name, common = f"{self.name}/trial_{number}", self.common
        if self.run(number).config.exists():  # it has its own settings, whatever has become of the recipe
            common = recipes.split(common)[1]
        flags = [*before, *common, *as_flags(values), *after]
        try:
            if not self.run(number).checkpoint("last").exists() and (first := self.first_of_format_1()):
                return train_like(first, [*flags, "--name", name, "--ckpt_path", "last"], values).summary()
            return fit(name=name, ckpt_path="last", flags=flags).summary()
        except Diverged as error:
            print(error)
            return {"status": "diverged"}

    def first_of_format_1(self) -> Checkpoint | None:
        paths = sorted(self.folder.glob("trial_*/checkpoints/last.ckpt"))
        saved = checkpoint.read(paths[0]) if paths else None
        return saved if saved and saved.spec.format == 1 else None


def train_like(first: Checkpoint, flags: list[str], values: Settings) -> Run:
    """A new trial in a sweep of format 1. It can be ranked only on the same recipe and the same validation images."""
    config, unset = first.path.parents[1] / "config.yaml", format1.settings_of_later_trial(first.model, values)
    with process.guarded():
        plan = planning.for_fit(["--config", str(config), *as_flags(unset), *recipes.split(flags)[1]])
        data = plan.config.data
        plan.spec = format1.spec_of_later_trial(first.spec, data.image_size, data.mean, data.std, data.flip)
        return train(plan, {})


def dry_run(space: Space, common: list[str]) -> tuple[Path, Monitor]:
    """Plan runs that cover every value, so a bad one is refused now. Returns (their root, what ranks them)."""
    moving = re.search(r"--weights[ =](best|last)( |$)", " ".join(common))
    require(not moving, "In a sweep, give --weights a run folder or a file: each trial becomes the newest run.")
    balanced = False
    with process.guarded(), contextlib.redirect_stdout(io.StringIO()):
        config = planning.for_fit(common).config
        defaults = optim.default_options(config.model.as_dict(), recipes.is_fine_tuning(config))
        space.make_absolute(dict(config.items()) | flatten({"model": defaults}))
        for values in space.extremes():
            plan = planning.for_fit([*common, *as_flags(values)])
            require(not plan.run and not plan.saved, "A sweep can't take --ckpt_path. Try --weights.")
            trainer, data = build_trainer(plan.trainer_arguments()), load_data(plan)
            space.learn_types(plan.config)
            require(trainer.world_size == 1, "A sweep runs each trial on one device.")
            require(not plan.config.trainer.fast_dev_run, "A sweep can't take --trainer.fast_dev_run: it keeps no run.")
            ranked = ("val" in data.splits and trainer.limit_val_batches) or list(values) == ["seed_everything"]
            require(ranked, "Trials are ranked on validation, and these have none. Add --data.val_fraction 0.1.")
            balanced |= plan.config.model.balance_classes
    name = config.model.monitor or TASKS[data.spec.task].default_monitor(balanced)
    return plan.root, Monitor.of(name, config.model.monitor_mode)


def open_folder(root: Path, name: str | None) -> Path:
    if name and (path := named(root, name).path).is_dir():
        is_sweep = (path / STORAGE).exists() or not any(path.glob("[!.]*"))
        require(is_sweep, f"{path} exists and is not a sweep. Choose another --name.")
        return path
    return claim(root, name, prefix="sweep").path


def open_study(folder: Path, definition: Settings) -> "Study":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = f"sqlite:///{(folder / STORAGE).as_posix()}"
    study = optuna.create_study(study_name="sweep", storage=storage, direction="maximize", load_if_exists=True)
    before = study.user_attrs.get("definition", definition)
    require(before == definition, f"{folder} was started with {before}, not {definition}. Choose another --name.")
    study.set_user_attr("definition", definition)
    return study
