"""Checks that stand beside an argument, as in `lr: Annotated[float, ABOVE_ZERO]`.

A constructor applies them to its own arguments, and the command applies them before it loads any data.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from os import PathLike, fspath
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from .errors import require, require_known

Options = dict[str, Any]  # values by name, as in Lightning's hparams


@dataclass(frozen=True, repr=False)
class Check:
    description: str
    apply: Callable[[str, Any], object]  # to an option's name and its value, which is not None

    def __repr__(self) -> str:
        """The parser shows this in its errors."""
        return self.description


def must_be(description: str, holds: Callable[[Any], object]) -> Check:
    def apply(option: str, value: object) -> None:
        require(holds(value), f"{option} must be {description}, not {value}.")

    return Check(description, apply)


def between(low: float, high: float) -> Check:
    return must_be(f"from {low} to {high}", lambda value: low <= value <= high)


def one_of(known: Collection[str]) -> Check:
    return Check(" or ".join(known), lambda option, value: require_known(option.partition(".")[2], value, known))


ABOVE_ZERO = must_be("above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = must_be("0 or more", lambda value: 0 <= value < math.inf)
BELOW_ONE = must_be("from 0 to below 1", lambda value: 0 <= value < 1)
FRACTION = must_be("above 0 and at most 1", lambda value: 0 < value <= 1)
FRACTIONS = must_be("fractions above 0 and at most 1", lambda values: all(0 < value <= 1 for value in values))
RISING_PAIR = must_be("[black, white]", lambda pair: len(pair) == 2 and -math.inf < pair[0] < pair[1] < math.inf)


def check_arguments(owner: type, group: str, arguments: Options) -> None:
    """Check the arguments that a class and its bases declare in this package, and turn them into plain values."""
    hints: Options = {}
    for base in reversed(owner.__mro__):
        if base.__module__.startswith(f"{__package__}.") and "__init__" in vars(base):
            hints |= get_type_hints(vars(base)["__init__"], include_extras=True)
    for name, hint in hints.items():
        if name in arguments:
            expected, *checks = get_args(hint) if get_origin(hint) is Annotated else [hint]
            option, value = f"--{group}.{name}", as_plain(arguments[name])
            require(_is_a(expected, value), f"{option} takes {getattr(expected, '__name__', expected)}, not {value!r}.")
            for check in checks if value is not None else ():
                check.apply(option, value)
            arguments[name] = value


def make_storable(group: str, options: Options) -> None:
    """Refuse now what would keep a checkpoint from opening after training."""
    for name, value in options.items():
        if not is_plain(value):
            options[name] = as_plain(value)
        require(
            is_plain(options[name]),
            f"A checkpoint can't hold the {group} option {name}={value!r}: it takes numbers, strings, lists and "
            f'dictionaries. Pass such a value, or leave it out with self.save_hyperparameters(ignore="{name}").',
        )


def is_plain(value: object) -> bool:
    if type(value) in (list, tuple):
        return all(map(is_plain, value))  # type: ignore[call-overload]
    if type(value) is dict:
        return "class_path" not in value and is_plain(list(value.items()))  # the parser would import that path
    return type(value) in (str, int, float, bool, NoneType)


def as_plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [as_plain(part) for part in value]
    if isinstance(value, dict):
        return {as_plain(key): as_plain(part) for key, part in value.items()}
    return fspath(value) if isinstance(value, PathLike) else value


def _is_a(expected: object, value: object) -> bool:
    if get_origin(expected) in (Union, UnionType):
        return any(_is_a(choice, value) for choice in get_args(expected))
    if get_origin(expected) is list:
        return isinstance(value, list) and all(_is_a(get_args(expected)[0], part) for part in value)
    if isinstance(expected, type) and expected in (bool, int, float, str, NoneType):
        return isinstance(value, int | float if expected is float else expected)
    return True
