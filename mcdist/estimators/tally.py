"""Reduces blocks of episodes to the tallies that a request needs."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.episodes import Episodes, Outcomes, counting
from mcdist.estimators import by_step, doubly_robust, moments, paired, returns, sequential
from mcdist.estimators.batch import Counts, Rows, Tally, grown
from mcdist.estimators.estimators import WEIGHTED, Recurrence, Request, Slot, recurrence
from mcdist.estimators.moments import new_records
from mcdist.estimators.returns import Samples, Steps
from mcdist.estimators.visits import Visits, collect, count_cuts, find_visits
from mcdist.kernels.lanes import Scratch


class Pairs(NamedTuple):
    """(X, D) as the moment kernels take them."""

    x: np.ndarray
    d: np.ndarray | None  # None for 1
    exponent: np.ndarray | None  # None for 0
    shared: bool = True  # whether the exponent applies to D too

    def unweighted(self) -> "Pairs":
        return Pairs(self.x, None, self.exponent, False)

    def take(self, index: np.ndarray) -> "Pairs":
        d, exponent = (None if values is None else values[index] for values in (self.d, self.exponent))
        return Pairs(self.x[index], d, exponent, self.shared)


class Cells:
    """Records by cell, with a list of those touched, so that emptying them costs no more than filling."""

    def __init__(self) -> None:
        self.records, self.touched = new_records(0), np.zeros(1, np.int64)

    def reserve(self, size: int) -> "Cells":
        if size > len(self.records):
            self.records = grown(self.records, size)
            self.touched = np.pad(self.touched, (0, len(self.records) + 1 - len(self.touched)))
        return self

    def drain(self) -> Rows:
        keys = self.touched[1 : 1 + self.touched[0]].copy()
        records = np.empty((len(keys), moments.WIDTH))
        moments.drain(self.records, self.touched, records)
        return keys, records


def samples(scratch: Scratch, name: str, size: int) -> Samples:
    return Samples(scratch(name + "x", size), scratch(name + "d", size), scratch(name + "k", size, np.int32))


def visit_buffers(scratch: Scratch, name: str, steps: int, episodes: int, cells: int) -> Visits:
    by_step = [scratch(name + part, steps, np.uint32) for part in Visits._fields[:5]]
    # Stamps from earlier blocks are harmless only while the count after them keeps its place.
    latest = scratch(f"{name}latest{cells.bit_length()}", (1 << cells.bit_length()) + 1, np.int64)
    return Visits(*by_step, scratch(name + "ends", episodes + 1, np.uint32), latest)  # type: ignore[call-arg]


class Tallier:
    """One worker's tally in progress. `policy` gives a target's table, for doubly robust."""

    def __init__(
        self, request: Request, policy: Callable[[int], np.ndarray], run_length: int, scratch: Scratch | None = None
    ) -> None:
        self.request, self.policy, self.run_length = request, policy, run_length
        self.scratch = scratch or Scratch()
        self.cells: dict[Slot, Cells] = defaultdict(Cells)
        self._variates: dict[int, tuple[Outcomes, returns.Variate]] = {}
        passes = defaultdict(list)
        for slot in request.slots:
            passes[slot.target, recurrence(slot.estimator, request.gamma)].append(slot)
        self.passes = dict(passes)

    def begin(self, ends: np.ndarray) -> None:
        """Start values are kept apart for the segments of the plan that stop at `ends`."""
        self.ends, self.counts = ends, Counts()
        for cells in self.cells.values():
            cells.drain()  # an interrupted shard may have left some
        self.starts = {
            slot: new_records(len(ends) if slot.kind == "moments" else 1)
            for slot in self.request.slots
            if slot.scope == "start" and slot.kind in ("moments", "paired")
        }

    def finish(self) -> Tally:
        rows = [
            (self.ends if slot.kind == "moments" else np.zeros(1, np.int64), self.starts[slot])
            if slot in self.starts
            else self.cells[slot].drain()
            for slot in self.request.slots
        ]
        return Tally(self.counts, rows)

    def add(self, block: Episodes) -> None:
        request, steps = self.request, Steps(block.episode, block.outcome, block.outcomes.reward)
        self._found: dict[str, tuple[Visits, int, np.ndarray]] = {}
        self._cuts = int(np.count_nonzero(block.cut))
        counts = Counts(len(block.cut), block.steps, self._cuts)
        if request.extremes or request.paired:
            self._returns = self.scratch("returns", len(block.cut))
            returns.on_policy(steps, request.gamma, self._returns, None)
            counts.lowest, counts.highest = float(self._returns.min()), float(self._returns.max())
        for (target, form), slots in self.passes.items():
            ratio = None if request.on_policy[target] else block.outcomes.ratio(target)
            start = by_state = by_action = None
            scopes = {slot.scope for slot in slots if slot.scope == "cells" or slot.visits == "every"}
            of_actions = request.values == "actions" and "cells" in scopes
            if of_actions:
                start, by_action = self._backward(block, steps, target, ratio, form, "actions")
            if not of_actions or "start" in scopes:
                start, by_state = self._backward(block, steps, target, ratio, form, "states" if scopes else None)
            for slot in slots:
                if slot.kind == "by_step":
                    self._add_by_step(block, steps, slot, ratio)
                elif slot.scope == "cells":
                    self._add_cells(block, slot, _for(slot, by_action if of_actions else by_state))
                elif slot.visits == "every":
                    self._add_every_start(block, slot, _for(slot, by_state))
                else:
                    self._add_starts(block, slot, _for(slot, start))
        if "cells" in self._found:
            counts.revisits = counts.steps - self._found["cells"][1]
        self.counts.add(counts)

    def _backward(
        self, block: Episodes, steps: Steps, target: int, ratio: np.ndarray | None, form: Recurrence, of: str | None
    ) -> tuple[Pairs, Pairs | None]:
        """(X, D) by episode and, for states or actions, by step."""
        gamma, start = self.request.gamma, samples(self.scratch, "start", len(block.cut))
        each = samples(self.scratch, of, len(block.episode)) if of else None
        if ratio is None and not form.variate:
            returns.on_policy(steps, gamma, start.x, each and each.x)
            return Pairs(start.x, None, None), each and Pairs(each.x, None, None)
        swing = 0 if ratio is None else block.outcomes.swing
        guard = start.exponent if block.longest * swing >= returns.WINDOW else None
        variate = self._variate(block, target) if form.variate else None
        ratio = np.ones(len(steps.reward)) if ratio is None else ratio
        scaled = returns.off_policy(
            steps, ratio, gamma, form.leak, variate, start.x, start.d, guard, each, of == "actions"
        )
        return Pairs(start.x, start.d, guard if scaled else None), each and Pairs(*each)

    def _variate(self, block: Episodes, target: int) -> returns.Variate:
        if target not in self._variates or self._variates[target][0] is not block.outcomes:
            variate = doubly_robust.variate(self.request.q_hat[target], self.policy(target), block.outcomes)
            self._variates[target] = block.outcomes, variate
        v, q, _ = self._variates[target][1]
        return returns.Variate(v, q, block.first % self.run_length & 1)

    def _visits(self, block: Episodes, scope: str) -> tuple[Visits, int, np.ndarray]:
        if scope not in self._found:
            cell_of, cells = self._cell_of(block, scope)
            visits = visit_buffers(self.scratch, scope, len(block.episode), len(block.cut), cells)
            found = find_visits(block.episode, block.outcome, len(block.cut), cell_of, visits)
            self._found[scope] = visits, found, cell_of
        return self._found[scope]

    def _cell_of(self, block: Episodes, scope: str) -> tuple[np.ndarray, int]:
        outcomes = block.outcomes
        if scope == "start":
            return (outcomes.state != self.request.start_state).astype(np.uint32), 2
        if self.request.values == "states":
            return outcomes.state, outcomes.states
        return outcomes.pair, outcomes.states * outcomes.actions

    def _per_visit(self, block: Episodes, slot: Slot, each: Pairs) -> tuple[Pairs, np.ndarray, np.ndarray]:
        """One (X, D) per episode and cell, with its outcome and episode."""
        if not self.request.recurs:
            return each, block.outcome, block.episode
        visits, found, _ = self._visits(block, slot.scope)
        out, every = samples(self.scratch, "visit", found), slot.visits == "every"
        collect(visits, found, each.x, each.d, each.exponent, every, out)
        d, exponent = out.d if every or each.d is not None else None, None if each.exponent is None else out.exponent
        return Pairs(out.x, d, exponent, each.shared), visits.outcome[:found], visits.episode[:found]

    def _add_starts(self, block: Episodes, slot: Slot, pairs: Pairs) -> None:
        if slot.kind == "sequential":
            order = counting(len(block.cut))
            self._add_in_order(slot, 1, 0 * order, order, pairs)
        elif slot.kind == "paired":
            x = pairs.x if pairs.exponent is None else pairs.x * np.nan  # no error bar on such weights
            paired.merge_rows(self.starts[slot], np.zeros(1, int), paired.tally(x, pairs.d, self._returns))
        else:
            moments.add_segments(self.starts[slot], self.ends, block.first, *pairs)

    def _add_every_start(self, block: Episodes, slot: Slot, each: Pairs) -> None:
        visits, _, elsewhere = self._visits(block, "start")
        if slot.kind == "sequential":
            order = visits.order[elsewhere[block.outcome[visits.order]] == 0]
            self._add_in_order(slot, 1, 0 * order, order, each)
        else:
            pairs, outcome, _ = self._per_visit(block, slot, each)
            self._add_starts(block, slot, pairs.take(np.flatnonzero(elsewhere.take(outcome) == 0)))

    def _add_cells(self, block: Episodes, slot: Slot, each: Pairs) -> None:
        cell_of, size = self._cell_of(block, "cells")
        if slot.kind == "sequential":
            visits, found, _ = self._visits(block, "cells")
            order = visits.order if slot.visits == "every" else visits.first_step[:found]
            self._add_in_order(slot, size, cell_of[block.outcome[order]], order, each)
            return
        pairs, outcome, episode = self._per_visit(block, slot, each)
        if self.request.folds:
            parity = (episode + np.uint32(block.first % self.run_length & 1)) & np.uint32(1)
            cell_of, outcome, size = 2 * cell_of.take(outcome) + parity, counting(len(outcome)), 2 * size
        cells = self.cells[slot].reserve(size)
        moments.add_cells(cells.records, cells.touched, cell_of, outcome, *pairs)
        if self._cuts:
            count_cuts(cells.records, cell_of, outcome, episode, block.cut)

    def _add_in_order(self, slot: Slot, size: int, cell: np.ndarray, order: np.ndarray, pairs: Pairs) -> None:
        cells = self.cells[slot].reserve(size)
        sequential.add(cells.records, cells.touched, cell, order, *pairs[:3], float(self.request.step_size or 0))

    def _add_by_step(self, block: Episodes, steps: Steps, slot: Slot, ratio: np.ndarray | None) -> None:
        size, cells = len(block.episode) + len(block.cut), self.cells[slot].reserve(by_step.cells_for(block.longest))
        out, cell = samples(self.scratch, "forward", size), self.scratch("cell", size, np.uint32)
        ratio = np.ones(len(steps.reward)) if ratio is None else ratio
        by_step.forward(steps, ratio, block.first % self.run_length, out, cell)
        moments.add_cells(cells.records, cells.touched, cell, counting(size), *out, True)


def _for(slot: Slot, pairs: Any) -> Pairs:
    return pairs if slot.estimator in WEIGHTED else pairs.unweighted()
