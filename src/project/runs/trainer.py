"""A stock Trainer, with the precision that suits the hardware and checkpoints that a kill can't damage."""

from collections.abc import Collection
from pathlib import Path

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ProgressBar
from lightning.pytorch.plugins.environments import ClusterEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ..checks import Options
from ..errors import InputError, require
from ..logs import console
from ..storage.checkpoint import SafeCheckpointIO
from ..storage.run_folder import RUNS, Run
from . import accelerators, hardware


def build_trainer(arguments: Options, absent: Collection[str] = ()) -> L.Trainer:
    """`absent` names the splits that the data lacks."""
    hardware.use_true_fp32()
    callbacks, logger = list(arguments["callbacks"]), arguments["logger"]
    if arguments["enable_progress_bar"] is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
        callbacks.append(console.Progress())
    for callback in callbacks:
        if isinstance(callback, ModelCheckpoint):
            protect_run_checkpoints(callback)
    accelerator, plugins = arguments["accelerator"], as_list(arguments["plugins"])
    if accelerator == "auto" and not accelerators.cuda_is_usable() and torch.cuda.device_count():
        accelerator = "cpu"
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins += accelerators.cluster_plugins(arguments["devices"], arguments["num_nodes"])
    ours: Options = {
        "accelerator": accelerator,
        "precision": str(arguments["precision"] or hardware.best_precision(accelerator)),
        "callbacks": callbacks,
        "plugins": [*plugins, SafeCheckpointIO()],
        # A run brings its own TensorBoard logger and its own saves, so Lightning needn't add any.
        "logger": False if isinstance(logger, bool | None) else logger,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
    }
    ours |= {f"limit_{split}_batches": 0 for split in absent}
    try:
        return L.Trainer(**(arguments | ours))
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise InputError(str(error)) from error


def protect_run_checkpoints(callback: ModelCheckpoint) -> None:
    in_our_folder = (
        callback.dirpath is None
        or Run.holding(Path(callback.dirpath, "any.ckpt"))
        or RUNS.name in Path(callback.dirpath).parts
    )
    require(
        not (in_our_folder and str(callback.filename).lower() in ("best", "last")),
        f"ModelCheckpoint's filename {callback.filename!r} would overwrite the run's own {callback.filename}.ckpt. "
        "Choose another filename, or a dirpath outside the run.",
    )
    if in_our_folder:
        callback.CHECKPOINT_NAME_LAST = "callback-last"


def as_list(value: object) -> list:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
