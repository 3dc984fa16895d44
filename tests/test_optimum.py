"""The optimum against brute force, and tables with goals, no end or rare events."""

import itertools
import math
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import near, refused
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import one_state, random_model
from pytest import approx

import mcdist
from mcdist import envs
from mcdist.exact.discount import discount_cut, discount_horizon


def build(rows, start=0, **more):
    """`rows` are (state, action, next state or None for an ending, probability, reward)."""
    state, action, after, probability, reward = zip(*rows, strict=True)
    size = max(state) + 1
    return mcdist.Model.build(
        states=size, actions=max(action) + 1, state=state, action=action, next_state=after, probability=probability,
        reward=reward, terminated=[x is None for x in after], starts=np.arange(size) == start, **more,
    )  # fmt: skip


def machine():
    """New (0) or worn (1); it can run (0), stand (1) or be mended (2), and never ends."""
    new = [(0, 0, 0, 0.7, 4), (0, 0, 1, 0.3, 4), (0, 1, 0, 1, 1)]
    return build([*new, (1, 0, 1, 0.5, 4), (1, 0, 0, 0.5, -6), (1, 1, 1, 1, 1), (1, 2, 0, 1, -1)])


@st.composite
def small_tables(draw, rewards=(0, 0, 0, -1, -2, 1, 3)):
    size, rows = draw(st.integers(1, 4)), []
    outcome = st.tuples(st.sampled_from([*range(size), None]), st.sampled_from(rewards))
    for state in range(size):
        for action in range(draw(st.integers(1, 3))):
            outcomes = draw(st.lists(outcome, min_size=1, max_size=2))
            rows += [(state, action, after, 1 / len(outcomes), reward) for after, reward in outcomes]
    return rows


def every_policy(rows):
    actions = [sorted({row[1] for row in rows if row[0] == state}) for state in range(rows[-1][0] + 1)]
    return itertools.product(*actions)


def long_run(rows, policy, gamma):
    """The return of the first 2^20 steps, the size of the rewards in the next 12, and their best sum in reach."""
    size = len(policy)
    step = np.eye(size + 2)  # the last two columns sum the rewards and their sizes
    step[:size, :size] = 0
    for state, action, after, chance, reward in rows:
        if action == policy[state]:
            step[state, size:] += chance * reward, chance * abs(reward)
            if after is not None:
                step[state, after] += gamma * chance
    first, both = (np.linalg.matrix_power(step, 2**20 + more) for more in (0, 12))
    in_reach = np.linalg.matrix_power(step + np.eye(size + 2), size)[0, :size] > 0
    later = (both - first)[:size]
    return first[0, size], later[0, size + 1], later[in_reach, size].max()


def best_within(rows, state, steps, gamma):
    if state is None or steps == 0:
        return 0
    values = {}
    for _, action, after, chance, reward in (row for row in rows if row[0] == state):
        values[action] = values.get(action, 0) + chance * (reward + gamma * best_within(rows, after, steps - 1, gamma))
    return max(values.values())


@settings(max_examples=150)
@given(small_tables() | small_tables((0, 0, 0, 0, -1)), st.sampled_from([1, 1, 0.8]), st.sampled_from([1, 1e-30]))
def test_the_optimum_is_the_best_of_all_policies(rows, gamma, unit):
    runs = [long_run(rows, policy, gamma) for policy in every_policy(rows)]
    values = [value for value, still_paid, _ in runs if still_paid < 1e-6]
    gains = [gain for _, _, gain in runs]
    model = build([(*row[:4], row[4] * unit) for row in rows])
    result = mcdist.solve(model, gamma=gamma, behavior="uniform")
    if any("for ever" in note for note in result.notes):
        assert any(gain > 1e-6 for gain in gains)
    elif values:
        assert all(gain < 1e-6 for gain in gains)
        assert result.optimal == result.optimal_policy_value == approx(max(values) * unit, abs=1e-9 * unit)
    else:
        assert result.optimal is None


@settings(max_examples=60)
@given(small_tables(), st.integers(1, 5), st.sampled_from([1, 0.8]))
def test_the_optimum_within_a_limit_is_the_best_of_all_plans(rows, limit, gamma):
    model = build(rows, max_steps=limit)
    result = mcdist.solve(model, gamma=gamma, target="optimal")
    assert result.optimal == approx(best_within(rows, 0, limit, gamma))
    assert result.exact == result.optimal_policy_value <= result.optimal


def test_where_only_the_limit_makes_it_finite_the_table_is_a_good_one():
    result = mcdist.solve(machine(), max_steps=3)
    assert (result.optimal, result.optimal_policy_value) == approx((9.87, 9.57))
    assert "9.870000" in str(result) and "9.570000" in str(result)
    learned = mcdist.control(machine(), max_steps=3, episodes=1000)
    assert learned.optimal == approx(9.87) and "9.870000" in str(learned)


