"""What an exception in the Trainer means, and what it leaves behind."""

from contextlib import suppress

import lightning as L
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ..errors import PROGRAM, Diverged, InputError, Stopped, shell_line
from ..logs import console
from .summary import Summary

STATUS_AFTER: dict[type, str] = {Stopped: "interrupted", Diverged: "diverged"}


def as_users_mistake(error: BaseException, has_stepped: bool) -> InputError | None:
    """None unless an option is at fault."""
    message = str(error)
    if message.startswith("Expected more than 1 value per channel"):
        return InputError(
            "BatchNorm can't train on a batch of one image at this size. "
            "Use a --data.batch_size of at least 2 for each device, or a larger --data.image_size."
        )
    unknown_monitor = message.startswith("Early stopping conditioned on metric")
    if (
        unknown_monitor
        or isinstance(error, MisconfigurationException)
        or (isinstance(error, ValueError) and not has_stepped)
    ):
        return InputError(message)
    return None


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
