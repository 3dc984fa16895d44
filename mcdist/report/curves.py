"""Pictures of curves: against the number of episodes, the return, or what was swept."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mcdist.estimators.intervals.gate import normal_quantile
from mcdist.report.canvas import COLOURS, coloured, column, groups, panels, shortened
from mcdist.report.ranking import shown_targets
from mcdist.report.words import in_units, level, subject, unit
from mcdist.results.record import Row
from mcdist.results.tasks import Control, Evaluation, Study

MOST_PANELS = 6
TAIL = 0.002  # of the returns, left out of the axis at each end, so that a few extreme ones do not flatten the rest


def _power_of_ten(value: float, _: int | None) -> str:
    return f"{value:g}" if 1e-3 <= value < 1e4 else re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.0e}")


def _logarithmic(panel: Axes, which: str = "x", label: str = "Episodes") -> None:
    panel.set(**{f"{which}scale": "log", f"{which}label": f"{label} (log scale)"})
    axis = getattr(panel, f"{which}axis")
    axis.set(major_formatter=_power_of_ten, minor_locator=ticker.NullLocator(), minor_formatter=ticker.NullFormatter())


def _by_target(
    result: Evaluation | Study, title: str, sharey: bool = False
) -> tuple[Figure, list[tuple[Axes, str, pa.Table]]]:
    """A panel for each target, with its name and its rows of `curves`."""
    by_target = groups(result.curves, "target")
    names = shown_targets(result, MOST_PANELS) if isinstance(result, Evaluation) else []
    parts = [(name, by_target[name]) for name in names or list(by_target)[:MOST_PANELS]]
    figure, axes = panels(f"{title}, on {shortened(subject(result))}", len(parts), sharey=sharey)
    for panel, (name, _) in zip(axes, parts, strict=True):
        panel.set_title(shortened(name))
        _logarithmic(panel, label=f"{unit(result).capitalize()}s")
    return figure, [(panel, name or result.target, rows) for panel, (name, rows) in zip(axes, parts, strict=True)]


def _series(table: pa.Table) -> Iterator[tuple[str, pa.Table, np.ndarray, str]]:
    """Each estimator's label, rows, episodes and colour."""
    for name, rows, colour in coloured(groups(table, "estimator", "visits")):
        label = f"{name}-visit" if name.endswith(("first", "every")) else name
        yield label.replace("_", " "), rows, column(rows, "episodes"), colour


def _band(
    panel: Axes, episodes: np.ndarray, low: np.ndarray, middle: np.ndarray, high: np.ndarray, colour: str, label: str
) -> None:
    panel.plot(episodes, middle, color=colour, label=label, marker="o" if len(episodes) < 40 else None, markersize=4)
    panel.fill_between(episodes, low, high, color=colour, alpha=0.2, linewidth=0)


def _truth(panel: Axes, value: float | None, label: str | None = "exact") -> None:
    if value is not None:
        panel.axhline(value, color="black", linestyle="--", linewidth=1.2, zorder=1.5, label=label)


def _frame(panel: Axes, table: pa.Table, truth: float | None) -> None:
    """Fit the axis to the later half of the curves, on a log scale, so that no early outlier flattens them."""
    episodes = column(table, "episodes")
    values = column(table, "value")
    values = values[np.isfinite(values) & (episodes >= np.sqrt(episodes.max()) / 3)]
    if not len(values):
        return
    ends = np.append(np.quantile(values, [0.02, 0.98]), [] if truth is None else truth)
    margin = 0.6 * np.ptp(ends)
    if margin > 1e-9 * np.abs(ends).max():
        panel.set_ylim(ends.min() - margin, ends.max() + margin)


def convergence(result: Evaluation) -> Figure:
    figure, parts = _by_target(result, f"The estimate as {unit(result)}s add up")
    for panel, target, table in parts:
        first = next(iter(groups(table, "estimator", "visits").values()))
        n, low, high = (column(first, name) for name in ("episodes", "guaranteed_low", "guaranteed_high"))
        if np.isfinite(low).any():
            panel.fill_between(n, low, high, color="0.9", label=f"guaranteed {level(result)} interval")
        for name, rows, n, colour in _series(table):
            value = column(rows, "value")
            margin = normal_quantile(result.confidence) * column(rows, "stderr")
            _band(panel, n, value - margin, value, value + margin, colour, name)
        exact = result.targets.get(target, result).exact
        _truth(panel, exact)
        _frame(panel, table, exact)
        panel.set_ylabel("Value of the start")
    return figure


def error(result: Study) -> Figure | None:
    measure, title = ("variance", "Variance") if result.exact is None else ("mse", "Mean squared error")
    if not (column(result.curves, measure) > 0).any():
        return None
    figure, parts = _by_target(result, f"{title} over {result.run_count:,} runs", sharey=True)
    for panel, target, table in parts:
        for name, rows, n, colour in _series(table):
            value = np.where(column(rows, measure) > 1e-24, column(rows, measure), np.nan)
            margin = normal_quantile(result.confidence) * np.nan_to_num(column(rows, "mse_stderr"))
            bars = (np.minimum(margin, 0.9 * value), margin) if len(n) < 40 else None
            panel.errorbar(n, value, bars, fmt="o-" if bars else "-", color=colour, label=name, markersize=4, capsize=2)
        if target == result.target and (variance := (result.variance or {}).get("ordinary")):
            label = f"exact for ordinary, first visits: {variance:.5g} / n"
            panel.plot(n, variance / n, "k--", linewidth=1.2, label=label)
        _logarithmic(panel, "y", title)
    return figure


