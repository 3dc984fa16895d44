"""Metrics from Gymnasium's `info` in every form of env, each episode's seed, and playing episodes again."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st
from test_vector_envs import MODES, register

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
