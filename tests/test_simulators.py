import dataclasses
import gc
import math
import os
import random
import re
import subprocess
import types
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import COMMAND, EXACT, MAIN, ROOT, answer, near, refused, values_of

import mcdist
from examples import inventory
from examples.racetrack import racetrack
from mcdist import envs
from mcdist.compiler.backend.machine import Machine
from mcdist.kernels.scratch import Scratch
from mcdist.policies.function import FunctionPolicy
from mcdist.problems.simulator import sharing
from mcdist.problems.simulator.function_acting import DrawingActing
from mcdist.problems.simulator.game import Game
from mcdist.problems.simulator.source import SimulatorSource

GLOBAL_PRICE, BYTES, GENERATOR, LOG = 1000, np.arange(200, 220, dtype=np.uint8), np.random.default_rng(0), []


def test_dealing_every_card_agrees_with_the_table():
    assert near(mcdist.evaluate(envs.blackjack_cards(), episodes=1e7).estimates["weighted"], -0.3535540177415623)
    assert near(mcdist.evaluate(envs.blackjack_cards(), **MAIN, episodes=5e6).estimates["weighted"], EXACT)


def test_a_simulators_episodes_do_not_depend_on_shards():
    runs = [mcdist.evaluate(racetrack(), episodes=300, max_steps=100, shard_size=size) for size in (300, 7)]
    assert runs[0].steps == runs[1].steps and values_of(runs[0]) == pytest.approx(values_of(runs[1]), rel=1e-12)


def test_the_racetrack_is_learned():
    assert mcdist.control(racetrack(), episodes=3e5).estimates["weighted"].value > -11


def simulator(step, **more):
    return mcdist.Simulator(**{"reset": lambda rng: 0, "step": step, "states": 3, "actions": 2, **more})


def test_the_stream_is_uniform_far_into_an_episode():
    def step(state, action, rng):
        total = 0.0
        for _ in range(100):
            total += rng.random() + rng.integers(7)
        return state, total, True

    estimate = mcdist.evaluate(simulator(step), episodes=1e5).estimates["weighted"]
    assert near(estimate, 350) and estimate.stderr**2 * 1e5 == pytest.approx(100 * (1 / 12 + 4), rel=0.03)


def test_what_cannot_compile_is_pointed_at():
    def step(state, action, rng):
        return state, float(Path("rewards.txt").read_text()), True

    with refused(r'(?s)cannot be compiled.*test_simulators.py", line \d+\n +return state, float\(Path'):
        mcdist.evaluate(simulator(step))


def test_an_exception_in_a_simulator_shows_the_users_traceback():
    def step(state, action, rng):
        return state, 1 / int(rng.integers(1000)), True

    with refused(r"(?s)in step\n +return state, 1 / int\(rng.*ZeroDivisionError") as error:
        mcdist.evaluate(simulator(step))
    assert "mcdist/" not in str(error.value) and str(error.value).count("Traceback") == 1


def test_a_simulator_is_checked_as_it_runs():
    walk = simulator(lambda state, action, rng: (state + 1, 0.0, state == 1))
    with refused("does not cover the target: in state 1"):
        mcdist.evaluate(walk, target={"*": 0}, behavior={0: 0, "*": 1})
    with refused("lacks the state 1"):
        mcdist.evaluate(walk, target={0: 0})
    with refused("reached the state 3"):
        mcdist.evaluate(simulator(lambda state, action, rng: (state + 1, 0.0, False)))
    with refused("gave the reward nan"):
        mcdist.evaluate(simulator(lambda state, action, rng: (state, np.nan, True)))


def once(reward, **more):
    """A simulator of one step, which pays reward(action, rng)."""
    return mcdist.Simulator(reset=lambda rng: 0, step=lambda state, action, rng: (0, reward(action, rng), True), **more)


def value(env, **settings):
    return mcdist.evaluate(env, **{"episodes": 100, **settings}).estimates["weighted"].value


