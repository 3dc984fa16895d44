"""Reads an evaluation's totals as the estimates, differences and tables that a user sees."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.labels import sorted_labels
from mcdist.errors import McdistError
from mcdist.estimators import by_step, guaranteed, paired
from mcdist.estimators.batch import Counts, Totals
from mcdist.estimators.estimators import BY_STEP, Request, Slot
from mcdist.estimators.gate import figures
from mcdist.estimators.moments import COUNT, CUT
from mcdist.estimators.reading import Reading, read, resized
from mcdist.exact.answers import Facts
from mcdist.settings import Settings
from mcdist.tasks.problem import Problem

ASSUMES = "No return is so rare and so large that the sample has missed it."
CUT_HERE = "Some episodes were cut, so these returns mix horizons. Set max_steps=null, or raise it."


def check_range(counts: Counts, settings: Settings) -> None:
    if settings.return_range is not None:
        low, high = settings.return_range
        slack = 1e-9 * max(abs(low), abs(high))
        for value in (x for x in (counts.lowest, counts.highest) if not low - slack <= x <= high + slack):
            raise McdistError(
                f"An episode has the return {value:.9g}, outside return_range=[{low:g},{high:g}]. Widen the range."
            )


def nullable(values: Any) -> Any:
    return pa.array(values, mask=~np.isfinite(values))


@dataclass
class Judge:
    """Everything that decides what is said of one target."""

    problem: Problem
    settings: Settings
    request: Request
    target: int

    @property
    def facts(self) -> Facts:
        return [*self.problem.facts.values(), Facts()][self.target]

    @property
    def return_range(self) -> Any:
        return self.settings.return_range or self.facts.return_range

    @property
    def unsupported(self) -> float | None:
        return self.problem.unsupported[self.target] if self.problem.unsupported else None

    def guaranteed(self, weighted: np.ndarray, miss: float = 0.05) -> np.ndarray | None:
        if self.return_range is None or self.problem.estimated:
            return None
        return guaranteed.interval(weighted, self.return_range, miss)

    def read(self, slot: Slot, records: np.ndarray, weights: Any, counts: Counts) -> Reading:
        truth = self.facts.variances if slot.scope == "start" else self.facts.cell_variances
        reading = read(self.request, slot, records, weights, truth)
        if slot.scope == "start" and slot.visits == "every":
            reading.veto(counts.truncated > 0, CUT_HERE)
        if mass := self.unsupported:
            low, high = self.return_range or (counts.lowest, counts.highest)
            reach = min(mass * counts.steps / counts.episodes, 1) * (max(high, 0) - min(low, 0))
            reading.veto(
                self.problem.estimated | (reach >= reading.error),
                f"The target puts {mass:.2%} of its probability on actions never logged in their state, "
                "which could move "
                f"the value by {reach:.3g}, a standard error or more. Log those actions, "
                "or use a target that avoids them.",
            )
        return reading

    def starts(self, totals: Totals) -> dict[str, Reading]:
        request = self.request
        weights = figures(totals.records[request.weights(self.target, "start")])
        slots = {name: request.slot(self.target, "start", name, request.visits[0]) for name in request.estimators}
        readings = {
            s: self.read(s, totals.summary(s, request.gamma), weights, totals.counts) for s in set(slots.values())
        }
        return {name: readings[slot] for name, slot in slots.items()}

    def estimate(self, value: float, stderr: float, quantile: float, withheld: str | None) -> dict[str, Any]:
        assumes = None
        if not withheld and self.facts.variances is None:
            assumes = ASSUMES + " The estimated behavior is the real one." * self.problem.estimated
        return {
            "value": value,
            "stderr": None if withheld else stderr,
            "interval": None if withheld else [value - quantile * stderr, value + quantile * stderr],
            "withheld": withheld,
            "assumes": assumes,
        }

    def half_width(self, totals: Totals) -> float:
        """Of the guaranteed interval or, without one, of the widest gated one."""
        if (bounds := self.guaranteed(totals.records[self.request.weights(self.target, "start")])) is not None:
            return float(bounds[0, 1] - bounds[0, 0]) / 2
        widths = [reading.quantile * reading.stderr[0] for reading in self.starts(totals).values()]
        return math.inf if np.isnan(widths).any() else float(max(widths))

    def summary(self, totals: Totals) -> dict[str, Any]:
        weighted = totals.records[self.request.weights(self.target, "start")]
        weights, bounds = figures(weighted), self.guaranteed(weighted)
        readings = self.starts(totals)
        return {
            "exact": self.facts.value,
            "guaranteed": None if bounds is None else bounds[0],
            "return_range": self.return_range,
            "estimates": {
                n: self.estimate(r.value[0], r.error[0], r.quantile, r.withheld(0)) for n, r in readings.items()
            },
            "effective_episodes": weights.effective[0],
            "mean_weight": weights.mean_weight[0],
            "largest_weight_share": weights.largest_share[0],
            "unsupported_mass": self.unsupported,
        }

    def behavior(self, totals: Totals) -> Reading:
        """The behavior's own value. Without a table of its own to vouch for it, it is judged as a log is."""
        slot = self.request.weights(len(self.request.on_policy) - 1, "start")
        return read(self.request, slot, totals.records[slot], figures(totals.records[slot]), None)

    def difference(self, totals: Totals) -> dict[str, Any]:
        """Target minus behavior, paired over the same episodes."""
        request, base, last = self.request, self.behavior(totals), len(self.request.on_policy) - 1
        differences = {}
        for name, own in self.starts(totals).items():
            slot = request.slot(self.target, "start", name, request.visits[0])
            variance = math.nan
            if slot.kind == "by_step":
                both = [
                    by_step.values(totals.records[slot._replace(target=t)], request.gamma)[1]
                    for t in (self.target, last)
                ]
                variance = by_step.jackknife(both[0] - both[1]) ** 2
            elif (link := slot._replace(kind="paired")) in totals.records:
                variance = own.error[0] ** 2 + base.error[0] ** 2 - 2 * paired.covariance(totals.records[link][0])
            withheld = own.withheld(0) or base.withheld(0)
            if not withheld and not math.isfinite(variance):
                withheld = "A paired error needs first visits, and weights within 2^±128."
            stderr = 0.0 if request.on_policy[self.target] and name != "doubly_robust" else math.sqrt(max(variance, 0))
            differences[name] = self.estimate(own.value[0] - base.value[0], stderr, own.quantile, withheld)
        ours, theirs = (
            self.guaranteed(totals.records[request.weights(t, "start")], 0.025) for t in (self.target, last)
        )
        return {
            "difference": differences,
            "guaranteed_difference": None if ours is None or theirs is None else ours[0] - theirs[0, ::-1],
        }

    def table(self, totals: Totals) -> pa.Table:
        """One row per cell and estimator."""
        request, space, facts = self.request, self.problem.source.space, self.facts
        width = len(space.actions) if request.values == "actions" else 1
        first_visits = resized(totals.records[request.weights(self.target, "cells")], len(space.states) * width)
        listed = first_visits[:, COUNT] > 0
        if self.problem.playable is not None:
            playable = self.problem.playable[:, None] & (space.available if request.values == "actions" else True)
            listed |= playable.ravel()
        cells, states = np.flatnonzero(listed), space.states
        labels = states.take(cells // width)
        if self.problem.source.python:  # met in any order, and labelled by text
            states, number = sorted_labels("state", states.keys)
            cells = cells[np.argsort(number[cells // width], kind="stable")]
            labels = states.take(number[cells // width])
        action = space.actions.columns["action"]
        labels["action"] = (
            action.take(cells % width) if request.values == "actions" else pa.nulls(len(cells), action.type)
        )
        weights, count, parts = figures(first_visits), first_visits[:, COUNT], []
        for name in request.estimators:
            slot = request.slot(self.target, "cells", name, request.visits[0])
            reading = self.read(slot, totals.records[slot], weights, totals.counts)
            reading.veto(first_visits[:, CUT] > 0, CUT_HERE)
            value = reading.value
            if facts.cell_gaps is not None:
                value = np.where(facts.cell_gaps, np.nan, value)
                reading.vetoes.insert(
                    0, (facts.cell_gaps, "From here the target goes where the behavior does not, or never ends.")
                )
            reading.vetoes.insert(int(facts.cell_gaps is not None), (count == 0, "No episode came here."))
            stderr = reading.stderr[cells]
            columns = {
                "estimator": pa.repeat(name, len(cells)),
                "count": count[cells].astype(np.int64),
                "value": nullable(value[cells]),
                "stderr": nullable(stderr),
                "exact": nullable(
                    np.full(len(cells), np.nan) if facts.cell_values is None else facts.cell_values[cells]
                ),
                "cut_share": first_visits[cells, CUT] / np.maximum(count[cells], 1),
                "withheld": reading.reasons(cells),
            }
            parts.append(pa.table({**labels, **columns}))
        return pa.concat_tables(parts)


def needs_whole_episodes(request: Request, name: str) -> bool:
    """Whether an estimator's tally of a stretch cannot be read off the tallies of its parts."""
    return bool(request.step_size) or name == "doubly_robust" or (name == BY_STEP and not all(request.on_policy))