def test_a_limit_changes_the_optimum_but_not_a_policy_that_has_one_without():
    lake = envs.gym("FrozenLake8x8-v1")
    limited, free = mcdist.solve(lake), mcdist.solve(lake, max_steps=None)
    assert limited.optimal == approx(0.91322, abs=1e-5) and limited.optimal_policy_value < limited.optimal
    assert limited.policy == free.policy


def test_a_paying_loop_counts_only_if_it_can_be_reached():
    rows = [(0, 0, None, 1, 2), (1, 0, None, 1, 5), (1, 1, 2, 1, 0), (2, 0, 2, 1, 1)]
    assert mcdist.solve(build(rows, start=0)).optimal == 2
    assert mcdist.solve(build(rows, start=1)).optimal is None


def test_staying_for_ever_has_a_value_and_can_be_sampled():
    model = build([(0, 0, 1, 0.5, 2), (0, 0, 1, 0.5, 4), (1, 0, None, 1, -1), (1, 1, 2, 1, 0), (2, 0, 1, 1, 0)])
    solved = mcdist.solve(model, target="optimal")
    assert (solved.exact, solved.optimal, solved.variance["ordinary"]) == approx((3, 3, 1))
    sampled = mcdist.evaluate(model, target="optimal", episodes=1e4, save="rest")
    assert sampled.truncated == 0 and near(sampled.estimates["weighted"], 3)
    with refused("does not cover"):
        mcdist.evaluate("rest", target="uniform")


def test_goals_written_as_loops_end_the_episode():
    way = [(0, 0, 0, 1, -1), (0, 1, 1, 1, -1), (1, 0, 0, 1, -1)]
    flagged = build([*way, (1, 1, None, 1, -1)])
    looping = build([*way, (1, 1, 2, 1, -1), (2, 0, 3, 1, 0), (3, 0, 2, 1, 0)])
    assert (mcdist.solve(looping).exact, mcdist.solve(looping).optimal) == approx((-6, -2))
    ours, theirs = (mcdist.evaluate(model, episodes=1e4, max_steps=500) for model in (looping, flagged))
    assert ours.truncated == 0 and ours.estimates == theirs.estimates


def test_icu_sepsis_with_all_its_states_and_no_end_flags():
    with np.load(Path(find_spec("icu_sepsis").origin).parent / "envs/assets/dynamics.npz") as data:
        chances = data["tx_mat"]
        state, action, after = outcomes = np.nonzero(chances)
        model = mcdist.Model.build(
            states=716, actions=25, state=state, action=action, next_state=after, probability=chances[outcomes],
            reward=data["r_mat"][outcomes], terminated=0 * state, starts=data["d_0"],
            policies={"expert": data["expert_policy"]},
        )  # fmt: skip
    result = mcdist.solve(model)
    assert (result.exact, result.optimal) == approx((0.781845, 0.875142), abs=1e-6)
    assert near(mcdist.evaluate(model, episodes=2e4).estimates["weighted"], result.exact)


def test_a_discounted_task_with_no_end_is_cut_where_the_rest_cannot_matter():
    solved = mcdist.solve(machine(), gamma=0.9, target="optimal")
    assert solved.exact == approx(3.73 / 0.127) and solved.variance["ordinary"] > 0 and not solved.notes
    result = mcdist.evaluate(machine(), gamma=0.9, target="optimal", episodes=1e4)
    assert result.exact == approx(solved.exact, rel=1e-11) and near(result.estimates["weighted"], solved.exact)
    assert result.max_steps is None and "step value" not in str(result) and "up to the cut" not in str(result)


@pytest.mark.slow
@pytest.mark.parametrize("values", ["start", "states", "actions"])
@pytest.mark.parametrize("visits", ["first", "every"])
def test_a_cut_for_the_discount_spoils_no_visit(values, visits):
    rare = build([(0, 0, 0, 0.99, 1), (0, 0, 1, 0.01, 1), (1, 0, 0, 0.5, 3), (1, 0, 1, 0.5, 0)])
    asked = {"gamma": 0.8, "values": values, "visits": visits}
    for result in (mcdist.evaluate(rare, episodes=2e4, save="long", **asked), mcdist.evaluate("long", **asked)):
        assert result.max_steps is None and near(result.estimates["weighted"], result.exact)
        for cell in result.values.to_pylist() if values != "start" else ():
            assert abs(cell["value"] - cell["exact"]) < 4 * cell["stderr"] and cell["cut_share"] == 0


