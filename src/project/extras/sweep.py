"""A search over settings, in which each trial is an ordinary run."""

import argparse
import contextlib
import io
import re
from pathlib import Path
from typing import Any

from ..config import plan as planning
from ..config.keywords import as_flags
from ..errors import PROGRAM, Diverged, require, shell_line
from ..runs import process
from ..runs.directory import claim, exclusive, named
from ..runs.trainer import build_trainer
from ..train import fit, load_data
from . import compare
from .space import Space, optuna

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
    parser.add_argument("spec", type=Path, metavar="SPEC.yaml", help="see configs/sweeps/lr.yaml")
    parser.add_argument("--name", help="the sweep's folder in lightning_logs/; repeat it to go on after a stop")
    options, common = parser.parse_known_args(args)
    space = Space.read(options.spec.expanduser())
    root, ranks = rehearse(space, common), list(space.options) != ["seed_everything"]
    folder = open_folder(root, options.name)
    name = folder.relative_to(root).as_posix()
    with exclusive(folder):
        study = open_study(folder, {"space": space.options, "options": common})
        try:
            while (number := len(study.trials)) < space.trials:
                params = space.propose(study.trials)
                chosen = as_flags(space.values(params))
                print(f"\nTrial {number} (of 0 to {space.trials - 1}): {shell_line(*chosen)}")
                result = train([*common, *chosen, *(NO_TEST if ranks else [])], f"{name}/trial_{number}")
                study.add_trial(
                    optuna.trial.create_trial(
                        params=params,
                        distributions=space.distributions(),
                        value=result.get("val_acc", 0.0),  # 0 steers the search away from what diverged
                        user_attrs={key: result.get(key) for key in ("status", "val_loss")},
                    )
                )
            winner = pick_winner(study.trials) if ranks else None
            if winner:
                print(f"\nThe winner is trial {winner.number}.")
                scoring = [
                    "--trainer.limit_test_batches",
                    "1.0",
                    *common,
                    *as_flags(space.values(winner.params)),
                ]
                train(scoring, f"{name}/trial_{winner.number}")
        except (SystemExit, KeyboardInterrupt):
            print(f"To go on with the sweep: {PROGRAM} {shell_line('sweep', options.spec, '--name', name, *common)}")
            raise
    print(f"\n{compare.tables(compare.read([folder]))}")
    if winner:
        line = shell_line("fit", *common, *as_flags(space.values(winner.params)))
        print(f"\nTo train the best settings: {PROGRAM} {line}")


def rehearse(space: Space, common: list[str]) -> Path:
    """Build, without training, runs that cover every value, so a bad one is refused now. Returns their root."""
    moving = re.search(r"--weights[ =](best|last)( |$)", " ".join(common))
    require(not moving, "In a sweep, give --weights a run folder or a file: each trial becomes the newest run.")
    for values in space.extremes():
        with process.borrowed(), contextlib.redirect_stdout(io.StringIO()):
            plan = planning.for_fit([*common, *as_flags(values)])
            require(not plan.run and not plan.saved, "A sweep can't take --ckpt_path. Try --weights.")
            trainer, splits = build_trainer(plan.trainer_arguments()), load_data(plan).splits
        space.learn_types(plan.config)
        require(trainer.world_size == 1, "A sweep runs each trial on one device.")
        require(not plan.config.trainer.fast_dev_run, "A sweep can't take --trainer.fast_dev_run, which keeps no run.")
        ranked = ("val" in splits and trainer.limit_val_batches) or list(values) == ["seed_everything"]
        require(ranked, "Trials are ranked on validation, and these have none. Add --data.val_fraction 0.1.")
    return plan.root


def open_folder(root: Path, name: str | None) -> Path:
    if name and (path := named(root, name).path).is_dir():
        is_sweep = (path / STORAGE).exists() or not any(path.glob("[!.]*"))
        require(is_sweep, f"{path} exists and is not a sweep. Choose another --name.")
        return path
    return claim(root, name, prefix="sweep").path


def open_study(folder: Path, definition: dict[str, Any]) -> Any:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = f"sqlite:///{(folder / STORAGE).as_posix()}"
    study = optuna.create_study(study_name="sweep", storage=storage, direction="maximize", load_if_exists=True)
    before = study.user_attrs.get("definition", definition)
    require(before == definition, f"{folder} was started with {before}, not {definition}. Choose another --name.")
    study.set_user_attr("definition", definition)
    return study


def train(args: list[str], name: str) -> dict[str, Any]:
    """Start or resume one trial, and return its summary."""
    try:
        run = fit(name=name, ckpt_path="last", flags=args)
    except Diverged as error:
        print(error)
        return {"status": "diverged"}
    return run.summary()


def pick_winner(trials: list[Any]) -> Any:
    finished = [trial for trial in trials if trial.user_attrs["status"] == "finished"]
    if not finished:
        raise Diverged("Every trial diverged. Try lower learning rates.")
    return max(finished, key=lambda trial: (trial.value, -(trial.user_attrs["val_loss"] or 0)))
