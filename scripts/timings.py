"""The benchmark's `table`: each row of workloads.py through the API, the command and Ray, small and large.

With QUICK set, only the API is timed.
"""

import os
import re
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from measuring import command, picked, row, short
from omegaconf import OmegaConf
from workloads import GROUPS, WRITERS

import mcdist
from mcdist import envs

SMALL = 1000
NOT_TIMED = "–"
HEADER = [
    *["Run", "Small, API: ms", "Small, command: s", "Small, Ray: ms"],
    *["Large: episodes", "API: s", "Command: s", "Ray: s", "Steps per CPU-second"],
]


class Timing(NamedTuple):
    wall: float
    cpu: float
    steps: int | None


class Workload:
    """A row's settings, with the inputs that they name written into `folder`."""

    def __init__(self, words, folder):
        self.folder = folder
        self.words = [self._with_input(word) for word in words.split()]

    def _with_input(self, word):
        key, _, name = word.partition("=")
        if name not in WRITERS:
            return word
        if not (self.folder / name).exists():
            WRITERS[name](self.folder / name)
        return f"{key}={self.folder / name}"

    def by_api(self, **more):
        """The faster of two calls. The first may compile, or start Ray."""
        dotted = [re.sub("^env=", "env.name=", word) for word in self.words]
        settings = OmegaConf.to_container(OmegaConf.from_dotlist(dotted))
        task = getattr(mcdist, settings.pop("task", "evaluate"))
        problem = settings.pop("data", None) or settings.pop("env")
        if isinstance(problem, dict) and "scenarios" not in settings:  # those make their own envs
            problem = envs.make(**problem)

        def timed():
            out = tempfile.mkdtemp(dir=self.folder) if settings.get("report") else None
            wall, cpu = time.perf_counter(), time.process_time()
            steps = task(problem, **settings, **more, out=out).document.get("steps")
            return Timing(time.perf_counter() - wall, time.process_time() - cpu, steps)

        return min(timed(), timed())

    def by_command(self, **more):
        words = ["report=false", *self.words, *(f"{key}={value}" for key, value in more.items())]
        scripts = str(Path(__file__).absolute().parent)
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), scripts]))
        return command(" ".join(words), self.folder, PYTHONPATH=path)[0]


def milliseconds(seconds):
    return f"{1e3 * seconds:.1f}" if seconds < 0.01 else f"{1e3 * seconds:.0f}"


def three_ways(workload, form, **size):
    """The cells of the API, the command and Ray, and the API's own timing."""
    local = workload.by_api(**size, executor="local")  # `auto` would use the actors that earlier rows left running
    cells = [form(local.wall), NOT_TIMED, NOT_TIMED]
    if "QUICK" not in os.environ:
        cells[1] = f"{workload.by_command(**size):.1f}"
        if "task=solve" not in workload.words:
            cells[2] = form(workload.by_api(**size, executor="ray").wall)
    return cells, local


def print_row(name, episodes, workload):
    small, size, shown_size = [NOT_TIMED] * 3, {}, NOT_TIMED
    if episodes:
        small, _ = three_ways(workload, milliseconds, episodes=SMALL)
        size, shown_size = {"episodes": episodes}, f"{episodes:.0e}".replace("e+0", "e")
    large, local = three_ways(workload, "{:.2f}".format, **size)
    row(name, *small, shown_size, *large, short(local.steps / local.cpu) if local.steps else NOT_TIMED)


def print_tables(folder):
    for title, rows in GROUPS.items():
        if not picked(rows):
            continue
        print(f"## {title}\n")
        row(*HEADER, header=True)
        for name, (episodes, words) in picked(rows):
            print_row(name, episodes, Workload(words, folder))
        print()
