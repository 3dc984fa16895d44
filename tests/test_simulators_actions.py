"""`step` and `legal` get an action's index. Code that takes it for the action's name is refused."""

import enum

import numpy as np
import pytest
from helpers import refused
from test_simulators import once, value

import mcdist

Move = enum.Enum("Move", "buy sell")
PRICES = {0: 1.0, 1: 3.0}


@pytest.mark.parametrize("actions", [[-1, 0, 1], range(1, 4), np.array([0, 0.5, 1]), (True, False), [1, 0]])
def test_an_action_named_by_a_number_that_is_not_its_index(actions):
    with refused("its index.*MOVES"):
        once(lambda action, rng: action, actions=actions)


@pytest.mark.parametrize("actions", [[0, 1], range(2), (False, True), ["-1", "1"]])
def test_actions_that_cannot_be_mistaken(actions):
    assert value(once(lambda action, rng: action, actions=actions), target=[0, 1]) == 1


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("target", ["uniform", lambda state: 0], ids=["drawn", "constant"])
@pytest.mark.parametrize(
    ("actions", "is_first"),
    [
        (["buy", "sell"], lambda action: action in {"buy"}),
        (["buy", "sell"], lambda action: {"buy": True}.get(action, False)),
        (["buy", "sell"], lambda action: PRICES[action] and (0, action) in {(0, "buy")}),
        (Move, lambda action: action in {Move.buy}),
        ([(0, 1), (1, 0)], lambda action: action == (0, 1)),
    ],
)
def test_an_index_is_not_looked_up_among_names(actions, is_first, target, compiled):
    env = once(lambda action, rng: rng.random() < 0.01 and is_first(action), actions=actions, compile=compiled)
    with refused("(?s)lambda action: .*get the action's index"):
        value(env, target=target, episodes=3000)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("states", [1, None])
def test_nor_is_it_by_legal(states, compiled):
    rules = {"actions": ["buy", "sell"], "states": states, "compile": compiled}
    with refused("get the action's index"):
        value(once(lambda action, rng: action, legal=lambda state, action: action not in {"sell"}, **rules))


def is_buy(move):
    return Move.buy is move


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("test", [lambda action: action is Move.buy, lambda action: is_buy(action)])
def test_an_index_is_not_a_member_of_an_enum(test, compiled):
    with refused("get the action's index"):
        value(
            once(lambda action, rng: rng.random() < 0.01 and test(action), actions=Move, compile=compiled),
            episodes=2000,
        )


@pytest.mark.parametrize("compiled", [True, False])
def test_a_member_that_was_looked_up_is_itself(compiled):
    def pay(action, rng):
        move = (Move.buy, Move.sell)[action]
        return action is not None and is_buy(move)

    assert value(once(pay, actions=Move, compile=compiled), target=[1, 0]) == 1


def test_an_index_is_looked_up_among_indices():
    def pay(action, rng):
        return PRICES[action] * rng.random() + (action in {1})

    rules = {"actions": ["buy", "sell"], "legal": lambda state, action: action in PRICES, "states": 1}
    assert (
        value(once(pay, **rules, compile=False)) == value(once(pay, **rules)) == value(once(pay, actions=2, states=1))
    )


def test_reset_and_step_may_be_given_by_position():
    env = mcdist.Simulator(lambda rng: 2, lambda state, rng: (state, 1.5 * state, True))
    assert mcdist.evaluate(env, episodes=10).value == 3
