"""One policy under several settings of an env, and what pairing gains."""

import functools

import pytest
from helpers import near, refused

import mcdist
from mcdist import envs
from mcdist.cli import main
from scripts.selecting import queue

RATES = {"base": {"rate": 9}, "busy": {"rate": 9.05}}


def test_each_scenario_is_its_own_run_and_their_difference_is_far_sharper():
    result = mcdist.evaluate(queue, scenarios=RATES, episodes=3000, minimize=True)
    for name, keywords in RATES.items():
        alone = mcdist.evaluate(queue(**keywords), episodes=3000)
        assert result.targets[name].estimates["weighted"].value == pytest.approx(alone.value, rel=1e-12)
    busy = result.targets["busy"]
    errors = [result.targets[name].estimates["weighted"].stderr for name in RATES]
    assert busy.pairing_gain == pytest.approx(
        (errors[0] ** 2 + errors[1] ** 2) / busy.difference["weighted"].stderr ** 2
    )
    assert busy.verdict == "worse" and busy.pairing_gain > 200 and result.targets["base"].pairing_gain is None
    assert "for each scenario" in str(result) and "separate runs would need" in str(result) and not result.notes


def test_a_named_policy_is_the_first_scenarios_in_all():
    ice = {"firm": {"is_slippery": False}, "slippery": {"is_slippery": True}}
    result = mcdist.evaluate("FrozenLake-v1", scenarios=ice, target="optimal", compare_to="slippery", episodes=20_000)
    slippery = result.targets["slippery"]
    assert result.targets["firm"].exact == 1 and slippery.exact < 0.1  # its own optimal policy gets 0.74
    assert near(slippery.estimates["weighted"], slippery.exact) and result.targets["firm"].verdict == "better"


def test_a_policy_that_draws_steps_through_every_scenario():
    class Walker:
        def __call__(self, state, rng):
            return int(rng.integers(4))

    maps = {"small": {"map_name": "4x4"}, "large": {"map_name": "8x8"}}
    result = mcdist.evaluate("FrozenLake-v1", scenarios=maps, target=Walker, episodes=100)
    assert result.targets["large"].metrics["length"].value > result.targets["small"].metrics["length"].value


def test_scenarios_on_the_command_line(capsys):
    words = "scenarios.plain.naturals=ignore scenarios.casino.naturals=win target=uniform episodes=1e4 out=out"
    assert main.run(words.split()) == 0
    assert mcdist.load("out").targets["casino"].exact == mcdist.solve(envs.blackjack("win"), target="uniform").exact


def shifting_day(state, checks, rng):
    cost = rng.random() if checks else 0.0
    return state, rng.normal() - 0.01 * cost, False


def test_a_simulator_that_pairs_badly_is_pointed_to_streams():
    def act(state, checks):
        return checks

    targets = {name: functools.partial(act, checks=name == "checks") for name in ("skips", "checks")}
    shop = mcdist.Simulator(reset=lambda rng: 0, step=shifting_day, max_steps=5)
    result = mcdist.evaluate(shop, targets=targets, episodes=2000)
    assert result.targets["checks"].pairing_gain < 3 and any("rng.stream" in note for note in result.notes)


@pytest.mark.parametrize(
    ("problem", "settings", "pattern"),
    [
        (envs.blackjack(), {"scenarios": RATES}, "give what makes it"),
        (queue, {"scenarios": {"only": {"rate": 9}}}, "from 2 to"),
        (queue, {"scenarios": {"a": 9, "b": 10}}, "scenarios.a.NAME=VALUE"),
        (queue, {"scenarios": {"a": {"rate": 9}, "b": {"speed": 9}}}, "With b"),
        (queue, {"scenarios": RATES, "targets": ["uniform"]}, "does not go with scenarios"),
        (queue, {"scenarios": RATES, "compare_to": "bussy"}, "Did you mean busy"),
        (envs.blackjack, {"scenarios": {"a": {}, "b": {"naturals": "win"}}, "values": "states"}, "start values only"),
        (envs.blackjack, {"scenarios": {"a": {}, "b": {"naturals": "win"}}}, "With b: It has other states"),
    ],
)
def test_mistakes_are_named(problem, settings, pattern):
    with refused(pattern):
        mcdist.evaluate(problem, **settings)
