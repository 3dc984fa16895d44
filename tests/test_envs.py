from pathlib import Path

import gymnasium
import numpy as np
import pyarrow as pa
import pytest
from helpers import answer, refused

import mcdist
from mcdist import envs
from mcdist.envs import GymEnv


def test_a_table_is_used_only_where_it_is_what_step_does():
    assert isinstance(envs.gym("Taxi-v4", {"is_rainy": True}), mcdist.Model)
    assert envs.gym("FrozenLake-v1", {"map_name": "8x8", "max_episode_steps": 9}).max_steps == 9
    assert isinstance(envs.gym("Taxi-v4", {"fickle_passenger": True}), GymEnv)
    doubled = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1", is_slippery=False), lambda r: 2 * r)
    policy = mcdist.solve(envs.gym("FrozenLake-v1", {"is_slippery": False})).policy
    result = mcdist.evaluate(doubled, target=policy, episodes=20)
    assert result.exact is None and result.estimates["weighted"].value == 2


def identity(observation):
    return observation


@pytest.mark.slow
def test_step_agrees_with_the_table():
    table, stepped = envs.gym("FrozenLake-v1"), envs.gym("FrozenLake-v1", state_of=identity)
    settings = {"target": mcdist.solve(table).policy, "behavior_epsilon": 0.05, "max_steps": 40, "values": "states"}
    names = ["weighted", "doubly_robust"]
    runs = [
        mcdist.evaluate(stepped, **settings, episodes=3000, estimators=names, shard_size=size) for size in (None, 100)
    ]
    exact = mcdist.evaluate(table, **settings, episodes=3000)
    assert abs(runs[0].estimates["weighted"].value - exact.exact) < 0.05 and runs[0].truncated > 0
    assert runs[0].values["state"][:11] == exact.values["state"][:11]
    assert runs[0].values["value"].to_pylist() == pytest.approx(runs[1].values["value"].to_pylist(), abs=1e-12)


def lean(observation):
    return [0.1, 0.9] if observation[2] + observation[3] > 0 else [0.9, 0.1]


def side(observation):
    return int(observation[2] > 0), int(observation[3] > 0)


def test_continuous_observations():
    settings = {"target": lean, "episodes": 60, "max_steps": 50}
    assert answer(mcdist.evaluate(envs.gym("CartPole-v1"), **settings))["estimates"]["weighted"]["value"] > 45
    with refused("state_of"):
        mcdist.evaluate(envs.gym("CartPole-v1"), **settings, values="states")
    table = mcdist.evaluate(
        envs.gym("CartPole-v1", state_of=side), **settings, values="states", estimators=["weighted"]
    ).values
    assert table["state"].to_pylist() == ["(0, 0)", "(0, 1)", "(1, 0)", "(1, 1)"]


class Corridor(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.MultiDiscrete([3, 2]), gymnasium.spaces.Discrete(2, start=5)

    def __init__(self, broken=False):
        self.broken = broken

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.zeros(2, int)
        return self.place, {}

    def step(self, action):
        if self.broken:
            raise KeyError("the door is stuck")
        self.place += [1, 0]
        return self.place, action, self.place[0] == 2, False, {}


def test_arrays_as_states_and_actions_that_start_above_zero():
    result = mcdist.evaluate(
        Corridor(), target={"(0, 0)": 5, "[1,0]": 6}, values="states", estimators=["weighted"], episodes=5
    )
    assert result.values.select(["state", "value"]).to_pydict() == {"state": ["(0, 0)", "(1, 0)"], "value": [11, 6]}


def test_an_exception_in_an_env_shows_the_users_traceback():
    with refused(r"(?s)in step\n.*KeyError: 'the door is stuck'"):
        mcdist.evaluate(Corridor(broken=True))


def test_unusable_gymnasium_envs():
    with refused("Did you mean"):
        envs.gym("Taxy-v4")
    worded = Corridor()
    worded.action_space = gymnasium.spaces.Text(3)
    with refused("needs Discrete"):
        envs.gym(worded)


def test_a_model_from_files():
    Path("model.csv").write_text(
        "state,action,next_state,probability,reward,terminated\n007,go,7,1,1,no\n7,go,,0.5,4,yes\n7,go,7,0.5,0,no\n7,=quit,NA,1,3,TRUE\n"
    )
    Path("starts.csv").write_text("state,probability\n007,1\n")
    model = envs.table("model.csv", "starts.csv")
    result = mcdist.solve(model, target={"007": "go", "7": "=quit"}, out="out", report=False)
    assert (result.exact, result.optimal) == pytest.approx((4, 5))
    assert mcdist.solve(model, start=7, target="out/policy.csv").exact == pytest.approx(4)
    with refused("does not have it"):
        mcdist.solve(model, target={"*": "=quit"})
    with refused("env.starts"):
        mcdist.solve(envs.table("model.csv"))


def test_a_policy_without_the_natural_column_applies_to_both():
    policy = mcdist.solve(envs.blackjack()).policy
    assert mcdist.solve(envs.blackjack("win"), target=policy).exact == pytest.approx(-0.043113, abs=1e-6)
    by_index = pa.table({"sum": ["*"], "dealer": [""], "usable_ace": [""], "action": [1]})
    assert mcdist.solve(envs.blackjack(), target=by_index).exact == pytest.approx(-1)


def test_a_factory_may_name_the_env_itself():
    Path("ready_made.py").write_text("import mcdist\nloop = mcdist.envs.self_loop()\n")
    assert mcdist.solve({"name": "python", "factory": "ready_made:loop"}).exact == pytest.approx(10)
    with refused("not a function"):
        envs.python("ready_made:loop", {"size": 3})


def test_a_change_to_the_built_in_simulator_reaches_no_other_caller():
    envs.blackjack_cards().max_steps = 1
    assert envs.blackjack_cards().max_steps is None
