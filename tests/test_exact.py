import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import polars as pl
import pytest
from helpers import DATA, EXACT, MAIN, near, refused
from hypothesis import given
from hypothesis import strategies as st
from problems import one_state, paid_by_length, random_model, tilted
from scipy.sparse import eye_array
from threadpoolctl import threadpool_limits

import mcdist
from mcdist import envs
from mcdist.core.model import Process
from mcdist.exact import memory, moves
from mcdist.exact.answers import check_and_solve
from mcdist.exact.linear import series
from mcdist.exact.sweeps import GaussSeidel
from mcdist.exact.values import policy_values


@pytest.mark.parametrize(
    ("name", "limit", "uniform", "optimal"),
    [
        ("FrozenLake-v1", 100, 0.01393979595917145, 0.8235294117646843),
        ("FrozenLake8x8-v1", 200, 0.0019013954948230456, 1.0),
        ("Taxi-v4", 200, -771.0909994496624, 7.93),
        ("CliffWalking-v1", None, None, -13.0),
        ("CliffWalkingSlippery-v1", None, None, -64.70917590996211),
    ],
)
def test_gymnasium_tables(name, limit, uniform, optimal):
    env = envs.gym(name)
    assert env.max_steps == limit
    assert uniform is None or mcdist.solve(env).exact == pytest.approx(uniform, abs=1e-9)
    assert mcdist.solve(env, max_steps=None).optimal == pytest.approx(optimal, abs=1e-9)


@pytest.mark.parametrize(
    ("naturals", "stick_20", "optimal", "within"),
    [("ignore", -0.3535540177415623, -0.04655597706669756, 1e-9), ("win", -0.350111, -0.043113, 1e-6)],
)
def test_blackjack_from_the_deal(naturals, stick_20, optimal, within):
    result = mcdist.solve(envs.blackjack(naturals))
    assert (result.exact, result.optimal) == pytest.approx((stick_20, optimal), abs=within)


def test_every_blackjack_state():
    reference, keys = pl.read_csv(DATA / "blackjack_values.csv"), ["sum", "dealer", "usable_ace"]
    for target, action, column in [
        ("stick_20", None, "stick_20"),
        *(("optimal", a, f"optimal_{a}") for a in ("stick", "hit")),
    ]:
        table = pl.from_arrow(mcdist.solve(envs.blackjack(), target=target).values)
        both = table.filter(pl.col("action").eq_missing(action)).join(reference, on=keys)
        assert len(both) == 200 and (both["value"] - both[column]).abs().max() < 1e-9


def test_icu_sepsis():
    env = envs.icu_sepsis()
    values = [
        mcdist.evaluate(env, target=name, episodes=2e5, use_model=False) for name in ("uniform", "expert", "optimal")
    ]
    assert [result.exact for result in values] == pytest.approx([0.780071, 0.781845, 0.875142], abs=1e-6)
    assert all(near(result.estimates["weighted"], result.exact) for result in values)


def test_variances_of_the_examples():
    result = mcdist.solve(envs.blackjack(), **MAIN)
    assert result.exact == pytest.approx(EXACT, abs=1e-12) and result.infinite_variance == []
    assert (result.variance["ordinary"], result.variance["weighted"]) == pytest.approx(
        (10.156212620647969, 9.578027961305327), abs=1e-9
    )
    result = mcdist.solve(envs.infinite_variance(), behavior="uniform")
    assert result.variance == {"ordinary": None, "weighted": 0, "per_decision": None}
    assert result.tail_index == pytest.approx(1.15200309344505, abs=1e-9)
    assert mcdist.solve(envs.self_loop()).variance["ordinary"] == pytest.approx(90, abs=1e-9)
    assert "weighted" in mcdist.solve(paid_by_length(), behavior="uniform").infinite_variance


@pytest.mark.parametrize(("gamma", "finite"), [(0.74, True), (0.75, False)])
def test_discounting_can_make_the_variance_finite(gamma, finite):
    variance = mcdist.solve(envs.infinite_variance(), behavior="uniform", gamma=gamma).variance["ordinary"]
    assert variance == (pytest.approx(0.2 / (1 - 1.8 * gamma**2) - (0.1 / (1 - 0.9 * gamma)) ** 2) if finite else None)


