"""Metrics from Gymnasium's `info` in every form of env, each episode's seed, and playing episodes again."""

import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from gymnasium import spaces
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st
from test_vector_envs import MODES, leaning, register

import mcdist
from mcdist import envs
from mcdist.problems.gym.outputs import InfoReader


class Errand(gymnasium.Env):
    """Takes 1 to 3 steps, which cost 1, 2 and 3. It reuses its dict, and only its last step tells of success."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def __init__(self):
        self.info = {}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.length = 0, int(self.np_random.integers(1, 4))
        self.info.clear()
        self.info.update(cost=100.0)  # which belongs to no step
        return 0, self.info

    def step(self, action):
        self.steps += 1
        ended = self.steps == self.length
        self.info.update(cost=float(self.steps), cargo={"weight": 2 * self.steps}, road="north")
        if ended:
            self.info.update(is_success=self.length == 3)
        return self.steps, 1.0, ended, False, self.info


FORMS = [("auto", None, MODES[0]), ("sync", 8, MODES[0]), *(("native", 8, mode) for mode in MODES)]


@pytest.mark.parametrize(("vector", "slots", "mode"), FORMS)
def test_outputs_are_those_of_each_episodes_own_steps(vector, slots, mode):
    env = envs.gym(register(Errand, mode), vector=vector, num_envs=slots)
    metrics = {"cost": "cost", "heaviest": "max:cargo.weight", "success": "last:is_success"}
    result = mcdist.evaluate(env, metrics=metrics, per_episode=True, episodes=60)
    rows = result.per_episode.to_pydict()
    length = np.array(rows["length"])
    assert set(length) == {1, 2, 3} and rows["return"] == length.tolist()
    assert result.metrics["cost"].value == pytest.approx((length * (length + 1) / 2).mean())
    assert result.metrics["heaviest"].value == pytest.approx(2 * length.mean())
    assert result.metrics["success"].value == pytest.approx((length == 3).mean())


def test_outputs_of_envpool():
    cartpole = envs.gym("CartPole-v1", vector="envpool", num_envs=8)
    result = mcdist.evaluate(cartpole, metrics={"steps": "last:elapsed_step"}, episodes=40)
    assert result.metrics["steps"].value == pytest.approx(result.value)


def test_the_usual_metrics_are_those_that_the_env_gives():
    assert set(mcdist.evaluate(Errand(), episodes=20).metrics) == {"length", "is_success"}
    scored = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))
    result = mcdist.evaluate(gymnasium.wrappers.TransformReward(scored, lambda reward: reward / 10), episodes=20)
    assert result.metrics["episode.r"].value == pytest.approx(10 * result.value)


@pytest.mark.parametrize(
    ("metric", "message"),
    [("costs", "'costs'. Did you mean cost"), ("fuel", "'fuel'"), ("cargo", "cargo.weight"), ("road", "'north'.*road")],
)
def test_an_output_that_is_misspelt_missing_or_no_number(metric, message):
    with refused(message):
        mcdist.evaluate(Errand(), metrics=[metric], episodes=20)


def test_a_usual_metric_that_some_episodes_lack_stops_no_run():
    result = mcdist.evaluate(Errand(), episodes=40, max_steps=2)
    assert "gave no is_success" in result.metrics["is_success"].withheld
    with refused("No step of episode .* gives is_success"):
        mcdist.evaluate(Errand(), episodes=40, max_steps=2, metrics=["last:is_success"])


NUMBERS = st.none() | st.floats(-1e6, 1e6)


@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=5))
def test_a_vector_forms_info_reads_as_each_envs_own(values):
    infos = [
        ({} if flat is None else {"flat": flat}) | ({} if inner is None else {"outer": {"inner": inner}})
        for flat, inner in values
    ]
    vector, merged = gymnasium.vector.VectorEnv(), {}
    vector.num_envs = len(infos)
    for slot, info in enumerate(infos):
        merged = vector._add_info(merged, info, slot)
    reader = InfoReader("env", ["flat", "outer.inner"], ["flat", "outer.inner"])
    np.testing.assert_array_equal(reader.of_slots(merged, np.arange(len(infos))), reader.of_each(infos))


def test_the_worst_episode_is_played_again_from_its_seed():
    def policy(observation):
        return int(observation[2] > 0)

    cartpole = envs.gym("CartPole-v1")
    rows = mcdist.evaluate(cartpole, target=policy, episodes=30, seed=3).per_episode.to_pylist()
    worst = min(rows, key=lambda row: row["return"])
    steps = mcdist.rollouts(cartpole, target=policy, seed=3, only=[worst["episode"]]).read_all().to_pydict()
    assert sum(steps["reward"]) == worst["return"] and set(steps["seed"]) == {worst["seed"]}
    env = gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=worst["seed"])
    for seen, action in zip(steps["observation"], steps["action"], strict=True):
        assert observation.tolist() == seen
        observation, _, ended, _, _ = env.step(action)
    assert ended


@pytest.mark.filterwarnings("ignore:These episodes depend")
@pytest.mark.parametrize(
    ("make", "target"),
    [
        (envs.blackjack, "uniform"),
        (envs.blackjack_cards, "uniform"),
        (lambda: envs.gym("Blackjack-v1"), "uniform"),
        (lambda: envs.gym("CartPole-v1", vector="sync", num_envs=16), leaning),
        (lambda: envs.gym("CartPole-v1", vector="native", num_envs=16), leaning),
        (lambda: envs.gym("CartPole-v1", vector="envpool", num_envs=16), leaning),
    ],
)
def test_only_gives_those_episodes_of_the_whole_run(make, target):
    settings = {"target": target, "episodes": 70, "shard_size": 32}
    whole = mcdist.rollouts(make(), **settings).read_all()
    some = mcdist.rollouts(make(), **settings, only=[69, 3, 40, 41, 3]).read_all()
    expected = whole.filter(pc.is_in(whole["episode"], pa.array([3, 40, 41, 69])))
    assert some.select(whole.column_names).to_pydict() == expected.to_pydict()


def test_only_refuses_what_could_be_other_episodes():
    with refused("numbered from 0"):
        mcdist.rollouts(envs.blackjack(), episodes=10, only=[10])
    with refused("env.vector=native for the first"):
        mcdist.rollouts(envs.gym("CartPole-v1"), target=leaning, only=[0])
    with pytest.warns(UserWarning, match="same episodes and shard_size"):
        mcdist.rollouts(envs.gym("CartPole-v1", vector="native"), target=leaning, episodes=9, only=[0])
