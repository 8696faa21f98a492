"""What an exception in the Trainer means, and what it leaves behind."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile

import lightning as L
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ..errors import PROGRAM, Diverged, InputError, Stopped, shell_line
from ..logs import console
from .summary import Summary

STATUS_AFTER: dict[type, str] = {Stopped: "interrupted", Diverged: "diverged"}


@contextmanager
def bad_options_as_input_errors() -> Iterator[None]:
    """What Lightning itself refuses is a bad option. An error in a step or a hook keeps its traceback."""
    try:
        yield
    except (ValueError, RuntimeError, MisconfigurationException) as error:
        message = str(error)
        if message.startswith("Expected more than 1 value per channel"):
            raise InputError(
                "BatchNorm can't train on a batch of one image at this size. "
                "Use a --data.batch_size of at least 2 for each device, or a larger --data.image_size."
            ) from error
        is_refusal = not isinstance(error, RuntimeError) or message.startswith("Early stopping conditioned on metric")
        if is_refusal and came_from_the_trainer(error):
            raise InputError(message) from error
        raise


def came_from_the_trainer(error: Exception) -> bool:
    """Whether only Lightning's own code ran between a call of the Trainer and the error."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    innermost = list(takewhile(lambda module: module.startswith("lightning."), reversed(modules)))
    return innermost[-1:] == [L.Trainer.__module__]


def record(summary: Summary, error: BaseException) -> None:
    with suppress(OSError):  # a full disk may be why we are here
        summary.write(STATUS_AFTER.get(type(error), "failed"))
    if isinstance(error, Stopped | OSError):
        console.say(f"Stopped. To resume: {PROGRAM} fit --ckpt_path {shell_line(summary.run.path)}")


def leave_quietly(trainer: L.Trainer, error: BaseException) -> None:
    """Lightning's own launcher kills rank 0, which may still be writing, if a child exits with an error."""
    launched = isinstance(getattr(trainer.strategy, "cluster_environment", None), LightningEnvironment)
    if launched and isinstance(error, Stopped | Diverged | InputError):
        raise SystemExit(0)