def bias(result: Study) -> Figure | None:
    if result.exact is None:
        return None
    figure, parts = _by_target(result, f"Bias over {result.run_count:,} runs", sharey=True)
    for panel, _, table in parts:
        for name, rows, n, colour in _series(table):
            value = column(rows, "bias")
            margin = normal_quantile(result.confidence) * column(rows, "bias_stderr")
            _band(panel, n, value - margin, value, value + margin, colour, name)
        _truth(panel, 0, None)
        panel.set_ylabel(f"Mean error, with its {level(result)} band")
    return figure


def coverage(result: Study) -> Figure | None:
    if result.exact is None:
        return None
    figure, parts = _by_target(result, f"How the {level(result)} intervals fare", sharey=True)
    for panel, _, table in parts:
        for name, rows, n, colour in _series(table):
            panel.plot(n, 100 - 100 * column(rows, "withheld_share"), ":", color=colour, label=f"{name}: given")
            panel.plot(n, 100 * column(rows, "given_and_wrong"), color=colour, label=f"{name}: given and wrong")
        if np.isfinite(held := column(rows, "guaranteed_coverage")).any():
            panel.plot(n, 100 - 100 * held, color="black", label="guaranteed: wrong")
        allowed = 100 * (1 - result.confidence)
        panel.axhline(allowed, color="0.6", linestyle="--", linewidth=1, label=f"{allowed:g}%")
        panel.set(ylabel="Share of runs (%)", ylim=(-3, 103))
    return figure


def runs(result: Study) -> Figure:
    table = next(iter(groups(result.traces, "target").values()))
    series = list(_series(table))[:MOST_PANELS]
    figure, axes = panels(f"The first runs, on {shortened(subject(result))}", len(series), 5.4, sharey=True)
    for panel, (name, rows, _, _) in zip(axes, series, strict=True):
        traces = groups(rows, "run").values()
        for trace in traces:
            panel.plot(column(trace, "episodes"), column(trace, "value"), linewidth=1.3)
        _truth(panel, result.exact)
        _logarithmic(panel)
        panel.set(title=f"{name}: {len(traces)} runs", ylabel="Estimate")
    _frame(axes[0], table, result.exact)
    return figure


LEARNING = {
    "sampled_return": "Mean return while exploring",
    "exact": "Exact value of the greedy policy",
    "suboptimal_states": "States with a wrong action",
}


def learning(result: Control) -> Figure | None:
    if "curves" not in result.tables:
        return None
    known = [name for name in LEARNING if result.curves[name].null_count < len(result.curves)] or ["exact"]
    figure, axes = panels(f"Learning: {shortened(subject(result), 40)}", len(known), 5.4)
    for panel, name in zip(axes, known, strict=True):
        for method, rows, colour in coloured(groups(result.curves, "method")):
            episodes = np.unique(column(rows, "episodes"))
            by_run = column(rows, name).reshape(-1, len(episodes))
            low, middle, high = np.quantile(by_run, [0.1, 0.5, 0.9], axis=0)
            label = method if len(by_run) == 1 else f"{method}: the median and middle 80% of {len(by_run):,} runs"
            _band(panel, episodes, low, middle, high, colour, label)
        _logarithmic(panel)
        panel.set_ylabel(LEARNING[name])
    _truth(axes[0], result.optimal, "optimal")
    return figure


def returns(result: Evaluation) -> Figure | None:
    if not result.tables.get("returns"):
        return None
    title = f"The return on {shortened(subject(result), 24)}, with quantiles and {level(result)} intervals"
    figure, (panel,) = panels(title)
    ends = []
    by_target = groups(result.returns, "target")
    if len(by_target) > len(COLOURS):
        by_target = {name: by_target[name] for name in shown_targets(result, len(COLOURS)) if name in by_target}
    for name, rows, colour in coloured(by_target):
        value = column(rows, "value")
        cumulative = column(rows, "cumulative")
        label = shortened(name or result.target)
        panel.step(np.append(value[0], value), np.append(0, cumulative), where="post", color=colour, label=label)
        ends += value[np.searchsorted(cumulative, [TAIL, 1 - TAIL])].tolist()
        for share, found in result.targets.get(name, result).quantiles.items():
            if found.value is None:
                continue
            panel.plot(found.value, share, "o", color=colour)
            panel.plot(found.interval or [], [share] * len(found.interval or []), "|-", color=colour, markersize=10)
            ends += found.interval or [found.value]
    if margin := 0.05 * (max(ends) - min(ends)):
        panel.set_xlim(min(ends) - margin, max(ends) + margin)
    panel.set(xlabel=in_units(result, "Return of an episode"), ylabel=f"Share of {unit(result)}s with at most that")
    return figure


def sweep(rows: list[Row], swept: list[str]) -> Figure:
    """Each job's value against the first setting that was swept, with a line for each case of the others."""
    across, *others = sorted(swept, key=lambda key: key == "seed") or ["job"]
    if len({row["target"] for row in rows}) > 1 and "target" not in swept:
        others.append("target")
    is_number = all(type(row[across]) in (int, float) for row in rows)
    lines: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row[across]) if is_number else rows:
        lines.setdefault(", ".join(f"{key}={row[key]}" for key in others), []).append(row)
    figure, (panel,) = panels(f"The value against {across}")
    for name, line, colour in coloured(lines):
        x = [row[across] if is_number else shortened(str(row[across])) for row in line]
        value, low, high = (np.array([row[key] for row in line], float) for key in ("value", "low", "high"))
        label = shortened(name, 60) if 1 < len(lines) <= len(COLOURS) else None
        bars = np.abs([value - low, high - value])
        panel.errorbar(x, value, bars, fmt="o-" if is_number else "o", color=colour, label=label, capsize=3)
    panel.set(xlabel=across, ylabel="Value, with its interval")
    return figure
