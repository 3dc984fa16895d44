"""Counts and clusters, in control and in the counted model."""

import numpy as np
import polars as pl
import pytest
from helpers import answer, refused
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import random_model, tilted
from test_released import differences
from test_resume import stop_after

import mcdist
from mcdist.tasks import subsets

MODEL = random_model(5, 2, length=5)
COUNTED = {"columns": {"count": "n"}}


def counted_log(episodes=400):
    """Some episodes are cut, and some have the count 0."""
    log = pl.from_arrow(mcdist.rollouts(MODEL, behavior="uniform", episodes=episodes, max_steps=8).read_all())
    count = np.random.default_rng(0).integers(0, 6, episodes)
    behavior_prob = pl.col("behavior_prob").cast(float)
    return log.with_columns(behavior_prob, n=count[log["episode"]], team=log["episode"] % 2)


def repeated(log, counts):
    """For each array of counts in turn, every episode so many times."""
    old = np.concatenate([np.repeat(np.arange(len(count)), count.astype(int)) for count in counts])
    copies = pl.DataFrame({"new": np.arange(len(old)), "episode": old.astype(np.int32)})
    return copies.join(log, on="episode").drop("episode", "n").rename({"new": "episode"}).sort("episode", "step")


def same(counted, plain):
    ours, theirs = (answer(result) | {"notes": None} for result in (counted, plain))
    for document in (ours, theirs):
        document["tables"].pop("curves" if counted.task == "evaluate" else None, None)
    return differences(theirs, ours)


@pytest.fixture
def splits(monkeypatch):
    """The subsets of each split that is made."""
    made, split = [], subsets.Splitter.split

    def recorded(self, ends):
        made.append(split(self, ends))
        return made[-1]

    monkeypatch.setattr(subsets.Splitter, "split", recorded)
    return made


@pytest.mark.parametrize(
    "more",
    [
        {"method": "safe"},
        {"method": "safe", "min_count": 5, "gamma": 0.9, "behavior": "estimate"},
        {"method": "off_policy"},
        {"method": "off_policy", "visits": "first", "behavior": "estimate"},
        {"method": "off_policy", "step_size": 0.01, "minimize": True},
    ],
)
def test_control_on_counts_is_control_on_the_shuffled_repeated_log(more, splits):
    log = counted_log()
    counted = mcdist.control(log, **COUNTED, **more)
    plain = mcdist.control(repeated(log, [subset.count for subset in splits[0]]), **more)
    assert same(counted, plain) == [] and differences(plain.policy.to_pydict(), counted.policy.to_pydict()) == []
    assert counted.episodes + counted.fresh_episodes == log.filter(step=0)["n"].sum()


def test_safe_needs_no_probabilities_beside_counts(splits):
    log = counted_log().drop("behavior_prob")
    counted = mcdist.control(log, **COUNTED)
    assert same(counted, mcdist.control(repeated(log, [subset.count for subset in splits[0]]))) == []


@pytest.mark.parametrize("more", [{}, {"values": "actions"}, {"by": ["team"]}, {"blend": [0.5, 1]}])
def test_the_counted_model_of_counts_is_that_of_the_repeated_log(more):
    log = counted_log()
    more = {"target": tilted(MODEL, 0.3), "estimators": ["model_based"], **more}
    plain = mcdist.evaluate(repeated(log, [log.filter(step=0)["n"].to_numpy()]), **more)
    assert same(mcdist.evaluate(log, **COUNTED, **more), plain) == []


@pytest.mark.parametrize("method", ["safe", "off_policy"])
@pytest.mark.parametrize("scale", [1, 10**7])
def test_a_summary_table_is_enough_to_learn_from(method, scale):
    """Its last rows are all of one action, so they could not judge a policy."""
    table = {
        "action": ["old", "old", "new", "new"],
        "reward": [0, 1, 0, 1],
        "n": np.array([900, 100, 700, 300]) * scale,
    }
    log = pl.DataFrame(table).with_columns(state=0, behavior_prob=0.5, episode=np.arange(4))
    result = mcdist.control(log, **COUNTED, method=method)
    estimate = result.estimates["weighted"]
    assert result.policy["action"][0].as_py() == "new" and abs(estimate.value - 0.3) < 4 * estimate.stderr


def test_control_on_counts_resumes():
    log, more = counted_log(), {**COUNTED, "method": "off_policy", "shard_size": 150}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 4)
        mcdist.control(log, **more, out="out", report=False)
    assert answer(mcdist.control(log, **more, out="out", report=False)) == answer(mcdist.control(log, **more))


def users_log(users=400, rows=10):
    rng = np.random.default_rng(0)
    user = np.tile(np.arange(users), rows)
    action = rng.integers(0, 2, len(user))
    reward = action + 3 * rng.normal(size=users)[user] + rng.normal(size=len(user))
    columns = {"episode": np.arange(len(user)), "user": user, "action": action, "reward": reward}
    return pl.DataFrame(columns).with_columns(state=0, behavior_prob=0.5)


def test_whole_clusters_are_kept_back_and_widen_the_error(splits):
    log = users_log()
    result = mcdist.control(log, method="off_policy", columns={"cluster": "user"})
    kept_back = log.filter(splits[0][1].count > 0)
    assert result.fresh_episodes == len(kept_back) == 800 and kept_back["user"].n_unique() == 80
    judged = mcdist.evaluate(kept_back, target=result.policy, columns={"cluster": "user"})
    assert result.estimates["weighted"].interval == pytest.approx(judged.estimates["weighted"].interval)


def test_one_cluster_leaves_nothing_to_judge_on():
    result = mcdist.control(users_log(1, 600), method="off_policy", columns={"cluster": "user"})
    assert "too few clusters" in result.estimates["weighted"].withheld


def test_safe_refuses_clusters():
    with refused("clusters say that it does not"):
        mcdist.control(users_log(), columns={"cluster": "user"})


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 50), min_size=1), st.lists(st.floats(0, 1), max_size=3), st.booleans())
def test_a_split_deals_every_copy_once(count, shares, clustered):
    splitter = subsets.Splitter.__new__(subsets.Splitter)
    splitter.positions, splitter.count = len(count), np.array(count)
    splitter.cluster = np.arange(len(count)) % 5 if clustered else None
    ends = [int(share * sum(count)) for share in sorted([*shares, 1])]
    parts = splitter.split(ends)
    assert sum(part.count for part in parts).tolist() == count
    if clustered:
        owners = [set(splitter.cluster[part.count > 0]) for part in parts]
        assert sum(map(len, owners)) == len(set.union(*owners))
    else:
        assert np.cumsum([part.episodes for part in parts]).tolist() == ends


def test_a_logs_steps_are_counted_once_however_many_sweeps_there_are():
    log = counted_log().drop("n", "team")
    result = mcdist.control(log, method="off_policy")
    assert result.rounds > 1
    assert (result.episodes, result.steps, result.truncated) == (400, len(log), log["truncated"].sum())


@pytest.mark.parametrize("method", ["safe", "off_policy"])
def test_a_log_whose_counts_are_all_0_is_refused(method):
    with refused("is 0 in every row"):
        mcdist.control(counted_log(5).with_columns(n=0), method=method, **COUNTED)
