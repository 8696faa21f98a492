"""The settings of a resumed run: its own, and the few changes that leave its result alone."""

from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from .. import checkpoint, nets
from ..checkpoint import Saved
from ..data.sources import SOURCES
from ..errors import require
from ..runs.directory import Run, find_checkpoint, find_run, flatten, named
from .changes import SETTLED_AT_START, WHERE_AND_HOW
from .parser import Options

START_ANEW = "To start a new run instead, leave out --ckpt_path (--weights REF starts one from these weights)."


def find(ref: str, name: str | None, root: Path) -> tuple[Run | None, Saved | None, bool]:
    """(the run if there is one, its checkpoint unless it stopped before any save, whether to go on in its folder)."""
    if ref == "best" or (ref != "last" and Path(ref).expanduser().is_file()):
        path = find_checkpoint(ref, name, root)
        run = Run.holding(path)
    else:
        run = find_run(ref, name, root, any_kind=True)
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


def settings(options: Options, origin: Run | None, saved: Saved | None) -> tuple[Namespace, list[str]]:
    """(the settings to go on with, a remark on each option that the code has gained since)."""
    config = options.parse([origin.config] if origin else [], [])
    config.name = None if options.config.ckpt_path == "best" else options.config.name
    written = origin.settings().keys() if origin else set()
    in_file = {key: value for key, value in options.as_dict(config).items() if key in written}
    wanted = {key: value for key, value in options.as_dict(options.config).items() if key in options.given}
    if options.steps_outrank_epochs():
        wanted.pop("trainer.max_epochs", None)
    if (size := wanted.get("data.image_size")) and nets.find(config.model.net).nearest(size) == config.data.image_size:
        del wanted["data.image_size"]  # it was rounded at the start
    stored = stored_settings(saved) if saved else {}
    # config.yaml may have been edited, and the checkpoint knows what was really trained.
    refuse_changes(options, stored, in_file | wanted)
    refuse_changes(options, in_file, wanted)
    left_open = [key for key in stored if key not in in_file or in_file[key] == "auto"]
    take(config, {key: stored[key] for key in left_open})

    ours = [key for key, _ in config.items() if key.startswith(("model.", "data."))]
    new = [key for key in ours if saved and key not in stored and key != "data.root"]
    accepted = {
        *WHERE_AND_HOW,
        *new,
        "trainer.max_epochs",
        "trainer.max_steps",
        "trainer.max_time",
        "data.source",
        "data.exclude",
    }
    if origin is None and saved:
        print(f"{saved.path} is outside its run folder, so the Trainer has only its defaults and your options.")
        accepted |= {key for key in wanted if key.startswith("trainer.")}
    take(config, {key: options.config[key] for key in wanted if key in accepted})
    if options.steps_outrank_epochs() and config.trainer.max_steps != in_file.get("trainer.max_steps"):
        config.trainer.max_epochs = -1
    forget_moved_images(options, config)
    if "data.root" not in wanted and not Path(config.data.root).exists():  # it ran on another machine
        config.data.root = options.config.data.root

    step = saved.contents["global_step"] if saved else 0
    remarks = [f"--{key} is new since this run began. From step {step} on, it is {config[key]!r}." for key in new]
    for remark in remarks:
        print(remark)
    return config, list(dict.fromkeys([*(origin.remarks() if origin else []), *remarks]))


def forget_moved_images(options: Options, config: Namespace) -> None:
    """A stored --data.images that is gone has moved with its table."""
    if "data.images" not in options.given and not Path(config.data.images or "").exists():
        config.data.images = None


def stored_settings(saved: Saved) -> dict[str, Any]:
    return flatten({"seed_everything": saved.contents["seed"], "model": saved.model, "data": saved.data})


def refuse_changes(options: Options, before: dict[str, Any], wanted: dict[str, Any]) -> None:
    changes = [
        f"\n  --{key}: the run has {before[key]}, not {value}"
        for key, value in wanted.items()
        if key in before and value != before[key] and not may_change(options, key, before[key], value)
    ]
    require(not changes, f"A resumed run keeps its settings.{''.join(changes)}\n{START_ANEW}")


def may_change(options: Options, key: str, old: Any, new: Any) -> bool:
    if key in ("trainer.max_epochs", "trainer.max_steps"):
        return bool(old and new and 0 < old < new)
    if key == "trainer.max_time":  # it only pauses a run
        return True
    if key == "data.source":  # a folder may move
        return old not in SOURCES and new not in SOURCES
    if key in ("weights", "data.exclude"):  # only the first start reads the one, and the other may move
        return bool(old and new)
    if key == "model.net":  # a recipe's net gave way to that of --weights
        return bool(options.given.get("weights")) and not options.has_flag("model.net")
    if key == "data.batch_size":  # it was settled at the start
        return new == "auto"
    return key in WHERE_AND_HOW or (key in SETTLED_AT_START and new is None)


def take(config: Namespace, values: dict[str, Any]) -> None:
    """Values from a checkpoint go around the parser, which would import any class that they named."""
    for key, value in values.items():
        require(key in config, f"The checkpoint has the setting {key}, which this code doesn't know.")
        config[key] = value
