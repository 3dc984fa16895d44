"""An evaluation's table of values: a row for each cell and estimator."""

import numpy as np
import pyarrow as pa

from mcdist.estimators.intervals.figures import figures
from mcdist.estimators.tallies.moments import COUNT, CUT, resized
from mcdist.run.totals import Totals
from mcdist.tasks.estimating.targets import CUT_HERE, Target, nullable

GAP = "From here the target goes where the behavior does not, or never ends."


class _CellLayout:
    """Which state, or state and action, each cell of a target's tallies stands for."""

    def __init__(self, target: Target) -> None:
        players = target.sampling.source.players
        numbering = players[target.number % len(players)].numbering
        self.process = target.sampling.origin.process
        self.space, self.numbers = numbering.listing()
        self.by_action = target.settings.values == "actions"
        self.pairs = numbering.cell_pairs if self.by_action else None  # where only those that occur have a cell
        self.width = len(self.space.actions) if self.by_action else 1
        self.size = len(self.numbers) * self.width if self.pairs is None else len(self.pairs)

    def listed(self, count: np.ndarray) -> tuple[np.ndarray, dict[str, pa.Array]]:
        """The cells that get a row, from each one's visits, and the columns that name their states and actions."""
        if self.pairs is None:
            is_listed = count.reshape(-1, self.width)[self.numbers] > 0
            if self.process:  # a transition table's states are listed whether or not any episode came there
                is_listed |= self.process.model.playable[:, None] & (self.space.available if self.by_action else True)
            state, action = np.nonzero(is_listed)
            cells = self.numbers[state] * self.width + action
        else:
            cells = np.flatnonzero(count)
            state, action = np.divmod(self.pairs[cells], self.width)
        labels = self.space.states.beside_figures(state)
        actions = self.space.actions.columns["action"]
        labels["action"] = actions.take(action) if self.by_action else pa.nulls(len(cells), actions.type)
        return cells, labels


def values_table(target: Target, totals: Totals) -> pa.Table:
    questions, exact = target.questions, target.exact
    layout = _CellLayout(target)
    first_visits = resized(totals[questions.weights(target.number, questions.settings.values)], layout.size)
    count = first_visits[:, COUNT]
    weights = figures(first_visits)
    cells, labels = layout.listed(count)

    parts = []
    for estimator in questions.estimators:
        slot = questions.slot(target.number, questions.settings.values, estimator)
        reading = target.read(totals, slot, totals[slot], weights)
        reading.vetoes.insert(0, (count == 0, "No episode came here."))
        reading.veto(first_visits[:, CUT] > 0, CUT_HERE)
        value = reading.value
        if exact.cell_gaps is not None:
            reading.vetoes.insert(0, (exact.cell_gaps, GAP))
            value = np.where(exact.cell_gaps, np.nan, value)
        columns = {
            "estimator": pa.repeat(estimator.name, len(cells)),
            "count": count[cells].astype(np.int64),
            "value": nullable(value[cells]),
            "stderr": nullable(reading.stderr[cells]),
            "exact": nullable(np.full(len(cells), np.nan) if exact.cell_values is None else exact.cell_values[cells]),
            "cut_share": first_visits[cells, CUT] / np.maximum(count[cells], 1),
            "withheld": reading.reasons(cells),
        }
        parts.append(pa.table({**labels, **columns}))
    return pa.concat_tables(parts)
