"""The Gymnasium env that mcdist plays is the one that the user gave."""

import functools
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from helpers import near, refused, values_of
from hypothesis import given
from hypothesis import strategies as st
from test_resume import stop_after

import mcdist
from mcdist import envs
from mcdist.problems.gym.stream import env_seeds
from mcdist.settings.groups import MAX_EPISODES


class Tally(gymnasium.Env):
    """Pays `pay` plus the action, for `length` steps. It reuses its observation's array, and its reward's."""

    action_space, observation_space = spaces.Discrete(2), spaces.MultiDiscrete([99])
    made = closed = 0

    def __init__(self, length=3, pay=0.0):
        self.length, self.pay, self.now, self.reward, self.seeds = length, pay, np.zeros(1, int), np.zeros(1), []
        Tally.made += 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.now[0] = 0
        return self.now, {}

    def step(self, action):
        self.now[0] += 1
        self.reward[0] = self.pay + action
        return self.now, self.reward, bool(self.now[0] == self.length), False, {}

    def close(self):
        Tally.closed += 1


class Agent:
    def __init__(self, chance):
        self.chance = chance

    def act(self, observation):
        return [1 - self.chance, self.chance]


def chance_of(observation, chance):
    return [1 - chance, chance]


CLIP = wrappers.ClipReward.wrapper_spec(min_reward=-1, max_reward=1)
gymnasium.register("Tally-v0", Tally, max_episode_steps=5, additional_wrappers=(CLIP,), kwargs={"length": 50, "pay": 1})


@pytest.mark.parametrize(
    "make", [lambda p: Agent(p).act, lambda p: functools.partial(chance_of, chance=p), lambda p: lambda _: [1 - p, p]]
)
def test_policies_of_the_same_code_are_not_the_same_policy(make):
    result = mcdist.evaluate(Tally(), target=make(0.8), behavior=make(0.5), episodes=3000)
    assert near(result.estimates["weighted"], 2.4)


@pytest.mark.parametrize(("max_steps", "expected"), [("auto", 5), (3, 3), (20, 20), (None, 50)])
def test_a_limit_under_another_wrapper(max_steps, expected):
    own = gymnasium.make("Tally-v0", disable_env_checker=True)
    for env in (envs.gym("Tally-v0"), own):
        result = mcdist.evaluate(env, episodes=10, max_steps=max_steps)
        assert (result.value, result.max_steps) == (expected, 5 if max_steps == "auto" else max_steps)
    assert mcdist.evaluate(own, episodes=10).value == 5  # its own limit is back


def test_closures_and_attributes_count():
    base = Tally()
    assert mcdist.evaluate(wrappers.TransformReward(base, lambda _: float(base.now[0])), episodes=10).value == 6
    pole = gymnasium.make("CartPole-v1")
    pole.unwrapped.theta_threshold_radians = 0
    assert mcdist.evaluate(pole, episodes=10).value == 1


def test_observations_are_copied():
    def meddling(observation):
        observation += 50
        return [0.1, 0.9] if observation[0] < 52 else [0.9, 0.1]

    result = mcdist.evaluate(Tally(), target=meddling, behavior="uniform", estimators=["doubly_robust"], episodes=3000)
    assert near(result.estimates["doubly_robust"], 1.9)


def test_envs_that_mcdist_made_are_closed_and_no_others():
    Tally.made = Tally.closed = 0
    mcdist.control(envs.gym("Tally-v0"), episodes=200)
    mcdist.rollouts(envs.python(Tally), episodes=10).read_all()
    with refused("lacks the state"):
        mcdist.evaluate(envs.gym("Tally-v0"), target={"(0)": 1})
    assert Tally.made == Tally.closed > 3
    mcdist.evaluate(Tally(), episodes=10)
    assert Tally.made == Tally.closed + 1


def test_no_two_episodes_of_a_study_share_a_seed():
    env = Tally(length=1)
    mcdist.study(env, runs=4, episodes=500)
    assert len(set(env.seeds)) == 2000 and all(type(seed) is int and 0 <= seed < 2**32 for seed in env.seeds)


@given(st.integers(0, 2**63 - 1), st.integers(0, 2**30))
def test_seeds_do_not_collide(seed, first):
    learning, judging = env_seeds(seed, first, 100_000), env_seeds(seed, MAX_EPISODES + first, 100_000)
    assert len({*learning, *judging}) == 200_000 and env_seeds(seed, first + 7, 3) == learning[7:10]
    assert len(set(learning) & set(env_seeds(seed ^ 1, first, 100_000))) < 20  # 2.3 by chance


def test_a_discounted_env_that_never_ends():
    result = mcdist.evaluate(Tally(length=-1, pay=1.0), target={"*": 0}, gamma=0.9, episodes=3)
    assert result.value == pytest.approx(10) and result.max_steps is None and "discount" in repr(result)


def test_a_finished_run_of_the_users_code_is_computed_again():
    agent, settings = Agent(0.0), {"episodes": 50, "out": "out", "report": False}
    assert mcdist.evaluate(Tally(), target=agent.act, **settings).value == 0
    agent.chance = 1.0
    assert mcdist.evaluate(Tally(), target=agent.act, **settings).value == mcdist.load("out").value == 3
    with refused("seed was 0"):
        mcdist.evaluate(Tally(), target=agent.act, **settings, seed=1)


def test_saved_episodes_are_not_replaced_by_those_of_changed_code():
    for _ in range(2):
        mcdist.evaluate(Tally(pay=1.0), episodes=50, save="saved")
    before = values_of(mcdist.evaluate("saved"))
    with refused("other episodes than this code now plays"):
        mcdist.evaluate(Tally(pay=2.0), episodes=50, save="saved")
    assert values_of(mcdist.evaluate("saved")) == before


@pytest.mark.parametrize("task", [mcdist.evaluate, functools.partial(mcdist.study, runs=2), mcdist.control])
def test_resuming_replays_the_first_episodes(task):
    settings = {"episodes": 300, "shard_size": 20, "out": "out", "report": False}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 3)
        task(Tally(), **settings)
    checkpoint = Path("out/.mcdist/checkpoint.npz").read_bytes()
    with refused("first episodes now come out differently"):
        task(Tally(pay=0.5), **settings)
    assert Path("out/.mcdist/checkpoint.npz").read_bytes() == checkpoint
    assert task(Tally(), **settings).executor["resumed"] == 3


def test_overwrite_starts_changed_code_afresh():
    settings = {"target": {"*": 0}, "episodes": 100, "shard_size": 20, "out": "out", "report": False}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 3)
        mcdist.evaluate(Tally(), **settings)
    assert mcdist.evaluate(Tally(pay=1.0), **settings, overwrite=True).value == 3
