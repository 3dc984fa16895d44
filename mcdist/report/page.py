"""report.html: one file with the verdict, the pictures, the settings and the command."""

import base64
import html
import json
import shlex
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mcdist.errors import McdistError, unknown
from mcdist.report.summary import interval, number, subject
from mcdist.results import Result
from mcdist.settings import HOW, Settings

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
    from mcdist.report import canvas, curves, maps

    draw = getattr(maps, name, None) or getattr(curves, name)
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
        "bias and coverage need the true value."
    )


def pictures(result: Result) -> dict[str, bytes]:
    """Every picture that this result has, as PNG."""
    with _DRAWING:
        from mcdist.report import canvas

        figures = {name: _figure(result, name) for name in result.pictures}
        return {name: canvas.png(drawn) for name, drawn in figures.items() if drawn}


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}".removesuffix(".name"), value


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelt, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def command(settings: Mapping[str, Any]) -> str:
    """The settings that bear on the result and differ from their defaults."""
    defaults = {"task": "evaluate", **Settings().record()}
    chosen = {key: value for key, value in settings.items() if key not in HOW and value != defaults.get(key)}
    if env := chosen.pop("states_of", None):
        chosen["env"] = env
    words = [
        f"{key}={_spelt(value)}" for key, value in _flat(chosen) if value is not None or not key.startswith("env.")
    ]
    return shlex.join(["mcdist", *words])


def verdict(document: Mapping[str, Any]) -> str:
    exact = document["exact"]
    if document["task"] == "solve":
        return (
            f"{document['target']} is worth exactly {number(exact)}."
            if exact is not None
            else "The target never ends, so it has no value."
        )
    if document["task"] == "study":
        judged = [row for row in document["final"] if row["mse"] is not None]
        if not judged:
            return "The true value is unknown, so only the spread of the runs is shown."
        best, wrong = min(judged, key=lambda row: row["mse"]), max(row["given_and_wrong"] for row in judged)
        return (
            f"After {document['episodes']:,} episodes, {best['estimator']} ({best['visits']} visits) has the "
            "smallest mean squared "
            f"error, {best['mse']:.3g}. An interval was given and wrong in at most {wrong:.1%} of runs."
        )
    name, estimate = max(
        document["estimates"].items(), key=lambda item: (item[1]["interval"] is not None, item[0] == "weighted")
    )
    whose = "The learned policy" if document["task"] == "control" else document["target"]
    if estimate["value"] is None:
        return f"{whose} has no estimate. {estimate['withheld']}"
    text = f"{whose} is estimated at {number(estimate['value'])} ({name})."
    if document["guaranteed"]:
        text += f" With 95% confidence, whatever the weights, its value lies in {interval(document['guaranteed'])}."
    if estimate["interval"]:
        text += f" The approximate 95% interval is {interval(estimate['interval'])}."
    else:
        text += f" Do not rely on that number alone. {estimate['withheld']}"
    return text + (f" The exact value is {number(exact)}." if exact is not None else "")


def body(result: Result, drawn: Mapping[str, bytes]) -> str:
    images = (
        f'<img alt="{name} plot" style="max-width:100%" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        for name, png in drawn.items()
    )
    return f"<p>{html.escape(verdict(result.document))}</p>\n<pre>{html.escape(repr(result))}</pre>\n" + "\n".join(
        images
    )


def whole(result: Result, drawn: Mapping[str, bytes]) -> str:
    document = result.document
    title = html.escape(f"mcdist {result.task}: {subject(dict(document))}")
    facts = [*_flat(document["settings"]), *_flat({"versions": document["versions"]})]
    rows = "\n".join(f"<tr><th>{html.escape(key)}<td>{html.escape(_spelt(value))}" for key, value in facts)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
{body(result, drawn)}
<h2>To reproduce it</h2>
<pre><code>{html.escape(command(document["settings"]))}</code></pre>
<h2>Settings</h2>
<table>
{rows}
</table>
</html>
"""
