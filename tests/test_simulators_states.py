"""States that are dicts or objects, or hold texts, and models with no policy."""

import copy
import dataclasses
import enum
import math
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import near, refused
from programs import rewards

import mcdist

Phase = enum.Enum("Phase", "up down")
BOTH_WAYS = pytest.mark.parametrize("compiled", [True, False])


@dataclasses.dataclass
class Shop:
    stock: int = 5
    ordered: list = dataclasses.field(default_factory=lambda: [0, 0])

    def sell(self, demand):
        sold = min(self.stock, demand)
        self.stock += self.ordered[0] - sold
        self.ordered[0], self.ordered[1] = self.ordered[1], 3 * (self.stock < 3)
        return sold


@dataclasses.dataclass(frozen=True, slots=True)
class Fund:
    wealth: float
    year: int = 0


class Machine:
    def __init__(self, age):
        self.age, self.phase = age, Phase.up


def dict_in_place(state, action, rng):
    sold = min(state["stock"], rng.poisson(2))
    state["stock"] += state["ordered"][0] - sold
    state["ordered"][0], state["ordered"][1] = state["ordered"][1], 3 * (state["stock"] < 3)
    return state, sold, False


def new_dict(state, action, rng):
    later = {"b": state["a"] + rng.random(), "a": state["b"]}
    first, _ = state.values()
    return later, first, False


def shop_in_place(shop, action, rng):
    return shop, shop.sell(rng.poisson(2)), False


def copied_shop(shop, action, rng):
    later = copy.deepcopy(shop)
    return later, later.sell(rng.poisson(2)) + shop.ordered[1], False


def fund(state, action, rng):
    if state.wealth < 0.9:
        return state, 0.0, True
    return dataclasses.replace(state, wealth=state.wealth * rng.lognormal(0, 0.1), year=state.year + 1), 1, False


def machines(state, action, rng):
    for machine in state.machines:
        machine.age += rng.exponential()
        if machine.phase is Phase.up and machine.age > 2:
            machine.phase = Phase.down
    oldest = max(state.machines, key=lambda machine: machine.age)
    while oldest.phase == Phase.down and rng.random() < 0.7:
        oldest.age /= 2
        state.repairs += 1
    return state, state.repairs + sum(machine.phase is Phase.up for machine in state.machines), False


def weather(state, action, rng):
    if state["sky"] == "rain" and state["first_rain"] is None:
        state["first_rain"] = rng.random()
    state["sky"] = rng.choice(["sun", "rain", "fog"]) if state["sky"] != "fog" else "sun"
    return state, len(state["sky"]) + (state["first_rain"] or 0), False


START, SHOP, MACHINE = {"stock": 5, "ordered": [0, 0]}, Shop(), Machine(0)
MODELS = {
    "dict": (lambda rng: {"stock": 5, "ordered": [0, 0]}, dict_in_place),
    "keys in another order": (lambda rng: {"a": 0, "b": 1}, new_dict),
    "dataclass": (lambda rng: Shop(), shop_in_place),
    "copied": (lambda rng: Shop(rng.integers(9)), copied_shop),
    "frozen": (lambda rng: Fund(1), fund),
    "objects": (lambda rng: SimpleNamespace(machines=[Machine(k) for k in range(3)], repairs=0), machines),
    "texts and None": (lambda rng: {"sky": "sun", "first_rain": None}, weather),
    "no state": (lambda rng: None, lambda state, action, rng: (state, rng.random(), False)),
}


def in_a_loop(reset, step, steps, rng):
    state, total, ended = reset(rng), 0.0, False
    for _ in range(steps):
        state, reward, ended = step(state, None, rng)
        total += reward
        if ended:
            break
    return total


@pytest.mark.parametrize("name", MODELS)
def test_a_state_does_what_it_does_in_python(name):
    compiled = rewards(*MODELS[name], True, 300, 8)
    assert compiled.tolist() == rewards(*MODELS[name], False, 300, 8).tolist()
    rng = np.random.default_rng(0)
    totals = [in_a_loop(*MODELS[name], 8, rng) for _ in range(300)]
    assert abs(compiled.sum() / 300 - np.mean(totals)) < 4 * np.std(totals) * math.sqrt(2 / 300)


@BOTH_WAYS
def test_episodes_do_not_share_a_start(compiled):
    expected = rewards(*MODELS["dict"], compiled, 40, 6).tolist()
    for reset in (lambda rng: START, lambda rng: dict(START)):
        assert rewards(reset, dict_in_place, compiled, 40, 6).tolist() == expected
    assert rewards(lambda rng: SHOP, shop_in_place, compiled, 40, 6).tolist() == expected
    assert START == {"stock": 5, "ordered": [0, 0]} and SHOP == Shop()


