"""Trained agents, as small objects with the calling conventions of Stable-Baselines3 and torch.

`scripts/agents.py` checks the libraries themselves.
"""

import contextlib
import io
import pickle
import sys
import threading
import time
import types
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import near, refused, values_of
from test_vector_envs import MODES, Doors, Fuse, register, rows_of

import mcdist
from mcdist import envs
from mcdist.run import progress


class Leaner:
    """Pushes the way that the pole turns. When it samples, one push in five is at random, from a global generator."""

    def __init__(self, scale=1.0):
        self.scale = scale

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        actions = (self.scale * (observation[:, 2] + observation[:, 3]) > 0).astype(int)
        if not deterministic:
            actions = np.where(np.random.random(len(actions)) < 0.2, np.random.randint(2, size=len(actions)), actions)
        return actions, state


class Counter:
    """Takes action 1 at every third step of an episode. Its state has the layout of an LSTM's."""

    forgets = True

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        steps = np.zeros((1, len(observation), 1)) if state is None else state[0]
        steps = steps * ~(episode_start & self.forgets)[None, :, None] + 1
        return (steps[0, :, 0] % 3 == 0).astype(int), (steps, steps)


class Chooser:
    """Takes the last legal choice of each part."""

    def __init__(self, *sizes, start=0):
        self.sizes, self.start = sizes, start

    def predict(self, observation, state=None, episode_start=None, deterministic=False, action_masks=None):
        parts = np.split(action_masks, np.cumsum(self.sizes)[:-1], axis=1)
        last = np.column_stack([part.shape[1] - 1 - part[:, ::-1].argmax(axis=1) for part in parts])
        return self.start + (last[:, 0] if len(self.sizes) == 1 else last), None


class Mirror:
    """Stands for a VecNormalize."""

    def normalize_obs(self, observations):
        return -observations


def lean(observation):
    return int(observation[2] + observation[3] > 0)


def test_a_model_guards_a_build():
    cartpole, settings = envs.gym("CartPole-v1"), {"episodes": 30, "max_steps": 60, "fail_if": "worse"}
    assert mcdist.evaluate(cartpole, targets={"old": Leaner(-1), "new": Leaner()}, **settings).best == "new"
    with pytest.raises(mcdist.CheckFailed):
        mcdist.evaluate(cartpole, targets={"old": Leaner(), "new": Leaner(-1)}, **settings)


@pytest.mark.parametrize("made", [False, True])
def test_a_model_plays_the_episodes_of_its_plain_twin(made):
    env = gymnasium.make("CartPole-v1") if made else envs.gym("CartPole-v1", vector="sync")
    settings = {"episodes": 12, "max_steps": 30}
    assert rows_of(env, target=Leaner(), **settings)["action"] == rows_of(env, target=lean, **settings)["action"]


def test_sampled_actions_repeat_with_the_seed():
    def actions(seed):
        target = mcdist.agent(Leaner(), deterministic=False)
        return rows_of(envs.gym("CartPole-v1"), target=target, episodes=20, max_steps=30, seed=seed)["action"]

    before = np.random.get_state()[1].copy()
    assert actions(1) == actions(1) != actions(2)
    assert (np.random.get_state()[1] == before).all()


@pytest.mark.parametrize(("vector", "mode"), [("sync", MODES[0]), *(("native", mode) for mode in MODES)])
def test_each_slots_memory_starts_afresh_with_its_episode(vector, mode):
    rows = rows_of(envs.gym(register(Fuse, mode), vector=vector, num_envs=4), target=Counter(), episodes=40).to_pydict()
    assert rows["action"] == [int(step % 3 == 2) for step in rows["step"]] and max(rows["step"]) == 39


def test_a_recurrent_model_follows_saved_episodes_and_steps_a_toy_text_env():
    class Paid(Fuse):
        def step(self, action):
            place, _, _, cut, info = super().step(action)
            return place, float(action), place[0] == 4, cut, info

    live = mcdist.evaluate(envs.python(Paid), target=Counter(), behavior="uniform", episodes=200, save="saved")
    assert live.estimates["weighted"].value == pytest.approx(1)
    assert values_of(mcdist.evaluate("saved", target=Counter())) == pytest.approx(values_of(live))
    assert mcdist.evaluate(envs.gym("FrozenLake-v1"), target=Counter(), episodes=20).exact is None


def test_a_model_that_ignores_episode_start_is_refused():
    stubborn = Counter()
    stubborn.forgets = False
    with refused("keeps its state"):
        mcdist.evaluate(envs.gym("CartPole-v1"), target=stubborn, episodes=20)


def test_a_model_without_memory_becomes_a_table():
    class Down:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return 1 + observation % 2, None

    lake = envs.gym("FrozenLake-v1")
    assert mcdist.solve(lake, target=Down()).exact == mcdist.solve(lake, target=lambda state: 1 + state % 2).exact


class MethodDoors(Doors):
    def _info(self):
        self.mask = super()._info()["action_mask"]
        return {}

    def action_masks(self):
        return self.mask


