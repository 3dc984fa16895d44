"""Where the episodes cannot carry a target: the states and actions that a log lacks, and what may answer instead."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from mcdist.estimators.totals import Totals
from mcdist.problems.base import Sampling
from mcdist.tasks.targets import Target


def is_unsupported(sampling: Sampling) -> bool:
    return sampling.doubts is not None and any(sampling.doubts.unsupported)


def unsupported_table(sampling: Sampling) -> pa.Table:
    """For each target, the largest `mass` first. Those sum to its `unsupported_mass`."""
    assert sampling.doubts is not None
    space, tables = sampling.source.space, []
    for name, pairs in zip(sampling.exact, sampling.doubts.never_logged, strict=False):
        if pairs is not None:
            labels = {**space.states.beside_figures(pairs.state), **space.actions.take(pairs.action)}
            columns = {"probability": pairs.probability, "rows": pairs.rows, "mass": pairs.mass}
            table = pa.table({**labels, **columns, "target": pa.repeat(name, len(pairs.mass))})
            tables.append(table.take(np.argsort(-pairs.mass, kind="stable")))
    return pa.concat_tables(tables)


def offers(sampling: Sampling, targets: Mapping[str, Target], totals: Totals) -> Iterator[str]:
    """Notes for the summary."""
    if is_unsupported(sampling):
        yield "The table unsupported lists the states and actions where a target goes, and the log never did."
    if totals.request.columns & {"cluster", "count", "features"}:
        return
    is_asked = any(estimator.solves_a_model for estimator in totals.request.estimators)
    tables = [target for target in targets.values() if sampling.doubts is None or target.unsupported is not None]
    if not is_asked and any(target.doubt_of_weights(totals) for target in tables) and sampling.source.has_states:
        yield "estimators=[model_based] may give an interval, but it assumes that the state holds all that matters."
