"""Batched policies, vector forms, masks, and actions that are not Discrete. These tests hold on Gymnasium 1.0 too."""

import functools
import itertools
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow as pa
import pytest
import threadpoolctl
from gymnasium import spaces
from helpers import COMMAND, ROOT, answer, near, refused, saved_rows, values_of
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import mcdist
from mcdist import batched, envs
from mcdist.api import check_settings
from mcdist.core.observations import from_arrow, join, to_arrow, unstack
from mcdist.problems.gym.problem import GymProblem
from mcdist.run import executor

MODES = [mode.value for mode in getattr(gymnasium.vector, "AutoresetMode", ())] or [None]
TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi"))


def lean(observation, sure=0.75):
    return [1 - sure, sure] if observation[2] + observation[3] > 0 else [sure, 1 - sure]


@batched
def leaning(states, sure=0.75):
    return np.where((states[:, 2] + states[:, 3] > 0)[:, None], [1 - sure, sure], [sure, 1 - sure])


@batched
def first_action(states):
    return np.zeros(len(states), int)


def one_state(observation):
    return 0


def estimate(result):
    return result.estimates["weighted"]


def agree(one, other):
    return abs(one.value - other.value) <= 4 * np.hypot(estimate(one).stderr, estimate(other).stderr)


def rows_of(env, **settings):
    return mcdist.rollouts(env, **settings).read_all()


class Fuse(gymnasium.Env):
    """Pays 1 a step for 1 step or, one time in five, for 40: 8.8 on average. It reuses its array."""

    observation_space, action_space = spaces.Box(0, 40, (2,), float), spaces.Discrete(2)
    made = closed = 0

    def __init__(self, pay=1.0):
        self.pay, self.place = pay, np.zeros(2)
        Fuse.made += 1

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:] = 0, 40 if self.np_random.random() < 0.2 else 1
        return self.place, {}

    def step(self, action):
        self.place[0] += 1
        return self.place, self.pay, self.place[0] == self.place[1], False, {}

    def close(self):
        Fuse.closed += 1


class Doors(Fuse):
    """One door of three is locked at each step, and the door's number is the reward."""

    action_space = spaces.Discrete(3, start=1)

    def _info(self):
        self.locked = int(self.np_random.integers(3))
        return {"action_mask": (np.arange(3) != self.locked).astype(np.int8)}

    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)[0], self._info()

    def step(self, action):
        assert action - 1 != self.locked
        place, _, ended, cut, _ = super().step(action)
        return place, float(action), ended, cut, self._info()


class ShownDoors(Doors):
    observation_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        _, info = super().reset(seed=seed)
        return self.locked, info

    def step(self, action):
        _, *rest = super().step(action)
        return self.locked, *rest


def register(kind, mode, **options):
    def vector(num_envs, **ignored):
        keywords = {"autoreset_mode": gymnasium.vector.AutoresetMode(mode)} if mode else {}
        return gymnasium.vector.SyncVectorEnv([kind] * num_envs, **keywords)

    name = f"{kind.__name__}{mode}{len(gymnasium.registry)}-v0"
    gymnasium.register(name, kind, vector_entry_point=vector, **options)
    return name


def test_a_batched_policy_plays_the_episodes_of_its_plain_twin():
    settings = {"episodes": 150, "max_steps": 45, "seed": 3}
    plain = rows_of(envs.gym("CartPole-v1"), target=lean, **settings)
    assert plain["truncated"].to_numpy().any() and plain["terminated"].to_numpy().any()
    for env in (
        envs.gym("CartPole-v1", vector="sync"),
        envs.gym("CartPole-v1", vector="sync", num_envs=7),
        gymnasium.make("CartPole-v1"),
    ):
        assert rows_of(env, target=leaning, **settings).equals(plain)


