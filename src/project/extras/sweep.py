"""A search over settings, in which each trial is an ordinary run."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..config import plan as planning
from ..config import recipes
from ..config.keywords import as_flags
from ..errors import PROGRAM, Diverged, require, shell_line, some
from ..logs.metrics import Monitor, no_better_than_guessing
from ..model import optim
from ..runs import process
from ..storage import checkpoint, format1
from ..storage.checkpoint import Checkpoint
from ..storage.run_folder import Results, Settings, flatten
from ..tasks import TASKS
from ..train import train
from . import compare, series
from .series import NO_TEST, Series
from .space import Space, optuna

if TYPE_CHECKING:
    from optuna import Study
    from optuna.trial import FrozenTrial

STORAGE = "optuna.db"
GROUPING = {"data.find_groups", "data.group_column", "data.group_pattern"}


def sweep(args: list[str]) -> None:
    """Search for better settings. Trials are ranked on validation, and only the winner is tested."""
    parser = series.new_parser("sweep", sweep.__doc__)
    parser.add_argument("spec", type=Path, metavar="SPEC.yaml", help="see configs/sweeps/")
    options, common = parser.parse_known_args(args)
    space = Space.read(options.spec.expanduser())
    root, monitor = dry_run(space, common)
    trials = Series.open("sweep", root, options.name, STORAGE, common)
    with trials.running("sweep", options.spec):
        study = open_study(trials.folder, {"space": space.options, "options": common})
        winner = search(study, space, trials, monitor)
    print(f"\n{compare.describe(compare.ranked(compare.read([trials.folder]), monitor))}")
    if winner:
        if warning := no_better_than_guessing(trials.run(f"trial_{winner.number}").summary(), monitor):
            print(f"\nEven the winner has learnt nothing. {warning}")
        line = shell_line("fit", *common, *as_flags(space.values(winner.params)))
        print(f"\nTo train the best settings: {PROGRAM} {line}")


def search(study: "Study", space: Space, trials: Series, monitor: Monitor) -> "FrozenTrial | None":
    """Run the trials that are still to do. Returns the winner, unless only the seed varies."""
    ranks = list(space.options) != ["seed_everything"]
    while (number := len(study.trials)) < space.trials:
        params = space.propose(study.trials)
        print(f"\nTrial {number} (of 0 to {space.trials - 1}): {shell_line(*as_flags(space.values(params)))}")
        result = train_trial(trials, number, space.values(params), after=NO_TEST if ranks else [])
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
    winner = max(finished, key=lambda trial: monitor.rank(trials.run(f"trial_{trial.number}").summary()))
    print(f"\nThe winner is trial {winner.number}.")
    train_trial(trials, winner.number, space.values(winner.params), before=["--trainer.limit_test_batches", "1.0"])
    trials.run(f"trial_{winner.number}").mark_as_newest()  # so that it is what `best` means
    return winner


def train_trial(
    trials: Series, number: int, values: Settings, before: Sequence[str] = (), after: Sequence[str] = ()
) -> Results:
    """Start or resume one trial, and return its summary."""
    name, paths = f"trial_{number}", sorted(trials.folder.glob("trial_*/checkpoints/last.ckpt"))
    flags = [*before, *trials.flags(name, [*as_flags(values), *after])]
    first = checkpoint.read(paths[0]) if paths and not trials.run(name).checkpoint("last").exists() else None
    try:
        with process.guarded():
            plan = plan_like(first, flags, values) if first and first.spec.format == 1 else planning.for_fit(flags)
            plan.split_like = first.trained_images if first else None  # only the same images rank the trials fairly
            return train(plan, {}).summary()
    except Diverged as error:
        print(error)
        return {"status": "diverged"}


def plan_like(first: Checkpoint, flags: list[str], values: Settings) -> planning.Plan:
    """A new trial in a sweep of format 1. It can be ranked only on the same recipe and the same validation images."""
    config, unset = first.path.parents[1] / "config.yaml", format1.settings_of_later_trial(first.model, values)
    plan = planning.for_fit(["--config", str(config), *as_flags(unset), *recipes.split(flags)[1]])
    data = plan.config.data
    plan.spec = format1.spec_of_later_trial(first.spec, data.image_size, data.mean, data.std, data.flip)
    return plan


def dry_run(space: Space, common: list[str]) -> tuple[Path, Monitor]:
    """Plan runs that cover every value, so a bad one is refused now. Returns (their root, what ranks them)."""
    swept = sorted(GROUPING & space.options.keys())
    require(not swept, f"{some(swept)} can't be swept: trials are ranked on the same validation images.")
    with process.guarded(), contextlib.redirect_stdout(io.StringIO()):
        config = planning.for_fit(common).config
    defaults = optim.default_options(config.model.as_dict(), recipes.is_fine_tuning(config))
    space.make_absolute(dict(config.items()) | flatten({"model": defaults}))
    balanced = False
    for values in space.extremes():
        plan, trainer, data = series.dry_run("sweep", [*common, *as_flags(values)])
        space.learn_types(plan.config)
        ranked = ("val" in data.splits and trainer.limit_val_batches) or list(values) == ["seed_everything"]
        require(ranked, "Trials are ranked on validation, and these have none. Add --data.val_fraction 0.1.")
        balanced |= plan.config.model.balance_classes
    name = config.model.monitor or TASKS[data.spec.task].default_monitor(balanced)
    return plan.root, Monitor.of(name, config.model.monitor_mode)


def open_study(folder: Path, definition: Settings) -> "Study":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = f"sqlite:///{(folder / STORAGE).as_posix()}"
    study = optuna.create_study(study_name="sweep", storage=storage, direction="maximize", load_if_exists=True)
    before = study.user_attrs.get("definition", definition)
    require(before == definition, f"{folder} was started with {before}, not {definition}. Choose another --name.")
    study.set_user_attr("definition", definition)
    return study