class ShownMaskDoors(Doors):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3))

    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)[1], {}

    def step(self, action):
        _, *results, info = super().step(action)
        return info, *results, {}


@pytest.mark.parametrize("kind", [Doors, MethodDoors, ShownMaskDoors])
def test_masks_from_the_info_a_method_or_the_observation(kind):
    settings = {"episodes": 300, "max_steps": 1}
    assert near(mcdist.evaluate(envs.python(kind), target=Chooser(3, start=1), **settings).estimates["weighted"], 8 / 3)
    assert near(mcdist.evaluate(envs.python(kind, mask=True), **settings).estimates["weighted"], 2)


def test_a_maskable_model_needs_no_list_of_all_combinations():
    class Panel(Fuse):
        action_space = spaces.MultiDiscrete([10] * 8)

        def action_masks(self):
            return np.tile(np.arange(10) < 4, 8)

        def step(self, action):
            return self.place, action.sum(), True, False, {}

    assert mcdist.evaluate(envs.python(Panel), target=Chooser(*[10] * 8), episodes=5).value == 24
    with refused("which its mask forbids"):
        mcdist.evaluate(envs.python(Panel), target=Chooser(*[10] * 8, start=1), episodes=5)
    with refused("has no method action_masks"):
        mcdist.evaluate(envs.gym("CartPole-v1", vector="sync"), target=Chooser(2))


def test_a_model_gets_its_normalisation():
    def value(target):
        return mcdist.evaluate(envs.gym("CartPole-v1"), target=target, episodes=10, max_steps=40).value

    trained = Leaner(-1)
    trained._last_original_obs, trained._last_obs = np.ones(4), -np.ones(4)
    Path("mirror.pkl").write_bytes(pickle.dumps(Mirror()))
    assert (
        value(mcdist.agent(trained, normalize=Mirror())) == value(mcdist.agent(trained, normalize="mirror.pkl")) == 40
    )
    assert value(mcdist.agent(trained, normalize=False)) < 20
    with refused("trained under VecNormalize"):
        value(trained)
    trained.buffer_size = 100  # as DQN has, which keeps the observation before the last under that name
    with refused("does not show whether it was trained under VecNormalize"):
        value(trained)
    assert value(mcdist.agent(trained, normalize=False)) < 20
    trained.env = "its training env, without VecNormalize"
    assert value(trained) < 20
    assert mcdist.agent(trained).normalize is False
    last, trained._last_obs = trained._last_obs, None  # as loading it with a new env does
    with refused("does not show whether it was trained under VecNormalize"):
        value(trained)
    trained._last_obs = last
    trained.get_vec_normalize_env = Mirror
    assert value(trained) == 40
    with refused("normalize=vec_normalize"):
        mcdist.evaluate(gymnasium.make_vec("CartPole-v1", 2), target=trained)


@pytest.mark.parametrize("trained_on", [spaces.Discrete(2), spaces.Box(-1, 1, (1,))])
def test_a_model_that_was_trained_on_other_actions_is_refused(trained_on):
    model = Leaner()
    model.action_space = trained_on
    with refused("was trained on the actions"):
        mcdist.evaluate(envs.gym("Pendulum-v1"), target=model)


def test_a_bare_path_is_never_loaded():
    with zipfile.ZipFile("model.zip", "w") as file:
        file.writestr("data", "{}")
        file.writestr("policy.pth", "")
    Path("other.zip").write_bytes(b"")
    for target, message in [
        ("model.zip", "give agent:model.zip"),
        ("agent:other.zip", "no .zip that Stable-Baselines3 saved"),
        ("agent:none.zip", "no file .*none.zip"),
    ]:
        with refused(message):
            mcdist.evaluate(envs.gym("CartPole-v1"), target=target)


@pytest.fixture
def linear(monkeypatch):
    """A module of a torch that has just what mcdist calls. It drops out while it is training."""

    class Tensor(np.ndarray):
        def cpu(self):
            return self

        def numpy(self):
            return np.asarray(self)

    class Module:
        training = True

        def __init__(self, weights):
            self.weights = np.array(weights, np.float32)

        def parameters(self):
            return [self.weights]

        def modules(self):
            return [self]

        def __call__(self, inputs):
            assert isinstance(inputs, Tensor) and inputs.dtype == np.float32 and not self.training
            return inputs @ self.weights

    torch = types.ModuleType("torch")
    vars(torch).update(Tensor=Tensor, nn=types.SimpleNamespace(Module=Module), no_grad=contextlib.nullcontext)
    vars(torch).update(zeros=np.zeros, as_tensor=lambda array, dtype, device: array.astype(dtype).view(Tensor))
    monkeypatch.setitem(sys.modules, "torch", torch)
    return Module


