"""Several targets: on their own episodes or on a behavior's, and the differences between them."""

import functools

import naive
import numpy as np
import pytest
from helpers import ALL, answer, near, refused, values_of
from problems import random_model, tilted
from test_policies import Threshold

import mcdist
from mcdist import envs
from mcdist.problems import together

NEARBY = {"old": Threshold(17), "new": Threshold(18)}


def sticking(threshold):
    return lambda state: "stick" if state[0] >= threshold else "hit"


@pytest.mark.parametrize(
    ("env", "targets", "episodes"),
    [
        (envs.blackjack, {"old": sticking(17), "new": sticking(18)}, 1e5),
        (envs.blackjack_cards, {"old": sticking(17), "new": sticking(18)}, 1e5),
        (lambda: envs.gym("Blackjack-v1"), NEARBY, 4000),
    ],
)
def test_each_target_plays_the_episodes_that_it_would_alone(env, targets, episodes):
    settings = {"episodes": episodes, "values": "states", "estimators": ["weighted"], "shard_size": 1500}
    result = mcdist.evaluate(env(), targets=targets, **settings)
    alone = {name: mcdist.evaluate(env(), target=target, **settings) for name, target in targets.items()}
    for name, own in alone.items():
        assert result.targets[name].estimates["weighted"].value == pytest.approx(own.value, abs=1e-12)
        rows = result.values.filter(np.asarray(result.values["target"]) == name)
        assert rows["value"].to_pylist() == pytest.approx(own.values["value"].to_pylist(), abs=1e-12)
    gain, unpaired = (
        result.targets["new"].difference["weighted"],
        np.hypot(*(x.lead()["stderr"] for x in alone.values())),
    )
    assert gain.value == pytest.approx(alone["new"].value - alone["old"].value) and gain.stderr < unpaired / 2
    assert (result.episodes, result.steps) == (episodes, sum(own.steps for own in alone.values()))
    assert result.compare_to == "old" and result.behavior is None and "gain over old" in repr(result)


def test_the_error_is_that_of_the_episodes_own_differences(monkeypatch):
    monkeypatch.setattr(together, "STRETCH", 700)
    model = random_model(5, 3, length=4)
    targets, gains = {"a": tilted(model, 0.3), "b": tilted(model, 0.5), "c": "uniform"}, {}
    for name, target in targets.items():
        rows = mcdist.rollouts(model, target=target, episodes=5000).read_all()
        gains[name] = np.bincount(rows["episode"], rows["reward"])
    result = mcdist.evaluate(model, targets=targets, compare_to="b", episodes=5000, estimators=ALL, shard_size=1900)
    for name in "ac":
        gain, differences = result.targets[name].difference["ordinary"], gains[name] - gains["b"]
        assert (gain.value, gain.stderr) == pytest.approx((differences.mean(), differences.std(ddof=1) / 5000**0.5))
        truth = result.targets[name].exact - result.targets["b"].exact
        assert all(near(estimate, truth) for estimate in result.targets[name].difference.values())
    assert result.targets["b"].difference["weighted"].interval == [0, 0]


def test_policies_that_seldom_differ_get_no_false_certainty():
    def rare(state):
        return "hit" if state == (20, 1, True) else sticking(17)(state)

    result = mcdist.evaluate(envs.blackjack(), targets=[sticking(17), rare], episodes=1000)
    first, second = result.targets.values()
    low, high = second.guaranteed_difference
    assert first.estimates["weighted"].interval and second.difference["weighted"].interval is None
    assert low < second.exact - first.exact < high < low + 0.1


def test_precision_stops_on_the_differences():
    settings = {"targets": {"old": sticking(17), "new": sticking(18)}, "precision": 0.005, "use_model": False}
    result = mcdist.evaluate(envs.blackjack(), **settings, workers=1)
    low, high = result.targets["new"].difference["weighted"].interval
    assert 0.004 < (high - low) / 2 == result.precision["half_width"] < 0.005 < result.interval[1] - result.value
    assert answer(result) == answer(mcdist.evaluate(envs.blackjack(), **settings, workers=3))


