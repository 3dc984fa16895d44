"""Control where some actions are illegal, and where an action has several parts."""

import gymnasium
import numpy as np
import polars as pl
import pytest
from helpers import answer, refused
from test_resume import stop_after

import mcdist
from mcdist import envs

METHODS = ["epsilon_soft", "glie", "off_policy", "q_learning"]


class Ladder(gymnasium.Env):
    """Each step costs 1. On rung r, action r % 3 is illegal, the next climbs, and the third stays. Rung 4 is the top.

    Every legal action has a value below 0, so an illegal one would look best at the value that it starts with.
    """

    observation_space, action_space = gymnasium.spaces.Discrete(5), gymnasium.spaces.Discrete(3)

    def illegal(self):
        return self.rung % 3

    def seen(self):
        self.mask = np.arange(3) != self.illegal()
        return {"action_mask": self.mask.astype(np.int8)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung = 0
        return self.rung, self.seen()

    def step(self, action):
        assert self.mask[action], "an illegal action was played"
        self.rung += int(action == (self.rung + 1) % 3)
        return self.rung, -1.0, self.rung == 4, False, self.seen()


class MoodyLadder(Ladder):
    def illegal(self):
        return (self.rung + 2 * self.np_random.integers(2)) % 3


class Dials(gymnasium.Env):
    """Three steps. In state s, the two dials pay for standing at s and at s % 2 + 1."""

    observation_space = gymnasium.spaces.Discrete(4)
    action_space = gymnasium.spaces.MultiDiscrete([3, 2], start=[0, 1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(action[0] == self.state) + float(action[1] == self.state % 2 + 1)
        self.state += 1
        return self.state, reward, self.state == 3, False, {}


def ladder_simulator():
    def step(rung, action, rng):
        if action == rung % 3:
            raise ValueError("an illegal action was played")
        rung += action == (rung + 1) % 3
        return rung, -1.0, rung == 4

    return mcdist.Simulator(
        reset=lambda rng: 0, step=step, states=4, actions=3, legal=lambda rung, action: action != rung % 3
    )


def learned_pairs(result):
    return {(int(state), action) for state, action in pl.from_arrow(result.values).select("state", "action").rows()}


def values_as_target(env, result, **settings):
    """From memory, and from the file."""
    targets = result.policy, "out/policy.csv"
    return [mcdist.evaluate(env, target=target, episodes=20, **settings).value for target in targets]


LEGAL = {(rung, action) for rung in range(4) for action in range(3) if action != rung % 3}


@pytest.mark.parametrize("more", [*({"method": method} for method in METHODS), {"round_size": 1}])
def test_control_keeps_to_a_mask(more):
    env = envs.gym(Ladder(), mask=True)
    result = mcdist.control(env, episodes=600, max_steps=30, out="out", report=False, **more)
    assert learned_pairs(result) == LEGAL and result.value == -4
    assert values_as_target(env, result, max_steps=30) == [-4, -4]


@pytest.mark.parametrize("method", ["epsilon_soft", "exploring_starts", "off_policy"])
def test_control_keeps_to_a_simulators_legal_actions(method):
    result = mcdist.control(ladder_simulator(), method=method, episodes=2000, max_steps=30, out="out", report=False)
    assert learned_pairs(result) == LEGAL and result.value == -4
    assert values_as_target(ladder_simulator(), result, max_steps=30) == [-4, -4]


@pytest.mark.parametrize("method", ["safe", "off_policy"])
def test_control_learns_from_saved_episodes_with_masks(method):
    env = envs.gym(Ladder(), mask=True)
    mcdist.evaluate(env, target="uniform", episodes=900, save="saved")
    result = mcdist.control("saved", method=method, out="out", report=False)
    assert learned_pairs(result) == LEGAL and values_as_target(env, result, max_steps=30) == [-4, -4]


def test_masks_are_kept_through_shards_and_checkpoints():
    def learn(**more):
        return mcdist.control(envs.gym(Ladder(), mask=True), method="off_policy", episodes=300, shard_size=30, **more)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 2)
        learn(out="out", report=False)
    assert answer(learn(out="out", report=False)) == answer(learn())


@pytest.mark.parametrize("more", [{}, {"round_size": 1}, {"method": "off_policy", "round_size": 1}])
def test_a_mask_that_the_state_does_not_show_is_refused(more):
    with refused(r"The state \d came with the masks \[\d \d \d\] and"):
        mcdist.control(envs.gym(MoodyLadder(), mask=True), episodes=200, max_steps=3, **more)


@pytest.mark.parametrize("method", ["safe", "off_policy"])
def test_saved_episodes_with_such_a_mask_are_refused_too(method):
    mcdist.evaluate(envs.gym(MoodyLadder(), mask=True), target="uniform", episodes=100, max_steps=9, save="saved")
    with refused(r"The state \d came with the masks"):
        mcdist.control("saved", method=method)


@pytest.mark.parametrize("method", METHODS)
def test_control_learns_actions_of_several_parts(method):
    result = mcdist.control(Dials(), method=method, episodes=1000, out="out", report=False)
    assert result.policy["action"].to_pylist()[:3] == ["(0, 1)", "(1, 2)", "(2, 1)"] and result.value == 6
    assert values_as_target(Dials(), result) == [6, 6]
