"""The real scheduler on a virtual clock, with costs of the order that scripts/scale.py measures."""

import pytest
from scale import Costs, simulate

from mcdist.run.plan import Plan
from mcdist.run.ray.pace import IN_FLIGHT

SHARD = 1 << 25
PLAN = Plan(0, 1 << 46, SHARD, SHARD)


@pytest.mark.slow
def test_a_small_tally_keeps_a_thousand_workers_busy():
    used, _ = simulate(1000, PLAN, Costs(episode=0.2 / SHARD, call=2.5e-3, shard=9e-5, nbytes=1100), 200)
    assert used > 0.9


def test_a_slow_learner_blames_no_actor_and_is_not_flooded():
    costs = Costs(episode=2 / SHARD, call=2.5e-3, shard=15, nbytes=136_000_000)
    used, flying = simulate(100, PLAN, costs, 3000)  # the cluster raises if an actor is replaced
    assert used > 0.9 * 2 / 15 / 100 and flying < 1.1 * IN_FLIGHT


def test_a_large_tally_keeps_a_hundred_workers_busy():
    used, _ = simulate(100, PLAN, Costs(episode=17 / SHARD, call=2.5e-3, shard=0.08, nbytes=208_000_000), 1000)
    assert used > 0.85
