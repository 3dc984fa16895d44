"""The table and the picture of each part of the state and each output, over time."""

from pathlib import Path

import gymnasium
import numpy as np
import polars as pl
import pytest
from helpers import DATA, answer, refused
from hypothesis import given, settings
from hypothesis import strategies as st
from test_simulators_saved import fill_up, rows_of, shop

import mcdist
from mcdist import envs
from mcdist.tasks.evaluate import paths


def series(result, name, **where):
    return pl.from_arrow(result.paths).filter(name=name, **where)


def test_each_target_has_the_paths_of_its_own_first_episodes():
    targets = {"fill": fill_up, "three": lambda shop: 3}
    result = mcdist.evaluate(shop(), targets=targets, episodes=3000, paths=True, out="out")
    assert result.paths.column_names == ["target", "name", "step", "episodes", "mean", "low", "median", "high"]
    assert result.paths["name"].unique().to_pylist() == ["stock", "cash", "reward", "sold", "output_stock"]
    for name, target in targets.items():
        by_step = (
            rows_of(shop(), target=target, episodes=1000).group_by("step").agg(pl.len(), pl.mean("stock")).sort("step")
        )
        own = series(result, "stock", target=name)
        assert own["episodes"].to_list() == by_step["len"].to_list()
        assert own["mean"].to_list() == pytest.approx(by_step["stock"].to_list())
    assert Path("out/paths.png").exists() and mcdist.load("out").paths == result.paths
    plain = answer(mcdist.evaluate(shop(), targets=targets, episodes=3000))
    assert {**answer(result), "tables": None} == {**plain, "tables": None}


def test_a_random_walk_spreads_as_the_root_of_time_and_long_episodes_are_thinned():
    walk = mcdist.Simulator(
        reset=lambda rng: 0.0, step=lambda x, _, rng: (x + rng.normal(), 0.0, False), max_steps=3000
    )
    rows = series(mcdist.evaluate(walk, episodes=1000, paths=True), "state")
    assert rows["step"].to_list() == list(range(0, 3000, 4))
    error = 2.11 / np.sqrt(1000)  # of the 95% quantile of a standard normal
    assert rows.filter(step=2500)["high"].item() / 50 == pytest.approx(1.645, abs=4 * error)


def test_off_policy_the_paths_are_still_the_targets():
    off, on = (
        mcdist.evaluate(envs.blackjack(), target="stick_20", behavior=b, episodes=2000, paths=True)
        for b in ("uniform", None)
    )
    assert off.paths == on.paths and {"sum", "dealer", "usable_ace", "reward"} <= set(on.paths["name"].to_pylist())


def test_an_observation_gives_a_path_for_each_number():
    cart = mcdist.evaluate(envs.gym("CartPole-v1"), episodes=30, paths=True)
    assert cart.paths["name"].unique().to_pylist() == ["reward", *(f"observation[{place}]" for place in range(4))]
    assert series(cart, "reward")["episodes"].sum() == cart.steps
    cards = mcdist.evaluate(envs.gym("Blackjack-v1"), episodes=30, paths=True)
    assert 4 <= series(cards, "observation[0]")["low"].min() <= 21


class Camera(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Dict(
        {"picture": gymnasium.spaces.Box(0, 1, (10, 10)), "speed": gymnasium.spaces.Box(0, 9, (1,))}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"picture": np.zeros((10, 10), np.float32), "speed": np.ones(1, np.float32)}, {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {"fuel": 2.0, "unwanted": 3.0}


def test_a_picture_is_left_out_and_the_metrics_name_the_outputs():
    result = mcdist.evaluate(Camera(), episodes=5, paths=True, metrics=["fuel"])
    assert set(result.paths["name"].to_pylist()) == {"reward", "fuel", "observation.speed[0]"}
    assert any("leaves out observation.picture" in note for note in result.notes)


def test_each_scenario_has_its_paths():
    def climbing(rate):
        return mcdist.Simulator(reset=lambda rng: 0.0, step=lambda x, _, rng: (x + rate, x, False), max_steps=3)

    result = mcdist.evaluate(climbing, scenarios={"slow": {"rate": 1.0}, "fast": {"rate": 5.0}}, episodes=9, paths=True)
    assert series(result, "state", step=2).select("target", "mean").rows() == [("slow", 2), ("fast", 10)]


def test_data_has_no_paths():
    with refused("paths does not apply to data"):
        mcdist.evaluate(DATA / "clinic.csv", paths=True)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([-1.0, 0.0, 2.5, 7.0, np.nan, np.inf])), min_size=1))
def test_the_figures_are_numpys(rows):
    step, values = map(np.array, zip(*rows, strict=True))
    figures = paths._by_step(step, values)
    assert figures["episodes"].sum() == np.isfinite(values).sum()
    for place, at in enumerate(figures["step"]):
        own = values[(step == at) & np.isfinite(values)]
        expected = [own.mean(), *np.quantile(own, [0.05, 0.5, 0.95], method="inverted_cdf")]
        assert [figures[name][place] for name in ("mean", "low", "median", "high")] == pytest.approx(expected)
