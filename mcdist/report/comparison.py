"""Pictures with a row for each policy or segment."""

from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mcdist.estimators.intervals.gate import normal_quantile
from mcdist.report.canvas import COLOURS, Picture, coloured, groups, shortened
from mcdist.report.words import behavior_name, level, subject, yardstick
from mcdist.results.estimates import Estimate, Interval
from mcdist.results.tasks import Control, Evaluation

MOST_ROWS = 30
GREY = "0.35"


def _rows(title: str, names: Collection[str], columns: int = 1, pitch: float = 0.42) -> tuple[Figure, list[Any]]:
    """Panels with a row for each name, the first at the top."""
    figure = Picture(title, (8.5, 1.9 + pitch * len(names)))
    axes = figure.subplots(1, columns, sharey=True, squeeze=False)[0]
    axes[0].set_yticks(range(len(names)), map(shortened, names))
    axes[0].set_ylim(len(names) - 0.4, -0.6)
    for panel in axes:
        panel.locator_params(axis="x", nbins=6 // columns + 1)
    return figure, list(axes)


def _mark(panel: Any, row: float, estimate: Estimate, guaranteed: Interval | None, colour: str, label: str) -> None:
    if guaranteed:
        panel.plot(guaranteed, [row] * 2, color="0.85", linewidth=9, solid_capstyle="butt", label="guaranteed interval")
    if estimate.interval:
        panel.plot(estimate.interval, [row] * 2, "|-", color=colour, linewidth=2, markersize=9)
        panel.plot(estimate.value, row, "o", color=colour, label=label)
    elif estimate.value is not None:
        panel.plot(estimate.value, row, "o", color=colour, markerfacecolor="white", label="no error bar")


def _of_differences(panel: Any, other: str) -> None:
    panel.axvline(0, color=GREY, linewidth=1)
    panel.set_xlabel(f"Difference from {shortened(other)}")


def comparison(result: Evaluation) -> Figure:
    """Each policy's leading estimate or, with one policy, each of its estimates."""
    label, what = f"estimate, with its {level(result)} interval", "Cost" if result.minimize else "Value"
    targets = dict(list(result.targets.items())[:MOST_ROWS])
    rows = [(name, result.best(own.estimates), own.guaranteed, own.exact) for name, own in targets.items()]
    rows = rows or [(name, estimate, result.guaranteed, result.exact) for name, estimate in result.estimates.items()]
    if result.behavior:
        rows.append((behavior_name(result), Estimate(**result.behavior), None, None))
    title = f"{what} of {'each policy' if targets else shortened(result.target)} on {shortened(subject(result))}"
    figure, axes = _rows(title, [name for name, *_ in rows], 2 if targets else 1)
    axes[0].set_xlabel(what)
    for row, (name, estimate, guaranteed, exact) in enumerate(rows):
        is_grey = name in (result.compare_to, behavior_name(result))
        _mark(axes[0], row, estimate, guaranteed, GREY if is_grey else COLOURS[0], label)
        if exact is not None:
            axes[0].plot([exact] * 2, [row - 0.3, row + 0.3], color="black", linestyle="--", label="exact")
    for row, (name, target) in enumerate(targets.items()):
        if name != result.compare_to:
            colour = {"better": COLOURS[2], "worse": COLOURS[1]}.get(str(target.verdict), COLOURS[0])
            difference = result.best(target.difference)
            _mark(axes[1], row, difference, target.guaranteed_difference, colour, target.verdict or label)
    if targets:
        _of_differences(axes[1], yardstick(result))
    return figure


def gain(result: Control) -> Figure | None:
    if not result.difference:
        return None
    name = "the learned policy" if result.changed_states else "the best candidate"
    figure, (panel,) = _rows("The gain on the episodes kept back", [name])
    _mark(panel, 0, result.difference["model_based"], None, COLOURS[0], f"with its {level(result)} interval")
    _of_differences(panel, "current practice")
    return figure


def segments(result: Evaluation) -> Figure | None:
    """The leading estimator's differences, or else its values, in the largest segments."""
    if "segments" not in result.tables:
        return None
    table = groups(result.segments, "estimator")[result.leading(result.estimates)]
    keys = table.column_names[: table.column_names.index("target")]
    names = [", ".join(f"{key} {row[key]}" for key in keys) for row in table.select(keys).to_pylist()]
    table = table.append_column("segment", [names])
    largest = table.sort_by([("episodes", "descending")])["segment"].unique().to_pylist()[:MOST_ROWS]
    shown = [name for name in dict.fromkeys(names) if name in largest]
    figure, (panel,) = _rows(f"Each segment by itself, with {level(result)} intervals", shown)
    panel.set_xlabel("Value")
    measure = ["value", "stderr"]
    if table["difference"].null_count < len(table):
        measure = ["difference", "difference_stderr"]
        _of_differences(panel, yardstick(result))
    targets = {name: rows for name, rows in groups(table, "target").items() if name != result.compare_to}
    for place, (target, rows, colour) in enumerate(coloured(targets)):
        offset = 0.5 * ((place + 0.5) / len(targets) - 0.5)
        for name, value, error in zip(*rows.select(["segment", *measure]).to_pydict().values(), strict=True):
            if name in shown:
                margin = normal_quantile(result.confidence) * (error or 0)
                estimate = Estimate(value, error, None if error is None else [value - margin, value + margin])
                _mark(panel, shown.index(name) + offset, estimate, None, colour, shortened(target))
    return figure


def weights(result: Evaluation) -> Figure | None:
    names = list(result.targets or [result.target])[:MOST_ROWS]
    targets = [result.targets.get(name, result) for name in names]
    if all(target.effective_episodes in (None, result.episodes) for target in targets):
        return None
    figure, (panel,) = _rows("How much of the sample bears on the target", names, pitch=0.72)
    weighted = np.array([target.share_with_weight for target in targets], float)
    worth = np.array([target.effective_episodes or 0 for target in targets]) / result.episodes
    shares = {"episodes that have any weight": weighted, "the unweighted episodes that they are worth": worth}
    for offset, (label, share, colour) in zip((-0.19, 0.19), coloured(shares), strict=True):
        bars = panel.barh(np.arange(len(names)) + offset, 100 * share, 0.36, color=colour, label=label)
        panel.bar_label(bars, fmt="{:.4g}%", padding=3)
    panel.set(xlim=(0, 112), xticks=range(0, 101, 20), xlabel=f"Share of the {result.episodes:,} episodes (%)")
    return figure
