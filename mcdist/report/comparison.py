"""Pictures with a row for each policy or segment."""

from collections.abc import Collection

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mcdist.report.canvas import COLOURS, Picture, coloured, shortened
from mcdist.report.ranking import shown_targets
from mcdist.report.segments import Segment, largest_segments
from mcdist.report.words import behavior_name, level, subject, unit, yardstick
from mcdist.results.estimates import Comparison, Estimate, Estimated, Interval
from mcdist.results.tasks import Control, Evaluation

MOST_ROWS = 30
MOST_METRICS = 4
GREY = "0.35"
VERDICT_COLOURS = {"better": COLOURS[2], "worse": COLOURS[1], "same": COLOURS[3]}


def _rows(title: str, names: Collection[str], columns: int = 1, pitch: float = 0.42) -> tuple[Figure, list[Axes]]:
    """Panels with a row for each name, the first at the top."""
    figure = Picture(title, (8.5, 1.9 + pitch * len(names)))
    axes = figure.subplots(1, columns, sharey=True, squeeze=False)[0]
    axes[0].set_yticks(range(len(names)), map(shortened, names))
    axes[0].set_ylim(len(names) - 0.4, -0.6)
    for panel in axes:
        panel.locator_params(axis="x", nbins=6 // columns + 1)
    return figure, list(axes)


def _pitch(names: Collection[str]) -> float:
    """Inches to a row."""
    return 0.42 if len(names) <= 10 else 0.3


def _mark(panel: Axes, row: float, estimate: Estimate, guaranteed: Interval | None, colour: str, label: str) -> None:
    if guaranteed:
        panel.plot(guaranteed, [row] * 2, color="0.85", linewidth=9, solid_capstyle="butt", label="guaranteed interval")
    if estimate.value is None:
        return
    if estimate.interval:
        panel.plot(estimate.interval, [row] * 2, "|-", color=colour, linewidth=2, markersize=9)
        panel.plot(estimate.value, row, "o", color=colour, label=label)
    else:
        panel.plot(estimate.value, row, "o", color=colour, markerfacecolor="white", label="no error bar")


def _of_differences(panel: Axes, other: str) -> None:
    panel.axvline(0, color=GREY, linewidth=1)
    panel.set_xlabel(f"Difference from {shortened(other)}")


def _mark_value(panel: Axes, row: int, estimate: Estimate, policy: Estimated, colour: str, label: str) -> None:
    _mark(panel, row, estimate, policy.guaranteed, colour, label)
    if policy.exact is not None:
        panel.plot([policy.exact] * 2, [row - 0.3, row + 0.3], color="black", linestyle="--", label="exact")


def _mark_difference(panel: Axes, row: int, difference: Estimate, target: Comparison, label: str) -> None:
    colour = VERDICT_COLOURS.get(str(target.verdict), COLOURS[0])
    if target.verdict_basis == "sample" and target.verdict_interval and difference.value is not None:
        panel.plot(target.verdict_interval, [row] * 2, ":", color=GREY, linewidth=2, label="bounds from the sample")
        panel.plot(difference.value, row, "o", color=colour, label=target.verdict)
    else:
        _mark(panel, row, difference, target.guaranteed_difference, colour, target.verdict or label)


def comparison(result: Evaluation) -> Figure:
    """Each target's leading estimate, with the best first; or, with one target, each of its estimates."""
    what = "Cost" if result.minimize else "Value"
    label = f"estimate, with its {level(result)} interval"
    on = shortened(subject(result))
    if not result.targets:
        figure, (panel,) = _rows(f"{what} of {shortened(result.target)} on {on}", result.estimates)
        for row, estimate in enumerate(result.estimates.values()):
            _mark_value(panel, row, estimate, result, COLOURS[0], label)
        panel.set_xlabel(what)
        return figure
    names = shown_targets(result, MOST_ROWS)
    whose = "each policy" if len(names) == len(result.targets) else f"the first {len(names)} of {len(result.targets):,}"
    rows = [*names, behavior_name(result)] if result.behavior else names
    figure, (values, differences) = _rows(f"{what} of {whose} on {on}", rows, 2, _pitch(rows))
    for row, name in enumerate(names):
        target = result.targets[name]
        colour = GREY if name == result.compare_to else COLOURS[0]
        _mark_value(values, row, result.leading_estimate(target.estimates), target, colour, label)
        if name != result.compare_to:
            _mark_difference(differences, row, result.leading_estimate(target.difference), target, label)
        if name in result.contenders and len(result.compared) > 1:
            values.axhspan(row - 0.5, row + 0.5, color="#FFF3C4", linewidth=0, zorder=0, label="could be the best")
    if behavior := result.behavior_estimate:
        _mark(values, len(names), behavior, None, GREY, label)
    if result.margin:
        differences.axvspan(-result.margin, result.margin, color="#DCEBF5", zorder=0, label="within the margin")
    values.set_xlabel(what)
    _of_differences(differences, yardstick(result))
    return figure


def metrics(result: Evaluation) -> Figure | None:
    """The first metrics of each target, with the targets in their rank."""
    labels = list(result.metrics)[:MOST_METRICS]
    names = shown_targets(result, MOST_ROWS)
    if not labels or len(names) < 2:
        return None
    figure, axes = _rows(f"Metrics of each policy on {shortened(subject(result))}", names, len(labels), _pitch(names))
    for label, panel in zip(labels, axes, strict=True):
        panel.set_xlabel(shortened(label, 20))
        for row, name in enumerate(names):
            colour = GREY if name == result.compare_to else COLOURS[0]
            _mark(panel, row, result.targets[name].metrics[label], None, colour, f"with its {level(result)} interval")
    return figure


def gain(result: Control) -> Figure | None:
    if result.method != "safe":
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
    rows = largest_segments(result)
    names = list(dict.fromkeys(row.name for row in rows))
    figure, (panel,) = _rows(f"Each segment by itself, with {level(result)} intervals", names)
    panel.set_xlabel("Value")
    has_differences = any(row.difference.value is not None for row in rows)
    if has_differences:
        _of_differences(panel, yardstick(result))
    by_target: dict[str, list[Segment]] = {}
    for row in rows:
        if row.target != result.compare_to:
            by_target.setdefault(row.target, []).append(row)
    for place, (target, own, colour) in enumerate(coloured(by_target)):
        offset = 0.5 * ((place + 0.5) / len(by_target) - 0.5)
        for row in own:
            estimate = row.difference if has_differences else row.value
            _mark(panel, names.index(row.name) + offset, estimate, None, colour, shortened(target))
    return figure


def weights(result: Evaluation) -> Figure | None:
    names = shown_targets(result, MOST_ROWS) or [result.target]
    targets = [result.targets.get(name, result) for name in names]
    if all(target.effective_episodes in (None, result.episodes) for target in targets):
        return None
    units = f"{unit(result)}s"
    figure, (panel,) = _rows("How much of the sample bears on the target", names, pitch=0.72)
    weighted = np.array([target.share_with_weight for target in targets], float)
    worth = np.array([target.effective_episodes or 0 for target in targets]) / result.episodes
    shares = {f"{units} that have any weight": weighted, f"the unweighted {units} that they are worth": worth}
    for offset, (label, share, colour) in zip((-0.19, 0.19), coloured(shares), strict=True):
        bars = panel.barh(np.arange(len(names)) + offset, 100 * share, 0.36, color=colour, label=label)
        panel.bar_label(bars, fmt="{:.4g}%", padding=3)
    panel.set(xlim=(0, 112), xticks=range(0, 101, 20), xlabel=f"Share of the {result.episodes:,} {units} (%)")
    return figure
