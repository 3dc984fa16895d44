"""Policies in each form that users give them."""

import functools
import random
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import threadpoolctl
from helpers import answer, near, refused
from hypothesis import given
from hypothesis import strategies as st
from problems import random_model

import mcdist
from mcdist import envs
from mcdist.cli import main
from mcdist.core import thread_pools


def echo(actions):
    """One step, which pays the action's index."""
    size = len(actions)
    rows = {"state": [0] * size, "action": range(size), "next_state": [0] * size, "probability": [1] * size}
    return mcdist.Model.build(states=1, actions=actions, reward=range(size), terminated=[1] * size, starts=[1], **rows)


def matching(states=(0, 1), rows=4000):
    """A log in which the action that equals the state's place pays 1."""
    state, action = np.random.default_rng(0).integers([[len(states)], [2]], size=(2, rows))
    columns = {"state": np.array(states)[state], "action": action, "reward": 1.0 * (state == action)}
    return pa.table({"episode": range(rows), **columns, "behavior_prob": [0.5] * rows})


@pytest.mark.parametrize("chance", [1, 0.01, 0.002])
@pytest.mark.parametrize("generator", [random.Random(0), np.random.default_rng(0)], ids=["random", "numpy"])
def test_a_policy_that_draws_is_refused_on_a_table(chance, generator, monkeypatch):
    monkeypatch.setattr("mcdist.policies.function.REPEAT_SECONDS", 60)
    with refused("same answer for the same state"):
        mcdist.solve(envs.gym("FrozenLake-v1"), target=lambda state: int(generator.random() < chance / 2))


@pytest.mark.parametrize("problem", [envs.blackjack_cards, matching, lambda: envs.gym("CartPole-v1")])
def test_a_policy_that_draws_is_refused_everywhere(problem):
    generator = random.Random(0)
    with refused("same answer for the same state"):
        mcdist.evaluate(problem(), target=lambda state: generator.randrange(2), episodes=100)


def test_a_policy_that_draws_only_in_a_rare_state_of_a_gymnasium_env():
    generator = random.Random(0)
    with refused(r"For state \(4, .* same answer"):
        mcdist.evaluate(envs.gym("Blackjack-v1"), target=lambda s: s[0] == 4 and generator.random() < 0.5, episodes=2e4)


def test_a_policy_may_reuse_the_array_that_it_returns():
    chances = np.zeros(2)

    def reusing(state):
        chances[:] = state[0] >= 20, state[0] < 20
        return chances

    assert mcdist.solve(envs.blackjack(), target=reusing).exact == mcdist.solve(envs.blackjack()).exact


@pytest.mark.parametrize(
    ("actions", "returned", "index"),
    [
        ([-1, 0, 1], 0, 1),
        ([-1, 0, 1], 1.0, 2),
        ([-1, 0, 1], 2, None),  # an index, where others could be taken for labels
        (["1", "stay"], 0, None),
        ([10, 20], 20, 1),
        ([10, 20], 1, 1),
        (["stay", "go"], np.int64(1), 1),
        (["stay", "go"], True, 1),
        (["stay", "go"], -1, None),
        (["(0, 1)", "(1, 0)"], (1, 0), 1),
    ],
)
@pytest.mark.parametrize("form", [lambda action: lambda state: action, lambda action: {"*": action}])
def test_one_rule_reads_an_action_as_a_label_or_an_index(actions, returned, index, form):
    if index is None or (returned is True and isinstance(form(0), dict)):
        with refused("one of the actions|unknown action"):
            mcdist.solve(echo(actions), target=form(returned))
    else:
        assert mcdist.solve(echo(actions), target=form(returned)).exact == index


@pytest.mark.parametrize("header", ["Segment,Offer", "state,action", "offer,state"])
def test_a_policy_file_may_have_the_logs_own_headers(header):
    log = matching().rename_columns({"state": "Segment", "action": "Offer"})
    Path("policy.csv").write_text(f"{header}\n0,0\n1,1\n")
    result = mcdist.evaluate(log, target="policy.csv", columns={"state": "Segment", "action": "Offer"})
    assert result.estimates["weighted"].value == 1


def test_a_log_has_no_indices():
    log = matching().set_column(2, "action", pa.array(np.array(["a", "b"])[matching()["action"]]))
    with refused("one of the actions: a, b"):
        mcdist.evaluate(log, target=lambda state: 1)


def test_a_star_stands_in_for_some_states_and_never_for_all():
    log = matching(["a", "b", "c"])
    with refused("lists unknown states: x, y"):
        mcdist.evaluate(log, target={"x": 0, "y": 1, "*": 0})
    rows = log["state"].to_pylist().count("c")
    result = mcdist.evaluate(log, target={"a": 0, "b": 1, "never seen": 1, "*": 0}, target_epsilon=0.1)
    assert f"{rows / 4000:.1%} of the log's rows ({rows:,}) fell to the row *" in repr(result)
    with refused("needs a state column"):
        mcdist.evaluate(log.drop_columns("state"), target={"a": 0, "*": 1})
    with refused("No episode came to any state that the policy lists: 13-2-0"):
        mcdist.evaluate(envs.gym("Blackjack-v1"), target={"13-2-0": 1, "*": 0}, episodes=100)
    with refused("observations of CartPole-v1 are not discrete"):
        mcdist.evaluate(envs.gym("CartPole-v1"), target={0: 1, "*": 0}, episodes=10)


