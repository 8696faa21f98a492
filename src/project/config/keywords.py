"""From Python values to the flags that mean the same, so that `fit()` and the command share one parser."""

import json
from collections.abc import Mapping
from datetime import timedelta
from os import PathLike, fspath

import numpy as np

from ..errors import InputError


def as_flags(values: Mapping[str, object]) -> list[str]:
    """The keys of `values` are dotted names, such as "model.lr"."""
    return [word for key, value in values.items() for word in (f"--{key}", _as_text(key, value))]


def split_objects(trainer: Mapping[str, object]) -> tuple[dict[str, object], dict[str, object]]:
    """(the Trainer's arguments that a config file can hold, those that are live objects such as callbacks)."""
    objects = {name: value for name, value in trainer.items() if _is_live(value)}
    return {name: value for name, value in trainer.items() if name not in objects}, objects


def _is_live(value: object) -> bool:
    try:
        json.dumps(value, default=_plain)
    except TypeError:
        return True
    return False


def _as_text(key: str, value: object) -> str:
    if _is_live(value):
        raise InputError(f"--{key} takes a plain value, not {value!r}.")
    return fspath(value) if isinstance(value, str | PathLike) else json.dumps(value, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return {"seconds": int(value.total_seconds())}
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else fspath(value)  # type: ignore[call-overload]
