"""Clusters, counts and segments of a log."""

import numpy as np
import pandas as pd
import pytest
from features import ONE_STEP, users_log
from helpers import answer, refused
from test_resume import stop_after

import mcdist

TARGETS = {"bold": {"*": {0: 0.3, 1: 0.7}}, "shy": {"*": {0: 0.6, 1: 0.4}}}
BY_EPISODE = ["ordinary", "weighted", "per_decision"]


def steps_log(seed, episodes=600):
    rng = np.random.default_rng(seed)
    episode = np.repeat(np.arange(episodes), rng.integers(1, 4, episodes))
    state, action = rng.integers(3, size=len(episode)), rng.integers(2, size=len(episode))
    log = pd.DataFrame({"episode": episode, "state": state, "action": action, "behavior_prob": 0.5})
    log["reward"] = rng.random(len(log)) * (action + 1) / 6
    log["times"] = rng.integers(0, 6, episodes)[episode]
    log["ward"] = rng.choice(["west", "east"], episodes)[episode]
    log["family"] = rng.integers(150, size=episodes)[episode]
    return log


def repeated(log):
    """Each episode's copies follow one another."""
    copies = [
        log[log.times > copy].assign(episode=lambda rows, copy=copy: rows.episode * 6 + copy) for copy in range(6)
    ]
    return pd.concat(copies).sort_values("episode", kind="stable")


def figures(result):
    found = [result.episodes, result.steps, result.behavior["value"], result.behavior["stderr"]]
    for target in result.targets.values():
        for estimate in (*target.estimates.values(), *target.difference.values()):
            found += [estimate.value, estimate.stderr]
        found += [target.effective_episodes, *(target.guaranteed or ()), *(target.guaranteed_difference or ())]
        for quantile in target.quantiles.values():
            found += [quantile.value, quantile.tail_mean, *quantile.interval]
    assert None not in found
    return found


def test_errors_sum_within_clusters_before_squaring():
    log = users_log(0)
    result = mcdist.evaluate(log, targets=TARGETS, columns=ONE_STEP | {"cluster": "user"}, shard_size=700)
    weight = np.where(log.action, 1.4, 0.6)
    own = weight * (log.reward - np.average(log.reward, weights=weight)) / weight.sum()
    behaviors = (log.reward - log.reward.mean()) / len(log)

    def error(z):
        return np.sqrt((z.groupby(log.user).sum() ** 2).sum() * 200 / 199)

    assert result.clusters == 200
    assert result.estimates["weighted"].stderr == pytest.approx(error(own))
    assert result.behavior["stderr"] == pytest.approx(error(behaviors))
    assert result.targets["bold"].difference["weighted"].stderr == pytest.approx(error(own - behaviors))


def test_intervals_hold_for_200_users_of_50_rows():
    def outcomes(columns):
        results = [mcdist.evaluate(users_log(seed), target=TARGETS["bold"], columns=columns) for seed in range(60)]
        given = [result.interval for result in results if result.interval]
        return len(given), sum(not low <= 0.7 <= high for low, high in given)

    given, wrong = outcomes(ONE_STEP | {"cluster": "user"})
    assert given >= 54
    assert wrong <= 8  # 3 are expected, and this is three standard errors more
    assert outcomes(ONE_STEP | {"cluster": None})[1] >= 25


def test_clusters_of_one_episode_change_no_error():
    log, settings = steps_log(0, 3000), {"targets": TARGETS, "estimators": [*BY_EPISODE, "doubly_robust"]}
    clustered = mcdist.evaluate(log, columns={"cluster": "episode"}, **settings)
    assert figures(clustered) == pytest.approx(figures(mcdist.evaluate(log, **settings)))


def test_an_action_drawn_once_for_each_user_gets_its_interval():
    log = users_log(1, users=400, rows=100)
    log["action"] = (log.user < 215).astype(int)
    unclustered = mcdist.evaluate(log, target=TARGETS["bold"], columns=ONE_STEP | {"cluster": None})
    assert "mean weight" in unclustered.estimates["weighted"].withheld
    assert mcdist.evaluate(log, target=TARGETS["bold"], columns=ONE_STEP | {"cluster": "user"}).interval


@pytest.mark.parametrize("user", [lambda user: user % 12, lambda user: user * (user > 60)])
def test_few_or_uneven_clusters_give_no_interval(user):
    log = users_log(0)
    result = mcdist.evaluate(log.assign(user=user(log.user)), columns=ONE_STEP | {"cluster": "user"})
    assert "clusters are too few, or a few" in result.estimates["weighted"].withheld


