"""Values out of range, refused before any data is downloaded or decoded."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import nets
from ..errors import require, require_known
from ..optim import SCHEDULES, USUAL_LR

RANGES: dict[str, Callable[[float], bool]] = {
    "above 0": lambda value: 0 < value < math.inf,
    "0 or more": lambda value: 0 <= value < math.inf,
    "from 0 to below 1": lambda value: 0 <= value < 1,
    "from 0 to 15": lambda value: 0 <= value <= 15,
    "from 16 to 2048": lambda value: 16 <= value <= 2048,
}


def check_options(config: Any) -> None:
    seed = config.seed_everything
    require(0 <= seed < 2**32, f"--seed_everything must be from 0 to 2**32 - 1, not {seed}.")
    check_data(config.data)
    check_trainer(config.trainer)
    if "model" in config:
        check_model(config.model)


def check_model(options: Any) -> None:
    nets.check_name(options.net)
    require_known("optimizer", options.optimizer, USUAL_LR)
    require_known("schedule", options.schedule, SCHEDULES)
    require_within("above 0", "model", options, "lr", "head_lr_factor", "temperature")
    require_within("0 or more", "model", options, "weight_decay", "low_res_epochs")
    require_within("from 0 to below 1", "model", options, "momentum", "warmup", "label_smoothing")


def check_data(options: Any) -> None:
    require_within("above 0", "data", options, "batch_size")
    require_within("0 or more", "data", options, "min_batches")
    require_within("from 0 to below 1", "data", options, "val_fraction")
    require_within("from 16 to 2048", "data", options, "image_size")
    require_within("from 0 to 15", "data", options, "shift")
    mean, std = options.mean, options.std
    require(mean is None or len(mean) == 3, "--data.mean takes three values.")
    require(std is None or (len(std) == 3 and min(std) > 0), "--data.std takes three values above 0.")
    require(not Path(options.root).is_file(), f"--data.root must be a folder, and {options.root} is a file.")


def check_trainer(options: Any) -> None:
    """Refuse what the Trainer accepts, and then fails on or trains nothing with."""
    counts = ("accumulate_grad_batches", "check_val_every_n_epoch", "limit_train_batches", "num_nodes")
    require_within("above 0", "trainer", options, *counts)
    require_within("0 or more", "trainer", options, "log_every_n_steps")
    require(0 not in (options.max_epochs, options.max_steps), "--trainer.max_epochs and max_steps can't be 0.")
    # The "true" half precisions would also make evaluation and the checkpoint's weights half.
    precisions = ("32-true", "bf16-mixed", "16-mixed", "32", "bf16", "16")
    require_known("--trainer.precision", str(options.precision or 32), precisions)
    spawns = any(word in str(options.strategy) for word in ("spawn", "fork", "notebook"))
    require(not spawns, f"--trainer.strategy {options.strategy} can't share a run's folder. Use ddp.")


def require_within(allowed: str, group: str, options: Any, *names: str) -> None:
    for name in names:
        value = options[name]
        require(value is None or RANGES[allowed](value), f"--{group}.{name} must be {allowed}, not {value}.")