@pytest.mark.parametrize("compiled", [True, False])
def test_values_are_those_of_each_call(compiled, monkeypatch):
    table, module, fee = np.arange(1000.0), types.ModuleType("prices"), 1
    module.price, shop = 10, types.SimpleNamespace(bonus=[100])

    def helper(rng):
        return GLOBAL_PRICE + module.price + shop.bonus[0] + table[7 + rng.integers(1)] - fee

    env = once(lambda action, rng: helper(rng), actions=1, compile=compiled)
    assert value(env) == 1000 + 10 + 100 + 7 - 1
    monkeypatch.setitem(globals(), "GLOBAL_PRICE", 2000)
    table[7], module.price, shop.bonus[0], fee = 8, 20, 200, 2
    assert value(env) == 2000 + 20 + 200 + 8 - 2


def test_named_policies_and_legal_actions_are_those_of_each_call():
    now = {"action": 0, "highest": 1}
    rules = {"policies": {"rule": lambda state: now["action"]}, "legal": lambda state, action: action <= now["highest"]}
    env = once(lambda action, rng: action, states=1, actions=3, **rules)
    assert value(env) == 0 and value(env, target="uniform", episodes=1e4) == pytest.approx(0.5, abs=0.02)
    now |= {"action": 2, "highest": 2}
    assert value(env) == 2 and value(env, target="uniform", episodes=1e4) == pytest.approx(1, abs=0.04)


def overflow(action, rng):
    product = 1
    for _ in range(50 if rng.random() < 1e-4 else 5):
        product *= 3
    return product % 10


def wrapping(action, rng):
    return BYTES[rng.integers(len(BYTES))] * 2


def unassigned(action, rng):
    if rng.random() > 1e-4:
        bonus = 1
    return bonus


