"""Checks mcdist against Stable-Baselines3's own `evaluate_policy`, on the same seeds, and times both.

    pip install stable-baselines3 sb3-contrib
    python scripts/agents.py [EPISODES]

Each model is trained for a few seconds, and evaluated both as the object and from its file.
"""

import functools
import itertools
import sys
import tempfile
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import torch
from measuring import compare, row
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_maskable
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import mcdist


class Seeded(gymnasium.Wrapper):
    """Gives reset() these seeds in turn."""

    def __init__(self, env, seeds):
        super().__init__(env)
        self.seeds = itertools.cycle(seeds)

    def reset(self, seed=None, options=None):
        return self.env.reset(seed=next(self.seeds))


class Masked(gymnasium.Wrapper):
    """Taxi, with its mask where MaskablePPO looks for it, and nowhere else."""

    def action_masks(self):
        return self.unwrapped.action_mask(self.unwrapped.s) > 0

    def reset(self, seed=None, options=None):
        return self.env.reset(seed=seed)[0], {}

    def step(self, action):
        return *self.env.step(action)[:4], {}


def cartpole():
    return gymnasium.make("CartPole-v1")


def split_cartpole():
    env = cartpole()
    half = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    space = gymnasium.spaces.Dict(cart=half, pole=half)
    return gymnasium.wrappers.TransformObservation(env, lambda seen: {"cart": seen[:2], "pole": seen[2:]}, space)


def taxi():
    return Masked(gymnasium.make(next(name for name in gymnasium.registry if name.startswith("Taxi"))))


def pendulum():
    return gymnasium.make("Pendulum-v1")


def trained():
    """Each model's name, its env's factory, and the model."""
    usual = {"seed": 0, "device": "cpu"}
    short = {"n_steps": 512, "n_epochs": 4, **usual}
    yield "PPO, CartPole", cartpole, PPO("MlpPolicy", cartpole(), **short).learn(2048)
    yield "PPO, CartPole as a dict", split_cartpole, PPO("MultiInputPolicy", split_cartpole(), **short).learn(1024)
    yield "DQN, CartPole", cartpole, DQN("MlpPolicy", cartpole(), **usual).learn(300)
    lstm = {"lstm_hidden_size": 32}
    yield (
        "RecurrentPPO, CartPole",
        cartpole,
        RecurrentPPO("MlpLstmPolicy", cartpole(), policy_kwargs=lstm, **short).learn(512),
    )
    yield "MaskablePPO, Taxi", taxi, MaskablePPO("MlpPolicy", taxi(), **short).learn(512)
    normalized = VecNormalize(DummyVecEnv([pendulum]))
    yield (
        "SAC under VecNormalize, Pendulum",
        pendulum,
        SAC("MlpPolicy", normalized, buffer_size=1000, **usual).learn(150),
    )


def timed(function):
    began = time.process_time()
    return function(), time.process_time() - began


def their_returns(model, make, seeds):
    env = DummyVecEnv([lambda: Seeded(make(), seeds)])
    if own := model.get_vec_normalize_env():
        env = VecNormalize(env, training=False, norm_reward=False)
        env.obs_rms = own.obs_rms
    evaluate = evaluate_maskable if isinstance(model, MaskablePPO) else evaluate_policy
    return np.array(evaluate(model, env, len(seeds), return_episode_rewards=True, warn=False)[0])


def our_returns(target, make, seeds):
    result = mcdist.evaluate(mcdist.envs.python(make), target=target, seeds=seeds, executor="local")
    return result.per_episode["return"].to_numpy()


def speed_ratio(model, make, seeds):
    """The median of several turns, as one collection of garbage beside torch takes longer than a short run."""
    return compare(lambda: len(our_returns(model, make, seeds)), lambda: len(their_returns(model, make, seeds)), 3)[2]


def from_files(model, folder):
    model.save(folder / "model.zip")
    if own := model.get_vec_normalize_env():
        own.save(folder / "statistics.pkl")
    return mcdist.agent(folder / "model.zip", normalize=folder / "statistics.pkl" if own else False)


def bare_loop(model, steps):
    """The least that a batched evaluation can do: it keeps no returns."""
    envs = gymnasium.make_vec("CartPole-v1", 256, vectorization_mode="sync")
    observations, _ = envs.reset(seed=0)
    for _ in range(steps // 256):
        observations, *_ = envs.step(model.predict(observations, deterministic=True)[0])


def compare_with_a_bare_loop(model):
    cartpole_by_name = mcdist.envs.gym("CartPole-v1", vector="sync")
    result, ours = timed(lambda: mcdist.evaluate(cartpole_by_name, target=model, episodes=4096, executor="local"))
    _, bare = timed(lambda: bare_loop(model, result.steps))
    print(f"PPO on 256 copies of CartPole makes {bare / ours:.2f} of a bare loop's steps a CPU-second.")


def check_the_others(model):
    """Sampled actions repeat with the seed, and the actor alone, as a torch module, takes the model's actions."""
    seeds = range(10)
    sampling = functools.partial(our_returns, mcdist.agent(model, deterministic=False), cartpole, seeds)
    assert np.array_equal(sampling(), sampling())
    actor = torch.nn.Sequential(model.policy.mlp_extractor.policy_net, model.policy.action_net)
    assert np.array_equal(our_returns(actor, cartpole, seeds), our_returns(model, cartpole, seeds))


def main(episodes):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    seeds, models = range(episodes), []
    row("Model", "Mean return", "Episodes with the same return", "From its file", "Times as fast", header=True)
    for name, make, model in trained():
        theirs, ours = their_returns(model, make, seeds), our_returns(model, make, seeds)
        with tempfile.TemporaryDirectory() as folder:
            loaded = our_returns(from_files(model, Path(folder)), make, seeds)
        same = [f"{np.isclose(each, theirs, rtol=1e-4).sum()} of {episodes}" for each in (ours, loaded)]
        print(
            f"| {name} | {ours.mean():.1f} | {' | '.join(same)} | {speed_ratio(model, make, seeds):.1f} |", flush=True
        )
        models.append(model)
    check_the_others(models[0])
    compare_with_a_bare_loop(models[0])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
