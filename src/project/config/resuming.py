"""The settings of a resumed run: its own, and the few changes that leave its result alone."""

from pathlib import Path

from jsonargparse import Namespace

from .. import nets
from ..data.sources import SOURCES
from ..errors import require
from ..storage import checkpoint
from ..storage.checkpoint import Checkpoint
from ..storage.run_folder import Run, Settings, find_checkpoint, find_run, flatten, named
from .changes import MAY_GROW_OR_MOVE, SETTLED_AT_START, WHERE_AND_HOW
from .parser import CommandLine

START_ANEW = "To start a new run instead, leave out --ckpt_path (--weights REF starts one from these weights)."


def find(ref: str, name: str | None, root: Path) -> tuple[Run | None, Checkpoint | None, bool]:
    """(the run if there is one, its checkpoint unless it stopped before any save, whether to go on in its folder)."""
    if ref == "best" or (ref != "last" and Path(ref).expanduser().is_file()):
        path = find_checkpoint(ref, name, root)
        run = Run.holding(path)
    else:
        run = find_run(ref, name, root, include_debug=True)
        path, summary = run.checkpoint("last"), run.summary()
        never_saved = summary.get("epochs", 0) <= 1 and summary.get("status") != "finished"
        require(
            path.exists() or never_saved, f"{path} is missing. Name another checkpoint to go on from, in a new folder."
        )
    saved = checkpoint.read(path) if path.exists() else None
    require(
        not saved or {"resume", "optimizer_states"} <= saved.contents.keys(),
        f"{path} holds only weights, or was saved by a Trainer of your own. Start from it with --weights.",
    )
    renamed = run and name and named(root, name).path.resolve() != run.path.resolve()
    return run, saved, bool(run) and path.name == "last.ckpt" and not renamed


def settings(line: CommandLine, origin: Run | None, saved: Checkpoint | None) -> tuple[Namespace, list[str]]:
    """(the settings to go on with, a remark on each option that the code has gained since)."""
    config = line.parse([origin.config] if origin else [], [])
    config.name = None if line.config.ckpt_path == "best" else line.config.name
    # There are three sources. config.yaml may have been edited, so the checkpoint says what was really trained.
    in_checkpoint = checkpoint_settings(saved) if saved else {}
    keys_in_file = origin.settings().keys() if origin else set()
    in_file = {key: value for key, value in line.as_dict(config).items() if key in keys_in_file}
    requested = requested_settings(line, config)
    refuse_changes(line, in_checkpoint, in_file | requested)
    refuse_changes(line, in_file, requested)

    left_open = [key for key in in_checkpoint if key not in in_file or in_file[key] == "auto"]
    assign(config, {key: in_checkpoint[key] for key in left_open})
    new_options = options_added_since(config, in_checkpoint) if saved else []
    accepted = {*WHERE_AND_HOW, *MAY_GROW_OR_MOVE, *new_options}
    if origin is None and saved:
        print(f"{saved.path} is outside its run folder, so the Trainer has only its defaults and your options.")
        accepted |= {key for key in requested if key.startswith("trainer.")}
    assign(config, {key: line.config[key] for key in requested if key in accepted})
    if line.steps_outrank_epochs() and config.trainer.max_steps != in_file.get("trainer.max_steps"):
        config.trainer.max_epochs = -1
    forget_moved_images(line, config)
    if "data.root" not in requested and not Path(config.data.root).exists():  # it ran on another machine
        config.data.root = line.config.data.root
    return config, remarks(origin, saved, {key: config[key] for key in new_options})


def checkpoint_settings(saved: Checkpoint) -> Settings:
    return flatten({"seed_everything": saved.contents["seed"], "model": saved.model, "data": saved.data})


def requested_settings(line: CommandLine, config: Namespace) -> Settings:
    """What this command asks for, without what only seems to differ from the run's `config`."""
    requested = {key: value for key, value in line.as_dict(line.config).items() if key in line.given}
    if line.steps_outrank_epochs():
        requested.pop("trainer.max_epochs", None)
    size = requested.get("data.image_size")
    if size and nets.find(config.model.net).nearest_size(size) == config.data.image_size:
        del requested["data.image_size"]  # it was rounded at the start
    return requested


def options_added_since(config: Namespace, in_checkpoint: Settings) -> list[str]:
    keys = [key for key, _ in config.items() if key.startswith(("model.", "data."))]
    return [key for key in keys if key not in in_checkpoint and key != "data.root"]


def remarks(origin: Run | None, saved: Checkpoint | None, new_options: Settings) -> list[str]:
    """Say which value each new option gets. Returns that for config.yaml, after its earlier remarks."""
    step = saved.contents["global_step"] if saved else 0
    new = [f"--{key} is new since this run began. From step {step} on, it is {v!r}." for key, v in new_options.items()]
    for remark in new:
        print(remark)
    return list(dict.fromkeys([*(origin.remarks() if origin else []), *new]))


def forget_moved_images(line: CommandLine, config: Namespace) -> None:
    """A stored --data.images that is gone has moved with its table."""
    if "data.images" not in line.given and not Path(config.data.images or "").exists():
        config.data.images = None


def refuse_changes(line: CommandLine, before: Settings, requested: Settings) -> None:
    changes = [
        f"\n  --{key}: the run has {before[key]}, not {value}"
        for key, value in requested.items()
        if key in before and value != before[key] and not may_change(line, key, before[key], value)
    ]
    require(not changes, f"A resumed run keeps its settings.{''.join(changes)}\n{START_ANEW}")


def may_change(line: CommandLine, key: str, old: object, new: object) -> bool:
    if key in ("trainer.max_epochs", "trainer.max_steps"):
        return isinstance(old, int) and isinstance(new, int) and 0 < old < new
    if key == "trainer.max_time":  # it only pauses a run
        return True
    if key == "data.source":  # a folder may move
        return old not in SOURCES and new not in SOURCES
    if key in ("weights", "data.exclude"):  # only the first start reads the one, and the other may move
        return bool(old and new)
    if key == "model.net":  # a recipe's net gave way to that of --weights
        return bool(line.given.get("weights")) and not line.has_flag("model.net")
    if key == "data.batch_size":  # it was settled at the start
        return new == "auto"
    return key in WHERE_AND_HOW or (key in SETTLED_AT_START and new is None)


def assign(config: Namespace, values: Settings) -> None:
    """Values from a checkpoint go around the parser, which would import any class that they named."""
    for key, value in values.items():
        require(key in config, f"The checkpoint has the setting {key}, which this code doesn't know.")
        config[key] = value
