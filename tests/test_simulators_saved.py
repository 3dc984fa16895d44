"""Rollouts and saved episodes of any simulator, with a column for each part of the state and each output."""

import collections
import dataclasses
import enum
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from helpers import answer, refused, saved_rows

import mcdist
from mcdist import envs


class Shop(NamedTuple):
    stock: int
    cash: float


def day(shop, order, rng):
    demand = rng.poisson(4)
    sold = min(shop.stock + order, demand)
    profit = 3 * sold - order
    later = Shop(shop.stock + order - sold, shop.cash + profit)
    return later, profit, rng.random() < 0.1, {"sold": sold, "stock": later.stock}


def shop(**more):
    return mcdist.Simulator(reset=lambda rng: Shop(rng.integers(5), 0), step=day, max_steps=20, **more)


def fill_up(shop):
    return max(6 - shop.stock, 0)


def rows_of(simulator, **settings):
    return pl.from_arrow(mcdist.rollouts(simulator, **settings).read_all())


def test_the_columns_follow_the_simulators_rules():
    rows = rows_of(shop(), target=fill_up, episodes=300)
    assert rows.columns == [
        *("episode", "step", "stock", "cash", "action", "reward", "sold", "output_stock", "terminated", "truncated")
    ]
    assert (rows.schema["stock"], rows.schema["cash"], rows.schema["action"]) == (pl.Int64, pl.Int64, pl.Int64)
    assert (rows["action"] == 6 - rows["stock"]).all() and (rows["output_stock"] == 6 - rows["sold"]).all()
    earlier = rows.with_columns(
        left=pl.col("output_stock").shift().over("episode"),
        earned=(pl.col("reward").cum_sum() - pl.col("reward")).over("episode"),
    )
    assert (earlier["left"] == earlier["stock"]).all() and (earlier["earned"] == earlier["cash"]).all()
    assert set(rows.filter(step=0)["stock"]) == set(range(5))
    assert rows["reward"].sum() / 300 == pytest.approx(mcdist.evaluate(shop(), target=fill_up, episodes=300).value)


class Weather(enum.Enum):
    dry = "d"
    wet = "w"


@dataclasses.dataclass
class Farm:
    step: int
    weather: Weather
    fields: list
    price: float | None = None


def season(farm, action, rng):
    farm.step += 1
    farm.weather = Weather.wet if rng.random() < 0.5 else Weather.dry
    farm.fields[farm.step % 2] += action[0]
    farm.price = rng.random() if farm.step > 1 else None
    return farm, action[1], farm.step == 4


def serve(state, _, rng):
    queue, seen = state
    queue.append(rng.random())
    seen[rng.integers(40)] += 1
    return state, queue.popleft() if rng.random() < 0.5 else 0.0, seen.sum() == 9


KINDS = {
    "a queue": (lambda rng: (collections.deque(maxlen=3), np.zeros(40, int)), serve, None, ["state_0", "state_1"]),
    "a growing list": (
        lambda rng: {"times": [], "day": 0},
        lambda s, _, rng: ({"times": s["times"] + [rng.random()], "day": s["day"] + 1}, 1.0, rng.random() < 0.3),
        None,
        ["times", "day"],
    ),
    "a grid": (
        lambda rng: np.zeros((6, 8)),
        lambda s, _, rng: (s + rng.random(), s[1, 2], s[0, 0] > 2),
        None,
        ["state"],
    ),
    "a float": (lambda rng: 0.0, lambda x, _, rng: (x + rng.random(), x, x > 2), None, ["state"]),
    "a tuple": (
        lambda rng: (0, 0.5),
        lambda s, _, rng: ((s[0] + 1, rng.random()), s[1], s[0] > 2),
        None,
        ["state_0", "state_1"],
    ),
    "an array": (lambda rng: np.zeros(20), lambda s, _, rng: (s + rng.random(), s[3], s[0] > 2), None, ["state"]),
    "a dict": (
        lambda rng: {"at": (0, 1), "on": True},
        lambda s, _, rng: ({"at": (s["at"][0] + 1, 2), "on": rng.random() < 0.5}, 1.0, s["at"][0] > 2),
        None,
        ["at", "on"],
    ),
    "an object": (
        lambda rng: Farm(0, Weather.dry, [0.0, 0.0]),
        season,
        lambda farm, rng: (rng.random(), farm.step),
        ["state_step", "weather", "fields", "price", "action"],
    ),
}


def numbers_alike(value):
    """A tuple of mixed types is a struct when compiled, and a list in plain Python."""
    if isinstance(value, dict) and "0" in value:
        return list(value.values())
    return {key: numbers_alike(part) for key, part in value.items()} if isinstance(value, dict) else value