@pytest.mark.slow
@pytest.mark.parametrize("vector", ["native", "envpool"])
def test_every_form_plays_the_same_game(vector):
    def run(vector, **settings):
        return mcdist.evaluate(envs.gym("CartPole-v1", vector=vector), target=leaning, **settings)

    settings = {"max_steps": 40, "target_kwargs": {"sure": 0.6}, "episodes": 3000}
    result = run(vector, **settings)
    assert agree(result, run("sync", **settings)) and result.steps == round(result.value * 3000)
    assert answer(result) == answer(run(vector, **settings)) != answer(run(vector, **settings, seed=1))
    longer = run(vector, max_steps=600, target_kwargs={"sure": 1}, episodes=20)
    assert 500 < longer.value <= 600 and longer.truncated > 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_short_episodes_are_not_favoured_and_no_step_crosses_a_reset(mode):
    env = envs.gym(register(Fuse, mode), vector="native", num_envs=64)
    settings = {"target": first_action, "episodes": 2048, "shard_size": 128}
    assert near(estimate(mcdist.evaluate(env, **settings, save="saved")), 8.8)
    rows = saved_rows("saved")
    clock, length = np.array(rows["observation"].to_pylist()).T
    assert (clock == rows["step"].to_numpy()).all() and set(rows["reward"].to_pylist()) == {1}
    assert ((clock == length - 1) == rows["terminated"].to_numpy()).all()
    cut = mcdist.evaluate(env, **settings, max_steps=6)
    assert near(estimate(cut), 2) and cut.steps == 2048 + 5 * cut.truncated


def test_auto_takes_the_native_form_only_where_it_is_the_same_game():
    def stream(env, **settings):
        return mcdist.evaluate(env, episodes=20, **(settings or {"target": leaning})).versions["stream"]

    assert "native" in stream(envs.gym("CartPole-v1", {"max_episode_steps": 600, "sutton_barto_reward": True}))
    limited = envs.gym(register(Fuse, MODES[0], max_episode_steps=9))
    assert "native" in stream(limited, target=first_action)
    assert "sync" in stream(limited, target=first_action, max_steps=20)
    assert "native" not in stream(envs.gym("CartPole-v1"), target=lean)
    assert "sync" in stream(envs.gym("CartPole-v1"), targets=[leaning, first_action])
    assert mcdist.evaluate(envs.gym(register(Fuse, MODES[0]), {"pay": -1}), target=first_action, episodes=20).value < 0
    wrapper = gymnasium.wrappers.ClipReward.wrapper_spec(min_reward=0, max_reward=0)
    clipped = register(Fuse, MODES[0], additional_wrappers=(wrapper,))
    assert mcdist.evaluate(envs.gym(clipped), target=first_action, episodes=20).value == 0
    for env in (clipped, gymnasium.make("CartPole-v1")):
        with refused("registered name and no wrappers"):
            mcdist.evaluate(envs.gym(env, vector="native"))
    with refused("no vector form"):
        mcdist.evaluate(envs.gym("Acrobot-v1", vector="native"))


class Rebuilt(Fuse, gymnasium.utils.EzPickle):
    def __init__(self):
        Fuse.__init__(self)
        gymnasium.utils.EzPickle.__init__(self)


def test_the_users_own_instance_is_played_unless_copies_are_asked_for_and_agree():
    env = Rebuilt()
    env.pay, made = -2.0, Fuse.made
    result = mcdist.evaluate(env, target=first_action, episodes=50)
    assert result.value == pytest.approx(-2 * result.steps / 50) and Fuse.made == made
    with refused("copies of Rebuilt play other episodes"):
        mcdist.evaluate(envs.gym(env, vector="sync"), target=first_action)
    assert answer(mcdist.evaluate(envs.gym(Fuse(-2.0), vector="sync"), target=first_action, episodes=50)) == answer(
        result
    )


def test_an_env_whose_copies_differ_is_played_alone():
    pays = itertools.count(1)
    result = mcdist.evaluate(envs.python(lambda: Fuse(next(pays))), target=first_action, episodes=50)
    assert result.value == pytest.approx(2 * result.steps / 50) and "one episode at a time" in result.notes[0]


@pytest.mark.parametrize("vector", ["sync", "native"])
def test_every_env_that_was_made_is_closed(vector):
    Fuse.made = Fuse.closed = 0
    env = envs.gym(register(Fuse, MODES[0]), vector=vector)
    mcdist.evaluate(env, target=first_action, episodes=30)
    with refused("ZeroDivisionError"):
        mcdist.evaluate(env, target=batched(lambda states: 1 / 0))
    assert Fuse.made == Fuse.closed > 30


