"""What the benchmarks share: clocks, commands that are timed, and rows of Markdown."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mcdist

COMMAND = [sys.executable, "-m", "mcdist"]


def rate(work, clock=time.process_time):
    began = clock()
    return work() / (clock() - began)


def compare(ours, theirs, repeats=5, clock=time.process_time):
    """Each returns the units that it did. Gives both rates and their ratio."""
    ours(), theirs()
    pairs = [(rate(ours, clock), rate(theirs, clock)) for _ in range(repeats)]
    return *map(statistics.median, zip(*pairs, strict=True)), statistics.median(a / b for a, b in pairs)


def short(value):
    if value >= 999.5e6:
        return f"{value / 1e6:,.0f}M"
    return f"{value / 1e6:.3g}M" if value >= 1e6 else f"{value / 1e3:.3g}k"


def row(*cells, header=False):
    print("| " + " | ".join(map(str, cells)) + " |" + ("\n" + "|---" * len(cells) + "|") * header, flush=True)


def picked(rows):
    return [(name, about) for name, about in rows.items() if re.search(os.environ.get("ONLY", ""), name)]


def evaluating(problem, unit, **settings):
    return lambda: mcdist.evaluate(problem, **settings).document[unit]


def command(words, folder, **environment):
    """Seconds, peak megabytes and the result of one command."""
    out, began = tempfile.mkdtemp(dir=folder), time.perf_counter()
    # A small parent, because a child's peak memory starts from its parent's.
    peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, capture_output=True); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"  # noqa: E501
    done = subprocess.run(
        [sys.executable, "-S", "-c", peak, *COMMAND, *words.split(), f"out={out}"],
        env=os.environ | environment,
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - began, int(done.stdout) / 1024, json.loads(Path(out, "result.json").read_text())
