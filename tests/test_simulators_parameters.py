"""A simulator is compiled once for all values of its policy's numbers, and gives what constants would."""

import builtins
import collections
import dataclasses
import functools
import itertools
import os
import types
from typing import NamedTuple

import numpy as np
import pytest
from helpers import refused
from programs import unwitnessed

import mcdist
from mcdist.compiler.backend import machine
from mcdist.problems.simulator import program, sharing, witness
from mcdist.problems.simulator.digest import Digest, digest_of

PRICE = 3.0


@pytest.fixture(autouse=True)
def no_earlier_programs(monkeypatch):
    monkeypatch.setattr(sharing, "_recent", {})


def step(stock, order, rng):
    sold = min(stock + order, rng.integers(6))
    return int(min(stock + order - sold, 20)), PRICE * sold - order, False


def shop(**more):
    return mcdist.Simulator(reset=lambda rng: 5, step=step, max_steps=10, **more)


def reorder(stock, level, share=1.0, eager=False, rule="plain"):
    return int(share * (12 - stock)) if stock < level + eager + len(rule) - 5 else 0


def value(env, **settings):
    return mcdist.evaluate(env, episodes=200, **settings).value


def count_calls(module, name, monkeypatch):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or real(*given))
    return calls


@pytest.mark.parametrize("declared", [{}, {"states": 21, "actions": 13}])
def test_candidates_share_a_program(declared, monkeypatch):
    targets = {
        f"{level} {share}": functools.partial(reorder, level=level, share=share)
        for level in (2, 4, 6, 8)
        for share in (0.5, 1.0)
    }
    stages = count_calls(program, "Stage", monkeypatch)
    together = mcdist.evaluate(shop(**declared), targets=targets, episodes=200)
    values = {name: each.estimates["weighted"].value for name, each in together.targets.items()}
    assert len(stages) == (4 if declared else 2)
    for name, target in targets.items():
        assert values[name] == pytest.approx(value(shop(**declared, compile=False), target=target))


def test_repeated_calls_share_machine_code_and_see_globals(monkeypatch):
    first = value(shop(), target=reorder, target_kwargs={"level": 3, "share": 0.5, "eager": True})
    compiled = machine._recent.cache_info().misses
    settings = {"target": reorder, "target_kwargs": {"level": -7, "share": 0.9, "eager": False}}
    assert first != value(shop(), **settings) == value(shop(compile=False), **settings)
    assert machine._recent.cache_info().misses == compiled
    monkeypatch.setitem(globals(), "PRICE", 4.0)
    assert value(shop(), **settings) == value(shop(compile=False), **settings)


@pytest.mark.parametrize(
    ("target", "keywords"),
    [
        (reorder, {"level": np.int8(4), "share": np.float32(0.7), "rule": "longer"}),
        (reorder, {"level": 2**40, "share": 0.5}),
        (lambda stock, size, share: int(share * np.ones(size).sum()), {"size": 3, "share": 0.7}),
        (lambda stock, power: int(16 * 2**power), {"power": -2}),
        (lambda stock, rng, most: rng.integers(most), {"most": 5}),
    ],
)
def test_any_keywords(target, keywords):
    settings = {"target": target, "target_kwargs": keywords}
    assert value(shop(), **settings) == value(shop(compile=False), **settings)


