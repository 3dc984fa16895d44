"""Pictures against the number of episodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from mcdist.estimators.gate import normal_quantile
from mcdist.report.canvas import COLOURS, MOST_PANELS, column, groups, logarithmic, panels, shortened
from mcdist.report.words import level, subject
from mcdist.results.tasks import Control, Evaluation, Study

EPISODES = "Episodes (log scale)"


def _by_target(
    result: Evaluation | Study, table: pa.Table, title: str, **options: Any
) -> tuple[Figure, Iterator[tuple[Any, str, pa.Table]]]:
    parts = list(groups(table, "target").items())[:MOST_PANELS]
    figure, axes = panels(len(parts), **options)
    for panel, (name, _) in zip(axes, parts, strict=True):
        panel.set_title(shortened(name))
        logarithmic(panel, "x", EPISODES)
    figure.suptitle(f"{title}, on {shortened(subject(result))}")
    return figure, ((panel, name or result.target, rows) for panel, (name, rows) in zip(axes, parts, strict=True))


def _series(table: pa.Table) -> Iterator[tuple[str, pa.Table, np.ndarray, str]]:
    for i, (name, rows) in enumerate(groups(table, "estimator", "visits").items()):
        label = f"{name}-visit" if name.endswith(("first", "every")) else name
        yield label.replace("_", " "), rows, column(rows, "episodes"), COLOURS[i % len(COLOURS)]


def _truth(panel: Any, value: float | None, label: str = "exact") -> None:
    if value is not None:
        panel.axhline(value, color="black", linestyle="--", linewidth=1.2, zorder=1.5, label=label)


def _frame(panel: Any, table: pa.Table, truth: float | None) -> None:
    """Fit the axis to the later half of the curves, on a log scale, so that no early outlier flattens them."""
    episodes, values = column(table, "episodes"), column(table, "value")
    values = values[np.isfinite(values) & (episodes >= np.sqrt(episodes.max()) / 3)]
    if not len(values):
        return
    ends = np.append(np.quantile(values, [0.02, 0.98]), [] if truth is None else truth)
    margin = 0.6 * np.ptp(ends)
    if margin > 1e-9 * np.abs(ends).max():
        panel.set_ylim(ends.min() - margin, ends.max() + margin)


def convergence(result: Evaluation) -> Figure:
    figure, parts = _by_target(result, result.tables["curves"], "The estimate as episodes add up")
    for panel, target, table in parts:
        exact = result.targets.get(target, result).exact
        for i, (name, rows, n, colour) in enumerate(_series(table)):
            value, margin = column(rows, "value"), normal_quantile(result.confidence) * column(rows, "stderr")
            low, high = column(rows, "guaranteed_low"), column(rows, "guaranteed_high")
            if i == 0 and np.isfinite(low).any():
                panel.fill_between(n, low, high, color="0.9", label=f"guaranteed {level(result)} interval")
            panel.plot(n, value, color=colour, label=name, marker="o" if len(n) < 10 else None)
            panel.fill_between(n, value - margin, value + margin, color=colour, alpha=0.2, linewidth=0)
        _truth(panel, exact)
        _frame(panel, table, exact)
        panel.set_ylabel("Value of the start")
    return figure


def error(result: Study) -> Figure | None:
    measure = "variance" if result.exact is None else "mse"
    if not (column(result.tables["curves"], measure) > 0).any():
        return None
    title = "Variance" if result.exact is None else "Mean squared error"
    figure, parts = _by_target(result, result.tables["curves"], f"{title} over {result.run_count:,} runs", sharey=True)
    for panel, target, table in parts:
        for name, rows, n, colour in _series(table):
            value, margin = (
                column(rows, measure),
                normal_quantile(result.confidence) * np.nan_to_num(column(rows, "mse_stderr")),
            )
            value = np.where(value > 1e-24, value, np.nan)
            bars = (np.minimum(margin, 0.9 * value), margin) if len(n) < 40 else None
            panel.errorbar(
                n, value, bars, color=colour, label=name, marker="o" if bars else None, markersize=4, capsize=2
            )
        if target == result.target and (variance := (result.variance or {}).get("ordinary")):
            panel.plot(
                n, variance / n, "k--", linewidth=1.2, label=f"exact for ordinary, first visits: {variance:.5g} / n"
            )
        logarithmic(panel, "y", f"{title} (log scale)")
    return figure


def bias(result: Study) -> Figure | None:
    if result.exact is None:
        return None
    figure, parts = _by_target(result, result.tables["curves"], f"Bias over {result.run_count:,} runs", sharey=True)
    for panel, _, table in parts:
        for name, rows, n, colour in _series(table):
            value, margin = column(rows, "bias"), normal_quantile(result.confidence) * column(rows, "bias_stderr")
            panel.plot(n, value, color=colour, label=name, marker="o" if len(n) < 40 else None, markersize=4)
            panel.fill_between(n, value - margin, value + margin, color=colour, alpha=0.2, linewidth=0)
        panel.axhline(0, color="black", linestyle="--", linewidth=1.2)
        panel.set_ylabel(f"Mean error, with its {level(result)} band")
    return figure


def coverage(result: Study) -> Figure | None:
    if result.exact is None:
        return None
    figure, parts = _by_target(result, result.tables["curves"], f"How the {level(result)} intervals fare", sharey=True)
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
    table = next(iter(groups(result.tables["traces"], "target").values()))
    series = list(_series(table))[:MOST_PANELS]
    figure, axes = panels(len(series), height=5.4, sharey=True)
    for panel, (name, rows, _, _) in zip(axes, series, strict=True):
        traces = groups(rows, "run").values()
        for trace in traces:
            panel.plot(column(trace, "episodes"), column(trace, "value"), linewidth=1.3)
        _truth(panel, result.exact)
        logarithmic(panel, "x", EPISODES)
        panel.set(title=f"{name}: {len(traces)} runs", ylabel="Estimate")
    _frame(axes[0], table, result.exact)
    figure.suptitle(f"The first runs, on {shortened(subject(result))}")
    return figure


def learning(result: Control) -> Figure | None:
    if "curves" not in result.tables:
        return None
    table, optimal = result.tables["curves"], result.optimal
    scored = table["sampled_return"].null_count == len(table)
    counted = table["suboptimal_states"].null_count < len(table)
    figure, axes = panels(1 + counted, height=5.4)
    for colour, (method, rows) in zip(COLOURS, groups(table, "method").items(), strict=False):
        for panel, name in zip(axes, ("exact" if scored else "sampled_return", "suboptimal_states"), strict=False):
            episodes = np.unique(column(rows, "episodes"))
            by_run = column(rows, name).reshape(-1, len(episodes))
            low, middle, high = np.quantile(by_run, [0.1, 0.5, 0.9], axis=0)
            label = method if len(by_run) == 1 else f"{method}: the median and middle 80% of {len(by_run):,} runs"
            panel.plot(episodes, middle, color=colour, label=label, marker="o", markersize=3)
            panel.fill_between(episodes, low, high, color=colour, alpha=0.2, linewidth=0)
    _truth(axes[0], optimal, "optimal")
    labels = (
        "Exact value of the greedy policy" if scored else "Mean return while exploring",
        "States with a wrong action",
    )
    for panel, label in zip(axes, labels, strict=False):
        logarithmic(panel, "x", EPISODES)
        panel.set_ylabel(label)
    axes[0].legend(fontsize="small", loc="lower right")
    figure.suptitle(f"Learning: {subject(result)[-40:]}")
    return figure
