"""Ctrl-C, SIGTERM, and a closed terminal."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..errors import Stopped

NUMBERS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def handling(handler: Callable[[int], object]) -> Iterator[None]:
    previous = {}
    if threading.current_thread() is threading.main_thread():  # signals reach no other
        for number in NUMBERS:
            under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                previous[number] = signal.signal(number, lambda number, frame: handler(number))
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


def stop_now(number: int) -> None:
    raise Stopped(number)


class StopRequest:
    """A handler that only takes note, so that training can stop where a save is exact."""

    number = 0

    def __call__(self, number: int) -> None:
        if self.number and number == signal.SIGINT:
            stop_now(number)  # every file is safe against that
        if not self.number:
            with suppress(OSError):  # the terminal may have gone; and `print` can't be re-entered from a handler
                os.write(2, b"\nStopping at the next safe step. Ctrl-C quits at once.\n")
        self.number = number
