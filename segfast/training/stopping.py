"""SIGTERM and Ctrl-C, held back until the run can stop without losing a step."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM)
ECHO_SECONDS = 1.0  # a launcher passes on a signal that its whole process group has had already


class Stopped(KeyboardInterrupt):
    """The run has saved its last step. The argument is the signal's number."""


class StopRequests:
    def __init__(self) -> None:
        self.pending: Stopped | None = None
        self._since = 0.0
        self._at_once = False

    @contextmanager
    def honoured_at_once(self) -> Iterator[None]:
        """For long work that leaves the training state alone."""
        self._at_once = True
        try:
            if self.pending:
                raise self.pending
            yield
        finally:
            self._at_once = False

    def receive(self, number: int, frame: FrameType | None) -> None:
        if self.pending is None:
            self.pending, self._since = Stopped(number), time.monotonic()
            if self._at_once:
                raise self.pending
        elif number == signal.SIGINT and time.monotonic() - self._since > ECHO_SECONDS:
            raise KeyboardInterrupt


@contextmanager
def stop_requests() -> Iterator[StopRequests]:
    requests = StopRequests()
    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            for number in SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    handlers.callback(signal.signal, number, signal.signal(number, requests.receive))
        yield requests
