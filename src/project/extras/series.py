"""Ordinary runs in one folder, which go on after a stop: a sweep's trials, or a cross-validation's folds."""

import argparse
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import lightning as L

from ..config import plan as planning
from ..config import recipes
from ..data.datamodule import ImageData
from ..errors import PROGRAM, require, shell_line
from ..logs import console
from ..runs import process
from ..runs.trainer import build_trainer
from ..storage.run_folder import Run, claim, exclusive, named
from ..train import load_data

NO_TEST = ["--trainer.limit_test_batches", "0"]


def new_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    epilog = "Any option of fit may follow, and applies to every run."
    parser = argparse.ArgumentParser(f"{PROGRAM} {command}", description=description, epilog=epilog, allow_abbrev=False)
    parser.add_argument("--name", help="its folder in lightning_logs/; repeat it to go on after a stop")
    return parser


def dry_run(what: str, flags: list[str]) -> tuple[planning.Plan, L.Trainer, ImageData]:
    """Set up a run without training it, so that a bad option is refused before there is a folder."""
    moving = re.search(r"--weights[ =](best|last)( |$)", " ".join(flags))
    require(not moving, f"In a {what}, give --weights a run folder or a file: each of its runs becomes the newest.")
    with process.guarded(), redirect_stdout(io.StringIO()):
        plan = planning.for_fit(flags)
        require(
            not plan.config.ckpt_path, f"A {what} can't take --ckpt_path. Repeat --name to go on, or try --weights."
        )
        require(not plan.config.trainer.fast_dev_run, f"A {what} can't take --trainer.fast_dev_run: it keeps no run.")
        trainer, data = build_trainer(plan.trainer_arguments()), load_data(plan)
    require(trainer.world_size == 1, f"A {what} trains each of its runs on one device.")
    return plan, trainer, data


@dataclass
class Series:
    folder: Path
    name: str
    common: list[str]  # options of fit

    @classmethod
    def open(cls, command: str, root: Path, name: str | None, own_file: str, common: list[str]) -> "Series":
        """A new folder, or the named one if it has the command's `own_file`."""
        if name and (folder := named(root, name).path).is_dir():
            is_ours = (folder / own_file).exists() or not any(folder.glob("[!.]*"))
            require(is_ours, f"{folder} exists and is not a {command}. Choose another --name.")
        else:
            folder = claim(root, name, prefix=command).path
        return cls(folder, folder.relative_to(root).as_posix(), common)

    @contextmanager
    def running(self, command: str, *arguments: object) -> Iterator[None]:
        try:
            with exclusive(self.folder):
                yield
        except SystemExit, KeyboardInterrupt:
            line = shell_line(command, *arguments, "--name", self.name, *self.common)
            console.say(f"To go on with the {command}: {PROGRAM} {line}")
            raise

    def run(self, name: str) -> Run:
        return Run(self.folder / name)

    def flags(self, name: str, own: Sequence[str]) -> list[str]:
        """They start one of the runs, or resume it. Then it has its own settings, whatever has become of the recipe."""
        common = recipes.split(self.common)[1] if self.run(name).config.exists() else self.common
        return [*common, *own, "--name", f"{self.name}/{name}", "--ckpt_path", "last"]