@pytest.mark.parametrize("limit", [None, 4])
def test_exact_variance_is_that_of_samples(limit):
    model = random_model(6, length=3)
    settings = {
        "target": tilted(model, 0.4),
        "behavior": "uniform",
        "gamma": 0.9,
        "max_steps": limit,
        "start": "uniform",
    }
    exact = mcdist.solve(model, **settings).variance
    sampled = mcdist.evaluate(model, **settings, estimators=list(exact), episodes=4e6).estimates
    assert {name: e.stderr**2 * 4e6 for name, e in sampled.items()} == pytest.approx(exact, rel=0.02)


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.7, 1.0]))
def test_a_long_limit_is_no_limit_and_nothing_beats_the_optimum(seed, gamma):
    model = random_model(5, 3, length=3, seed=seed)
    settings = {"target": tilted(model, 0.3, seed), "behavior": "uniform", "gamma": gamma}
    free, limited = mcdist.solve(model, **settings), mcdist.solve(model, **settings, max_steps=500)
    assert (limited.exact, limited.variance) == (pytest.approx(free.exact), pytest.approx(free.variance))
    assert free.optimal >= free.exact
    assert mcdist.solve(model, target=free.policy, gamma=gamma).exact == pytest.approx(free.optimal)


@pytest.mark.parametrize("offset", [0, 1000])
def test_the_iterative_solver_agrees_with_sweeps(offset):
    model = random_model(5000, length=5, offset=offset)
    policies = tilted(model, 0.3), model.space.uniform()
    solved, swept = (check_and_solve(Process(model, model.starts, limit), *policies, 1.0) for limit in (None, 400))
    assert solved.value == pytest.approx(swept.value, rel=1e-11)
    np.testing.assert_allclose(solved.variances, swept.variances, rtol=1e-10)


@pytest.mark.parametrize("guess", [np.inf, np.nan, 1e200, 1.0])
def test_a_wrong_guess_changes_no_solution(guess):
    model = random_model(3000, length=3)
    matrix, b = model.matrix(model.space.uniform()), np.linspace(1, 2, 3000)
    assert series(matrix, b, near=np.full(3000, guess)) == pytest.approx(series(matrix, b), rel=1e-12)


@pytest.mark.parametrize("drift", [-1, 1])
def test_sweeps_run_against_the_flow(drift):
    """So one sweep solves a chain, whichever way it is numbered."""
    chain = eye_array(50, k=drift, format="csr")
    steps_left = GaussSeidel(chain).sweep(np.ones(50), np.zeros(50))
    assert steps_left[::-drift].tolist() == list(range(1, 51))


def test_the_optimal_policy_ends_though_looping_ties():
    result = mcdist.evaluate(envs.gym("FrozenLake8x8-v1"), target="optimal", max_steps=None, episodes=1000)
    assert result.estimates["weighted"].value == pytest.approx(1)


def test_ties_go_to_the_behavior_then_the_quickest_then_the_first():
    model = one_state(
        "ties", 4, [(0, 0.5, 0, False), (0, 0.5, 1, True), (1, 1, 1, True), (2, 1, 1, True), (3, 1, 0, True)]
    )
    for behavior, expected in ((None, 1), ([0, 0, 0.5, 0.5], 2), ([1, 0, 0, 0], 0)):
        assert mcdist.solve(model, target="optimal", behavior=behavior).policy["action"].to_pylist() == [expected]


def test_a_loop_that_pays_has_no_optimum():
    result = mcdist.solve(one_state("pump", 2, [(0, 1, 1, False), (1, 1, 0, True)]))
    assert result.exact == pytest.approx(1) and result.optimal is None and "for ever" in result.notes[0]


def test_a_policy_that_never_ends_is_refused():
    with refused("may never end"):
        mcdist.evaluate(envs.gym("CliffWalking-v1"), target={"*": 0})
    assert mcdist.solve(envs.gym("CliffWalking-v1"), target={"*": 0}).exact is None


def test_an_uncovered_target_is_refused_by_name():
    with refused(r"does not cover.*sum=1\d.*takes stick"):
        mcdist.evaluate(envs.blackjack(), target="optimal", behavior="stick_20")


