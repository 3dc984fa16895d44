"""Draws a result's pictures by their names. Importing this imports Matplotlib, so only a run that draws does."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mcdist.errors import McdistError, unknown
from mcdist.report import canvas, comparison, curves, maps, paths, race
from mcdist.results.base import Result

_DRAWING = threading.Lock()  # Matplotlib is not safe on several threads
# Each takes its own task's result, and returns None if that lacks what it shows.
PAINTERS: dict[str, Callable[[Any], Figure | None]] = {
    "bias": curves.bias,
    "candidates": race.candidates,
    "comparison": comparison.comparison,
    "convergence": curves.convergence,
    "coverage": curves.coverage,
    "effort": race.effort,
    "error": curves.error,
    "gain": comparison.gain,
    "learning": curves.learning,
    "metrics": comparison.metrics,
    "paths": paths.paths,
    "policy": maps.policy,
    "returns": curves.returns,
    "runs": curves.runs,
    "segments": comparison.segments,
    "values": maps.values,
    "weights": comparison.weights,
}


def _drawn(result: Result, name: str) -> Figure | None:
    with np.errstate(all="ignore"):
        drawn = PAINTERS[name](result)
    return drawn and canvas.styled(drawn)


def figure(result: Result, name: str | None = None) -> Figure:
    """One of `result.pictures`: by default, the first that this result has."""
    if name is not None and name not in result.pictures:
        raise unknown("picture", name, result.pictures)
    names = [name] if name else result.pictures
    with _DRAWING:
        for candidate in names:
            if drawn := _drawn(result, candidate):
                return drawn
    raise McdistError(
        f"This result has no picture of {' or '.join(names)}. Maps need values by state, on blackjack or a grid; "
        "segments need by; returns need quantiles; weights need a behavior; bias and coverage need the true value."
    )


def encoded(result: Result, kind: str = "png", most: int | None = None) -> dict[str, bytes]:
    """The pictures that this result has, or the first so many, each as the bytes of a file of that kind."""
    files: dict[str, bytes] = {}
    with _DRAWING:
        for name in result.pictures:
            if len(files) == most:
                break
            if drawn := _drawn(result, name):
                files[name] = canvas.encoded(drawn, kind)
    return files
