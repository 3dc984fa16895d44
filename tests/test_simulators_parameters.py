"""A simulator is compiled once for all values of its policy's numbers, and gives what constants would."""

import functools

import numpy as np
import pytest
from helpers import refused

import mcdist
from mcdist.compiler import machine
from mcdist.problems.simulator import program

PRICE = 3.0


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
