"""The run folder: its files, how one is claimed and locked, and what a REF means. It doesn't import torch."""

import csv
import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

import yaml
from filelock import FileLock, Timeout

from ..errors import PROGRAM, InputError, require
from .files import write_text

Settings = dict[str, Any]  # plain values, by a dotted name such as "model.lr"
Results = dict[str, Any]  # summary.json
RUNS = Path("lightning_logs")
RUN_FILES = {"summary.json", "config.yaml"}  # a folder with both is a run, wherever it has been moved
OWN_FOLDERS = ("checkpoints", "report", "report-train", "report-val", "report-test", "train", "val")  # in a run


@dataclass(frozen=True)
class Run:
    path: Path
    SUMMARY: ClassVar[str] = "summary.json"

    def __fspath__(self) -> str:
        """A run can stand wherever its folder can, as in `load(run)`."""
        return str(self.path)

    @property
    def config(self) -> Path:
        """A folder is a run once it has this file."""
        return self.path / "config.yaml"

    def checkpoint(self, which: str) -> Path:
        return self.path / "checkpoints" / f"{which}.ckpt"

    @classmethod
    def holding(cls, checkpoint: Path) -> "Run | None":
        run = cls(checkpoint.parent.parent if checkpoint.parent.name else checkpoint.resolve().parents[1])
        return run if checkpoint.resolve().parent.name == "checkpoints" and run.config.exists() else None

    def settings(self) -> Settings:
        """config.yaml for display, by dotted name. The C loader is what lets `compare` read hundreds."""
        settings = yaml.load(self.config.read_bytes(), yaml.CSafeLoader)
        require(isinstance(settings, dict), f"{self.config} holds no settings.")
        return flatten(settings)

    def write_settings(self, settings: Settings, remarks: list[str]) -> None:
        nested: Settings = {}
        for key, value in settings.items():
            group, _, name = key.rpartition(".")
            (nested.setdefault(group, {}) if group else nested)[name] = value
        write_text(
            self.config, "".join(f"# {remark}\n" for remark in remarks) + yaml.safe_dump(nested, sort_keys=False)
        )

    def remarks(self) -> list[str]:
        """The comments in config.yaml."""
        return re.findall(r"^# (.*)", self.config.read_text(encoding="utf-8-sig"), re.MULTILINE)

    def history(self) -> list[dict[str, float]]:
        """metrics.csv: a row for each epoch."""
        path = self.path / "metrics.csv"
        rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else [])
        return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]

    def summary(self) -> Results:
        path = self.path / self.SUMMARY
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error}") from error

    def write_summary(self, summary: Results) -> None:
        write_text(self.path / self.SUMMARY, json.dumps(summary, indent=2) + "\n")

    def mark_as_newest(self) -> None:
        """Write the time into a file, because copying and cloning change the files' own times."""
        write_text(self.path / "started.txt", f"{datetime.now(UTC).isoformat()}\n")

    def started(self) -> float:
        """When it was last started, resumed, or chosen as a sweep's winner."""
        with suppress(OSError, ValueError):
            return datetime.fromisoformat((self.path / "started.txt").read_text().strip()).timestamp()
        # Format 1 has no such file, but TensorBoard's files have the time in their names.
        times = [path.name.split(".")[3] for path in self.path.glob("events.out.tfevents.*.*")]
        return max(map(float, filter(str.isdecimal, times)), default=self.config.stat().st_mtime)

    def status(self) -> str:
        status = self.summary().get("status", "running")
        if status == "running":  # a killed process can't say that it stopped, but its lock is free
            with suppress(InputError, OSError), exclusive(self.path, wait=0):
                return "killed"
        return status


class CrossValidation(Run):
    """The folder of a cross-validation's runs, read as one run with its folds' settings and their pooled results."""

    SUMMARY, FINAL = "crossval.json", "final"

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        return (folder / cls.SUMMARY).exists()

    @property
    def config(self) -> Path:
        return self.path / "fold_1" / "config.yaml"

    def settings(self) -> Settings:
        return super().settings() | dict.fromkeys(["data.fold", "trainer.limit_test_batches"])