@pytest.mark.parametrize(
    ("reward", "pattern"),
    [
        (overflow, r"integer too large.*episode \d{3,}.*for _ in range\(50.*compile=False"),
        (lambda action, rng: 2 ** (rng.choice(9999) - 1 >> 99), r"negative power.*2 \*\* \(rng"),
        (wrapping, r"overflows NumPy's uint8.*at step 0 of episode 0.*BYTES\[rng"),
        (unassigned, "return bonus.*UnboundLocalError"),
        (lambda action, rng: BYTES[rng.geometric(0.3) - 1], r"BYTES\[rng.geometric.*IndexError"),
        (lambda action, rng: math.log(rng.random() - 1e-4), r"math.log\(rng.*ValueError"),
        (lambda action, rng: math.nan if rng.random() < 1e-4 else 0, r"gave the reward nan.*line \d+\n +return mcdist"),
        (lambda action, rng: np.random.random(), r"another random generator.*np.random.random\(\).*only from rng"),
        (lambda action, rng: random.gauss(0, 1), "another random generator"),
        (lambda action, rng: GENERATOR.normal(), "another random generator"),
        (lambda action, rng: LOG.append(1), r"not its own.*LOG.append\(1\).*compile=False"),
        (lambda action, rng: np.zeros(rng.integers(1, 4)).sum(), r"np.zeros\(rng.*compile=False"),
        (lambda action, rng: missing_name, "NameError: name 'missing_name'"),  # noqa: F821
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_what_would_differ_from_python_is_refused_with_its_line(reward, pattern):
    with refused(f"(?s){pattern}") as error:
        value(once(reward, actions=1), episodes=1e6)
    assert not re.search("(?i)numba|llvm|int64|Varying|mcdist/", str(error.value))


@pytest.mark.parametrize("compiled", [True, False])
def test_a_bad_state_is_shown_with_the_line_that_returned_it(compiled):
    def step(state, action, rng):
        if rng.random() < 1e-3:
            return 7, 0.0, False
        return 1, 0.0, rng.random() < 0.1

    with refused(r"(?s)reached the state 7.*return 7, 0.0, False"):
        value(simulator(step, compile=compiled), episodes=1e4)
    with refused("must be integers"):
        value(simulator(lambda state, action, rng: (0.5, 0.0, False), compile=compiled))
    with refused(r"must return \(state, reward, terminated\)"):
        value(simulator(lambda state, action, rng: (0, 0.0, True, False, {}), compile=compiled))


def test_a_state_must_be_numbers_of_one_form():
    with refused(r"(?s)has a set in its state.*reset=lambda rng: \{.*compile=False"):
        value(simulator(lambda state, action, rng: (state, 0, True), states=None, reset=lambda rng: {1, 2}))
    with refused(r"(?s)another form than its first.*\(\*state, 1\)"):
        value(simulator(lambda state, action, rng: ((*state, 1), 0, False), states=None, reset=lambda rng: (0,)))


def test_chaos_is_no_false_alarm():
    def step(x, action, rng):
        return 3.99 * (np.exp(np.log(x)) - x**2), x, False

    assert 0 < value(mcdist.Simulator(reset=lambda rng: rng.random(), step=step, actions=1, max_steps=500)) < 500


def test_sums_in_float32_are_no_false_alarm():
    network = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)

    def step(state, action, rng):
        return network @ rng.normal(0, 30, size=8).astype(np.float32), np.where(state[0] > 0, 1.0, 0.0), False

    env = mcdist.Simulator(reset=lambda rng: np.zeros(8, np.float32), step=step, actions=1, max_steps=101)
    assert near(mcdist.evaluate(env, episodes=1000).estimates["weighted"], 50)


def test_plain_python_must_be_repeatable():
    with refused("in two ways from one seed"):
        value(once(lambda action, rng: random.random(), actions=1, compile=False))
    assert value(once(lambda action, rng: len(f"{rng.random():.3f}"), actions=1, compile=False)) == 5


class Cart(NamedTuple):
    place: float
    steps: int


def drift(place, action, rng):
    place += (action - 0.5) + rng.normal(0, 0.1)
    return place, place, rng.random() < 0.25


def cart_step(cart, action, rng):
    place, reward, ended = drift(cart.place, action, rng)
    return None if ended else cart._replace(place=place, steps=cart.steps + 1), reward, ended


def array_step(state, action, rng):
    state[0], reward, ended = drift(state[0], action, rng)
    return state, reward, ended


def tuple_step(state, action, rng):
    place, reward, ended = drift(state[0], action, rng)
    return (place, state[1]), reward, ended


ORIGIN = np.zeros(2)
CARTS = {
    "named tuple": (lambda rng: Cart(0, 0), cart_step),
    "array": (lambda rng: ORIGIN, array_step),
    "array, then tuple": (lambda rng: np.zeros(2), tuple_step),
    "list": (lambda rng: [0, True], array_step),
}


def cart(form="named tuple", **more):
    reset, step = CARTS[form]
    return mcdist.Simulator(**{"reset": reset, "step": step, "actions": ["back", "on"], **more})


def lean(state):
    return {"on": 0.7, "back": 0.3} if state[0] < 100 else "back"


@pytest.mark.parametrize("form", CARTS)
def test_states_of_any_form_give_the_same_episodes_compiled_or_not(form):
    settings = {"target": lean, "behavior": "uniform", "episodes": 300, "gamma": 0.9}
    runs = [mcdist.evaluate(cart(form, compile=compiled), **settings, shard_size=128) for compiled in (True, False)]
    assert answer(runs[0]) == answer(runs[1]) == answer(mcdist.evaluate(cart(), **settings, shard_size=128))


def test_functions_are_evaluated_on_policy_and_off():
    truth = 0.2 / 0.25**2  # the drift, times the sum of t over the steps t = 1, 2, ... that are taken
    assert near(mcdist.evaluate(cart(), target=lean, episodes=1e5).estimates["weighted"], truth)
    names = ["ordinary", "weighted", "per_decision"]
    for estimators in (names[:2], names):
        result = mcdist.evaluate(cart(), target=lean, behavior_epsilon=0.25, estimators=estimators, episodes=1e6)
        assert all(near(estimate, truth) for estimate in result.estimates.values())
    with refused(r"does not cover the target: in state \(0, 0\) the target takes back"):
        value(cart(), target=lean, behavior=lambda state: "on")
    with refused(r"(?s)The policy returned \(0.5, 0.6\).*line \d+\n.*lambda state: \(0.5, 0.6\)"):
        value(cart(), target=lambda state: (0.5, 0.6))


def test_a_policy_may_draw_and_actions_may_be_floats():
    def noisy(state, rng, mean=0.7):
        return rng.normal(mean, 0.3)

    assert near(mcdist.evaluate(cart(actions=None), target=noisy, episodes=1e5).estimates["weighted"], 3.2)
    assert value(cart(actions=None), target=noisy, target_kwargs={"mean": 0.5}, episodes=1e5) == pytest.approx(
        0, abs=0.1
    )
    pair = once(lambda action, rng: action[0] * action[1])
    assert value(pair, target=lambda state: np.array([1.5, state + 2])) == 3

    def coin(state, rng):
        return "on" if rng.random() < 0.7 else "back"

    counting = simulator(lambda state, action, rng: (state + 1, action, state == 2), actions=["back", "on"])
    table = mcdist.evaluate(counting, target=coin, target_epsilon=0.5, values="states", episodes=1e5).values.slice(0, 3)
    assert table["value"].to_pylist() == pytest.approx([1.8, 1.2, 0.6], abs=0.02)
    with refused("only on-policy"):
        value(cart(), target=coin, behavior="uniform")
    with refused("only on-policy, in a Simulator"):
        value(envs.blackjack(), target=coin)
    with refused("need the policy's probabilities"):
        value(counting, target=coin, estimators=["doubly_robust"])


def test_the_policys_draws_leave_the_envs_alone():
    env = once(lambda action, rng: rng.random(), actions=2)
    assert (
        len({value(env, target=policy) for policy in ("uniform", [1, 0], lambda state, rng: rng.poisson(9) % 2)}) == 1
    )


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"values": "states"}, "declares no `states`"),
        ({"estimators": ["doubly_robust"], "save": "episodes"}, "declares no `states`"),
        ({"start": 0}, "declares no `states`"),
        ({"target": {0: "on", "*": "back"}}, "as a function"),
    ],
)
def test_what_needs_declared_states(settings, pattern):
    with refused(pattern):
        value(cart(), **settings)


