"""An evaluation's table of values: a row for each cell and estimator."""

import numpy as np
import pyarrow as pa

from mcdist.estimators.intervals.figures import figures
from mcdist.estimators.tallies.moments import COUNT, CUT, resized
from mcdist.run.totals import Totals
from mcdist.tasks.estimating.targets import CUT_HERE, Target, nullable

GAP = "From here the target goes where the behavior does not, or never ends."


def values_table(target: Target, totals: Totals) -> pa.Table:
    questions, exact = target.questions, target.exact
    process = target.sampling.origin.process
    players = target.sampling.source.players
    source = players[target.number % len(players)]
    space, numbers = source.numbering.listing()
    by_action = questions.settings.values == "actions"
    pairs = source.numbering.cell_pairs if by_action else None
    width = len(space.actions) if by_action else 1
    size = len(numbers) * width if pairs is None else len(pairs)
    first_visits = resized(totals[questions.weights(target.number, questions.settings.values)], size)
    count = first_visits[:, COUNT]
    weights = figures(first_visits)

    if pairs is None:
        listed = count.reshape(-1, width)[numbers] > 0
        if process:  # a table's states are listed whether or not any episode came there
            listed |= process.model.playable[:, None] & (space.available if by_action else True)
        state, action = np.nonzero(listed)
        cells = numbers[state] * width + action
    else:
        cells = np.flatnonzero(count)
        state, action = np.divmod(pairs[cells], width)
    labels = space.states.beside_figures(state)
    actions = space.actions.columns["action"]
    labels["action"] = actions.take(action) if by_action else pa.nulls(len(cells), actions.type)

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
