"""report.html: one file with the verdict, the pictures, the settings and the command."""

import base64
import functools
import html
import shlex
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mcdist.errors import McdistError, unknown
from mcdist.report.summary import interval, level, number, subject
from mcdist.results import Control, Evaluation, Result, Solution, Study
from mcdist.settings.describe import flattened, spelt
from mcdist.settings.groups import DEFAULTS, MAY_DIFFER

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWING = threading.Lock()  # Matplotlib is not safe on several threads
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1a1a1a; }
pre { background: #f4f4f2; padding: 1rem; overflow-x: auto; font-size: 14px; }
code { white-space: pre-wrap; }
img { max-width: 100%; display: block; margin: 1rem 0; }
th { text-align: left; padding-right: 2rem; font-weight: normal; color: #555; }
"""


def _figure(result: Result, name: str) -> "Figure | None":
    from mcdist.report import canvas, curves, distribution, maps

    draw = next(getattr(module, name) for module in (curves, distribution, maps) if hasattr(module, name))
    with np.errstate(all="ignore"):
        drawn = draw(result)
    return drawn and canvas.styled(drawn)


def figure(result: Result, name: str | None = None) -> "Figure":
    """One of `result.pictures`: by default, the first that this result has."""
    if name is not None and name not in result.pictures:
        raise unknown("picture", name, result.pictures)
    names = [name] if name else result.pictures
    with _DRAWING:
        for candidate in names:
            if drawn := _figure(result, candidate):
                return drawn
    raise McdistError(
        f"This result has no picture of {' or '.join(names)}. Maps need values by state, on blackjack or a grid; "
        "returns need quantiles; bias and coverage need the true value."
    )


def pictures(result: Result) -> dict[str, bytes]:
    """Every picture that this result has, as PNG."""
    with _DRAWING:
        from mcdist.report import canvas

        figures = {name: _figure(result, name) for name in result.pictures}
        return {name: canvas.png(drawn) for name, drawn in figures.items() if drawn}


def command(settings: Mapping[str, Any]) -> str:
    """The settings that bear on the result and differ from their defaults."""
    defaults = {**DEFAULTS, "task": "evaluate"}
    if settings["task"] != "control":
        defaults["visits"] = "first"
    chosen = {key: value for key, value in settings.items() if key not in MAY_DIFFER and value != defaults.get(key)}
    if env := chosen.pop("states_of", None):
        chosen["env"] = env
    given = [(key, value) for key, value in flattened(chosen) if value is not None or not key.startswith("env.")]
    return shlex.join(["mcdist", *(f"{key}={spelt(value)}" for key, value in given)])


@functools.singledispatch
def verdict(result: Result) -> str:
    raise NotImplementedError


@verdict.register
def _of_estimates(result: Evaluation | Control) -> str:
    name, whose = (
        result.lead()["estimator"],
        "The learned policy" if result.task == "control" else result.lead()["target"],
    )
    estimate = result.estimates[name]
    if estimate.value is None:
        return f"{whose} has no estimate. {estimate.withheld}"
    text = f"{whose} is estimated at {number(estimate.value)} ({name})."
    if result.guaranteed:
        text += (
            f" With {level(result)} confidence, whatever the weights, its value lies in {interval(result.guaranteed)}."
        )
    if estimate.interval:
        text += f" The approximate {level(result)} interval is {interval(estimate.interval)}."
    else:
        text += f" Do not rely on that number alone. {estimate.withheld}"
    return text if result.exact is None else f"{text} The exact value is {number(result.exact)}."


@verdict.register
def _of_solution(result: Solution) -> str:
    if result.exact is None:
        return "The target never ends, so it has no value."
    return f"{result.target} is worth exactly {number(result.exact)}."


@verdict.register
def _of_study(result: Study) -> str:
    judged = [row for row in result.final if row["mse"] is not None]
    if not judged:
        return "The true value is unknown, so only the spread of the runs is shown."
    best, wrong = min(judged, key=lambda row: row["mse"]), max(row["given_and_wrong"] for row in judged)
    return (
        f"After {result.episodes:,} episodes, {best['estimator']} ({best['visits']} visits) has the smallest mean "
        f"squared error, {best['mse']:.3g}. An interval was given and wrong in at most {wrong:.1%} of runs."
    )


def body(result: Result, drawn: Mapping[str, bytes]) -> str:
    images = (
        f'<img alt="{name} plot" style="max-width:100%" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        for name, png in drawn.items()
    )
    return f"<p>{html.escape(verdict(result))}</p>\n<pre>{html.escape(repr(result))}</pre>\n" + "\n".join(images)


def whole(result: Result, drawn: Mapping[str, bytes]) -> str:
    title = html.escape(f"mcdist {result.task}: {subject(result)}")
    facts = [*flattened(result.settings), *flattened({"versions": result.versions})]
    rows = "\n".join(f"<tr><th>{html.escape(key)}<td>{html.escape(spelt(value))}" for key, value in facts)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
{body(result, drawn)}
<h2>To reproduce it</h2>
<pre><code>{html.escape(command(result.settings))}</code></pre>
<h2>Settings</h2>
<table>
{rows}
</table>
</html>
"""
