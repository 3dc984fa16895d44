"""The pictures that compare: policies, segments, the worth of the weights, and a sweep's jobs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
from matplotlib.figure import Figure

from mcdist.estimators.gate import normal_quantile
from mcdist.report.canvas import COLOURS, column, groups, shortened
from mcdist.report.words import behavior_name, level, subject
from mcdist.results.estimates import Estimate, Interval, TargetValue
from mcdist.results.record import Row
from mcdist.results.tasks import Control, Evaluation

MOST_ROWS = 30
GREY = "0.35"


def _rows(names: Sequence[str], columns: int = 1) -> tuple[Figure, list[Any]]:
    """Panels with a row for each name, the first at the top."""
    figure = Figure((8.5, 1.9 + 0.42 * len(names)), layout="constrained")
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


def comparison(result: Evaluation) -> Figure:
    """Each policy's leading estimate or, with one policy, each of its estimates."""
    label, what = f"estimate, with its {level(result)} interval", "Cost" if result.minimize else "Value"
    targets = dict(list(result.targets.items())[:MOST_ROWS])
    rows = [
        (name, own.estimates[result.leading(own.estimates)], own.guaranteed, own.exact) for name, own in targets.items()
    ]
    rows = rows or [(name, estimate, result.guaranteed, result.exact) for name, estimate in result.estimates.items()]
    if result.behavior:
        rows.append((behavior_name(result), Estimate(**result.behavior), None, None))
    figure, axes = _rows([name for name, *_ in rows], 2 if targets else 1)
    for row, (name, estimate, guaranteed, exact) in enumerate(rows):
        is_yardstick = name == result.compare_to or (result.behavior and row == len(rows) - 1)
        _mark(axes[0], row, estimate, guaranteed, GREY if is_yardstick else COLOURS[0], label)
        if exact is not None:
            axes[0].plot([exact] * 2, [row - 0.3, row + 0.3], color="black", linestyle="--", label="exact")
    axes[0].set_xlabel(what)
    for row, (name, target) in enumerate(targets.items()):
        if name != result.compare_to:
            colour = {"better": COLOURS[2], "worse": COLOURS[1]}.get(str(target.verdict), COLOURS[0])
            gain = target.difference[result.leading(target.difference)]
            _mark(axes[1], row, gain, target.guaranteed_difference, colour, target.verdict or label)
    if targets:
        axes[1].axvline(0, color=GREY, linewidth=1)
        axes[1].set_xlabel(f"Difference from {shortened(result.compare_to or behavior_name(result))}")
    whose = "each policy" if targets else shortened(result.target)
    figure.suptitle(f"{what} of {whose} on {shortened(subject(result))}")
    return figure


def gain(result: Control) -> Figure | None:
    if not result.difference:
        return None
    figure, (panel,) = _rows(["the learned policy" if result.changed_states else "the best candidate"])
    _mark(panel, 0, result.difference["model_based"], None, COLOURS[0], f"with its {level(result)} interval")
    panel.axvline(0, color=GREY, linewidth=1)
    panel.set_xlabel("Difference from current practice, on the episodes kept back")
    return figure


def segments(result: Evaluation) -> Figure | None:
    if "segments" not in result.tables:
        return None
    table = result.tables["segments"]
    table = table.filter(pc.equal(table["estimator"], result.leading(result.estimates)))
    keys = table.column_names[: table.column_names.index("target")]
    names = [", ".join(f"{key} {row[key]}" for key in keys) for row in table.select(keys).to_pylist()]
    table = table.append_column("segment", [names])
    largest = table.sort_by([("episodes", "descending")])["segment"].unique().to_pylist()[:MOST_ROWS]
    shown = [name for name in dict.fromkeys(names) if name in largest]
    of_gain = table["difference"].null_count < len(table)
    figure, (panel,) = _rows(shown)
    targets = {name: rows for name, rows in groups(table, "target").items() if name != result.compare_to}
    for place, (target, rows) in enumerate(targets.items()):
        rows = rows.filter(pc.is_in(rows["segment"], table["segment"].filter(np.isin(names, shown))))
        heights = np.array([shown.index(name) for name in rows["segment"].to_pylist()])
        value, error = (
            column(rows, f"difference{x}" if of_gain else y) for x, y in (("", "value"), ("_stderr", "stderr"))
        )
        heights = heights + 0.5 * ((place + 0.5) / len(targets) - 0.5)
        colour, margin = COLOURS[place % len(COLOURS)], normal_quantile(result.confidence) * error
        panel.errorbar(value, heights, xerr=margin, fmt="o", color=colour, label=shortened(target))
        panel.plot(
            value[np.isnan(error)], heights[np.isnan(error)], "o", color=colour, markerfacecolor="white", zorder=3
        )
    if of_gain:
        panel.axvline(0, color=GREY, linewidth=1)
    what = f"Difference from {shortened(result.compare_to or behavior_name(result))}" if of_gain else "Value"
    panel.set_xlabel(f"{what}, with {level(result)} intervals (hollow: no error bar)")
    figure.suptitle("Each segment by itself")
    return figure


def weights(result: Evaluation) -> Figure | None:
    """How much of the sample bears on each target."""
    every: Mapping[str, TargetValue] = result.targets or {result.target: result}
    targets = dict(list(every.items())[:MOST_ROWS])
    if all(target.effective_episodes in (None, result.episodes) for target in targets.values()):
        return None
    figure, (panel,) = _rows(list(targets))
    figure.set_figheight(figure.get_figheight() + 0.3 * len(targets))
    shares: dict[str, list[float | None]] = {
        "episodes that have any weight": [target.share_with_weight for target in targets.values()],
        "the unweighted episodes that they are worth": [
            (t.effective_episodes or 0) / result.episodes for t in targets.values()
        ],
    }
    for place, (label, values) in enumerate(shares.items()):
        percents = 100 * np.array(values, float)
        bars = panel.barh(
            np.arange(len(targets)) + 0.38 * place - 0.19, percents, 0.36, color=COLOURS[place], label=label
        )
        panel.bar_label(bars, [f"{percent:.4g}%" for percent in percents], padding=3)
    panel.set(xlim=(0, 112), xticks=range(0, 101, 20), xlabel=f"Share of the {result.episodes:,} episodes (%)")
    figure.suptitle("How much of the sample bears on the target")
    return figure


def sweep(rows: list[Row], swept: list[str]) -> Figure:
    """Each job's value against the first setting that was swept, with a line for each case of the others."""
    across, *others = sorted(swept, key=lambda key: key == "seed") or ["job"]
    others += ["target"] if len({row["target"] for row in rows}) > 1 and "target" not in swept else []
    is_number = all(type(row[across]) in (int, float) for row in rows)
    lines: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row[across]) if is_number else rows:
        lines.setdefault(", ".join(f"{key}={row[key]}" for key in others), []).append(row)
    figure = Figure((8.5, 4.8), layout="constrained")
    panel = figure.subplots()
    for place, (name, line) in enumerate(lines.items()):
        x = [row[across] if is_number else shortened(str(row[across])) for row in line]
        value, low, high = (np.array([row[key] for row in line], float) for key in ("value", "low", "high"))
        label = shortened(name, 60) if 1 < len(lines) <= len(COLOURS) else None
        style: dict[str, Any] = {
            "color": COLOURS[place % len(COLOURS)],
            "fmt": "o-" if is_number else "o",
            "capsize": 3,
        }
        panel.errorbar(x, value, np.abs([value - low, high - value]), label=label, **style)
    panel.set(xlabel=across, ylabel="Value, with its interval")
    figure.suptitle(f"The value against {across}")
    return figure