def test_what_cannot_allow_for_clusters_is_withheld():
    settings = {"targets": TARGETS, "columns": {"cluster": "family"}, "return_range": [0, 1]}
    result = mcdist.evaluate(steps_log(0, 3000), values="states", quantiles=[0.5], **settings)
    assert result.interval
    assert result.guaranteed is result.targets["shy"].guaranteed_difference is result.quantiles[0.5].interval is None
    assert result.values["stderr"].null_count == len(result.values)
    assert set(result.curves["episodes"].to_pylist()) == {3000}
    shy = mcdist.evaluate(steps_log(0, 3000), estimators=["weighted_per_decision"], **settings).targets["shy"]
    assert "clustered" in shy.estimates["weighted_per_decision"].withheld
    assert shy.difference["weighted_per_decision"].interval is None


@pytest.mark.parametrize(
    "settings",
    [
        {"return_range": [0, 1], "quantiles": [0.2, 0.5]},
        {"behavior": "estimate"},
        {"columns": {"cluster": "family"}},
        {"compare_to": "shy", "gamma": 0.9},
    ],
)
def test_a_count_is_the_episode_repeated(settings):
    log, settings = steps_log(2, 2000), {"targets": TARGETS, "estimators": BY_EPISODE, "columns": {}} | settings
    counted = mcdist.evaluate(log, **settings | {"columns": settings["columns"] | {"count": "times"}})
    assert figures(counted) == pytest.approx(figures(mcdist.evaluate(repeated(log), **settings)))


@pytest.mark.parametrize("values", ["states", "actions"])
@pytest.mark.parametrize(
    "settings", [{}, {"visits": "every"}, {"step_size": 0.01}, {"step_size": 0.01, "visits": "every"}]
)
def test_a_table_of_values_takes_counts(values, settings):
    log = steps_log(2, 2000)
    log["truncated"] = (log.episode % 50 == 0) & (log.episode != log.episode.shift(-1))
    settings = {"target": TARGETS["bold"], "estimators": BY_EPISODE, "values": values, "gamma": 0.9, **settings}
    counted = mcdist.evaluate(log, columns={"count": "times"}, **settings)
    whole = mcdist.evaluate(repeated(log), **settings)
    assert counted.value == pytest.approx(whole.value) and whole.values["cut_share"][0].as_py() > 0
    pd.testing.assert_frame_equal(counted.values.to_pandas(), whole.values.to_pandas())


def test_an_episode_s_copies_are_dealt_to_all_folds():
    """Where every count is a multiple of the number of folds, the repeated log is dealt alike."""
    log = steps_log(2, 300)
    settings = {"targets": TARGETS, "estimators": ["doubly_robust", "weighted_per_decision"], "gamma": 0.9}
    counted = mcdist.evaluate(log.assign(times=20), columns={"count": "times"}, **settings)
    copies = pd.concat(log.assign(episode=log.episode * 20 + copy) for copy in range(20))
    whole = mcdist.evaluate(copies.sort_values("episode", kind="stable"), **settings)
    assert figures(counted) == pytest.approx(figures(whole), abs=1e-9)


def test_doubly_robust_is_right_on_a_few_rows_with_large_counts():
    rows = {"state": 0, "action": [0, 0, 1, 1], "reward": [0, 1, 0, 1], "n": [9001, 1000, 8000, 2001]}
    log = pd.DataFrame(rows).assign(behavior_prob=0.5)
    result = mcdist.evaluate(log, target={"*": 1}, columns=ONE_STEP | {"count": "n"}, estimators=["doubly_robust"])
    assert (result.value, result.estimates["doubly_robust"].stderr) == pytest.approx((0.2, 0.004), rel=0.01)


def test_four_rows_can_stand_for_billions():
    log = pd.DataFrame(
        {"action": [0, 0, 1, 1], "reward": [0, 1, 0, 1], "n": [9e9, 1e9, 8e9, 2e9], "behavior_prob": 0.5}
    )
    result = mcdist.evaluate(log, target={"*": 1}, columns=ONE_STEP | {"count": "n"})
    assert result.episodes == 2e10
    assert (result.value, result.estimates["weighted"].stderr) == pytest.approx((0.2, np.sqrt(0.16 / 1e10)))


