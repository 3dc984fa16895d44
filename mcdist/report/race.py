"""Pictures of a race: each candidate's value, and where the episodes went. Over a grid, they are curves or maps."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from mcdist.report.canvas import COLOURS, Picture, column, panels, shortened
from mcdist.report.words import subject
from mcdist.results.tasks import Selection

MOST_ROWS, MOST_TICKS, MOST_COUNTS = 30, 12, 6
MOST_CELLS = 1_000_000  # of a map. Points that lie on no grid would need one for each pair of them
STATUS_COLOURS = {"contender": COLOURS[4], "close": COLOURS[2], "beaten": COLOURS[0], "infeasible": "0.6"}


class Measure(NamedTuple):
    """What a picture shows of each candidate."""

    title: str
    label: str
    values: np.ndarray  # in the order of the ranking
    is_count: bool  # of episodes, which take a logarithmic scale


def _count_along(axis: Axis, measure: Measure) -> None:
    """Ticks at counts that occur, written out."""
    counts = np.unique(measure.values)
    ticks = counts[:: -(-len(counts) // MOST_COUNTS)]
    axis.set_ticks(ticks, [f"{count:,.0f}" for count in ticks])
    axis.set_ticks([], minor=True)


def _star(panel: Axes, result: Selection, x: float, y: float) -> None:
    if result.best is not None:
        label = "winner" if result.decided else "leader"
        panel.plot(x, y, "*", markersize=17, color=COLOURS[1], markeredgecolor="white", label=label)


def _places(table: pa.Table, name: str) -> tuple[np.ndarray, list[str]]:
    """Each row's place among the values of a parameter, and the label of each place."""
    values = table[name].unique().sort()
    place_of = {value: place for place, value in enumerate(values.to_pylist())}
    labels = [f"{value:g}" if isinstance(value, float) else shortened(str(value), 14) for value in place_of]
    return np.array([place_of[value] for value in table[name].to_pylist()]), labels


def _ticks(labels: list[str]) -> tuple[range, list[str]]:
    step = -(-len(labels) // MOST_TICKS)
    return range(0, len(labels), step), labels[::step]


def _varying(result: Selection) -> dict[str, str]:
    """The columns of the parameters that vary, by their names."""
    return {key: name for key, name in result.grid_columns.items() if len(result.ranking[name].unique()) > 1}


def _dots(panel: Axes, result: Selection, x: np.ndarray, y: np.ndarray) -> None:
    """A dot for each of the first candidates, in the colour of its status."""
    status = np.array(result.ranking["status"].to_pylist()[: len(x)])
    for name, colour in STATUS_COLOURS.items():
        if (own := status == name).any():
            panel.plot(x[own], y[own], "o", color=colour, markersize=6 if len(x) < 100 else 3, label=name)
    _star(panel, result, x[0], y[0])


def _by_rank(result: Selection, measure: Measure) -> Figure:
    names = result.ranking["target"].to_pylist()[:MOST_ROWS]
    which = "" if len(names) == result.candidates else f" (the first {len(names)} of {result.candidates:,})"
    figure = Picture(measure.title + which, (8.5, 2.1 + 0.3 * len(names)))
    panel = figure.subplots()
    rows = np.arange(len(names))
    if not measure.is_count:
        errors = column(result.ranking, "stderr")[:MOST_ROWS]
        panel.errorbar(
            measure.values[:MOST_ROWS], rows, xerr=errors, fmt="none", color="0.5", label="± 1 standard error"
        )
    _dots(panel, result, measure.values[:MOST_ROWS], rows)
    panel.set_yticks(rows, map(shortened, names))
    panel.set(ylim=(len(names) - 0.4, -0.6), xlabel=measure.label)
    if measure.is_count:
        panel.set_xscale("log")
        _count_along(panel.xaxis, measure)
    return figure


def _curve(result: Selection, measure: Measure) -> Figure:
    ((key, name),) = _varying(result).items()
    figure, (panel,) = panels(measure.title)
    kind = result.ranking[name].type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        x = column(result.ranking, name)
        panel.plot(np.sort(x), measure.values[np.argsort(x)], color="0.8", linewidth=1)
    else:
        x, labels = _places(result.ranking, name)
        panel.set_xticks(*_ticks(labels))
    _dots(panel, result, x, measure.values)
    panel.set(xlabel=shortened(key), ylabel=measure.label)
    if measure.is_count:
        panel.set_yscale("log")
        _count_along(panel.yaxis, measure)
    return figure


def _map(result: Selection, measure: Measure) -> Figure:
    """A map over the first two parameters. Where there are more, a cell shows its first candidate in the ranking."""
    (across, x_name), (up, y_name), *others = _varying(result).items()
    (x, x_labels) = _places(result.ranking, x_name)
    (y, y_labels) = _places(result.ranking, y_name)
    if len(x_labels) * len(y_labels) > MOST_CELLS:
        return _by_rank(result, measure)
    _, shown = np.unique(y * len(x_labels) + x, return_index=True)
    cells = np.full((len(y_labels), len(x_labels)), np.nan)
    cells[y[shown], x[shown]] = measure.values[shown]
    title = f"{measure.title}, at the best of the other parameters" if others else measure.title
    figure, (panel,) = panels(title, height=5.6)
    norm: Normalize
    if measure.is_count:
        norm = LogNorm()
        colours = "viridis"
        extend = "neither"
    else:  # a few very poor candidates would leave one colour for all the good ones
        low, high = np.nanquantile(cells, [0, 0.9] if result.minimize else [0.1, 1])
        norm = Normalize(low, high)
        colours, extend = ("viridis_r", "max") if result.minimize else ("viridis", "min")
    image = panel.imshow(cells, origin="lower", aspect="auto", norm=norm, cmap=colours, interpolation="nearest")
    bar = figure.colorbar(image, ax=panel, label=measure.label, extend=extend)
    if measure.is_count:
        _count_along(bar.ax.yaxis, measure)
    status = np.array(result.ranking["status"].to_pylist())[shown]
    for name, marker in {"infeasible": "x", "contender": "o"}.items():
        if len(own := shown[status == name]):
            size = min(120 / max(cells.shape), 6)
            panel.plot(x[own], y[own], marker, color="0.55", markersize=size, markerfacecolor="none", label=name)
    _star(panel, result, x[0], y[0])
    panel.set_xticks(*_ticks(x_labels))
    panel.set_yticks(*_ticks(y_labels))
    panel.set(xlabel=shortened(across), ylabel=shortened(up))
    return figure


def _picture(result: Selection, measure: Measure) -> Figure:
    match len(_varying(result)):
        case 0:
            return _by_rank(result, measure)
        case 1:
            return _curve(result, measure)
    return _map(result, measure)


def candidates(result: Selection) -> Figure:
    what = "Cost" if result.minimize else "Value"
    title = f"{what} of each candidate on {shortened(subject(result))}"
    return _picture(result, Measure(title, what, column(result.ranking, "value"), is_count=False))


def effort(result: Selection) -> Figure:
    episodes = column(result.ranking, "episodes")
    return _picture(result, Measure("Where the episodes went", "Episodes", episodes, is_count=True))