def test_a_module_gives_logits_or_actions(linear):
    module, settings = linear([[0, 0], [0, 0], [0, 1], [0, 1]]), {"episodes": 12, "max_steps": 30}
    cartpole = envs.gym("CartPole-v1", vector="sync")
    assert (
        rows_of(cartpole, target=module, **settings)["action"] == rows_of(cartpole, target=lean, **settings)["action"]
    )
    assert module.training
    rows = rows_of(cartpole, target=mcdist.agent(module, deterministic=False), **settings).to_pydict()
    right = 1 / (1 + np.exp(-np.array(rows["observation"])[:, 2:].sum(axis=1)))
    assert rows["behavior_prob"] == pytest.approx(np.where(rows["action"], right, 1 - right), abs=1e-6)
    rows = rows_of(envs.gym("Pendulum-v1"), target=linear([[0], [0], [-1]]), **settings).to_pydict()
    assert rows["action"] == [[-speed] for _, _, speed in rows["observation"]]


def test_a_module_takes_its_best_legal_action(linear):
    result = mcdist.evaluate(envs.python(Doors, mask=True), target=linear([[0, 0, 0], [1, 2, 3]]), max_steps=1)
    assert near(result.estimates["weighted"], 8 / 3) and result.episodes == 1000


def test_seeds_are_a_fixed_test_set():
    def length(seed):
        env = gymnasium.make("CartPole-v1")
        observation, _ = env.reset(seed=seed)
        for steps in range(1, 501):
            observation, _, ended, _, _ = env.step(1 - lean(observation))
            if ended:
                return steps
        return 500

    seeds = [7, 0, 2**32 - 1, 12, 5]
    for target in (Leaner(-1), lambda observation: 1 - lean(observation)):
        rows = mcdist.evaluate(envs.gym("CartPole-v1"), target=target, seeds=seeds).per_episode.to_pydict()
        assert rows["seed"] == seeds and rows["return"] == list(map(length, seeds))
    assert mcdist.evaluate(envs.gym("FrozenLake-v1"), seeds=range(9)).per_episode["seed"].to_pylist() == [*range(9)]


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (envs.blackjack, {"seeds": [1, 2]}, "is for a Gymnasium env"),
        (lambda: envs.gym("CartPole-v1"), {"seeds": [1, 2, 1]}, "lists 1 more than once"),
        (lambda: envs.gym("CartPole-v1"), {"seeds": [1, 2], "episodes": 3}, "too few for 3"),
        (lambda: envs.gym("CartPole-v1", vector="native"), {"episode_timeout": 1}, "vector=sync"),
    ],
)
def test_seeds_and_timeouts_that_cannot_be_used(make, settings, message):
    with refused(message):
        mcdist.evaluate(make(), **settings)


class Fragile(Fuse):
    """Has its trouble in the episode with the seed 130."""

    trouble = None

    def reset(self, seed=None, options=None):
        self.own_seed = seed
        return super().reset(seed=seed)

    def step(self, action):
        if self.own_seed == 130 and Fragile.trouble:
            Fragile.trouble()
        return super().step(action)


def spin():
    while True:
        with contextlib.suppress(Exception):
            time.sleep(0.001)


@pytest.mark.slow
@pytest.mark.parametrize("slots", [None, 4])
@pytest.mark.parametrize(
    ("trouble", "cause"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: time.sleep(100), "episode_timeout=1")]
)
def test_a_failure_names_its_episode_and_keeps_those_before(monkeypatch, slots, trouble, cause):
    env, settings = envs.python(Fragile, num_envs=slots), {"seeds": range(100, 140), "shard_size": 10, "report": False}
    monkeypatch.setattr(Fragile, "trouble", trouble)
    with refused(rf"(?s){cause}.*episode 30, which began with reset\(seed=130\).*seeds=seeds, only=\[30\]"):
        mcdist.evaluate(env, **settings, episode_timeout=1, out="run")
    monkeypatch.setattr(Fragile, "trouble", None)
    resumed = mcdist.evaluate(env, **settings, out="run")
    assert resumed.executor["resumed"] == 3 and values_of(resumed) == values_of(
        mcdist.evaluate(env, **settings | {"report": True})
    )


def test_an_endless_loop_is_stopped_on_any_thread(monkeypatch):
    def run():
        with refused("episode_timeout"):
            mcdist.rollouts(Fragile(), seeds=range(120, 140), only=[10], episode_timeout=0.5)
        stopped.append(True)

    monkeypatch.setattr(Fragile, "trouble", spin)
    stopped = []
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(60)
    assert stopped


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "shown", "shows"), [(Terminal, None, True), (Terminal, False, False), (io.StringIO, None, False)]
)
def test_progress_shows_within_a_shard_where_someone_is_watching(monkeypatch, stream, shown, shows):
    def wait():
        deadline = time.monotonic() + (30 if shows else 0.3)
        while "30.0/40.0" not in errors.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)

    errors = stream()
    monkeypatch.setattr(sys, "stderr", errors)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(Fragile, "trouble", wait)
    mcdist.evaluate(Fragile(), seeds=range(100, 140), max_steps=1, progress=shown)
    assert ("30.0/40.0" in errors.getvalue()) == shows