@pytest.mark.parametrize("vector", ["sync", "native", "envpool"])
def test_compared_policies_meet_the_same_luck(vector):
    twins = {"one": batched(lambda states: leaning(states, 0.5)), "near": batched(lambda states: leaning(states, 0.52))}
    env = envs.gym("CartPole-v1", vector=vector, num_envs=64)
    one, other = mcdist.evaluate(env, targets=twins, episodes=600, max_steps=30).targets.values()
    assert other.difference["weighted"].stderr < 0.7 * np.hypot(estimate(one).stderr, estimate(other).stderr)


class Aim(Fuse):
    """The first action is the reward, at the start and throughout a long fuse. The second may end the episode."""

    action_space = spaces.Box(-9, 9, (2,), np.float64)

    def step(self, action):
        place = super().step(action)[0]
        return place, action[0] * (place[0] == 1 or place[1] == 40), place[0] == 5 or action[1] > 0, False, {}


def test_batched_policies_that_draw_are_paired_though_their_episodes_end_apart():
    def noisy(states, rng, quits):
        return np.column_stack([rng.normal(size=len(states)), quits * (states[:, 1] == 1)])

    targets = {quits: batched(functools.partial(noisy, quits=quits)) for quits in (0, 1)}
    result = mcdist.evaluate(envs.python(Aim, num_envs=32), targets=targets, episodes=100)
    assert result.targets["1"].difference["weighted"].value == 0 != result.value


def test_continuous_actions():
    def by_hand(seed):
        env, total = gymnasium.make("Pendulum-v1"), 0
        observation, _ = env.reset(seed=seed)
        for _ in range(20):
            observation, reward, *_ = env.step(-observation[2:])
            total += reward
        return total

    pendulum, settings = envs.gym("Pendulum-v1"), {"episodes": 100, "max_steps": 20}
    result = mcdist.evaluate(pendulum, target=batched(lambda states: -states[:, 2]), **settings, save="saved")
    assert result.value == pytest.approx(mcdist.evaluate(pendulum, target=lambda state: -state[2:], **settings).value)
    assert near(estimate(result), np.mean([by_hand(seed) for seed in range(400)]))
    rows = saved_rows("saved")
    assert rows["action"].to_pylist() == [[-speed] for _, _, speed in rows["observation"].to_pylist()]
    assert "behavior_prob" not in rows.column_names and mcdist.evaluate("saved").value == pytest.approx(result.value)
    with refused("needs probabilities"):
        mcdist.evaluate("saved", target=first_action)
    with refused("only on-policy"):
        mcdist.evaluate(pendulum, target=first_action, behavior="uniform")
    with refused("not Discrete"):
        mcdist.control(envs.gym("Pendulum-v1", state_of=lambda observation: 0))
    with refused(r"the action \[nan\]"):
        mcdist.evaluate(pendulum, target=lambda state: np.nan)


def test_actions_outside_the_box_are_named_unless_the_env_clips_them():
    def verdict(env, push):
        return mcdist.evaluate(env, target=lambda state: push, episodes=9, max_steps=5).verdict

    assert "does not clip them" in verdict(Aim(), [20, 0]) and "clip" not in verdict(Aim(), [9, 0])
    assert "clip" not in verdict(envs.gym("Pendulum-v1"), [20]) + verdict(gymnasium.wrappers.ClipAction(Aim()), [20, 0])


class Dials(Fuse):
    action_space = spaces.MultiDiscrete([2, 5], start=[0, 1])

    def step(self, action):
        assert self.action_space.contains(action)
        return self.place, action[0] * action[1], True, False, {}


def test_multi_discrete_actions():
    env, most = envs.python(Dials), batched(lambda states: np.tile([1, 5], (len(states), 1)))
    assert near(estimate(mcdist.evaluate(env, episodes=500)), 1.5)
    assert near(estimate(mcdist.evaluate(env, target=most, target_epsilon=0.5, episodes=500)), 3.25)
    with refused("not in MultiDiscrete"):
        mcdist.evaluate(env, target=lambda state: (2, 1))