def test_a_difference_between_two_targets_on_one_behaviors_episodes():
    model = random_model(3, 2, length=2)
    targets = {"old": tilted(model, 0.2), "new": tilted(model, 0.4), "same": "uniform"}
    settings = {"behavior": "uniform", "episodes": 6000, "shard_size": 700}
    result = mcdist.evaluate(model, targets=targets, compare_to="old", estimators=ALL, **settings)
    rows, terms = mcdist.rollouts(model, **settings).read_all(), {}
    for name in ("old", "new"):
        ratios = 2 * targets[name][rows["state"], rows["action"]]
        weight = np.exp(np.bincount(rows["episode"], np.log(ratios)))
        gain = np.bincount(rows["episode"], rows["reward"])
        terms[name] = weight * (gain - np.average(gain, weights=weight)) / weight.mean()
    assert result.targets["new"].difference["weighted"].stderr == pytest.approx(
        (terms["new"] - terms["old"]).std(ddof=1) / 6000**0.5
    )
    for name in ("new", "same"):
        truth = result.targets[name].exact - result.targets["old"].exact
        assert all(near(estimate, truth) for estimate in result.targets[name].difference.values())


def test_compare_to_on_a_log():
    log = naive.as_table(naive.random_log(0, 50)[0])
    result = mcdist.evaluate(log, targets={"a": [0.3, 0.7], "b": "uniform"}, compare_to="b")
    a, b = (values_of(target)["weighted"] for target in result.targets.values())
    assert result.targets["a"].difference["weighted"].value == pytest.approx(a - b)


def test_exploring_starts_and_own_estimators_are_paired_too():
    targets = {"old": sticking(17), "new": sticking(19)}
    estimators = ["weighted", lambda weight, gain: (weight * gain, weight)]
    for start in ("exploring", None):
        result = mcdist.evaluate(envs.blackjack(), targets=targets, start=start, estimators=estimators, episodes=1e5)
        new = result.targets["new"]
        built_in, own = new.difference.values()
        assert near(built_in, new.exact - result.exact) and own.stderr == pytest.approx(built_in.stderr)


def test_a_study_of_targets_that_play_apart():
    final = mcdist.study(envs.blackjack(), targets=["stick_20", "optimal"], runs=200, checkpoints=[500]).final
    assert all(abs(row["bias"]) < 4 * row["bias_stderr"] and row["variance"] < 1.3 / 500 for row in final)


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"targets": ["uniform", "optimal"], "compare_to": "optimla"}, "Did you mean optimal"),
        ({"compare_to": "optimal"}, "Give targets"),
        ({"targets": ["uniform", "optimal"], "save": "saved"}, "behavior=average"),
    ],
)
def test_refusals(settings, pattern):
    with refused(pattern):
        mcdist.evaluate(envs.blackjack(), **settings)


def test_partial_functions_are_named_by_their_keywords():
    def stick(state, threshold):
        return "stick" if state[0] >= threshold else "hit"

    targets = [functools.partial(stick, threshold=threshold) for threshold in (15, 17)]
    names = mcdist.evaluate(envs.blackjack(), targets=targets, episodes=100).targets
    assert [name.rpartition(":")[2] for name in names] == ["stick(threshold=15)", "stick(threshold=17)"]


def test_a_difference_that_never_varies_is_still_decided():
    fee = mcdist.Simulator(reset=lambda rng: 0, step=lambda _, paid, rng: (0, rng.poisson(5) - paid, True), actions=2)
    result = mcdist.evaluate(fee, targets={"free": [1, 0], "paid": [0, 1]}, episodes=1e4)
    paid = result.targets["paid"]
    assert (paid.verdict, paid.verdict_basis, paid.verdict_interval) == ("worse", "sample", [-1, -1])
    assert paid.difference["weighted"].interval is None
    stopped = mcdist.evaluate(fee, targets={"free": [1, 0], "paid": [0, 1]}, precision=0.2)
    assert stopped.precision["reached"] and 1000 < stopped.episodes < 5000