@pytest.mark.parametrize("rules", [{"reset": lambda: 0}, {"step": lambda state, action: 0}, {"legal": True}])
def test_a_function_of_other_parameters(rules):
    with refused(rf"called as {next(iter(rules))}\("):
        cart(**rules)


def test_what_needs_declared_actions_or_states():
    with refused("declares no `actions`"):
        value(cart(actions=None))
    with refused("control needs"):
        mcdist.control(cart())


def test_labels_and_indices_are_read_as_in_tables():
    for states in (None, 1):
        env = once(lambda action, rng: action, actions=["-1", "0", "1"], states=states)
        assert [value(env, target=lambda state, label=label: label + state) for label in (-1, 0, 1)] == [0, 1, 2]
        with refused("The policy returned 2|the policy returned 2"):
            value(env, target=lambda state: 2 + state)


def bet(capital, stake, rng):
    capital += stake if rng.random() < 0.4 else -stake
    return capital, float(capital == 8), capital in (0, 8)


def gambler(**more):
    def legal(capital, stake):
        return 1 <= stake <= min(capital, 8 - capital)

    return mcdist.Simulator(**{"reset": lambda rng: 4, "step": bet, "actions": 5, "legal": legal, "states": 9, **more})


@pytest.mark.parametrize("states", [9, None])
def test_only_legal_actions_are_taken(states):
    wins = np.eye(9)[8]
    for _ in range(500):
        for capital in range(1, 8):
            stakes = np.arange(1, min(capital, 8 - capital) + 1)
            wins[capital] = np.mean(0.4 * wins[capital + stakes] + 0.6 * wins[capital - stakes])
    env = gambler(states=states)
    assert near(mcdist.evaluate(env, target="uniform", episodes=1e5).estimates["weighted"], wins[4])
    bold = mcdist.evaluate(env, target=lambda capital: min(capital, 8 - capital), behavior_epsilon=0.5, episodes=1e5)
    assert near(bold.estimates["weighted"], 0.4)
    with refused("takes action 4 in state"):
        value(gambler(states=states, reset=lambda rng: 3), target=lambda capital: 4)
    with refused("No action is legal in state 0"):
        value(gambler(states=states, reset=lambda rng: 0))


def test_a_given_start_takes_the_states_form():
    def step(state, action, rng):
        return state, state.place + state.steps, True

    env = cart(step=step, states={"place": range(-2, 3), "steps": range(40)})
    assert value(env, start=(-2, 7)) == 5
    assert near(mcdist.evaluate(env, start="uniform", episodes=1e4).estimates["weighted"], 19.5)
    with refused("needs start_at"):
        value(cart(step=step, states={"place": range(3)}), start=1)


