import math
import re

import intervals
import naive
import numpy as np
import pytest
from helpers import MAIN, answer, refused
from hypothesis import given
from hypothesis import strategies as st
from problems import jackpot, one_state
from scipy import optimize, stats

import mcdist
from mcdist import envs
from mcdist.estimators.intervals.guaranteed import CONSTANT_SHARE

# The share of runs that get their interval at 10,000 episodes, from docs/error-rates.md. Others have heavy tails.
GIVEN = dict.fromkeys(intervals.scenarios(), 0) | {
    "example 5.4": 0.86,
    "self-loop, every visit": 0.77,
    "looping random MDP": 0.97,
    ("jackpot", False): 0.39,
}


@pytest.mark.slow
@pytest.mark.parametrize("use_model", [True, False])
@pytest.mark.parametrize("name", intervals.scenarios())
def test_intervals_are_seldom_given_and_wrong(name, use_model):
    runs, table = 150, intervals.curves(name, use_model, 150)
    if use_model or name != "jackpot":
        assert max(table["given_and_wrong"].to_pylist()) <= 0.05 + 3 * math.sqrt(0.05 * 0.95 / runs)
    given = 1 - np.array(table.filter(np.asarray(table["episodes"]) == 10_000)["withheld_share"])
    least = GIVEN.get((name, use_model), GIVEN.get(name))  # or withholding every interval would pass
    assert given.min() >= least - 4 * math.sqrt(least * (1 - least) / runs)
    assert all(share is None or share >= 0.95 for share in table["guaranteed_coverage"].to_pylist())


@pytest.mark.parametrize(("settings", "episodes"), [(MAIN, 1e5), ({}, 1e3)])
def test_easy_problems_get_their_interval(settings, episodes):
    curves = mcdist.study(envs.blackjack(), **settings, runs=2000, checkpoints=[episodes]).curves
    assert max(curves["withheld_share"].to_pylist()) <= 0.01
    assert curves["coverage"].to_pylist() == pytest.approx([0.95] * 2, abs=4 * math.sqrt(0.05 * 0.95 / 2000))


@pytest.mark.slow
@pytest.mark.parametrize("name", intervals.everyday_returns())
def test_everyday_sizes_get_an_interval_that_holds(name):
    given, wrong = intervals.small_samples(name, 4000)
    assert wrong[2 if name == intervals.UNSEEN else 0 :].max() <= 0.06 + 3 * math.sqrt(0.06 * 0.94 / 4000)
    assert name != "Gaussian" or given[intervals.EVERYDAY_SIZES.index(100)] >= 0.95


def test_a_small_samples_interval_inverts_halls_transformation():
    returns = np.random.default_rng(0).exponential(size=100)
    result = mcdist.evaluate(naive.as_table([[naive.Step(0, 0, g, 1, 1)] for g in returns]).drop_columns("target_prob"))
    skew, kurtosis = stats.skew(returns) / 30, stats.kurtosis(returns, fisher=False)
    t = (returns.mean() - np.array(result.interval)) / stats.sem(returns)
    quantile = stats.t.ppf(0.975, 200 / (kurtosis - 97 / 99))
    assert t + skew * t**2 + skew**2 * t**3 / 3 + skew / 2 == pytest.approx([quantile, -quantile])


def test_a_small_sample_keeps_its_interval_when_the_behavior_is_named_as_the_target():
    returns = np.random.default_rng(0).normal(size=100)
    log = naive.as_table([[naive.Step(0, 0, g, 0.5, 0.5)] for g in returns])
    assert mcdist.evaluate(log).interval == pytest.approx(mcdist.evaluate(log.drop_columns("target_prob")).interval)


def test_the_episodes_that_a_short_run_advises_mostly_give_an_interval():
    given = 0
    for seed in range(20):
        short = mcdist.evaluate(envs.blackjack(), **MAIN, episodes=1000, seed=seed)
        times = int(re.search(r"Try (\d+) times", short.estimates["weighted"].withheld)[1])
        given += mcdist.evaluate(envs.blackjack(), **MAIN, episodes=1000 * times, seed=seed).interval is not None
    assert given >= 20 * (0.86 - 3 * math.sqrt(0.86 * 0.14 / 20))


