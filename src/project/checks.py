"""Checks that stand beside an argument, as in `lr: Annotated[float, ABOVE_ZERO]`.

A constructor applies them to its own arguments, and the command applies them before it loads any data.
"""

import math
from collections.abc import Callable, Collection, MutableMapping
from os import PathLike, fspath
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from .errors import require, require_known

Check = Callable[[str, Any], None]  # of an option's name and its value, which is not None


def must_be(description: str, holds: Callable[[Any], object]) -> Check:
    return lambda option, value: require(holds(value), f"{option} must be {description}, not {value}.")


def between(low: float, high: float) -> Check:
    return must_be(f"from {low} to {high}", lambda value: low <= value <= high)


def one_of(known: Collection[str]) -> Check:
    return lambda option, value: require_known(option.partition(".")[2], value, known)


ABOVE_ZERO = must_be("above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = must_be("0 or more", lambda value: 0 <= value < math.inf)
BELOW_ONE = must_be("from 0 to below 1", lambda value: 0 <= value < 1)
SHARE = must_be("above 0 and at most 1", lambda share: 0 < share <= 1)
SHARES = must_be("shares above 0 and at most 1", lambda shares: all(0 < share <= 1 for share in shares))


def check_arguments(owner: type, group: str, arguments: MutableMapping[str, Any]) -> None:
    """Check the arguments of a class, and turn them into the plain values that a checkpoint can hold."""
    for name, hint in get_type_hints(owner.__init__, include_extras=True).items():  # type: ignore[misc]
        if name in arguments:
            kind, *checks = get_args(hint) if get_origin(hint) is Annotated else [hint]
            option, value = f"--{group}.{name}", _plain(arguments[name])
            require(_is_a(kind, value), f"{option} takes {getattr(kind, '__name__', kind)}, not {value!r}.")
            for check in checks if value is not None else ():
                check(option, value)
            arguments[name] = value


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return fspath(value) if isinstance(value, PathLike) else value


def _is_a(kind: Any, value: Any) -> bool:
    if get_origin(kind) in (Union, UnionType):
        return any(_is_a(choice, value) for choice in get_args(kind))
    if get_origin(kind) is list:
        return isinstance(value, list) and all(_is_a(get_args(kind)[0], part) for part in value)
    if kind in (bool, int, float, str, type(None)):
        return isinstance(value, int | float if kind is float else kind)
    return True