@pytest.mark.parametrize("columns", [{}, {"cluster": "family"}, {"count": "times", "state": None}])
def test_a_segment_is_a_log_of_its_own(columns):
    """The counts are random, and so do not follow the probabilities. By state, the log would show that."""
    log, settings = steps_log(3, 4000), {"targets": TARGETS, "estimators": BY_EPISODE, "columns": columns}
    log["half"] = log.episode % 2
    result = mcdist.evaluate(log, by=["ward", "half"], shard_size=900, **settings)
    assert figures(result) == pytest.approx(figures(mcdist.evaluate(log, **settings)))
    for (ward, half), rows in result.segments.to_pandas().groupby(["ward", "half"]):
        alone = mcdist.evaluate(log[(log.ward == ward) & (log.half == half)], **settings)
        assert len(rows) == 6
        for row in rows.itertuples():
            own, gain = alone.targets[row.target].estimates, alone.targets[row.target].difference
            own, gain = own[row.estimator], gain[row.estimator]
            found = row.episodes, row.value, row.stderr, row.difference, row.difference_stderr
            assert found == pytest.approx((alone.episodes, own.value, own.stderr, gain.value, gain.stderr))


def test_segments_of_doubly_robust_add_up_to_the_whole():
    log, settings = steps_log(4), {"target": TARGETS["bold"], "estimators": ["doubly_robust"]}
    segments = mcdist.evaluate(log, by="state", **settings).segments.to_pandas()
    assert segments.episodes.tolist() == log.groupby("episode").state.first().value_counts().sort_index().tolist()
    assert np.average(segments.value, weights=segments.episodes) == pytest.approx(
        mcdist.evaluate(log, **settings).value
    )


def test_groups_depend_on_neither_workers_nor_resuming():
    log = steps_log(5, 3000)
    settings = {"targets": TARGETS, "by": "ward", "columns": {"cluster": "family", "count": "times"}, "shard_size": 400}
    expected = answer(mcdist.evaluate(log, workers=1, **settings))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 3)
        mcdist.evaluate(log, out="out", report=False, **settings)
    resumed = mcdist.evaluate(log, out="out", report=False, workers=3, **settings)
    assert resumed.executor["resumed"] == 3
    assert answer(resumed) == answer(mcdist.load("out")) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"cluster": "state"}}, "columns.cluster changes within an episode"),
        ({"columns": {"count": "behavior_prob"}}, "has 0.5. A count is a whole number"),
        ({"columns": {"count": "never"}}, "is 0 in every row"),
        ({"columns": {"count": "times"}, "precision": 0.1}, "only the first rows"),
        ({"by": "value"}, "has a column value of its own"),
        ({"by": "floor"}, "floor"),
    ],
)
def test_bad_groups_are_refused(settings, message):
    with refused(message):
        mcdist.evaluate(steps_log(0).assign(value=1, never=0), target=TARGETS["bold"], **settings)


def test_segments_are_only_for_a_log():
    with refused("by describes a log"):
        mcdist.evaluate(mcdist.envs.blackjack(), by="sum")


def test_periods_and_bands_read_as_pandas_prints_them():
    log = pd.DataFrame({"action": 0, "reward": [-1, 1], "behavior_prob": 1})
    log["month"] = pd.period_range("2024-01", periods=2, freq="M")
    log["right"], log["left"] = pd.cut(log.reward, [-9, 0, 9]), pd.cut(log.reward, [-9, 0, 9], right=False)
    segments = mcdist.evaluate(log, columns=ONE_STEP, by=["month", "right", "left"]).segments.to_pandas()
    labels = segments[["month", "right", "left"]].drop_duplicates().to_numpy().tolist()
    assert labels == [["2024-01", "(-9, 0]", "[-9, 0)"], ["2024-02", "(0, 9]", "[0, 9)"]]


def test_the_summary_lists_the_segments():
    result = mcdist.evaluate(steps_log(3, 4000), targets=TARGETS, by="ward")
    printed = [line.split() for line in repr(result).splitlines() if line.startswith("  ward ")]
    rows = result.segments.to_pandas().query("estimator == 'weighted'")
    assert [(words[1], words[2]) for words in printed] == list(zip(rows.ward.astype(str), rows.target, strict=True))
    assert [float(words[4]) for words in printed] == pytest.approx(rows.value.tolist(), abs=rows.stderr.max() / 10)
