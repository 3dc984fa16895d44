"""Lets long work on a thread learn that it is no longer wanted. Only the main thread hears Ctrl-C by itself."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class Cancelled(Exception):
    """The shard is no longer wanted."""


@contextlib.contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    token = _cancelled.set(event)
    try:
        yield
    finally:
        _cancelled.reset(token)


def check_cancelled() -> None:
    event = _cancelled.get()
    if event is not None and event.is_set():
        raise Cancelled
