"""How far a run has come: a bar in a terminal or a notebook, and a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

LINE_SECONDS, BAR_SECONDS = 5.0, 0.2  # between two lines, and between two updates of a bar
QUIET_SECONDS = 3.0  # for which a run shows nothing, unless it was asked to
STYLE: dict[str, Any] = {"unit": " episodes", "unit_scale": True}


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook's cell."""
    return sys.stderr is not None and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


class Progress:
    """With `shown` None, it shows in a terminal or a notebook, once the run has lasted some seconds.

    A slow env takes long over one shard, so a thread looks at `reached`: the episodes played, merged or not.
    """

    def __init__(self, total: int, done: int, shown: bool | None, reached: Callable[[], int] = int) -> None:
        self.total, self.done, self.reached = total, done, reached
        self._initial, self._began = done, time.monotonic()
        self._is_over = threading.Event()
        self._thread: threading.Thread | None = None
        if shown or (shown is None and _is_watched()):
            quiet = BAR_SECONDS if shown else QUIET_SECONDS
            self._thread = threading.Thread(target=self._show, args=(quiet,), daemon=True)
            self._thread.start()

    def add(self, episodes: int) -> None:
        self.done += episodes

    def _count(self) -> int:
        reached = self.reached()
        return max(self.done, reached) if reached <= self.total else self.done

    def _show(self, quiet: float) -> None:
        if self._is_over.wait(quiet):
            return
        if _is_watched():
            self._show_bar()
        else:
            self._show_lines()

    def _show_bar(self) -> None:
        from tqdm import tqdm

        with tqdm(total=self.total, initial=self._count(), leave=False, miniters=0, **STYLE) as bar:
            while not self._is_over.wait(BAR_SECONDS):
                bar.update(max(self._count() - bar.n, 0))

    def _show_lines(self) -> None:
        from tqdm import tqdm

        while self._count() == self._initial:
            if self._is_over.wait(BAR_SECONDS):
                return
        while self._count() < self.total:
            elapsed = time.monotonic() - self._began
            line = tqdm.format_meter(self._count(), self.total, elapsed, ncols=0, initial=self._initial, **STYLE)
            print(line, file=sys.stderr)
            if self._is_over.wait(LINE_SECONDS):
                return

    def close(self) -> None:
        self._is_over.set()
        if self._thread:
            self._thread.join()
