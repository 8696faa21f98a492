"""What training takes over from the whole process, and gives back."""

import io
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout

import torch
from lightning.pytorch.utilities import rank_zero_only

from ..errors import Stopped
from ..logs import console
from .signals import handling, stop_now

_ONE_AT_A_TIME = threading.RLock()  # runs in two threads would draw from each other's random numbers


def rank() -> int:
    return rank_zero_only.rank  # type: ignore[attr-defined]


@contextmanager
def guarded() -> Iterator[None]:
    """Only rank 0 prints, a signal ends as it would in any Python code, and torch's settings are put back."""
    console.quieten()
    with _ONE_AT_A_TIME, redirect_stdout(io.StringIO()) if rank() else nullcontext():
        threads, deterministic = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        try:
            with handling(stop_now):
                yield
        except Stopped as stop:
            raise (KeyboardInterrupt() if stop.number == signal.SIGINT else SystemExit(128 + stop.number)) from None
        finally:
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            if torch.are_deterministic_algorithms_enabled() != deterministic:
                torch.use_deterministic_algorithms(deterministic)
