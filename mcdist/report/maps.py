"""Pictures over the states, for problems that have a natural map: blackjack and grids."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mcdist.core.labels import label_value
from mcdist.report.canvas import column, groups
from mcdist.results.tasks import Control, Evaluation, Solution

HANDS = ("Usable ace", "No usable ace")
DEALER = ["A", *map(str, range(2, 11))]
STICK, HIT = "#F0C987", "#9CC9E8"


def _places(table: pa.Table, layout: Any) -> tuple[tuple[np.ndarray, ...], tuple[int, ...], np.ndarray]:
    """Each row's place on the sheets of a map, their shape, and which rows have a place."""
    if layout["kind"] == "grid":
        names = layout.get("columns")
        cells = (
            [np.asarray(table[name]) for name in names]
            if names
            else np.divmod(np.asarray(table["state"]), layout["shape"][1])
        )
        return (0 * cells[0], *cells), (1, *layout["shape"]), np.ones(len(table), bool)
    if "sum" in table.column_names:
        total, dealer, ace = (column(table, name).astype(int) for name in ("sum", "dealer", "usable_ace"))
    else:
        total, dealer, ace = np.array([label_value(text) for text in table["state"].to_pylist()]).T
    drawn = ~np.asarray(table["natural"]) if "natural" in table.column_names else True
    return (1 - ace, total - 12, dealer - 1), (2, 10, 10), (total >= 12) & drawn


def _sheets(table: pa.Table, values: np.ndarray, layout: Any) -> np.ndarray:
    """Where rows share a place, as a state's actions do, the largest."""
    place, shape, kept = _places(table, layout)
    sheets = np.full(shape, np.nan)
    np.fmax.at(sheets, tuple(axis[kept] for axis in place), values[kept])
    return sheets


