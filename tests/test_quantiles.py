"""The distribution of the return."""

import math
import pickle

import numpy as np
import pyarrow as pa
import pytest
from helpers import MAIN, answer, refused
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mcdist
from mcdist import envs
from mcdist.estimators.intervals.quantiles import binomial_quantile, quantile
from mcdist.estimators.tallies import histogram


def one_step(returns, **columns):
    log = pa.table(
        {"action": np.zeros(len(returns), int), "reward": returns, "behavior_prob": np.full(len(returns), 0.5)}
    )
    for name, values in columns.items():
        log = log.append_column(name, [values])
    return log


def quantiles(log, shares, **settings):
    return mcdist.evaluate(log, columns={"episode": None}, quantiles=shares, **settings)


@pytest.mark.slow
@given(st.integers(0, 1000), st.integers(1, 400), st.floats(0.01, 0.99), st.booleans())
def test_few_returns_give_the_exact_weighted_quantile_and_tail_mean(seed, shard_size, share, tied):
    rng = np.random.default_rng(seed)
    returns, target = rng.normal(size=300).round(0 if tied else 9), rng.uniform(0, 1, 300)
    found = quantiles(one_step(returns, target_prob=target), [share], shard_size=shard_size).quantiles[share]
    value = float(np.quantile(returns, share, weights=target, method="inverted_cdf"))
    shortfall = np.average(np.maximum(value - returns, 0), weights=target)
    assert (found.value, found.tail_mean) == pytest.approx((value, value - shortfall / share))


def test_on_policy_the_interval_is_that_of_order_statistics():
    returns = np.random.default_rng(0).exponential(size=500)
    result = quantiles(one_step(returns), [0.001, 0.25])
    assert result.quantiles[0.25].interval == list(stats.quantile_test(returns, p=0.25).confidence_interval())
    assert result.quantiles[0.001].interval is None and "too few" in repr(result)


@pytest.mark.slow
@pytest.mark.parametrize("law", [stats.norm(), stats.norm(1e8), stats.cauchy(), stats.pareto(1.5)])
def test_many_returns_take_bounded_room_and_keep_their_detail(law):
    returns = law.rvs(10**6, random_state=0)
    runs = [quantiles(one_step(returns), [0.05, 0.5], shard_size=90_000, workers=n) for n in (1, 3)]
    assert answer(runs[0]) == answer(runs[1]) and len(runs[0].returns) <= histogram.MOST_BINS
    assert np.sum(runs[0].returns["probability"]) == pytest.approx(1)
    for share, found in runs[0].quantiles.items():
        stderr = math.sqrt(share * (1 - share) / 10**6) / law.pdf(law.ppf(share))
        assert abs(found.value - np.quantile(returns, share)) < stderr / 4
        assert found.interval[0] < law.ppf(share) < found.interval[1] < found.interval[0] + 6 * stderr
        assert found.tail_mean == pytest.approx(np.sort(returns)[: round(share * 10**6)].mean(), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("shift", [-1, 1])
def test_off_policy_intervals_hold(shift):
    """The target mostly takes the action whose returns are shifted, which the behavior seldom does."""
    rng, shares, runs, covered = np.random.default_rng(0), [0.05, 0.5], 200, np.zeros(2)
    grid = np.linspace(-6, 6, 100_001)
    truths = np.interp(shares, 0.8 * stats.norm.cdf(grid - shift) + 0.2 * stats.norm.cdf(grid), grid)
    for _ in range(runs):
        action = 1 * (rng.random(2000) < 0.25)
        log = {"action": action, "reward": rng.normal(shift * action), "behavior_prob": 0.75 - action / 2}
        found = quantiles(pa.table(log), shares, target=[0.2, 0.8]).quantiles.values()
        covered += [each.interval[0] <= truth <= each.interval[1] for each, truth in zip(found, truths, strict=True)]
    assert np.abs(covered / runs - 0.955).max() < 4 * math.sqrt(0.05 * 0.95 / runs)


def test_weights_that_cannot_be_trusted_give_no_interval():
    found = mcdist.evaluate(envs.infinite_variance(), behavior="uniform", quantiles=0.5, episodes=1e4).quantiles[0.5]
    assert found.value == 1 and found.interval is None and "weights dominate" in found.withheld


@pytest.mark.parametrize("env", [envs.blackjack, envs.blackjack_cards])
def test_every_source_and_the_stored_result(env):
    result = mcdist.evaluate(env(), **MAIN, quantiles=[0.5, 0.9], episodes=1e5, out="out", save="saved")
    table = result.returns.to_pydict()
    assert table["value"] == [-1, 0, 1] and np.dot(table["value"], table["probability"]) == pytest.approx(result.value)
    assert [found.interval for found in result.quantiles.values()] == [[-1, -1], [1, 1]]
    for again in (mcdist.load("out"), pickle.loads(pickle.dumps(result))):
        assert again.quantiles == result.quantiles and again.plot("returns").axes
    assert mcdist.evaluate("saved", quantiles=[0.5]).quantiles[0.5] == result.quantiles[0.5]


def test_each_target_has_its_own():
    result = mcdist.evaluate(envs.blackjack(), targets=["uniform", "optimal"], quantiles=[0.6], episodes=1e4)
    assert [target.quantiles[0.6].value for target in result.targets.values()] == [-1, 1]
    assert len(result.plot("returns").legends[0].get_texts()) == 2
    with refused("above 0 and below 1"):
        mcdist.evaluate(envs.blackjack(), quantiles=[5])


@pytest.mark.parametrize("trials", [1, 2, 7, 100, 12_345, 10**7, 10**12])
def test_binomial_quantiles_are_scipys(trials):
    for level in (0.0005, 0.025, 0.05, 0.95, 0.975, 0.9995):
        for chance in (0.001, 0.07, 0.5, 0.9):
            assert binomial_quantile(level, trials, chance) == stats.binom.ppf(level, trials, chance)


def test_a_tail_of_tiny_weights_is_worth_more_episodes_than_an_integer_holds():
    returns, weight = np.arange(3.0), np.array([1e-40, 1e-30, 1])
    bins = np.column_stack([returns, returns, weight, weight**2 / 1000, weight * returns, np.zeros(3)])
    assert quantile(bins, 1e-35, 0.95).value == 1