def value(reset, step, compiled=True, rules=(), **settings):
    simulator = mcdist.Simulator(reset=reset, step=step, compile=compiled, max_steps=5, **dict(rules))
    return mcdist.evaluate(simulator, **{"episodes": 200, **settings}).value


def test_a_constant_that_a_step_returns_is_not_changed():
    def step(state, action, rng):
        state["stock"] += 1
        return START if rng.random() < 0.5 else state, 0.0, False

    with refused(r'(?s)two names.*state\["stock"\] \+= 1'):
        value(lambda rng: START, step)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("start", "change"),
    [
        (START, lambda state: state.update(stock=0)),
        (SHOP, lambda state: state.sell(1)),
        ([1, 2], lambda state: state.reverse()),
    ],
)
def test_a_policy_may_not_change_the_state(start, change, compiled):
    def policy(state):
        change(state)
        return 0

    with refused(r"(?s)The policy changes the state.*return 0"):
        value(lambda rng: start, lambda state, action, rng: (state, 0, False), compiled, target=policy)


@BOTH_WAYS
@pytest.mark.parametrize("name", ["dict", "dataclass"])
def test_states_go_by_name(name, compiled):
    rules = {"states": {"stock": range(12)}, "actions": 1}
    assert value(*MODELS[name], compiled, rules, values="states") == value(*MODELS[name], compiled)
    with refused("has no 'level' in its state"):
        value(*MODELS[name], compiled, {"states": {"level": range(12)}, "actions": 1})


@BOTH_WAYS
@pytest.mark.parametrize("start", [{"year": 0, "wealth": 1}, Fund(1)])
def test_a_given_start_goes_by_name(start, compiled):
    def step(state, action, rng):
        return state, state["wealth"] if isinstance(state, dict) else state.wealth, True

    rules = {"states": {"year": range(9), "wealth": range(9)}, "actions": 1}
    assert value(lambda rng: start, step, compiled, rules, start=(2, 7)) == 7


def adds_a_key(state, action, rng):
    if rng.random() < 0.1:
        state["late"] = 1
    return state, 0, False


@pytest.mark.parametrize(
    ("reset", "step", "pattern"),
    [
        (lambda rng: {"day": 0}, adds_a_key, "'late' on some paths only"),
        (lambda rng: {"day": 0}, lambda s, a, rng: ({"dya": 1}, 0, False), "only one of them has 'day'"),
        (lambda rng: {"day": 0}, lambda s, a, rng: (s, s["dya"], False), "KeyError: 'dya'"),
        (lambda rng: Shop(), lambda s, a, rng: (s, s.stok, False), "no attribute 'stok'"),
        (lambda rng: Fund(1), lambda s, a, rng: (s, setattr(s, "year", 1), False), "FrozenInstanceError"),
        (lambda rng: 0, lambda s, a, rng: (s, SHOP.sell(1), False), "Shop that all episodes share"),
        (lambda rng: MACHINE, shop_in_place, "Machine in its state that all episodes would share"),
        (lambda rng: "", lambda s, a, rng: ([s], 0, False), "a list of 1"),
    ],
)
def test_what_is_wrong_with_a_state_is_named(reset, step, pattern):
    with refused(pattern):
        value(reset, step)


@BOTH_WAYS
def test_a_model_needs_no_policy(compiled):
    def step(state, action, rng):
        return state, rng.random() + (action is None), True

    simulator = mcdist.Simulator(reset=lambda rng: 0, step=step, compile=compiled)
    assert near(mcdist.evaluate(simulator, episodes=2000).estimates["weighted"], 1.5)
    with refused("The action is None, as the simulator declares no `actions` and no target was given"):
        value(lambda rng: 0, lambda state, action, rng: (state + action, 0, True), compiled)


@BOTH_WAYS
def test_a_step_may_take_no_action(compiled):
    def step(state, rng, bonus=0.0):
        return Phase(1 + rng.integers(2)), (state is Phase.up) + bonus, False

    expected = value(lambda rng: Phase.up, lambda state, action, rng: step(state, rng), compiled)
    assert value(lambda rng: Phase.up, step, compiled) == expected == pytest.approx(3, abs=0.3)
    simulator = mcdist.Simulator(reset=lambda rng: Phase.up, step=step, max_steps=5, compile=compiled)
    assert mcdist.evaluate(simulator, episodes=200).verdict.startswith("The model is worth")
    assert mcdist.rollouts(simulator, episodes=3).read_all().num_rows == 15
    with refused("step takes no action"):
        mcdist.evaluate(simulator, target=lambda state: 1)
    with refused(r"called as step\(state, action, rng\), but it takes \(state, rng\)"):
        mcdist.Simulator(reset=lambda rng: 0, step=lambda state, rng: 0, actions=2)