@pytest.mark.parametrize("kind", KINDS)
def test_compiled_code_keeps_the_steps_that_python_does(kind):
    reset, step, target, columns = KINDS[kind]
    compiled, plain = (
        mcdist.rollouts(
            mcdist.Simulator(reset=reset, step=step, compile=compiling), target=target, episodes=40, shard_size=7
        ).read_all()
        for compiling in (True, False)
    )
    assert compiled.column_names[2:-3] == columns
    assert list(map(numbers_alike, compiled.to_pylist())) == list(map(numbers_alike, plain.to_pylist()))


@pytest.mark.parametrize("form", ["arrow", "parquet"])
def test_saving_changes_no_bit_and_the_episodes_read_back(form):
    more = {"target": fill_up, "episodes": 500, "shard_size": 200, "metrics": ["sold", "last:stock"]}
    result = mcdist.evaluate(shop(), **more, save="saved", save_format=form)
    assert answer(result) == answer(mcdist.evaluate(shop(), **more))
    assert pl.from_arrow(saved_rows("saved", form)).equals(rows_of(shop(), target=fill_up, episodes=500))
    again = mcdist.evaluate("saved", metrics=more["metrics"])
    assert again.value == pytest.approx(result.value)
    for name, metric in result.metrics.items():
        assert again.metrics[name].value == pytest.approx(metric.value)


def test_numbered_actions_keep_their_probabilities():
    def mostly(shop):
        return {0: 0.25, 5: 0.75}

    rows = rows_of(shop(actions=6), target=mostly, episodes=200)
    assert set(rows.select("action", "behavior_prob").rows()) == {(0, 0.25), (5, 0.75)}
    assert rows["reward"].sum() / 200 == pytest.approx(
        mcdist.evaluate(shop(actions=6), target=mostly, episodes=200).value
    )
    drawn = rows_of(shop(actions=6), target=lambda shop, rng: rng.integers(6), episodes=20)
    assert "behavior_prob" not in drawn.columns and set(drawn["action"]) == set(range(6))


def test_hidden_parts_stand_beside_the_states_and_another_target_reads_the_episodes():
    simulator = shop(actions=2, states={"stock": range(30)})
    result = mcdist.evaluate(simulator, target=[0.4, 0.6], behavior="uniform", episodes=400, save="saved")
    assert saved_rows("saved").column_names[2:5] == ["stock", "cash", "action"]
    assert mcdist.evaluate("saved", target=[0.4, 0.6]).value == pytest.approx(result.value)
    assert mcdist.control("saved", method="off_policy").episodes == 400


def test_a_study_saves_each_runs_own_episodes():
    result = mcdist.study(shop(), target=fill_up, runs=3, episodes=10, save="saved")
    means = pl.from_arrow(saved_rows("saved")).group_by("run").agg(pl.col("reward").sum() / 10).sort("run")
    finals = pl.from_arrow(result.runs).filter(episodes=10, estimator="weighted")
    assert means["reward"].to_list() == pytest.approx(finals["value"].to_list())


def test_chosen_episodes_are_those_of_the_whole():
    whole = rows_of(shop(), target=fill_up, episodes=50)
    assert rows_of(shop(), target=fill_up, episodes=50, only=[17, 40]).equals(
        whole.filter(pl.col("episode").is_in([17, 40]))
    )


def test_plain_python_keeps_parts_of_any_kind():
    def step(state, _, rng):
        state["queue"].append(int(rng.integers(9)))
        state["seen"].add(len(state["queue"]))
        state["mixed"] = "text"
        return state, 0.0, len(state["queue"]) == 3

    simulator = mcdist.Simulator(reset=lambda rng: {"queue": [], "seen": set(), "mixed": 1}, step=step, compile=False)
    rows = rows_of(simulator, episodes=1)
    assert rows["queue"].list.len().to_list() == [0, 1, 2] and rows["seen"].to_list() == [[], [1], [1, 2]]
    assert rows["mixed"].to_list() == ["1.0", "text", "text"]


@pytest.mark.parametrize(("late", "message"), [({"x": "text"}, "x had the type double"), ({"y": 0}, "other parts")])
def test_a_state_that_changes_its_form_late_is_refused(late, message):
    def step(state, _, rng):
        return state | late if rng.random() < 0.001 else state, 0.0, False

    with refused(message):
        rows_of(mcdist.Simulator(reset=lambda rng: {"x": 0}, step=step, max_steps=3, compile=False), episodes=5000)


def test_the_built_in_simulator_is_saved_with_its_hidden_card():
    table = mcdist.rollouts(envs.blackjack_cards(), episodes=10).read_all()
    assert table.column_names[2:5] == ["sum", "dealer", "usable_ace"] and table.schema.field("sum").type == pa.int8()
