"""Metrics, warm-up, control variates and the table of episodes, on tables and logs."""

import metrics as known_answers
import numpy as np
import pandas as pd
import pytest
from helpers import answer, refused
from hypothesis import given
from hypothesis import strategies as st
from problems import random_model, tilted
from test_resume import stop_after

import mcdist
from mcdist.estimators.intervals.figures import figures
from mcdist.estimators.tallies import moments

TARGETS = {"bold": {"*": {0: 0.3, 1: 0.7}}, "shy": {"*": {0: 0.6, 1: 0.4}}}
METRICS = {"fill": "sold/demand", "peak": "max:demand", "low": "min:sold", "end": "last:sold", "usual": "mean:sold"}
BY_EPISODE = {"peak": ("demand", "max"), "low": ("sold", "min"), "end": ("sold", "last"), "usual": ("sold", "mean")}


def shop_log(seed, episodes=3000):
    rng = np.random.default_rng(seed)
    episode = np.repeat(np.arange(episodes), rng.integers(2, 5, episodes))
    action, demand = rng.integers(2, size=len(episode)), rng.poisson(0.8, len(episode))
    sold = np.minimum(demand, 1 + action)
    log = pd.DataFrame({"episode": episode, "action": action, "behavior_prob": 0.5, "demand": demand, "sold": sold})
    return log.assign(reward=3.0 * sold - action, town=episode % 2, owner=episode % 500, times=1 + episode % 3)


def chain(rewards):
    """Each state leads to the next, and the last to itself."""
    states = np.arange(len(rewards))
    following = np.minimum(states + 1, states[-1])
    rows = pd.DataFrame({"state": states, "action": 0, "next_state": following, "probability": 1, "reward": rewards})
    return mcdist.envs.table(rows.assign(terminated=False))


def weights_of(log, chances):
    return (2 * log.action.map(chances["*"])).groupby(log.episode).prod()


def ratio(x, d):
    """The estimate ΣX / ΣD, and each episode's share of its error."""
    value = x.sum() / d.sum()
    return value, (x - value * d) / d.sum()


def error(shares):
    return np.sqrt((shares**2).sum() * len(shares) / (len(shares) - 1))


def by_hand(log, name, weight):
    episodes = log.groupby("episode")
    if name == "fill":
        return ratio(weight * episodes.sold.sum(), weight * episodes.demand.sum())
    output, how = BY_EPISODE[name]
    return ratio(weight * episodes[output].agg(how), weight)


def test_each_metric_has_its_value_error_and_paired_difference():
    log = shop_log(0)
    result = mcdist.evaluate(log, targets=TARGETS, metrics=METRICS, gamma=0.5, shard_size=700)
    for target, chances in TARGETS.items():
        for name, metric in result.targets[target].metrics.items():
            value, shares = by_hand(log, name, weights_of(log, chances))
            logged, logged_shares = by_hand(log, name, 1 + 0 * shares)
            assert (metric.value, metric.stderr) == pytest.approx((value, error(shares)))
            found = metric.difference.value, metric.difference.stderr
            assert found == pytest.approx((value - logged, error(shares - logged_shares)))
    assert list(result.metrics) == list(METRICS) and result.metrics == result.targets["bold"].metrics


def test_metrics_heed_segments_clusters_and_counts():
    log, settings = shop_log(1), {"target": TARGETS["bold"], "metrics": {"fill": "sold/demand"}}
    segments = mcdist.evaluate(log, by="town", **settings).segments.to_pandas()
    for row in segments[segments.metric == "fill"].itertuples():
        alone = mcdist.evaluate(log[log.town == row.town], **settings).metrics["fill"]
        assert (row.value, row.stderr) == pytest.approx((alone.value, alone.stderr))
    assert segments.metric.count() == 2

    _, shares = by_hand(log, "fill", weights_of(log, TARGETS["bold"]))
    clustered = mcdist.evaluate(log, columns={"cluster": "owner"}, **settings).metrics["fill"]
    assert clustered.stderr == pytest.approx(error(shares.groupby(shares.index % 500).sum()))

    copies = pd.concat(log[log.times > k].assign(episode=lambda rows, k=k: 3 * rows.episode + k) for k in range(3))
    counted = mcdist.evaluate(log, columns={"count": "times"}, **settings).metrics["fill"]
    assert counted.interval == pytest.approx(mcdist.evaluate(copies, **settings).metrics["fill"].interval)


@given(st.integers(0, 1000), st.sampled_from([0.02, 0.5]), st.booleans())
def test_a_ratio_keeps_episodes_without_a_denominator(seed, share, scaled):
    rng = np.random.default_rng(seed)
    x, d = rng.normal(size=200), (rng.random(200) < share) * rng.random(200)
    d[rng.integers(200)] = 1
    exponent = rng.integers(3, size=200, dtype=np.int32) if scaled else None
    parts, whole = moments.new_records(20), moments.new_records(1)
    moments.add_by_stretch(parts, np.arange(10, 201, 10), 0, x, d, exponent, True)
    moments.merge_rows(whole, np.zeros(20, int), parts)
    scale = 1 if exponent is None else 2.0**exponent
    value, shares = ratio(x * scale, d * scale)
    assert (figures(whole).value[0], figures(whole).stderr[0]) == pytest.approx((value, error(shares)))


def test_the_reward_as_a_metric_is_the_value_even_under_huge_weights():
    model = random_model(5, 2, length=60)
    settings = {"target": [0.001, 0.999], "behavior": "uniform", "max_steps": 300, "episodes": 2000}
    result = mcdist.evaluate(model, metrics=["reward", "length"], **settings)
    assert result.metrics["reward"].value == pytest.approx(result.estimates["weighted"].value)
    assert result.metrics["length"].withheld and result.metrics["length"].interval is None


