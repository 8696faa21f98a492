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


class Diverged(RuntimeError):
    """The loss or the weights are no longer finite: exit status 1."""


class Stopped(BaseException):
    """A signal ended the command. Lightning would turn a KeyboardInterrupt into an exit."""

    def __init__(self, number: int) -> None:
        self.number = number


def require(holds: object, message: str) -> None:
    if not holds:
        raise InputError(message)


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    require(name in known, f"Unknown {kind} {name!r}. Choose from: {', '.join(known)}.")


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


def some(things: Sequence[object], most: int = 5) -> str:
    """The first few, for a message."""
    rest = f" and {len(things) - most:,} more" if len(things) > most else ""
    return ", ".join(map(str, things[:most])) + rest


def lines(things: Sequence[object], most: int = 100) -> str:
    """The same, with an indented line for each."""
    rest = [f"and {len(things) - most:,} more"] if len(things) > most else []
    return "".join(f"\n  {thing}" for thing in [*things[:most], *rest])