@given(st.floats(0, 0.9999))
def test_the_horizon_is_the_least_that_leaves_nothing(gamma):
    steps = discount_horizon(gamma)
    assert gamma**steps <= 1.0001e-12 and gamma ** (steps - 1) >= 0.9999e-12
    assert (discount_cut(gamma, False), discount_cut(gamma, True), discount_cut(1, True)) == (steps, 2 * steps, None)


@pytest.mark.parametrize("more", [{"max_steps": 3}, {"gamma": 0.5}, {"max_steps": 2000, "target": "optimal"}])
@pytest.mark.parametrize("behavior", [None, "uniform"])
def test_bounded_weights_have_no_heavy_tail(more, behavior):
    result = mcdist.solve(machine(), behavior=behavior, **more)
    assert result.tail_index is None and result.infinite_variance == [] and "infinite" not in str(result)


def climb(size, up, start=0):
    """A walk that pays 1 for leaving at the top, and nothing for leaving at the bottom."""
    rows = [(s, 0, s + 1 if s + 1 < size else None, 1, s + 1 == size) for s in range(size)]
    return build(rows + [(s, 1, s - 1 if s else None, 1, 0) for s in range(size)], start), [up, 1 - up]


@pytest.mark.parametrize("size", [7, 60, 300, 1000])
def test_a_rare_event_keeps_its_digits(size):
    model, target = climb(size, 0.125)
    result = mcdist.solve(model, target=target, behavior=[0.95, 0.05])
    assert result.exact == approx(float(Fraction(6, 7 ** (size + 1) - 1)), rel=1e-9, abs=0)
    up, down = (p**result.tail_index * b ** (1 - result.tail_index) for p, b in zip(target, [0.95, 0.05], strict=True))
    assert 2 * math.sqrt(up * down) * math.cos(math.pi / (size + 1)) == approx(1)  # the spectral radius


def test_a_rare_event_keeps_its_digits_in_a_large_table():
    rng, width, layers = np.random.default_rng(0), 300, 10
    rows = [
        row
        for s in range(width * layers)
        for base in [s - s % width]
        for row in (
            *((s, 0, int(base + other), 0.25, 0) for other in rng.integers(width, size=2)),
            (s, 0, None, 0.5 - 1e-5, 0),
            (s, 0, s + width, 1e-5, 0) if s + width < width * layers else (s, 0, None, 1e-5, 1),
        )
    ]
    assert mcdist.solve(build(rows)).exact == approx(2e-5**layers, rel=1e-8, abs=0)


@pytest.mark.parametrize("chance", [1e-6, 1e-13, 1e-20])
def test_an_ending_may_be_rare(chance):
    result = mcdist.solve(build([(0, 0, 1, 1, 1), (1, 0, 0, 1 - chance, 1), (1, 0, None, chance, 1)]))
    assert (result.exact, result.optimal) == approx((2 / chance, 2 / chance), rel=1e-9)
    assert math.sqrt(result.variance["ordinary"]) == approx(2 / chance, rel=1e-5) and result.tail_index is None


def test_the_optimum_tells_tiny_chances_apart():
    rows = [
        (0, 1 - 1e-15, 0, True),
        (0, 1e-15, 1, True),
        (1, 1 - 3e-15, 0, True),
        (1, 3e-15, 1, True),
        (2, 1, -1, True),
    ]
    assert mcdist.solve(one_state("lottery", 3, rows)).optimal == approx(3e-15, abs=0)


def test_near_ties_do_not_add_up_over_a_long_episode():
    rows = [(0, 0, 0, 1 - 1e-6, 0), (0, 0, None, 1e-6, 1), (0, 1, 0, 1 - 2e-6, 0), (0, 1, None, 2e-6, 0.9999)]
    assert mcdist.solve(build(rows)).optimal == approx(1, abs=1e-9)


def test_an_escape_against_the_drift_is_solved_or_refused():
    def uphill(size):
        up = [(s, 0, s + 1 if s + 1 < size else None, 0.125, s + 1 == size) for s in range(size)]
        return build(up + [(s, 0, max(s - 1, 0), 0.875, 0) for s in range(size)])

    assert mcdist.solve(uphill(100)).exact == approx(1)
    with refused("do not settle"):
        mcdist.solve(uphill(2500))


def test_a_discount_near_one_is_solved_without_a_cut():
    result = mcdist.solve(build([(0, 0, 0, 0.5, 0), (0, 0, 0, 0.5, 2)]), gamma=0.999999)
    assert (result.exact, result.variance["ordinary"]) == approx((1e6, 1 / (1 - 0.999999**2)))


def test_a_large_table_has_the_optimum_of_a_long_limit():
    model = random_model(3000, length=5)
    assert mcdist.solve(model).optimal == approx(mcdist.solve(model, max_steps=300).optimal, abs=1e-9)