@given(st.integers(0, 1000), st.floats(0, 1))
def test_every_form_of_one_policy_has_one_value(seed, epsilon):
    model, table = random_model(4, 3, seed=seed), np.random.default_rng(seed).dirichlet(np.ones(3), 4)
    listed = {state: dict(enumerate(row)) for state, row in enumerate(table)}
    frame = pl.DataFrame({"state": np.arange(12) // 3, "action": np.arange(12) % 3, "probability": table.ravel()})
    expected = mcdist.solve(model, target=(1 - epsilon) * table + epsilon / 3).exact
    for form in (table, table.tolist(), listed, frame, table.__getitem__, listed.get):
        assert mcdist.solve(model, target=form, target_epsilon=epsilon).exact == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("target", "pattern"),
    [
        ([1.5, -0.5], "probability -0.5"),
        (lambda state: [1.5, -0.5], "should return 2 probabilities"),
        (lambda state: [np.nan, 1], "should return 2 probabilities"),
        ({"*": {"hit": "lots"}}, "not a finite number"),
        ({}, "empty"),
        (["uniform", "optimal"], "For several, use targets"),
        (7, "not int"),
    ],
)
def test_every_form_is_checked(target, pattern):
    with refused(pattern):
        mcdist.solve(envs.blackjack(), target=target)


def stick_on(state, threshold):
    return "stick" if state[0] >= threshold else "hit"


class Threshold:
    built = 0

    def __init__(self, threshold):
        Threshold.built += 1
        self.threshold = threshold

    def __call__(self, observation):
        return int(observation[0] < self.threshold)


def test_keywords_go_to_a_function_or_a_class():
    expected = mcdist.solve(envs.blackjack(), target="stick_20").exact
    for target in (stick_on, Threshold, "test_policies:Threshold"):
        assert mcdist.solve(envs.blackjack(), target=target, target_kwargs={"threshold": 20}).exact == expected
    Threshold.built, both = 0, {"target_kwargs": {"threshold": 20}, "behavior_kwargs": {"threshold": 17}}
    result = mcdist.evaluate(
        envs.gym("Blackjack-v1"), target=Threshold, behavior=Threshold, behavior_epsilon=0.8, episodes=5000, **both
    )
    assert Threshold.built == 2 and near(result.estimates["weighted"], mcdist.solve(envs.blackjack("win")).exact)
    with refused("target_kwargs needs a policy that is a function"):
        mcdist.solve(envs.blackjack(), target="optimal", target_kwargs={"threshold": 20})
    with refused("unexpected keyword argument 'limit'"):
        mcdist.solve(envs.blackjack(), target=stick_on, target_kwargs={"limit": 20})


def test_a_policys_parameter_is_swept():
    words = "-m task=solve target=test_policies:stick_on target_kwargs.threshold=17,20 out=sweep report=false"
    assert main.run(words.split()) == 0
    summary = pl.read_csv(Path("sweep/summary.csv")).filter(estimator="weighted")
    expected = [mcdist.solve(envs.blackjack(), target=functools.partial(stick_on, threshold=n)).exact for n in (17, 20)]
    assert summary["target_kwargs.threshold"].to_list() == [17, 20] and summary["value"].to_list() == expected


def test_two_policies_of_one_name_are_both_evaluated():
    settings = {"behavior": "uniform", "episodes": 100}
    result = mcdist.evaluate(envs.blackjack(), targets=[Threshold(17), Threshold(20)], **settings)
    assert len({target.exact for target in result.targets.values()}) == 2
    alone = mcdist.evaluate(envs.blackjack(), target=Threshold(17), **settings)
    assert answer(alone)["exact"] == result.exact
    with refused("lists uniform twice"):
        mcdist.evaluate(envs.blackjack(), targets=["uniform", "uniform"])


def test_thread_pools_are_looked_for_only_after_an_import(monkeypatch):
    searches, real = [], thread_pools.ThreadpoolController
    monkeypatch.setattr(thread_pools, "ThreadpoolController", lambda: searches.append(1) or real())
    thread_pools._pools.cache_clear()
    for imports in (False, False, True):
        if imports:
            monkeypatch.setitem(sys.modules, "a_new_library", sys)
        with thread_pools.one_thread():
            assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
    assert len(searches) == 2


def test_a_policy_without_actions_says_how_to_name_them():
    log = {"episode": [0], "state": ["a"], "action": ["x"], "reward": [1.0], "behavior_prob": [1.0]}
    with refused("has no column action.*columns.action="):
        mcdist.evaluate(log, target=pa.table({"state": ["a"], "offer": ["x"]}))