def test_infinite_variance_gets_only_the_guaranteed_interval():
    result = mcdist.evaluate(envs.infinite_variance(), behavior="uniform", seed=1)
    assert "infinite" in result.estimates["ordinary"].withheld and result.estimates["ordinary"].interval is None
    assert 0.5 < result.guaranteed[0] < 1 == result.guaranteed[1]
    assert repr(result).index("Guaranteed") < repr(result).index("ordinary")


def test_an_undrawn_jackpot_is_caught_by_the_table_and_declared_without_it():
    assert "under half of the exact" in mcdist.evaluate(jackpot(), seed=1, episodes=1000).estimates["weighted"].withheld
    result = mcdist.evaluate(jackpot(), seed=1, episodes=1000, use_model=False)
    assert "rare" in result.estimates["weighted"].assumes and "return_range" in repr(result) and "rare" in repr(result)


def test_a_range_that_the_table_contradicts_is_refused():
    with refused("from 0 to 10000, outside return_range"):
        mcdist.evaluate(jackpot(), seed=1, episodes=1000, return_range=[0, 1])


def test_zero_variance_needs_the_table_to_prove_it():
    settings = {"target": "optimal", "episodes": 100}
    assert mcdist.evaluate(envs.gym("CliffWalking-v1"), **settings).estimates["weighted"].interval == [-13, -13]
    assert (
        "is 0"
        in mcdist.evaluate(envs.gym("CliffWalking-v1"), **settings, use_model=False).estimates["weighted"].withheld
    )


def test_wrong_probabilities_show_in_the_mean_weight():
    rng = np.random.default_rng(0)
    episodes = [[naive.Step(0, 0, rng.normal(), 0.4, rng.uniform(0.4, 0.6))] for _ in range(1000)]
    assert "mean weight is 1.2" in mcdist.evaluate(naive.as_table(episodes)).estimates["weighted"].withheld


@given(st.integers(0, 1000), st.sampled_from([5, 300, 2000]))
def test_the_guaranteed_interval_equals_its_formula(seed, n):
    rng = np.random.default_rng(seed)
    returns, target = rng.uniform(-2, 3, n), rng.uniform(0, 1, n)
    episodes = [[naive.Step(0, 0, g, 0.5, p)] for g, p in zip(returns, target, strict=True)]

    def lower(y):
        margins = []
        for bet in 0.9 * 2.0 ** -np.arange(20):
            psi = -math.log(1 - bet) - bet
            c = (math.log(40 / 0.05) + psi * ((y - y.mean()) ** 2).sum()) / n
            margins += [2 * c / (bet + math.sqrt(bet**2 - 4 * psi * c))] if bet**2 >= 4 * psi * c else []
        return np.clip(y.mean() - min(margins, default=np.inf), 0, 1)

    u = (returns + 2) / 5
    expected = [-2 + 5 * lower(2 * target * u), 3 - 5 * lower(2 * target * (1 - u))]
    assert mcdist.evaluate(naive.as_table(episodes), return_range=[-2, 3]).guaranteed == pytest.approx(
        expected, abs=1e-8
    )


@pytest.mark.parametrize("stop", [{"episodes": n} for n in (100, 1e3, 1e6)] + [{"precision": x} for x in (0.1, 0.005)])
@pytest.mark.parametrize("name", ["on-policy blackjack", "FrozenLake"])
def test_the_guaranteed_interval_is_near_its_limit(name, stop):
    env, settings, _ = intervals.bounded()[name]
    result = mcdist.evaluate(env, **settings, **{"episodes": 1e7, **stop})
    assert 1.3 < intervals.widening(result) < 1.55
    assert result.curves["guaranteed_low"][-1].as_py() == result.guaranteed[0]