def test_a_cell_that_leads_to_a_gap_has_no_value():
    model = mcdist.Model.build(
        states=["a", "b"], actions=["x", "y"], state=[0, 0, 1, 1], action=[0, 1, 0, 1], next_state=[0, 1, 0, 0],
        probability=[1] * 4, reward=[1, 0, 5, 7], terminated=[True, False, True, True], starts=[1, 0],
    )  # fmt: skip
    result = mcdist.evaluate(
        model, target={"*": "x"}, behavior=np.array([[0.5, 0.5], [0, 1]]), values="states", estimators=["ordinary"]
    )
    a, b = result.values.to_pylist()
    assert a["value"] == pytest.approx(1, abs=0.01) and b["value"] is None and "behavior does not" in b["withheld"]


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (envs.blackjack, {}, [-1, 1]),
        (envs.self_loop, {}, None),
        (envs.self_loop, {"max_steps": 7}, [1, 7]),
        (envs.self_loop, {"gamma": 0.5}, pytest.approx([1, 2])),
        (envs.infinite_variance, {"behavior": "uniform"}, [0, 1]),
    ],
)
def test_the_range_of_returns(env, settings, expected):
    assert mcdist.solve(env(), **settings).return_range == expected


def test_values_by_state_refuse_to_mix_horizons():
    with refused("max_steps=null"):
        mcdist.evaluate(envs.gym("Taxi-v4"), values="states")
    table = mcdist.evaluate(envs.gym("Taxi-v4"), values="states", max_steps=200, episodes=1e4).values
    cut = np.asarray(table["cut_share"]) > 0
    assert cut.any() and table.filter(cut)["stderr"].null_count == cut.sum()


@pytest.mark.parametrize(
    ("rows", "pattern"),
    [([(0, 0.5, 0, True)], "sum to 1.*0.5"), ([(0, 1, np.nan, True)], "reward"), ([(3, 1, 0, True)], "action")],
)
def test_a_model_is_checked_when_built(rows, pattern):
    with refused(pattern):
        one_state("bad", 1, rows)


def dense_model(seed, states=5, actions=6):
    """Every action may lead anywhere, with a reward of its own, so that sweeps merge the outcomes."""
    rng = np.random.default_rng(seed)
    state, action, after = np.indices((states, actions, states + 1)).reshape(3, -1)
    return mcdist.Model.build(
        states=states, actions=actions, state=state, action=action, next_state=after,
        probability=rng.dirichlet(np.ones(states + 1), states * actions).ravel(),
        reward=rng.integers(-2, 3, len(state)), terminated=after == states, starts=np.full(states, 1 / states),
    )  # fmt: skip


@given(st.integers(0, 1000), st.sampled_from([0.7, 1.0]), st.integers(1, 8), st.sampled_from([0, 0.5]))
def test_merging_outcomes_changes_no_answer(seed, gamma, limit, tilt):
    model = dense_model(seed)
    settings = {"target": tilted(model, tilt, seed), "behavior": "uniform", "gamma": gamma, "max_steps": limit}
    assert len(moves.merged(model, model.space.uniform()).lowest) < len(model.reward)
    merged = mcdist.solve(model, **settings)
    with mock.patch.object(moves, "FEWER", np.inf):
        whole = mcdist.solve(model, **settings)
    assert merged.variance == pytest.approx(whole.variance, rel=1e-12) and merged.return_range == whole.return_range


def test_a_rare_reward_keeps_its_variance_among_merged_outcomes():
    rows = [row for action in range(8) for row in [(action, 1e-50, 1, True), (action, 1, 0, True)]]
    assert mcdist.solve(one_state("rare", 8, rows)).variance["ordinary"] == pytest.approx(1e-50, rel=1e-12, abs=0)


def test_large_exact_values_do_not_depend_on_the_number_of_cores():
    model, values = random_model(30_000, length=3), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            values.append(policy_values(model, model.space.uniform(), 1.0, None).v)
    assert np.array_equal(*values)


def test_several_threads_may_remember_answers_at_once(monkeypatch):
    class Yielding(dict):
        """Lets other threads run between the choice of the oldest answer and its deletion."""

        def __delitem__(self, key):
            time.sleep(0.001)
            super().__delitem__(key)

    @memory.remembered
    def doubled(model, number):
        return 2 * number

    monkeypatch.setattr(memory, "_recent", Yielding())
    model, numbers = random_model(3), list(range(3 * memory.KEPT)) * 2
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(doubled, [model] * len(numbers), numbers)) == [2 * number for number in numbers]
    assert len(memory._recent) == memory.KEPT
