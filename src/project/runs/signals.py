"""Ctrl-C and SIGTERM."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def handling(handler: Callable[[int], object]) -> Iterator[None]:
    previous = {
        number: signal.signal(number, lambda number, frame: handler(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


class StopRequest:
    """A handler that only takes note, so that training can stop where a save is exact."""

    number = 0

    def __call__(self, number: int) -> None:
        if self.number and number == signal.SIGINT:
            os._exit(128 + number)  # every file is safe against a kill
        if not self.number:  # `print` can't be re-entered from a handler
            os.write(2, b"\nStopping at the next safe step. Ctrl-C quits at once.\n")
        self.number = number