@given(st.integers(0, 1000), st.sampled_from([1, 5, 300, 2000]), st.lists(st.floats(0, 1), min_size=1, max_size=4))
def test_some_bet_really_wins_against_each_end_of_a_planned_runs_interval(seed, n, rewards):
    model = one_state("draw", 2, [(i % 2, 1 / len(rewards), g, True) for i, g in enumerate(np.repeat(rewards, 2))])
    settings = {"target": [0.2, 0.8], "behavior": "uniform", "episodes": n, "seed": seed}
    low, high = mcdist.evaluate(model, **settings, return_range=[-1, 2]).guaranteed
    rows = mcdist.rollouts(model, **settings).read_all()
    weight, gain = np.array([0.4, 1.6])[rows["action"]], np.asarray(rows["reward"])
    for y, mean in ((weight * (gain + 1), low + 1), (weight * (2 - gain), 2 - high)):
        if mean > 1e-9:
            best = optimize.minimize_scalar(
                lambda bet, x: -np.log1p(bet * x).sum(), bounds=(0, 1), args=(y / mean - 1,)
            )
            assert -best.fun >= math.log(2 / 0.05 / (1 - CONSTANT_SHARE)) - 1e-3


@pytest.mark.parametrize("chance", [0.01, 0.3])
def test_a_planned_runs_interval_for_a_coin_is_chernoffs(chance):
    coin = one_state("coin", 1, [(0, chance, 1, True), (0, 1 - chance, 0, True)])
    result = mcdist.evaluate(coin, episodes=1000)
    evidence = [1000 * stats.entropy([result.value, 1 - result.value], [end, 1 - end]) for end in result.guaranteed]
    assert evidence == pytest.approx([math.log(2 / 0.05 / (1 - CONSTANT_SHARE))] * 2, rel=2e-3)


@pytest.mark.parametrize("stop", [{"episodes": 300}, {"precision": 0.02}])
def test_a_whole_curve_holds_as_often_as_it_claims(stop):
    _, misses = intervals.guarantees("a win in 20", 150, confidence=0.6, **stop)
    assert 0 < misses <= 0.4


def test_a_logs_guarantee_does_not_depend_on_its_order():
    returns = 1.0 * (np.random.default_rng(0).random(3000) < 0.3)
    logs = [naive.as_table([[naive.Step(0, 0, g, 1, 1)] for g in order]) for order in (returns, np.sort(returns))]
    as_drawn, in_order = (mcdist.evaluate(log, return_range=[0, 1], precision=1e-4).guaranteed for log in logs)
    assert as_drawn == pytest.approx(in_order)


def test_episodes_that_precision_stopped_are_read_back_as_of_any_number():
    result = mcdist.evaluate(envs.blackjack(), precision=0.03, save="saved")
    assert intervals.widening(result) < 1.55 and intervals.widening(mcdist.evaluate("saved")) > 1.85


def test_precision_stops_at_the_same_point_on_any_workers():
    runs = [mcdist.evaluate(envs.blackjack(), **MAIN, precision=0.01, episodes=1e9, workers=n) for n in (1, 3)]
    assert answer(runs[0]) == answer(runs[1])
    # One large weight can narrow the interval by a tenth at once, so a single run may overshoot.
    runs += [mcdist.evaluate(envs.blackjack(), **MAIN, precision=0.01, episodes=1e9, seed=n) for n in range(1, 5)]
    half_widths = [(run.guaranteed[1] - run.guaranteed[0]) / 2 for run in runs[1:]]
    assert 0.009 < np.median(half_widths) <= max(half_widths) < 0.01 and runs[0].episodes < 5e6


def test_precision_without_a_range_uses_the_gated_interval():
    result = mcdist.evaluate(envs.self_loop(), precision=0.1)
    assert result.precision["reached"] and 0.09 < 1.96 * result.estimates["weighted"].stderr < 0.1
    assert "not reached" in repr(mcdist.evaluate(envs.self_loop(), precision=0.001, episodes=1000))
