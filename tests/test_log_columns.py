"""Further columns of a log, for estimators and policies that ask for them."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import ONE_THREAD

from mcdist import McdistError
from mcdist.core.columns import Column
from mcdist.kernels.scratch import Scratch
from mcdist.policies.base import UNIFORM
from mcdist.policies.logged import LogPolicy
from mcdist.policies.roles import Policies
from mcdist.policies.rows import RowPolicy
from mcdist.problems.source import Requirements, Shard
from mcdist.problems.stored.log import LogProblem
from mcdist.settings.checked import Settings

LOG = {
    "episode": [0, 0, 1],
    "step": [0, 1, 0],
    "state": ["b", "a", "b"],
    "next": ["a", None, "c"],
    "action": ["y", "x", "x"],
    "advice": ["x", "x", "z"],
    "reward": [1.0, 2.0, 3.0],
    "age": [30, 31, 50],
    "blood": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]],
    "ward": ["west", "west", "east"],
}
COLUMNS = {
    "features": Column(("age", "blood"), "features"),
    "by": Column(("ward", "age"), "labels"),
    "next_state": Column(("next",), "state"),
}


class Advised(LogPolicy):
    def log_columns(self, headers):
        return {"advice": Column((headers[5],), "action")}

    def on_rows(self, space):
        return RowPolicy(computed=[(1.0, lambda rows: 1.0 * (rows.columns["advice"] == rows.action))])


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_further_columns_arrive_by_row(order):
    problem = LogProblem(pa.table(LOG).take(order), Settings("evaluate", {}), ONE_THREAD)
    policies = Policies(problem.fixed_behavior(), {"": Advised()})
    sampling = problem.sampling(policies, Requirements(columns=COLUMNS, probabilities=False))
    source = sampling.source
    blocks = [block.outcomes for block in source.blocks(source.load(Shard(0, 2)), Scratch())]
    columns = {name: np.concatenate([block.policy_columns[name] for block in blocks]) for name in COLUMNS}
    assert columns["features"].tolist() == [[30, 1, 2], [31, 3, 4], [50, 5, 6]]
    assert sampling.segments.values(columns["by"]) == [("west", 30), ("west", 31), ("east", 50)]
    assert columns["next_state"].tolist() == [0, -1, 2]
    assert np.concatenate([block.target(0) for block in blocks]).tolist() == [0, 1, 0]
    assert np.concatenate([block.behavior() for block in blocks]).tolist() == [0.5, 1, 0.5]


@pytest.mark.parametrize(
    ("blood", "message"),
    [
        ([[1.0, 2.0], [3.0], [5.0, 6.0]], "row 2, column blood: .* is not a list of 2 numbers"),
        (["[1, 2]", "[3. 4.]", "[5, x]"], "row 3, column blood: 'x' is not a finite number"),
        ([1.0, np.inf, 2.0], "row 2, column blood: inf is not a finite number"),
    ],
)
def test_further_columns_are_checked(blood, message):
    problem = LogProblem(pa.table(LOG | {"blood": blood}), Settings("evaluate", {}), ONE_THREAD)
    with pytest.raises(McdistError, match=message):
        problem.sampling(
            Policies(problem.fixed_behavior(), {"": UNIFORM}), Requirements(columns=COLUMNS, probabilities=False)
        )