def test_a_table_s_metrics_are_the_same_on_any_workers_and_after_resuming():
    model = random_model(6, 3, length=8)
    targets = {"even": "uniform", "tilted": tilted(model, 0.3)}
    settings = {"targets": targets, "metrics": ["reward/length", "max:reward"], "episodes": 4000, "shard_size": 500}
    settings |= {"per_episode": True, "report": False}
    whole = mcdist.evaluate(model, workers=1, **settings)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 3)
        mcdist.evaluate(model, out="out", **settings)
    resumed = mcdist.evaluate(model, out="out", workers=3, **settings)
    assert resumed.executor["resumed"] == 3 and answer(resumed) == answer(whole) == answer(mcdist.load("out"))
    assert resumed.per_episode.equals(whole.per_episode) and mcdist.load("out").per_episode.equals(whole.per_episode)
    assert mcdist.load("out").targets["tilted"].metrics["max:reward"].difference.stderr > 0

    rows = whole.per_episode.to_pandas().groupby("target")
    for name, target in whole.targets.items():
        own = rows.get_group(name)
        assert own.episode.tolist() == list(range(4000))
        assert own["return"].mean() == pytest.approx(target.estimates["weighted"].value)
        assert own["reward"].sum() / own.length.sum() == pytest.approx(target.metrics["reward/length"].value)
        assert own["max:reward"].mean() == pytest.approx(target.metrics["max:reward"].value)


def test_warmup_leaves_out_the_first_steps():
    log = shop_log(2)
    settings = {"metrics": ["sold/length", "min:demand"], "gamma": 0.9, "per_episode": True}
    warmed = mcdist.evaluate(log, warmup=1, **settings)
    later = mcdist.evaluate(log[log.episode == log.episode.shift()], **settings)
    assert warmed.interval == pytest.approx(later.interval) and warmed.steps == len(log)
    assert warmed.per_episode.equals(later.per_episode)
    for name, metric in warmed.metrics.items():
        assert metric.interval == pytest.approx(later.metrics[name].interval)


def test_a_table_s_exact_value_is_not_set_beside_a_warmed_up_one():
    ladder = chain([1, 10, 100])
    result = mcdist.evaluate(ladder, start=0, max_steps=4, warmup=1, episodes=100)
    assert (result.value, result.exact) == (210, None)


def test_known_means_lessen_the_error_and_lead():
    log = shop_log(3, 8000)
    result = mcdist.evaluate(log, target=TARGETS["bold"], known_means={"demand": 2.4, "length": 3})
    plain, controlled = result.estimates["weighted"], result.estimates["control_variates"]
    sold = {0: 1 - np.exp(-0.8), 1: 2 - 2.8 * np.exp(-0.8)}
    truth = 3 * (0.3 * 3 * sold[0] + 0.7 * (3 * sold[1] - 1))
    assert abs(controlled.value - truth) < 4 * controlled.stderr < 2 * plain.stderr
    assert result.value == controlled.value and "known means" in controlled.assumes


def test_a_known_mean_that_the_episodes_contradict_does_not_lead():
    result = mcdist.evaluate(shop_log(3), known_means={"demand": 3})
    assert "gives demand the mean 3, but the episodes give 2.37" in result.estimates["control_variates"].withheld
    assert result.value == result.estimates["weighted"].value


def test_a_metric_of_endless_episodes_has_no_value():
    endless = chain([1])
    metric = mcdist.evaluate(endless, start=0, gamma=0.9, metrics="reward", episodes=100).metrics["reward"]
    assert metric.value is None and "Set max_steps" in metric.withheld


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metrics": "demnd"}, "demnd"),
        ({"metrics": "biggest:sold"}, "prefix of a metric 'biggest'"),
        ({"metrics": "sold/demand/length"}, "must be an output"),
        ({"metrics": [len]}, "A metric is a text"),
        ({"metrics": "sold/reward"}, "divides by reward, which is -"),
        ({"metrics": "last:late"}, "No step of episode 0 gives late"),
        ({"metrics": "note"}, "note"),
        ({"warmup": 2}, "ended with length 2, so warmup=2 leaves nothing"),
        ({"warmup": 1, "target": TARGETS["shy"]}, "warmup needs on-policy"),
        ({"known_means": {"demand": "many"}}, "known_means.demand must be a number"),
        ({"known_means": {"demand": 2.4}, "by": "town"}, "known_means are of whole episodes"),
        ({"estimators": ["control_variates"]}, "needs known_means"),
    ],
)
def test_bad_metrics_are_refused(settings, message):
    log = shop_log(0, 100)
    with refused(message):
        mcdist.evaluate(log.assign(late=log.sold.where(log.episode > 0), note="fine"), **settings)


def test_the_steady_wait_of_a_queue_is_erlang_s():
    wait = known_answers.steady_wait(2000)
    assert abs(wait.value - known_answers.erlang_wait()) < 4 * wait.stderr < 0.05


def test_the_geometric_option_takes_most_of_the_asian_one_s_variance():
    estimates = known_answers.controlled_option(10_000)
    plain, controlled = estimates["weighted"], estimates["control_variates"]
    assert plain.stderr**2 > 500 * controlled.stderr**2 and abs(plain.value - controlled.value) < 4 * plain.stderr


@pytest.mark.parametrize("off_policy", [False, True])
def test_a_simulator_s_intervals_are_near_the_truth(off_policy):
    for (low, high), truth in known_answers.stall_intervals(off_policy, 20_000, seed=0):
        assert abs((low + high) / 2 - truth) < high - low  # which is four standard errors
