"""Real Ray processes, started by mcdist itself."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import metrics
import numpy as np
import polars as pl
import pytest
from helpers import ALL, COMMAND, DATA, MAIN, ROOT, answer, needs_namespaces, refused, saved_rows
from test_envs import Corridor, lean
from test_own_estimators import ByDecision, clipped
from test_played_env import Tally
from test_policies import Threshold
from test_scenarios import RATES
from test_select import SIZES, buy, stall, stick

import mcdist
from examples.racetrack import racetrack
from mcdist import envs
from mcdist.run.ray.cluster import Cluster
from mcdist.run.ray.remote import Pickled
from scripts.problems import random_model
from scripts.selecting import queue

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def shut_down_afterwards():
    yield
    from mcdist.run.ray import cluster

    cluster.disconnect()


@pytest.fixture
def sent_to_actors(monkeypatch):
    shards, run = [], Cluster.run

    def recording(self, actor, batch, snapshot):
        shards.extend(batch)
        return run(self, actor, batch, snapshot)

    monkeypatch.setattr(Cluster, "run", recording)
    return shards


RUNS = {
    "own estimators": (mcdist.evaluate, envs.blackjack, {**MAIN, "estimators": [clipped, ByDecision], "episodes": 3e3}),
    "own estimator's study": (mcdist.study, envs.blackjack, {**MAIN, "estimators": [clipped], "episodes": 1000}),
    "a policy's class": (
        mcdist.evaluate,
        lambda: envs.gym("Blackjack-v1"),
        {"target": Threshold, "target_kwargs": {"threshold": 18}, "episodes": 300, "shard_size": 50},
    ),
    "evaluate": (mcdist.evaluate, envs.blackjack, {**MAIN, "estimators": ALL, "episodes": 5e6}),
    "precision": (mcdist.evaluate, envs.blackjack, {**MAIN, "precision": 0.02, "episodes": 1e12}),
    "step size": (
        mcdist.evaluate,
        envs.self_loop,
        {"step_size": 0.01, "values": "states", "shard_size": 1000, "episodes": 1e5},
    ),
    "study": (mcdist.study, envs.blackjack, {**MAIN, "runs": 300, "episodes": 3000, "shard_size": 70_001}),
    "control": (
        mcdist.control,
        envs.blackjack,
        {"method": "exploring_starts", "focus": True, "episodes": 1e5, "shard_size": 2000},
    ),
    "off-policy control": (
        mcdist.control,
        lambda: envs.gym("Taxi-v4"),
        {"method": "off_policy", "episodes": 1e4, "shard_size": 200},
    ),
    "a race on a table": (mcdist.select, envs.blackjack, {"target": stick, "grid": {"at": range(14, 19)}}),
    "a race on a simulator": (mcdist.select, stall, {"target": buy, "grid": SIZES, "subject_to": {"sold": ">=4"}}),
    "a race on a stepped env": (
        mcdist.select,
        lambda: envs.gym("Blackjack-v1"),
        {"target": Threshold, "grid": {"threshold": [13, 17, 21]}, "episodes": 200, "shard_size": 40},
    ),
    "scenarios": (mcdist.evaluate, lambda: queue, {"scenarios": RATES, "episodes": 500, "shard_size": 100}),
    "metrics": (
        mcdist.evaluate,
        metrics.stall,
        {
            "targets": ["uniform", [0.4, 0.6]],
            "known_means": {"demand": 8},
            "per_episode": True,
            "episodes": 2e4,
            "shard_size": 3000,
        },
    ),
    "simulator": (mcdist.control, racetrack, {"episodes": 5000, "shard_size": 100}),
    "gymnasium": (
        mcdist.evaluate,
        lambda: envs.gym("Blackjack-v1"),
        {"values": "actions", "estimators": ["doubly_robust"], "episodes": 2000, "shard_size": 100},
    ),
    "gymnasium control": (mcdist.control, lambda: envs.gym("Blackjack-v1"), {"episodes": 2000, "shard_size": 30}),
    "function": (mcdist.evaluate, lambda: envs.gym("CartPole-v1"), {"target": lean, "episodes": 40, "shard_size": 5}),
    "log": (mcdist.evaluate, lambda: DATA / "clinic.csv", {"target": DATA / "clinic_policy.csv", "shard_size": 1}),
}


@pytest.mark.parametrize("name", RUNS)
def test_ray_gives_the_bits_of_threads(name, sent_to_actors):
    task, env, settings = RUNS[name]
    on_ray = task(env(), **settings, executor="ray", workers=2)
    assert sent_to_actors, "no shard left the learner"
    assert answer(on_ray) == answer(task(env(), **settings, executor="local"))


def test_actors_save_and_read_shards():
    settings = {**MAIN, "episodes": 1e5, "shard_size": 9000}
    mcdist.evaluate(envs.blackjack(), **settings, save="local")
    mcdist.evaluate(envs.blackjack(), **settings, save="ray", executor="ray")
    assert saved_rows("ray") == saved_rows("local")
    assert answer(mcdist.evaluate("ray", executor="ray")) == answer(mcdist.evaluate("local"))


def test_rollouts_from_actors(sent_to_actors):
    on_ray, local = (mcdist.rollouts(envs.blackjack(), executor=kind).read_all() for kind in ("ray", "local"))
    assert sent_to_actors and on_ray == local


def drawn_when_built():
    return Tally(pay=np.random.default_rng().random())


class ForgetsItsAttributes(Tally, gymnasium.utils.EzPickle):
    def __init__(self):
        Tally.__init__(self)
        gymnasium.utils.EzPickle.__init__(self)


class HasItsOwnGenerator(Tally):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self.pay = self.generator.random()
        return super().reset(seed=seed)


def test_an_env_that_differs_on_actors_is_refused():
    changed = ForgetsItsAttributes()
    changed.pay = 5.0
    with refused("play other episodes on a Ray actor"):
        mcdist.evaluate(changed, episodes=100, executor="ray")
    with refused("draws its problem when it is built.*cannot be played on Ray's actors"):
        mcdist.evaluate(envs.python(drawn_when_built), episodes=100, executor="ray")
    for env in (HasItsOwnGenerator(), envs.python(HasItsOwnGenerator)):  # which is seeded for each episode
        on_ray, local = (mcdist.evaluate(env, episodes=100, shard_size=10, executor=kind) for kind in ("ray", "local"))
        assert answer(on_ray) == answer(local)
    base = Tally()
    looking = gymnasium.wrappers.TransformReward(base, lambda _: float(base.now[0]))
    assert mcdist.evaluate(looking, episodes=100, executor="ray").value == 6


class LeavesAMark(Tally):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def close(self):
        (self.folder / f"closed-{os.getpid()}").touch()


def test_actors_close_their_envs():
    mcdist.evaluate(envs.python(LeavesAMark, {"folder": Path.cwd()}), episodes=100, executor="ray", workers=1)
    assert len(list(Path().glob("closed-*"))) == 2


class Flaky(Corridor):
    """Works on the learner, which tries it first, and fails on actors."""

    def __init__(self, deadly):
        super().__init__()
        self.learner, self.deadly = os.getpid(), deadly
        self.spared = 500  # steps, so that an actor passes its check first

    def step(self, action):
        self.broken = os.getpid() != self.learner
        if self.broken and self.deadly:
            self.broken, self.spared = False, self.spared - 1
            if self.spared < 0:
                os._exit(1)
        return super().step(action)


def test_an_error_in_user_code_fails_at_once_and_shows_once():
    with refused("the door is stuck") as error:
        mcdist.evaluate(Flaky(deadly=False), executor="ray", episodes=1e9)
    assert str(error.value).count("Traceback") == 1 and "ray" not in str(error.value).replace("test_ray", "")


def test_a_learner_that_began_here_goes_on_to_actors():
    settings = {"baseline": "q_learning", "episodes": 4000, "shard_size": 150}
    here, there = (mcdist.control(envs.gym("Blackjack-v1"), **settings, executor=kind) for kind in ("local", "ray"))
    assert (there.policy, there.baseline) == (here.policy, here.baseline)


def test_retries_are_bounded():
    with refused("10 actors have died"):
        mcdist.evaluate(Flaky(deadly=True), executor="ray", episodes=1e4, shard_size=1e4, workers=2)


@pytest.mark.parametrize("how", ["executor=ray", "executor=ray hydra/launcher=ray", "hydra/launcher=ray"])
def test_sweeps(how):
    words = [*COMMAND, "-m", "seed=0,1,2", "episodes=1e5", "report=false", "out=sweep", *how.split()]
    subprocess.run(words, check=True, capture_output=True, timeout=120)
    expected = [
        mcdist.evaluate(envs.blackjack(), episodes=1e5, seed=seed).estimates["weighted"].value for seed in range(3)
    ]
    assert pl.read_csv("sweep/summary.csv").filter(estimator="weighted")["value"].to_list() == expected


@needs_namespaces
def test_the_private_ray_keeps_to_itself():
    """With none of the tests' switches, and no way out but a loopback proxy that records who knocks."""
    clean = {key: value for key, value in os.environ.items() if not key.startswith(("RAY_", "AWS_"))}
    probe = [
        "unshare",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
        sys.executable,
        ROOT / "tests/private_ray_probe.py",
    ]
    done = subprocess.run(probe, env=clean | {"HOME": str(Path.cwd())}, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_a_models_arrays_are_shared_and_writable_ones_are_copied():
    model, own = random_model(20_000), np.ones(1 << 18)
    pickled = Pickled.of((model, own))
    loaded_model, loaded_own = pickled.load()
    assert np.shares_memory(loaded_model.reward, model.reward) and not loaded_model.reward.flags.writeable
    assert loaded_own.flags.writeable and not np.shares_memory(loaded_own, own)
    run = functools.partial(mcdist.evaluate, model, episodes=2000, shard_size=500)
    assert answer(run(executor="ray")) == answer(run(executor="local"))