@pytest.mark.parametrize(
    "most", [lambda state: (1, 5), batched(lambda states: np.tile([1, 5], (len(states), 1))), {"*": (1, 5)}]
)
def test_multi_discrete_actions_off_policy(most):
    dials = envs.python(Dials, state_of=one_state)
    result = mcdist.evaluate(dials, target=most, behavior="uniform", values="actions", episodes=400)
    assert result.estimates["weighted"].value == pytest.approx(5) and abs(result.mean_weight - 1) < 4 * np.sqrt(9 / 400)
    values = {row["action"]: row["value"] for row in result.values.to_pylist() if row["count"]}
    assert values == {f"({on}, {level})": on * level for on in (0, 1) for level in range(1, 6)}


def test_saved_multi_discrete_actions_keep_their_probabilities():
    settings = {"behavior": "uniform", "episodes": 200, "save": "saved"}
    live = mcdist.evaluate(envs.python(Dials, num_envs=4), target=lambda state: (1, 4), **settings)
    assert values_of(mcdist.evaluate("saved")) == pytest.approx(values_of(live))
    assert mcdist.evaluate("saved", target={"*": (1, 2)}).estimates["weighted"].value == pytest.approx(2)


@pytest.mark.parametrize("mask", [np.array([0, 1, 1, 0, 0, 1, 0]), (np.array([0, 1]), np.array([1, 0, 0, 1, 0]))])
@pytest.mark.parametrize("slots", [None, 4])
def test_a_mask_for_each_part_of_an_action(mask, slots):
    class Locked(Dials):
        def reset(self, seed=None, options=None):
            return super().reset(seed=seed)[0], {"action_mask": mask}

    rows = rows_of(envs.python(Locked, mask=True, num_envs=slots), episodes=50)
    assert set(rows["reward"].to_pylist()) == {1, 4} and set(rows["behavior_prob"].to_pylist()) == {0.5}


def test_too_many_combinations_are_not_listed():
    class Panel(Dials):
        action_space = spaces.MultiBinary(40)

    assert near(estimate(mcdist.evaluate(envs.python(Panel), episodes=200)), 0.25)
    with refused("1,099,511,627,776 actions"):
        mcdist.evaluate(envs.python(Panel), target=lambda state: [1] * 40, behavior="uniform")


def test_an_array_by_state_on_a_stepped_env():
    table = np.random.default_rng(0).dirichlet(np.ones(4), 16)
    lake, settings = envs.gym("FrozenLake-v1", num_envs=8), {"episodes": 50}
    assert (
        rows_of(lake, target=table, **settings)["action"]
        == rows_of(lake, target=table.__getitem__, **settings)["action"]
    )
    with refused(r"the shape \(16, 4\), not \(64, 4\)"):
        mcdist.evaluate(lake, target=np.tile(table, (4, 1)))
    with refused("not numbered in advance"):
        mcdist.evaluate(envs.gym("CartPole-v1"), target=np.eye(2))


def test_doubly_robust_takes_masks_and_functions_that_follow_from_the_state():
    settings = {"behavior": "uniform", "estimators": ["doubly_robust"], "episodes": 600, "max_steps": 1}
    doors = mcdist.evaluate(envs.python(ShownDoors, mask=True), target=[0.25, 0.25, 0.5], **settings)
    assert near(doors.estimates["doubly_robust"], np.mean([(2 + 2 * 3) / 3, (1 + 2 * 3) / 3, 1.5]))
    with refused("those in state 0 vary"):
        mcdist.evaluate(envs.python(Doors, mask=True, state_of=one_state), **settings)
    settings |= {"episodes": 600, "max_steps": 2}
    leans = envs.gym("CartPole-v1", state_of=lambda seen: int(seen[2] + seen[3] > 0))
    assert near(mcdist.evaluate(leans, target=lean, **settings).estimates["doubly_robust"], 2)
    with refused("those in state . vary"):
        mcdist.evaluate(envs.gym("CartPole-v1", state_of=lambda seen: int(seen[0] > 0)), target=lean, **settings)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, {}),
        ({"num_envs": 8}, {}),
        ({}, {"method": "off_policy", "behavior": batched(lambda states: np.full((len(states), 10), 0.1))}),
    ],
)
def test_control_takes_multi_discrete_actions_copies_and_a_batched_behavior(options, settings):
    result = mcdist.control(envs.python(Dials, state_of=one_state, **options), episodes=600, **settings)
    assert set(result.policy["action"].to_pylist()) >= {"(1, 5)"}


