"""How far a run has come: a bar in a terminal or a notebook, and a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

LINE_SECONDS, BAR_SECONDS = 5.0, 0.2  # between two lines, and between two updates of a bar
QUIET_SECONDS = 3.0  # for which a run shows nothing, unless it was asked to
STYLE: dict[str, Any] = {"unit": " episodes", "unit_scale": True}


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook's cell."""
    return sys.stderr is not None and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


@dataclass(frozen=True)
class _Span:
    """The positions that one bar covers: those of the whole run, or of one round."""

    label: str
    begin: int
    end: int
    done_before: int  # the position when it was first shown, from which its pace is measured
    began: float = field(default_factory=time.monotonic)


class Progress:
    """With `shown` None, it shows in a terminal or a notebook, once the run has lasted some seconds.

    A slow env takes long over one shard, so a thread looks at `reached`: the episodes played, merged or not.
    """

    def __init__(self, total: int, done: int, shown: bool | None, reached: Callable[[], int] = int) -> None:
        self.done, self.reached = done, reached
        self.cover(0, total)
        self._is_over = threading.Event()
        self._thread: threading.Thread | None = None
        if shown or (shown is None and _is_watched()):
            quiet = BAR_SECONDS if shown else QUIET_SECONDS
            self._thread = threading.Thread(target=self._show, args=(quiet,), daemon=True)
            self._thread.start()

    def cover(self, begin: int, end: int, label: str = "") -> None:
        """Show the way from `begin` to `end`. A run whose length is not known beforehand does so for each round."""
        self.span = _Span(label, begin, end, self.done)

    def add(self, episodes: int) -> None:
        self.done += episodes

    def _count(self, span: _Span) -> int:
        """How many of the span's episodes have been played."""
        reached = self.reached()
        position = max(self.done, reached) if reached <= span.end else self.done
        return min(position, span.end) - span.begin

    def _show(self, quiet: float) -> None:
        if self._is_over.wait(quiet):
            return
        if _is_watched():
            while not self._is_over.is_set():
                self._show_bar(self.span)
        else:
            self._show_lines()

    def _show_bar(self, span: _Span) -> None:
        from tqdm import tqdm

        total = span.end - span.begin
        with tqdm(desc=span.label, total=total, initial=self._count(span), leave=False, miniters=0, **STYLE) as bar:
            while not self._is_over.wait(BAR_SECONDS) and self.span is span:
                bar.update(max(self._count(span) - bar.n, 0))

    def _show_lines(self) -> None:
        while True:
            line = self._line(self.span)
            if line:
                print(line, file=sys.stderr)
            if self._is_over.wait(LINE_SECONDS if line else BAR_SECONDS):
                return

    def _line(self, span: _Span) -> str | None:
        """There is none before the span's first episode, nor after its last."""
        from tqdm import tqdm

        count, total, initial = self._count(span), span.end - span.begin, span.done_before - span.begin
        if not initial < count < total:
            return None
        elapsed = time.monotonic() - span.began
        return str(tqdm.format_meter(count, total, elapsed, ncols=0, prefix=span.label, initial=initial, **STYLE))

    def close(self) -> None:
        self._is_over.set()
        if self._thread:
            self._thread.join()