def _board(rows: int, columns: int, layout: Any, **options: Any) -> tuple[Figure, Any]:
    size = (4.2 * columns + 1, 3.8 * rows)
    if layout["kind"] == "grid":
        height, width = layout["shape"]
        scale = min(0.9, 8 / width, 4.5 / height)
        rows, columns = (columns, 1) if width > 2 * height else (1, columns)
        size = (max(scale * width, 3.5) * columns + 1.8, (scale * height + 1.1) * rows + 0.4)
    figure = Figure(size, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    return figure, axes.reshape(1, -1) if layout["kind"] == "grid" else axes


def _show(panel: Any, sheet: np.ndarray, layout: Any, **style: Any) -> Any:
    if layout["kind"] == "grid":
        panel.set(xlabel="Column", ylabel="Row")
        panel.locator_params(integer=True)
        return panel.imshow(sheet, **style)
    panel.set(xlabel="Dealer shows", ylabel="Player's sum")
    panel.set_xticks(range(10), DEALER)
    panel.set_yticks(range(10), map(str, range(12, 22)))
    return panel.imshow(sheet, origin="lower", aspect="auto", **style)


def _surface(panel: Any, sheet: np.ndarray, **style: Any) -> Any:
    panel.set(xlabel="Dealer shows", ylabel="Player's sum", zlim=(-1, 1), zticks=(-1, 0, 1), yticks=(12, 15, 18, 21))
    panel.set_xticks((1, 4, 7, 10), ("A", "4", "7", "10"))
    panel.set_box_aspect((1, 1, 0.6), zoom=0.95)
    return panel.plot_surface(
        *np.meshgrid(range(1, 11), range(12, 22)), sheet, edgecolor="0.25", linewidth=0.3, **style
    )


def _first(table: pa.Table) -> pa.Table:
    """The first target's rows, by the weighted estimator if it is there."""
    by_estimator = groups(next(iter(groups(table, "target").values())), "estimator")
    return by_estimator.get("weighted", next(iter(by_estimator.values())))


def values(result: Evaluation | Solution) -> Figure | None:
    layout = result.layout
    if not layout or "values" not in result.tables:
        return None
    table = _first(result.tables["values"])
    if table["action"].null_count:
        table = table.filter(table["action"].is_null())
    stages = {}
    if isinstance(result, Evaluation):
        earlier = groups(_first(result.tables["snapshots"]), "episodes") if "snapshots" in result.tables else {}
        for episodes, rows in [*list(earlier.items())[-3:], (str(result.episodes), table)]:
            stages[f"after {int(episodes):,} episodes"] = _sheets(rows, column(rows, "value"), layout)
    if table["exact"].null_count < len(table):
        stages["exact"] = _sheets(table, column(table, "exact"), layout)
    everything = np.array(list(stages.values()))
    if np.isnan(everything).all():
        return None
    blackjack = layout["kind"] == "blackjack"
    solid = blackjack and "snapshots" in result.tables
    style = (
        {"cmap": "RdBu", "vmin": -1, "vmax": 1}
        if blackjack
        else {"vmin": np.nanmin(everything), "vmax": np.nanmax(everything)}
    )
    figure, axes = _board(everything.shape[1], len(stages), layout, subplot_kw={"projection": "3d" if solid else None})
    for (stage, sheets), panels in zip(stages.items(), axes.T, strict=True):
        for hand, sheet, panel in zip(HANDS, sheets, panels, strict=False):
            image = _surface(panel, sheet, **style) if solid else _show(panel, sheet, layout, **style)
            panel.set_title(f"{hand}, {stage}" if blackjack else stage.capitalize(), fontsize="medium")
    figure.colorbar(
        image, ax=axes, shrink=0.7, label="Value" if table["action"].null_count else "Value of the best action"
    )
    figure.suptitle(f"Values of {result.target[-50:]}")
    return figure


def policy(result: Control) -> Figure | None:
    layout, table = result.layout, result.tables["values"]
    if not layout or result.difference or (layout["kind"] == "grid" and "arrows" not in layout):
        return None
    actions, table = pc.unique(table["action"]), table.filter(table["greedy"])
    action = (
        column(table, "action")
        if pa.types.is_integer(actions.type)
        else np.asarray(pc.equal(table["action"], "hit"), float)
    )
    chosen, worth, right = (
        _sheets(table, x, layout) for x in (action, column(table, "value"), column(table, "optimal"))
    )
    blackjack = layout["kind"] == "blackjack"
    figure, axes = _board(len(chosen), 1 + blackjack, layout)
    for sheet, panels in enumerate(axes):
        style = {"cmap": "RdBu", "vmin": -1, "vmax": 1} if blackjack else {"cmap": "YlGnBu_r", "alpha": 0.6}
        image = _show(panels[-1], worth[sheet], layout, **style)
        if blackjack:
            _show(panels[0], chosen[sheet], layout, cmap=ListedColormap([STICK, HIT]), vmin=0, vmax=1)
            panels[0].set_title(f"{HANDS[sheet]}: policy")
            panels[1].set_title(f"{HANDS[sheet]}: learned value")
        for row, place in np.argwhere(np.isfinite(chosen[sheet]) & (not blackjack)):
            panels[0].text(
                place,
                row,
                layout["arrows"][int(chosen[sheet, row, place])],
                ha="center",
                va="center",
                fontsize="x-large",
            )
        marks = panels[0].scatter(
            *np.nonzero(right[sheet] == 0)[::-1],
            s=330,
            c="none",
            marker="s",
            edgecolors="crimson",
            linewidths=2,
            label="not optimal",
        )
    figure.colorbar(image, ax=axes, shrink=0.7, label="Learned value")
    keys = [Patch(color=STICK, label="stick"), Patch(color=HIT, label="hit")] * blackjack + [marks] * bool(
        np.isfinite(right).any()
    )
    figure.legend(handles=keys, loc="outside lower center", ncols=3)
    figure.suptitle(f"The greedy policy of {result.method} after {result.episodes:,} episodes")
    return figure