def test_policies_that_draw_their_own_actions():
    def plain(state, rng):
        return rng.choice(2, p=lean(state, 0.55))

    def together(states, rng):
        return rng.random(len(states)) < leaning(states, 0.55)[:, 1]

    cartpole, settings = envs.gym("CartPole-v1"), {"episodes": 200, "max_steps": 30}
    alone, exact = (mcdist.evaluate(cartpole, target=target, **settings) for target in (plain, lambda s: lean(s, 0.55)))
    assert agree(alone, exact) and agree(mcdist.evaluate(cartpole, target=batched(together), **settings), exact)
    assert (
        mcdist.evaluate(envs.gym("CartPole-v1", num_envs=9), target=plain, **settings, shard_size=50).steps
        == alone.steps
    )
    with refused("only on-policy"):
        mcdist.evaluate(cartpole, target=leaning, behavior=batched(together))


def test_a_policy_that_draws_plays_a_toy_text_env_through_its_step():
    def problem(target):
        return GymProblem.recognise(envs.gym("FrozenLake-v1"), check_settings("evaluate", {"target": target}))

    def anything(state, rng):
        return rng.integers(4)

    assert problem(lambda state: 0) is None and problem(batched(anything)) is not None
    result = mcdist.evaluate(problem(anything).env, target=anything, episodes=200)
    lengths = np.bincount(rows_of(envs.gym("FrozenLake-v1"), episodes=10_000)["episode"])
    assert abs(result.steps / 200 - lengths.mean()) < 4 * lengths.std() / np.sqrt(200)


@pytest.mark.parametrize(("vector", "mode"), [("sync", MODES[0]), *(("native", mode) for mode in MODES)])
def test_masks(vector, mode):
    env = envs.gym(register(Doors, mode), vector=vector, mask=True, num_envs=16)
    tilted = batched(lambda states: np.tile([0.25, 0.25, 0.5], (len(states), 1)))
    settings = {"episodes": 1000, "max_steps": 1}
    truth = np.mean([(2 + 2 * 3) / 3, (1 + 2 * 3) / 3, 1.5])
    assert near(estimate(mcdist.evaluate(env, target=tilted, **settings)), truth)
    assert near(estimate(mcdist.evaluate(env, episodes=300)), 2 * 8.8)
    live = mcdist.evaluate(env, target=tilted, behavior="uniform", **settings, save="saved")
    assert near(estimate(live), truth)
    assert values_of(mcdist.evaluate("saved", target=tilted)) == pytest.approx(values_of(live))
    assert mcdist.evaluate("saved", target="uniform").largest_weight_share == pytest.approx(1 / 1000)
    with refused("the mask .* forbids"):
        mcdist.evaluate(env, target=lambda state: 1)


def test_one_slot_or_many_play_the_same_masked_episodes():
    for target in ("uniform", lambda state, rng: dict(zip((1, 2, 3), rng.dirichlet([1, 1, 1]), strict=True))):
        alone, together = (
            rows_of(envs.python(Doors, mask=True, num_envs=slots), target=target, episodes=40) for slots in (None, 7)
        )
        assert alone.equals(together)


def test_taxis_mask_keeps_it_from_every_fine():
    assert mcdist.evaluate(envs.gym(TAXI, mask=True), episodes=20, max_steps=10).value == -10
    with refused("action_mask"):
        mcdist.evaluate(envs.gym("CartPole-v1", mask=True))


class Sticks:
    classes_ = np.array([1, 0])

    def predict_proba(self, features):
        return np.where(features[:, :1] >= 18, [0.1, 0.9], [0.9, 0.1])


def sticks(state):
    return [0.9, 0.1] if state[0] >= 18 else [0.1, 0.9]


def test_a_classifier_on_states():
    settings = {"behavior": "uniform", "episodes": 400, "values": "actions"}
    settings["estimators"] = ["weighted", "doubly_robust"]
    ours, theirs = (mcdist.evaluate(envs.gym("Blackjack-v1"), target=p, **settings) for p in (Sticks(), sticks))
    assert values_of(ours) == pytest.approx(values_of(theirs))
    assert ours.values["value"].to_pylist() == pytest.approx(theirs.values["value"].to_pylist())


