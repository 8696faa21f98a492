"""From Python values to the flags that mean the same, so that `fit()` and the command share one parser."""

import json
from collections.abc import Mapping
from datetime import timedelta
from os import PathLike, fspath
from typing import Any

import numpy as np

from ..errors import InputError


def as_flags(values: Mapping[str, Any]) -> list[str]:
    """`values` is by dotted name."""
    return [word for key, value in values.items() for word in (f"--{key}", _as_text(key, value))]


def split_objects(trainer: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """(the Trainer's arguments that a config file can hold, those that are live objects such as callbacks)."""
    objects = {name: value for name, value in trainer.items() if _is_live(value)}
    return {name: value for name, value in trainer.items() if name not in objects}, objects


def _is_live(value: Any) -> bool:
    try:
        json.dumps(value, default=_plain)
    except TypeError:
        return True
    return False


def _as_text(key: str, value: Any) -> str:
    if _is_live(value):
        raise InputError(f"--{key} takes a plain value, not {value!r}.")
    return fspath(value) if isinstance(value, str | PathLike) else json.dumps(value, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, timedelta):
        return {"seconds": int(value.total_seconds())}
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else fspath(value)