def test_a_fault_is_explained_with_the_candidates_own_numbers():
    targets = {str(size): functools.partial(lambda stock, size: 6 // size, size=size) for size in (2, 1, 0)}
    with refused("ZeroDivisionError"):
        mcdist.evaluate(shop(), targets=targets)


@dataclasses.dataclass
class Terms:
    costs: np.ndarray
    tax = 0.0

    def __getstate__(self):
        return {}


class Offer(NamedTuple):
    prices: list


TERMS, OFFER, SETTINGS = Terms(np.ones(2)), Offer([1.0]), types.ModuleType("settings")
SETTINGS.fee = 0.0


def bonus(extra=0.0):
    return extra + os.environ.get("SHOP_BONUS", "").count("+")


def changing_shop():
    discounts = {"all": 0.0}

    def rarely(amount=0.0):
        return amount + TERMS.costs[1] + TERMS.tax + OFFER.prices[0] + SETTINGS.fee + discounts["all"] + PRICE

    def step(stock, order, rng):
        return stock, rarely() if stock == 5 else 0.0, True

    return mcdist.Simulator(reset=lambda rng: 5, step=step), discounts, rarely


@pytest.mark.parametrize("has_keywords", [True, False])
def test_a_later_call_is_not_traced_until_something_has_changed(has_keywords, monkeypatch):
    env, discounts, rarely = changing_shop()
    stages, levels = count_calls(program, "Stage", monkeypatch), itertools.count()

    def again():
        return value(env, target=reorder, target_kwargs={"level": next(levels)}) if has_keywords else value(env)

    assert again() == again() == 5 and len(stages) == 2
    changes = [
        lambda: monkeypatch.setattr(TERMS, "costs", np.full(2, 2.0)),
        lambda: TERMS.costs.fill(3),
        lambda: monkeypatch.setattr(Terms, "tax", 1.0),
        lambda: monkeypatch.setitem(globals(), "OFFER", Offer([2.0])),
        lambda: OFFER.prices.insert(0, 3.0),
        lambda: monkeypatch.setattr(SETTINGS, "fee", 1.0),
        lambda: discounts.update(all=1.0),
        lambda: setattr(rarely, "__defaults__", (1.0,)),
    ]
    for expected, change in enumerate(changes, 6):
        change()
        assert again() == expected


def test_a_later_call_is_checked_as_the_first_was(monkeypatch):
    stages, checks = count_calls(program, "Stage", monkeypatch), count_calls(witness.Witness, "_check", monkeypatch)
    monkeypatch.setattr(witness, "PATIENCE", 1e9)
    first = value(shop(states=21, actions=13))
    checked = len(checks)
    assert value(shop(states=21, actions=13)) == first
    assert len(stages) == 2 and len(checks) == 2 * checked


@pytest.mark.parametrize("settings", [{}, {"target": reorder, "target_kwargs": {"level": 3}}])
def test_a_program_that_fails_its_check_is_compiled_again(settings, monkeypatch):
    monkeypatch.setattr(sharing, "digest_of", lambda constants: Digest(b"blind to all changes", []))
    value(shop(actions=13), **settings)
    monkeypatch.setitem(globals(), "PRICE", 4.0)
    assert value(shop(actions=13), **settings) == value(shop(actions=13, compile=False), **settings)


def test_an_earlier_calls_numbers_do_not_decide_what_compiles():
    env = mcdist.Simulator(reset=lambda rng: 0, step=lambda state, order, rng: (state, order, True))

    def scaled(state, power):
        return int(16 * 2**power)

    assert [value(env, target=scaled, target_kwargs={"power": power}) for power in (2, -2)] == [64, 4]


def test_an_array_that_is_changed_later_does_not_reach_a_kept_program():
    held = types.SimpleNamespace(prices=np.arange(10_000.0))
    env = mcdist.Simulator(reset=lambda rng: 0, step=lambda state, rng: (0, held.prices[rng.integers(10_000)], True))
    first = value(env)
    held.prices *= 2
    with unwitnessed():
        assert value(env) == 2 * first
        held.prices = np.arange(10_000.0)
        assert value(env) == first
    assert len(sharing._recent) == 2


class Files:
    def __getitem__(self, name):
        return np.load(f"{name}.npy")


class Folder:
    def __getattr__(self, name):
        return Files()[name] if name == "prices" else object.__getattribute__(self, name)


class Market:
    @functools.cached_property
    def prices(self):
        return np.load("prices.npy")


@pytest.mark.parametrize("kind", [Files, Folder, Market])
def test_data_that_is_read_on_demand_is_read_in_each_call(kind):
    def step(state, rng):
        return state, (data["prices"] if kind is Files else data.prices)[0], True

    for price in (1.0, 2.0):
        np.save("prices.npy", [price])
        data = kind()
        with unwitnessed():
            assert value(mcdist.Simulator(reset=lambda rng: 0, step=step)) == price


def test_data_that_is_kept_in_odd_places_is_read_in_each_call(monkeypatch):
    made = dataclasses.make_dataclass("Made", [])
    one_made = made()

    def on_a_library(state, rng):
        return state, np.shop_price, True

    def among_builtins(state, rng):
        return state, shop_price, True  # noqa: F821

    def on_a_made_class(state, rng):
        return state, one_made.shop_price, True

    def by_default(state, rng):
        return state, prices["any"], True

    for price in (1.0, 2.0):
        for holder in (np, builtins, made):
            monkeypatch.setattr(holder, "shop_price", price, raising=False)
        np.save("price.npy", price)
        prices = collections.defaultdict(lambda: float(np.load("price.npy")))
        for each in (on_a_library, among_builtins, on_a_made_class, by_default):
            with unwitnessed():
                assert value(mcdist.Simulator(reset=lambda rng: 0, step=each)) == price, each.__name__


def tilted(level):
    return np.array([[0.5, 0.5] if stock < level else [1, 0] for stock in range(21)])


@pytest.mark.parametrize("declared", [{"actions": 2}, {"states": 21, "actions": 2}])
def test_a_program_serves_no_call_with_other_settings(declared):
    calls = [{}, {"gamma": 0.9}, {"max_steps": 5}, {"warmup": 2}, {"target": [0.2, 0.8]}, {"target": [0.3, 0.7]}]
    calls += [{"target": lambda stock: int(stock < 3), "target_epsilon": epsilon} for epsilon in (0.1, 0.2)]
    if "states" in declared:
        calls += [{"start": 3}, {"start": 4}, {"target": tilted(4)}, {"target": tilted(5)}]
    for settings in calls:
        plain = mcdist.evaluate(shop(**declared, compile=False), episodes=8, **settings).value
        with unwitnessed():  # which would have a wrong program compiled again
            assert mcdist.evaluate(shop(**declared), episodes=8, **settings).value == pytest.approx(plain)


def test_much_data_has_no_digest():
    assert digest_of(np.broadcast_to(0.0, 1 << 40)) is None and digest_of([0.5] * 10**6) is None


def test_what_may_change_unseen_has_no_digest():
    def imports():
        import math

        return math.pi

    assert digest_of(step) is not None and digest_of(bonus) is None and digest_of(imports) is None
