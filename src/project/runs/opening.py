"""Taking a run's folder, and putting it in the state that its last checkpoint describes."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ..logs.tensorboard import rewind
from ..storage import checkpoint
from ..storage.checkpoint import Checkpoint
from ..storage.run_folder import Run, Settings, claim, exclusive, named


@dataclass(frozen=True)
class Start:
    """Where a run starts, and with what."""

    root: Path
    name: str | None
    may_exist: bool  # whether a repeat of the command may find its folder already made
    run: Run | None  # the run whose folder a resume continues in
    saved: Checkpoint | None  # the checkpoint to resume from
    settings: Settings  # for config.yaml, by dotted name
    remarks: list[str]


def open_run(start: Start, lock: ExitStack) -> tuple[Run, Checkpoint | None]:
    """The run, locked until `lock` closes, and the checkpoint in it to resume from."""
    run = start.run or new_folder(start)
    lock.enter_context(exclusive(run.path))
    if start.saved and start.run is None:  # a new run that goes on from another's checkpoint
        contents = start.saved.contents
        is_best = (contents["resume"]["best"] or {}).get("step") == contents["global_step"]
        for which in ["best", "last"] if is_best else ["last"]:
            checkpoint.write(contents, run.checkpoint(which))
    run.mark_as_newest()
    run.write_settings(start.settings, start.remarks)
    # Read again under the lock: the process before us may have saved since we looked.
    saved = checkpoint.read(run.checkpoint("last")) if run.checkpoint("last").exists() else None
    rewind(run.path, saved.contents["journal"]["event_sizes"] if saved else {})
    return run, saved


def new_folder(start: Start) -> Run:
    if start.name and start.may_exist:
        # A job killed between making its folder and writing config.yaml may take that folder again.
        run = named(start.root, start.name)
        if run.path.is_dir() and not any(path.name != "started.txt" for path in run.path.glob("[!.]*")):
            return run
    return claim(start.root, start.name)
