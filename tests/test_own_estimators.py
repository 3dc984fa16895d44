"""Users' own estimators, and the laws that every tally keeps."""

import functools
from dataclasses import dataclass
from pathlib import Path

import naive
import numpy as np
import pytest
from helpers import ALL, MAIN, answer, refused, values_of
from hypothesis import given
from hypothesis import strategies as st

import mcdist
from mcdist import envs
from mcdist.cli import main


def clipped(weight, gain, most=8):
    return np.minimum(weight, most) * gain


def normalised(weight, gain):
    return weight * gain, weight


@dataclass
class ByDecision(mcdist.Estimator):
    """Per-decision importance sampling, from the steps."""

    name = "by_decision"

    def terms(self, batch):
        weight, total = np.ones(len(batch.gain)), np.zeros(len(batch.gain))
        for episode, step, ratio, reward in zip(batch.episode, batch.step, batch.ratio, batch.reward, strict=True):
            weight[episode] *= ratio
            total[episode] += batch.gamma**step * weight[episode] * reward
        return total


@given(st.integers(0, 1000), st.integers(1, 40))
def test_own_estimators_equal_their_definitions(seed, shard_size):
    episodes, _ = naive.random_log(seed, 30)
    listed = [clipped, normalised, ByDecision(), "weighted", "per_decision"]
    found = values_of(mcdist.evaluate(naive.as_table(episodes), estimators=listed, gamma=0.9, shard_size=shard_size))
    weights = np.array([naive.sample("weighted", episode, 0.9)[1] for episode in episodes])
    gains = np.array([sum(0.9**t * step.reward for t, step in enumerate(episode)) for episode in episodes])
    assert found["clipped"] == pytest.approx(clipped(weights, gains).mean())
    assert (found["normalised"], found["by_decision"]) == pytest.approx((found["weighted"], found["per_decision"]))


def test_a_batch_has_each_steps_state_and_action():
    class Matches(mcdist.Estimator):
        def terms(self, batch):
            return np.bincount(batch.episode, batch.state * 10 + batch.action)

    episodes, _ = naive.random_log(0, 30)
    expected = np.mean([sum(step.state * 10 + step.action for step in episode) for episode in episodes])
    assert values_of(mcdist.evaluate(naive.as_table(episodes), estimators=[Matches])) == {"Matches": expected}


@pytest.mark.parametrize(
    "settings",
    [{"values": "states"}, {"values": "actions", "visits": "every"}, {"step_size": 0.01}, {"blend": [0, 0.5]}],
)
def test_a_function_serves_wherever_weighted_does(settings):
    own, built_in = (
        mcdist.evaluate(envs.self_loop() if "visits" in settings else envs.blackjack(), behavior="uniform", **settings,
                        estimators=[estimator], episodes=3e4, use_model=False)
        for estimator in (normalised, "weighted")
    )  # fmt: skip
    for ours, theirs in zip(own.rows(), built_in.rows(), strict=True):
        for key in {"value", "stderr", "difference", "difference_high"} & ours.keys():
            assert ours[key] == pytest.approx(theirs[key], abs=1e-7)
    if "values" in settings:
        assert own.values["value"].to_pylist() == pytest.approx(built_in.values["value"].to_pylist())


def test_a_study_shows_the_bias_of_clipping():
    listed = ["ordinary", functools.partial(clipped, most=2)]
    plain, clip = mcdist.study(envs.blackjack(), **MAIN, estimators=listed, runs=1000, checkpoints=[100]).final
    assert abs(plain["bias"]) < 4 * plain["bias_stderr"] and clip["bias"] > 20 * clip["bias_stderr"]
    assert clip["estimator"] == "clipped" and clip["variance"] < plain["variance"] / 4


def test_an_own_estimator_never_leads_and_says_what_it_assumes():
    result = mcdist.evaluate(envs.blackjack(), **MAIN, estimators=[clipped, "ordinary"], episodes=1e5)
    assert result.value == result.estimates["ordinary"].value and "no bias" in result.estimates["clipped"].assumes


def test_on_the_command_line():
    Path("mine.py").write_text("def halved(weight, gain):\n    return weight * gain / 2\n")
    assert main.run(["estimators=[ordinary,mine:halved]", "episodes=1000", "out=out"]) == 0
    found = values_of(mcdist.load("out"))
    assert found["halved"] == pytest.approx(found["ordinary"] / 2)


@pytest.mark.parametrize(
    ("estimator", "pattern"),
    [
        (lambda weight, gain: weight * gain / weight.mean().clip(1e-9), "from that episode alone"),
        (lambda weight, gain: (weight * gain).mean(), "a number for each episode"),
        (lambda weight, gain: gain * np.inf, "not finite"),
        (lambda weight, gain: (gain, weight), "D above 0"),
        (lambda weight, gain: weight.nothing, r"(?s)test_own_estimators.py.*AttributeError"),
        (type("weighted", (ByDecision,), {}), "Two estimators are named weighted"),
        (3, "not int"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_mistakes_are_named(estimator, pattern):
    with refused(pattern):
        mcdist.evaluate(envs.blackjack(), **MAIN, estimators=[estimator], episodes=1000)


@given(st.integers(1, 300), st.sampled_from([{"estimators": ALL, "blend": [0.5, 1]}, {"step_size": 0.1}]))
def test_merged_equals_whole_for_every_tally(shard_size, settings):
    runs = (
        mcdist.evaluate(envs.blackjack(), **MAIN, **settings, episodes=300, shard_size=n) for n in (shard_size, 300)
    )
    split, whole = ([row["value"] for row in run.rows()] for run in runs)
    assert split == pytest.approx(whole, abs=1e-12)


def test_a_finished_run_is_computed_again_with_a_changed_estimator():
    settings = {**MAIN, "episodes": 1000, "out": "out", "report": False}
    runs = [
        mcdist.evaluate(envs.blackjack(), estimators=[lambda w, g, n=n: clipped(w, g, n)], **settings) for n in (2, 4)
    ]
    assert answer(runs[0]) != answer(runs[1])


def test_clipping_at_a_quantile_of_the_block_is_refused():
    def at_quantile(weight, gain):
        return np.minimum(weight, np.quantile(weight, 0.9)) * gain

    with refused("from that episode alone"):
        mcdist.evaluate(envs.blackjack(), behavior="uniform", estimators=[at_quantile], episodes=2e4)


def test_alone_it_is_not_called_the_value_and_precision_follows_it():
    def wins(weight, gain):
        return weight * (gain > 0) / 100

    result = mcdist.evaluate(envs.blackjack(), estimators=[wins], precision=1e-3)
    assert result.verdict.startswith("stick_20 gets, by wins, 0.00") and result.episodes < 1e5


def test_a_function_may_write_to_its_arguments():
    def in_place(weight, gain):
        gain += 1
        return weight * (gain - 1)

    result = mcdist.evaluate(envs.blackjack(), **MAIN, estimators=["ordinary", in_place], episodes=1000)
    assert result.estimates["in_place"].value == pytest.approx(result.estimates["ordinary"].value)