@contextmanager
def exclusive(folder: Path, wait: float = 1) -> Iterator[None]:
    """The system frees this lock when its process dies. The short wait outlasts a look by `compare`."""
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=wait)
    except Timeout:
        raise InputError(f"{folder} is in use by another process.") from None
    try:
        yield
    finally:
        lock.release()


def named(root: Path, name: str) -> Run:
    parts = re.split(r"[/\\]", name)
    require(
        all(part and not part.startswith(".") and not set(part) & set(':?*"<>|%') for part in parts),
        f'--name {name!r} must be a plain folder name: not hidden, and with none of : ? * " < > | %',
    )
    return Run(root.joinpath(*parts))


def claim(root: Path, name: str | None, prefix: str = "version") -> Run:
    """A folder that didn't exist. Of two processes, mkdir lets only one have it."""
    for folder in (root, *root.parents):
        require(folder.is_dir() or not os.path.lexists(folder), f"{folder} is a file or a broken link, not a folder.")
    if name is not None:
        run = named(root, name)
        for folder in (run.path, *run.path.parents):
            is_taken = folder.name in OWN_FOLDERS and Run(folder.parent).config.exists() and root in folder.parents
            require(not is_taken, f"{folder} belongs to the run {folder.parent}. Choose another --name.")
        try:
            run.path.mkdir(parents=True)
        except FileExistsError:
            raise InputError(
                f"{run.path} already exists. Add --ckpt_path last to resume it, or choose another --name."
            ) from None
        return run
    root.mkdir(parents=True, exist_ok=True)
    taken = [path.name.removeprefix(f"{prefix}_") for path in root.glob(f"{prefix}_*")]
    numbers = itertools.count(max((int(number) for number in taken if number.isdecimal()), default=-1) + 1)
    while True:
        run = Run(root / f"{prefix}_{next(numbers)}")
        with suppress(FileExistsError):
            run.path.mkdir()
            return run


def all_runs(root: Path) -> list[Run]:
    """A sweep or a cross-validation keeps its runs one level down."""
    return [Run(config.parent) for config in sorted(root.glob("**/config.yaml"))]


def resolve(word: str, root: Path = RUNS) -> Path:
    """A path, or a name under `root`. A run is often named after its data, and then the word is both."""
    path = Path(word).expanduser()
    is_name = (root / path).exists() and not Run(path).config.exists() and path.parts and ".." not in path.parts
    return root / path if is_name else path


def newest(root: Path, include_debug: bool) -> Run:
    """Unless `include_debug`, a debug run or one with no checkpoint is taken only if there is no other."""
    runs = sorted(all_runs(root), key=Run.started, reverse=True)
    require(runs, f"There is no run in {root} yet. Start one with: {PROGRAM} fit")
    with_weights = (
        [] if include_debug else [run for run in runs if any(run.checkpoint(n).exists() for n in ("best", "last"))]
    )
    real = (run for run in with_weights if not run.settings().get("trainer.overfit_batches"))
    return next(real, [*with_weights, *runs][0])


def find_run(ref: str, name: str | None = None, root: Path = RUNS, include_debug: bool = False) -> Run:
    """A run folder or its name; for "last" and "best", the named run or else the newest."""
    if ref not in ("last", "best"):
        run = Run(resolve(ref, root))
        require(run.path.exists(), f"There is no checkpoint or run at {ref}.")
    else:
        run = newest(root, include_debug) if name is None else named(root, name)
    run = Run(run.path / CrossValidation.FINAL) if CrossValidation.is_at(run.path) else run
    require(run.config.exists(), f"{run.path} is not a run: it has no config.yaml.")
    return run


def find_checkpoint(ref: str, name: str | None = None, root: Path = RUNS) -> Path:
    """The file that a REF means. A run folder means its best checkpoint."""
    if ref not in ("last", "best") and Path(ref).expanduser().is_file():
        return Path(ref).expanduser()
    run = find_run(ref, name, root)
    path = run.checkpoint("last" if ref == "last" else "best")
    if not path.exists():  # stopped in its first epoch
        path = run.checkpoint("last")
    require(path.exists(), f"{run.path} has no checkpoint yet.")
    return path


def flatten(settings: Settings) -> Settings:
    flat: Settings = {}
    for group, value in settings.items():
        flat |= {f"{group}.{key}": value[key] for key in value} if isinstance(value, dict) else {group: value}
    return flat