@pytest.mark.parametrize(
    "settings",
    [
        {"target": [0.6, 0.4], "gamma": 0.9},
        {"target": [0.6, 0.4], "start": "exploring"},
        {"target": [1e-30, 1.0], "behavior": [0.5, 0.5], "max_steps": 40},  # weights leave a float's range
        {"target": [1.0, 0.0], "behavior": [0.99, 0.01], "max_steps": 9},
    ],
)
def test_summed_episodes_give_what_their_steps_give(settings):
    env = simulator(lambda state, action, rng: (rng.integers(3), action + rng.random(), rng.random() < 0.03))
    settings = {"behavior": "uniform", "episodes": 2000, **settings}
    summed = mcdist.evaluate(env, **settings, estimators=["ordinary", "weighted"])
    recorded = mcdist.evaluate(env, **settings, estimators=["ordinary", "weighted", "per_decision"])
    assert (summed.steps, summed.truncated) == (recorded.steps, recorded.truncated)
    assert values_of(summed) == pytest.approx(
        {name: values_of(recorded)[name] for name in summed.estimates}, rel=1e-12, abs=0
    )


def test_episodes_do_not_depend_on_where_a_block_begins():
    env = once(lambda action, rng: rng.random())
    source = SimulatorSource(
        Game(env, DrawingActing(env, [FunctionPolicy(lambda state: 0, {})]), None, 1, 1), [True], 0
    )

    def rewards(first, count):
        block = source.sample(first, count, Scratch(), count)
        return block.outcomes.reward[np.argsort(block.episode)].tolist()

    for source.run_length, first in ((5, 0), (2**40, 2**32 - 21)):
        together = rewards(first, 40)
        assert together == [rewards(first + k, 1)[0] for k in range(40)] and len(set(together)) == 40


@pytest.mark.slow
def test_machine_code_is_freed(monkeypatch):
    sharing._recent.clear()
    monkeypatch.setattr(sharing, "MOST_RECENT", 4)
    for price in range(30):
        assert value(once(lambda action, rng, price=price: price, actions=1)) == price
    cycle = [Machine("define i64 @run() { ret i64 0 }", True, 1)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert sum(type(thing) is Machine for thing in gc.get_objects()) <= 16


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [True, False])
def test_actors_play_the_same_episodes(compiled, monkeypatch):
    monkeypatch.setattr(inventory, "PRICE", 7.0)
    env = dataclasses.replace(inventory.shop(), compile=compiled)
    settings = {"target": inventory.reorder, "behavior_epsilon": 0.01, "episodes": 64, "shard_size": 16}
    assert answer(mcdist.evaluate(env, **settings, executor="ray")) == answer(mcdist.evaluate(env, **settings))


@pytest.mark.slow
@pytest.mark.parametrize("features", ["", "+avx2,+fma"])
def test_other_cpus_give_the_same_bits(features, tmp_path):
    if features and not np._core._multiarray_umath.__cpu_features__["AVX2"]:
        pytest.skip("this CPU has no AVX2")
    other = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    words = ["env=python", "env.factory=examples.inventory:shop", "target=examples.inventory:reorder"]
    words += ["behavior_epsilon=0.01", "episodes=1e4", "report=false", f"out={tmp_path / 'out'}"]
    subprocess.run([*COMMAND, *words], env=os.environ | other, cwd=ROOT, check=True, capture_output=True)
    here = mcdist.evaluate(inventory.shop(), target=inventory.reorder, behavior_epsilon=0.01, episodes=1e4)
    assert answer(tmp_path / "out")["estimates"] == answer(here)["estimates"]


@pytest.mark.slow
def test_the_benchmarks_loops_agree_with_their_simulators():
    from simulators import WORKLOADS

    for env, settings, loop in WORKLOADS.values():
        length = loop(100, 0)[0] / 100
        episodes = int(min(max(2e6 / length, 3000), 50_000))
        estimate = mcdist.evaluate(env, **settings, episodes=episodes).estimates["weighted"]
        assert near(estimate, loop(4 * episodes, 0)[1], errors=5)


@pytest.mark.parametrize("method", ["epsilon_soft", "exploring_starts", "off_policy", "q_learning"])
def test_control_learns_only_legal_actions(method):
    result = mcdist.control(gambler(), method=method, episodes=1e5)
    assert all(gambler().legal(row["state"], row["action"]) for row in result.policy.to_pylist())
    assert near(result.estimates["weighted"], 0.4)
