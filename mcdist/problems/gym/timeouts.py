"""Stops an episode whose calls of reset() and step() take longer than `episode_timeout` in all."""

from __future__ import annotations

import contextlib
import ctypes
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gymnasium import Env

LOOKS = 10  # at the clock, within one timeout


class Overdue(BaseException):
    """Raised within the env's own code, which must not take it for an error that it can handle."""


class Watchdog:
    """Interrupts the thread that plays, once `deadline` has passed."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.deadline = math.inf

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """An episode that is overdue within this raises TimeoutError, from the line that it had come to."""
        is_over = threading.Event()
        with self._interrupter() as interrupt:
            watcher = threading.Thread(target=self._watch, args=(is_over, interrupt), daemon=True)
            watcher.start()
            try:
                yield
            except Overdue as overdue:
                error = TimeoutError(f"An episode took more than episode_timeout={self.seconds:g} seconds.")
                error.__notes__ = getattr(overdue, "__notes__", [])
                raise error.with_traceback(overdue.__traceback__) from None
            finally:
                self.deadline = math.inf
                is_over.set()
                watcher.join()

    def _watch(self, is_over: threading.Event, interrupt: Callable[[], object]) -> None:
        while not is_over.wait(self.seconds / LOOKS):
            if time.monotonic() > self.deadline:
                interrupt()
                return

    @contextlib.contextmanager
    def _interrupter(self) -> Iterator[Callable[[], object]]:
        """A signal also ends a sleep or a wait, but only the main thread gets one."""
        player = threading.get_ident()
        if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "pthread_kill"):
            yield lambda: ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(player), ctypes.py_object(Overdue))
            return
        previous = signal.signal(signal.SIGALRM, self._on_signal)
        try:
            yield lambda: signal.pthread_kill(player, signal.SIGALRM)
        finally:
            signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)

    def _on_signal(self, *_: object) -> None:
        if time.monotonic() > self.deadline:
            raise Overdue


class TimedEnv:
    """An env that counts each episode's time. Episodes side by side thus do not count each other's."""

    def __init__(self, env: Env, watchdog: Watchdog) -> None:
        self.env, self.watchdog = env, watchdog
        self.left = watchdog.seconds

    def reset(self, seed: int) -> object:
        self.left = self.watchdog.seconds
        return self._timed(lambda: self.env.reset(seed=seed))

    def step(self, action: object) -> object:
        return self._timed(lambda: self.env.step(action))

    def get_wrapper_attr(self, name: str) -> object:
        return self.env.get_wrapper_attr(name)

    def _timed(self, call: Callable[[], object]) -> object:
        deadline = self.watchdog.deadline = time.monotonic() + self.left
        try:
            outcome = call()
        finally:
            self.watchdog.deadline = math.inf
        self.left = deadline - time.monotonic()
        if self.left < 0:
            raise Overdue
        return outcome