def test_batched_policies_on_tables_and_logs():
    def many(states):
        return np.where(states[:, 0] >= 20, "stick", "hit")

    assert mcdist.solve(envs.blackjack(), target=batched(many)).exact == mcdist.solve(envs.blackjack()).exact
    lake, halves = envs.gym("FrozenLake-v1"), batched(lambda states: 1 + states % 2)
    assert mcdist.solve(lake, target=halves).exact == mcdist.solve(lake, target=lambda state: 1 + state % 2).exact
    log = pa.table(
        {"episode": [0, 1, 2, 3], "state": [20, 20, 5, 5], "action": [0, 1, 0, 1], "reward": [1.0, 2, 3, 4]}
    ).append_column("behavior_prob", pa.array([0.5] * 4))
    assert mcdist.evaluate(log, target=Sticks).value == pytest.approx((0.9 + 0.2 + 0.3 + 3.6) / 2)


@pytest.mark.parametrize("problem", ["FrozenLake-v1", "CartPole-v1"])
def test_a_batched_policy_that_draws_in_secret_is_refused(problem):
    rng = np.random.default_rng(0)
    with refused("same answer"):
        mcdist.evaluate(envs.gym(problem), target=batched(lambda states: rng.integers(2, size=len(states))))


@pytest.mark.parametrize(
    ("function", "pattern"),
    [
        (lambda states: states[:, :2], "2 probabilities"),
        (lambda states: np.tile([1.5, -0.5], (len(states), 1)), r"gave \[ 1.5 -0.5\]"),
        (lambda states: np.full((len(states), 2), np.nan), "nan"),
        (lambda states: np.full(len(states), 0.5), "the action 0.5"),
        (lambda states: (np.zeros(len(states)), None), "(?s)The policy failed.*the actions alone"),
        (lambda states: 1, "the shape"),
    ],
)
def test_wrong_answers(function, pattern):
    with refused(pattern):
        mcdist.evaluate(envs.gym("CartPole-v1"), target=batched(function))


def test_other_keywords_go_to_the_env():
    assert mcdist.solve(envs.gym("FrozenLake-v1", is_slippery=False), target="optimal").exact == 1
    with refused("num_env"):
        envs.gym("CartPole-v1", num_env=4)


def test_what_is_almost_an_env():
    with refused(r'envs.gym\("CartPole-v1"\)'):
        mcdist.evaluate("CartPole-v1")
    with refused("Call it"):
        mcdist.evaluate(envs.blackjack)


@pytest.mark.parametrize("options", [{"vector": "fast"}, {"num_envs": 0}, {"mask": "maybe"}])
def test_wrong_options(options):
    with refused(f"env.{next(iter(options))}"):
        envs.gym("CartPole-v1", **options)


@pytest.mark.parametrize(("behavior", "save_format"), [(leaning, "arrow"), (lean, "parquet")])
def test_saved_observations_serve_another_policy(behavior, save_format):
    def scribbling(states):
        chances = leaning(states, 0.8)
        states[:] = 0
        return chances

    cartpole, settings = envs.gym("CartPole-v1"), {"episodes": 200, "max_steps": 15}
    plan = {**settings, "behavior": behavior, "target": batched(scribbling)}
    live = mcdist.evaluate(cartpole, **plan, save="saved", save_format=save_format)
    for again in (mcdist.evaluate("saved"), mcdist.evaluate("saved", target=batched(scribbling))):
        assert values_of(again) == pytest.approx(values_of(live)) and again.truncated == live.truncated
    assert rows_of(cartpole, **plan).to_pydict() == saved_rows("saved", save_format).to_pydict()
    mcdist.evaluate(cartpole, **settings, target=behavior, target_kwargs={"sure": 1}, save="certain")
    with refused("does not cover"):
        mcdist.evaluate("certain", target=leaning)
    with refused("does not cover"):
        mcdist.evaluate(cartpole, behavior=first_action, target=leaning)


class Nested(Fuse):
    observation_space = spaces.Dict(
        {"image": spaces.Box(0, 9, (2, 3), np.uint8), "pair": spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)])}
    )

    def _show(self):
        return {"image": np.full((2, 3), self.place[0], np.uint8), "pair": (int(self.place[1] > 1), 0)}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        _, _, ended, cut, info = super().step(action)
        return self._show(), action, ended, cut, info


