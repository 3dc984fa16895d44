"""What builds a model is checked, and a model cannot be changed."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from helpers import refused

import mcdist
from mcdist.core.model import Process
from mcdist.store import packing
from mcdist.store.manifest import Origin


def inputs(**changes):
    """State 0 has both actions, and state 1 only the first."""
    arrays = {
        "states": [10, 20], "state": [0, 0, 1], "action": [0, 1, 0], "next_state": [1, 0, 0],
        "probability": [1.0, 1.0, 1.0], "reward": [1.0, 2.0, 4.0], "terminated": [False, True, True],
        "starts": [1.0, 0.0],
    }  # fmt: skip
    policies = {"p": np.array([[0.5, 0.5], [1, 0]])}
    return {**{name: np.array(x) for name, x in arrays.items()}, "actions": 2, "policies": policies, **changes}


@pytest.mark.parametrize(
    ("name", "wrong", "pattern"),
    [
        ("state", [0, 0.5, 1], "state of outcome 1 is 0.5"),
        ("state", [0, 2**32, 1], "state of outcome 1"),
        ("state", [0, 10**30, 1], "state of outcome 1"),
        ("state", [[0, 0, 1]], "flat lists"),
        ("action", ["0", "1", "0"], "action must be an array of numbers"),
        ("next_state", [np.nan, 0, 0], "next_state of outcome 0"),
        ("terminated", ["False", "True", "True"], "terminated must be"),
        ("terminated", np.array(["0", 1, 1], object), "terminated must be"),
        ("terminated", [0.5, 1, 1], "true or false"),
        ("terminated", [None, 1, 1], "true or false"),
        ("reward", 1.0, "flat lists"),
        ("starts", [1], "each of the 2 states"),
        ("starts", [2, -1], "each of the 2 states"),
        ("starts", [np.nan, 1], "each of the 2 states"),
        ("starts", [0.5, 0.2], "sum to 1"),
        *(("max_steps", limit, "max_steps must be") for limit in (0, -1, 2.5, "3", True, np.nan, 1e12)),
        *(("states", states, "state") for states in (0, -1, 2.5, [1, "a"], [1, 1], 10**12)),
        ("policies", [[1, 0]], "dict"),
        ("policies", {"optimal": [1, 0]}, "built in"),
    ],
)
def test_bad_input_is_refused(name, wrong, pattern):
    with refused(pattern):
        mcdist.Model.build(**inputs(**{name: wrong}))


@pytest.mark.parametrize(
    ("policy", "pattern"),
    [
        ([[1, 0, 0], [1, 0, 0]], "shape"),
        ([[1, 3], [1, 0]], "sums to 4"),
        ([[0, 0], [1, 0]], "sums to 0"),
        ([[2, -1], [1, 0]], "probability -1"),
        ([[np.nan, 1], [1, 0]], "nan"),
        ([[1, 0], [0, 1]], "action 1 in state 20"),
    ],
)
def test_a_named_policy_is_checked_like_an_array(policy, pattern):
    with refused(pattern):
        mcdist.Model.build(**inputs(policies={"p": policy}))
    with refused(pattern):
        mcdist.solve(mcdist.Model.build(**inputs()), target=policy)


def test_whole_floats_and_blanks_after_an_ending_are_read():
    loose = inputs(state=[0.0, 0.0, 1.0], next_state=[1, None, np.nan], terminated=[0, 1, 1.0], max_steps=1e3)
    model = mcdist.Model.build(**loose)
    assert model.digest == mcdist.Model.build(**inputs()).digest and repr(model.max_steps) == "1000"


def test_a_model_keeps_copies():
    given = inputs()
    model = mcdist.Model.build(**given)
    for array in (*given.values(), given["policies"]["p"]):
        if isinstance(array, np.ndarray):
            array[...] = 0
    assert mcdist.solve(model, start=10).exact == 3.5
    mine = np.ones(3)
    changed = replace(model, reward=mine)
    mine[:] = 7
    assert mcdist.solve(changed).exact == 1.5


def stored(model):
    return Origin(model.space, Process(model, model.starts, None)).pack()


@pytest.mark.parametrize(
    "remake",
    [
        lambda model: model,
        lambda model: pickle.loads(pickle.dumps(model, protocol=4)),
        copy.deepcopy,
        lambda model: replace(model, playable=np.ones(2, bool), space=replace(model.space, policies={"p": np.eye(2)})),
        lambda model: Origin.unpack(stored(model)).process.model,
    ],
)
def test_no_array_can_be_changed(remake):
    model = remake(mcdist.Model.build(**inputs()))
    for array in (*model.table, model.starts, model.playable, model.space.available, model.space.policies["p"]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_a_stored_goal_that_loops_ends_the_episode():
    data = packing.unpack(stored(mcdist.Model.build(**inputs(reward=[1, 2, 0]))))
    data["process"]["model"]["next_state"] = np.array([1, -1, 1], np.int32)
    assert Origin.unpack(packing.pack(data)).process.model.next_state.tolist() == [-1, -1, -1]


@pytest.mark.parametrize("ending", ["helthy", "heatlhy", "healthhy", "Healthy", "dead", "healthy2", "unhealthy"])
def test_a_misspelt_next_state_does_not_end_the_episode(ending):
    columns = {"state": ["healthy"] * 2, "action": ["wait"] * 2, "next_state": ["healthy", ending]}
    columns |= {"probability": [0.5, 0.5], "reward": [1, 1]}
    if ending in ("dead", "healthy2", "unhealthy"):
        assert mcdist.solve(mcdist.envs.table(columns)).value == pytest.approx(2)
    else:
        with refused(f"'{ending}' would end an episode, unlike 'healthy'"):
            mcdist.envs.table(columns)
