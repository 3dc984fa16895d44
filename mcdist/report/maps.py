"""Pictures over the states, for problems that have a natural map: blackjack and grids."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from mcdist.core.labels import label_value
from mcdist.report.canvas import Picture, column, groups, shortened
from mcdist.results.tasks import Control, Evaluation, Solution

HANDS = ("Usable ace", "No usable ace")
MOVES = {"stick": "#F0C987", "hit": "#9CC9E8"}
STAKE: dict[str, Any] = {"cmap": "RdBu", "vmin": -1, "vmax": 1}
Stages = Mapping[str, tuple[pa.Table, np.ndarray]]  # by title: rows, and a number for each


def _sheet(shape: tuple[int, ...], places: Iterable[np.ndarray], numbers: np.ndarray) -> np.ndarray:
    """The numbers at their places. Where rows share a place, as a state's actions do, the largest stands."""
    sheet = np.full(shape, np.nan)
    np.fmax.at(sheet, tuple(places), numbers)
    return sheet


def _mark_wrong(panel: Axes, optimal: np.ndarray) -> None:
    if np.isfinite(optimal).any():
        rows, columns = np.nonzero(optimal == 0)
        panel.scatter(columns, rows, s=330, c="none", marker="s", edgecolors="crimson", lw=2, label="not optimal")


class _Grid:
    def __init__(self, layout: Mapping[str, Any]) -> None:
        self.layout = layout
        self.shape = tuple(layout["shape"])

    def _cells(self, table: pa.Table, numbers: np.ndarray) -> np.ndarray:
        places = [np.asarray(table[name]) for name in self.layout.get("columns") or ()]
        return _sheet(self.shape, places or np.divmod(np.asarray(table["state"]), self.shape[1]), numbers)

    def _board(self, figure: Figure, count: int) -> np.ndarray:
        height, width = self.shape
        scale = min(0.9, 8 / width, 4.5 / height)
        rows, columns = (count, 1) if width > 2 * height else (1, count)
        figure.set_size_inches(max(scale * width, 3.5) * columns + 1.8, (scale * height + 1.1) * rows + 0.4)
        axes = figure.subplots(rows, columns, squeeze=False, subplot_kw={"xlabel": "Column", "ylabel": "Row"}).ravel()
        for panel in axes:
            panel.locator_params(integer=True)
        return axes

    def values(self, figure: Figure, stages: Stages) -> ScalarMappable:
        sheets = np.array([self._cells(*stage) for stage in stages.values()])
        for title, sheet, panel in zip(stages, sheets, self._board(figure, len(stages)), strict=True):
            panel.set_title(title.capitalize(), fontsize="medium")
            image = panel.imshow(sheet, vmin=np.nanmin(sheets), vmax=np.nanmax(sheets))
        return image

    def policy(self, figure: Figure, greedy: pa.Table) -> ScalarMappable:
        (panel,) = self._board(figure, 1)
        action, value, optimal = (self._cells(greedy, column(greedy, name)) for name in ("action", "value", "optimal"))
        for row, place in np.argwhere(np.isfinite(action)):
            panel.text(place, row, self.layout["arrows"][int(action[row, place])], ha="center", va="center", size=14)
        _mark_wrong(panel, optimal)
        return panel.imshow(value, cmap="YlGnBu_r", alpha=0.6)