def test_nested_observations():
    policy = batched(lambda states: (states["image"][:, 1, 2] == 0) & (states["pair"][0] == 0))
    live = mcdist.evaluate(envs.python(Nested), target=policy, behavior_epsilon=0.02, episodes=400, save="saved")
    assert values_of(mcdist.evaluate("saved", target=policy)) == pytest.approx(values_of(live))
    assert near(estimate(live), 0.8)


@given(arrays(st.sampled_from([bool, np.uint8, np.int64]), array_shapes(max_dims=4)), st.integers(0, 2))
def test_observations_survive_arrow(array, skipped):
    batch = {"one": array, "more": (array, array.ravel()[: len(array)])}
    skipped = min(skipped, len(array) - 1)
    back = from_arrow(to_arrow(batch).slice(skipped))
    assert repr(unstack(back)) == repr(unstack(batch)[skipped:])
    assert to_arrow(join(np.array, unstack(batch))).to_pylist() == to_arrow(batch).to_pylist()


def test_the_command_takes_a_batched_class():
    Path("nets.py").write_text(
        "import mcdist\n\n@mcdist.batched\nclass Lean:\n    def __init__(self, sign):\n        self.sign = sign\n"
        "    def __call__(self, states):\n        return self.sign * (states[:, 2] + states[:, 3]) > 0\n"
    )
    words = "env=gym env.id=CartPole-v1 env.vector=native target=nets:Lean target_kwargs.sign=1 episodes=20 out=out"
    subprocess.run([*COMMAND, *words.split(), "report=false"], check=True, capture_output=True)
    assert mcdist.load("out").value > 400


def test_ray_is_started_only_when_it_saves_time():
    def pays(seconds, episodes, actors=2, may_stop=False):
        forecast = executor.Forecast(episodes, actors)
        forecast.add(seconds, 100)
        return forecast.ray_pays(100, may_stop, executor.RAY_SECONDS)

    assert pays(2, 10_000) and pays(2, 700, actors=64) and pays(60, 10**9, may_stop=True)
    assert not (pays(2, 700) or pays(2, 10**9, actors=1) or pays(0.1, 10**9) or pays(2, 10**9, may_stop=True))


@pytest.mark.slow
def test_actors_change_no_bit_and_load_the_model_once(tmp_path, monkeypatch):
    @batched
    class Model:
        def __init__(self):
            with (tmp_path / "loads").open("a") as loads:
                print(os.getpid(), file=loads)

        def __call__(self, states):
            assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
            return leaning(states)

    for vector in ("native", "sync"):
        run = functools.partial(mcdist.evaluate, envs.gym("CartPole-v1", vector=vector), target=Model)
        settings = {"episodes": 400, "shard_size": 50, "max_steps": 30}
        here = answer(run(**settings, executor="local"))
        (tmp_path / "loads").unlink()
        assert answer(run(**settings, executor="ray", workers=2)) == here
        loads = (tmp_path / "loads").read_text().split()
        assert len(loads) == len(set(loads)) > 1

    monkeypatch.setattr(executor.Forecast, "ray_pays", lambda self, position, *_: position > 0)
    moved = run(**settings)
    assert moved.executor["kind"] == "ray" and answer(moved) == here
    unlike = envs.python(lambda: Fuse(os.getpid()))
    assert mcdist.evaluate(unlike, target=first_action, **settings).executor["kind"] == "local"
    with refused("other episodes on a Ray actor"):
        mcdist.evaluate(unlike, target=first_action, **settings, executor="ray")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_on_the_oldest_gymnasium(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path, "gymnasium==1.0.0"]
    subprocess.run(pip, check=True)
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path, ROOT]))}
    version = subprocess.check_output([sys.executable, "-c", "import gymnasium; print(gymnasium.__version__)"], env=env)
    assert version.strip() == b"1.0.0"
    files = [__file__, ROOT / "tests/test_played_env.py", ROOT / "tests/test_envs.py"]
    chosen = ["-m", "not slow", "-k", "not a_table_is_used_only", "-p", "no:cacheprovider"]  # which names Taxi-v4
    subprocess.run([sys.executable, "-m", "pytest", "-q", *files, *chosen], env=env, check=True)
