"""The failures that a user can mend. They are shown as one message, with no traceback."""

import importlib
import os
import shlex
import subprocess
from collections.abc import Collection, Sequence
from types import ModuleType

PROGRAM = f"python -m {__package__}"


class InputError(ValueError):
    """A bad option or file: exit status 2."""


class NotFound(InputError):
    """A source lacks the table, the column or the files that were looked for."""


class Diverged(RuntimeError):
    """The loss or the weights are no longer finite: exit status 1."""


class Stopped(BaseException):
    """A signal ended the command. Lightning would turn a KeyboardInterrupt into an exit."""

    def __init__(self, number: int) -> None:
        self.number = number


def require(holds: object, message: str) -> None:
    if not holds:
        raise InputError(message)


def require_known(what: str, name: str, known: Collection[str]) -> None:
    require(name in known, f"Unknown {what} {name!r}. Choose from: {', '.join(known)}.")


def install_hint(extra: str) -> str:
    return f'in the project\'s folder, run: pip install -e ".[{extra}]"'


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"This needs {error.name}. To get it, {install_hint(extra)}") from error


def shell_line(*words: object) -> str:
    """Words that are safe to paste into this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([str(word) for word in words])


def some(things: Sequence[object], limit: int = 5) -> str:
    """The first few things for a message, as in "a, b and 3 more"."""
    rest = f" and {len(things) - limit:,} more" if len(things) > limit else ""
    return ", ".join(map(str, things[:limit])) + rest


def lines(things: Sequence[object], limit: int = 100) -> str:
    """The first things for a message, each on an indented line."""
    rest = [f"and {len(things) - limit:,} more"] if len(things) > limit else []
    return "".join(f"\n  {thing}" for thing in [*things[:limit], *rest])