class _Blackjack:
    def _hands(self, table: pa.Table, numbers: np.ndarray) -> np.ndarray:
        """A sheet for each of `HANDS`, by the player's sum and the dealer's card."""
        if "sum" in table.column_names:
            total, dealer, ace = (column(table, name).astype(int) for name in ("sum", "dealer", "usable_ace"))
        else:
            total, dealer, ace = np.array([label_value(text) for text in table["state"].to_pylist()]).T
        kept = total >= 12
        if "natural" in table.column_names:
            kept &= ~np.asarray(table["natural"])
        return _sheet((2, 10, 10), np.array([1 - ace, total - 12, dealer - 1])[:, kept], numbers[kept])

    def _board(self, figure: Figure, columns: int, **options: str | None) -> np.ndarray:
        figure.set_size_inches(4.2 * columns + 1, 7.6)
        labels = {"xlabel": "Dealer shows", "ylabel": "Player's sum"}
        return figure.subplots(2, columns, squeeze=False, subplot_kw=labels | options)

    def _flat(self, panel: Axes, sheet: np.ndarray, style: dict[str, Any]) -> ScalarMappable:
        panel.set_xticks(range(10), ["A", *map(str, range(2, 11))])
        panel.set_yticks(range(10), map(str, range(12, 22)))
        return panel.imshow(sheet, origin="lower", aspect="auto", **style)

    def _surface(self, panel: Any, sheet: np.ndarray, style: dict[str, Any]) -> ScalarMappable:
        panel.set(zlim=(-1, 1), zticks=(-1, 0, 1), yticks=(12, 15, 18, 21))
        panel.set_xticks((1, 4, 7, 10), ("A", "4", "7", "10"))
        panel.set_box_aspect((1, 1, 0.6), zoom=0.95)
        return panel.plot_surface(*np.meshgrid(range(1, 11), range(12, 22)), sheet, edgecolor="0.25", lw=0.3, **style)

    def values(self, figure: Figure, stages: Stages) -> ScalarMappable:
        """Several stages of sampling are drawn as the book's surfaces."""
        solid = len(stages.keys() - {"exact"}) > 1
        axes = self._board(figure, len(stages), projection="3d" if solid else None)
        for (title, stage), panels in zip(stages.items(), axes.T, strict=True):
            for hand, sheet, panel in zip(HANDS, self._hands(*stage), panels, strict=True):
                panel.set_title(f"{hand}, {title}", fontsize="medium")
                image = (self._surface if solid else self._flat)(panel, sheet, STAKE)
        return image

    def policy(self, figure: Figure, greedy: pa.Table) -> ScalarMappable:
        hits = pc.is_in(greedy["action"].cast(pa.string()), pa.array(["hit", "1"]))
        numbers = np.asarray(hits, float), column(greedy, "value"), column(greedy, "optimal")
        sheets = (self._hands(greedy, one) for one in numbers)
        for hand, (left, right), hit, value, optimal in zip(HANDS, self._board(figure, 2), *sheets, strict=True):
            self._flat(left, hit, {"cmap": ListedColormap(list(MOVES.values())), "vmin": 0, "vmax": 1})
            image = self._flat(right, value, STAKE)
            left.set_title(f"{hand}: policy")
            right.set_title(f"{hand}: learned value")
            for move, colour in MOVES.items():
                left.fill([], [], color=colour, label=move)  # for the legend
            _mark_wrong(left, optimal)
        return image


def _map(layout: Mapping[str, Any]) -> _Grid | _Blackjack:
    return _Grid(layout) if layout["kind"] == "grid" else _Blackjack()


def _first(table: pa.Table) -> pa.Table:
    """The first target's rows, by the weighted estimator if it is there."""
    by_estimator = groups(next(iter(groups(table, "target").values())), "estimator")
    return by_estimator.get("weighted", next(iter(by_estimator.values())))


def values(result: Evaluation | Solution) -> Figure | None:
    if not result.layout or "values" not in result.tables:
        return None
    table = _first(result.values)
    label = "Value of the best action"
    stages = {}
    if table["action"].null_count:
        table = table.filter(table["action"].is_null())
        label = "Value"
    if isinstance(result, Evaluation):
        earlier = groups(_first(result.snapshots), "episodes") if "snapshots" in result.tables else {}
        for episodes, rows in [*list(earlier.items())[-3:], (str(result.episodes), table)]:
            stages[f"after {int(episodes):,} episodes"] = rows, column(rows, "value")
    if table["exact"].null_count < len(table):
        stages["exact"] = table, column(table, "exact")
    if all(np.isnan(numbers).all() for _, numbers in stages.values()):
        return None
    figure = Picture(f"Values of {shortened(result.target, 50)}")
    image = _map(result.layout).values(figure, stages)
    figure.colorbar(image, ax=figure.axes, shrink=0.7, label=label)
    return figure


def policy(result: Control) -> Figure | None:
    layout = result.layout
    if not layout or result.method == "safe":
        return None
    if layout["kind"] == "grid" and not ("arrows" in layout and pa.types.is_integer(result.values["action"].type)):
        return None
    figure = Picture(f"The greedy policy of {result.method} after {result.episodes:,} episodes")
    image = _map(layout).policy(figure, result.values.filter(result.values["greedy"]))
    figure.colorbar(image, ax=figure.axes, shrink=0.7, label="Learned value")
    return figure
