"""How far a run has come: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

LINE_SECONDS = 5.0


class Progress:
    def __init__(self, total: int, done: int, shown: bool) -> None:
        self.total, self.done, self.shown = total, done, shown
        self._initial = done
        self._began = time.monotonic()
        self._due = 0.0  # for the next line
        self._bar: tqdm | None = None

    def add(self, episodes: int) -> None:
        self.done += episodes
        if self._bar is not None:
            self._bar.update(episodes)
        elif self.shown and episodes and self.done < self.total and time.monotonic() >= self._due:
            from tqdm import tqdm

            style = {"unit": " episodes", "unit_scale": True, "initial": self._initial}
            if sys.stderr.isatty():
                self._bar = tqdm(total=self.total, leave=False, **{**style, "initial": self.done})
            else:
                elapsed = time.monotonic() - self._began
                self._due = time.monotonic() + LINE_SECONDS
                print(tqdm.format_meter(self.done, self.total, elapsed, ncols=0, **style), file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
