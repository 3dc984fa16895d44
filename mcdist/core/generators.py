"""The random generators that users' code may draw from: the global ones, and those that it holds itself."""

import contextlib
import pickle
import random
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.reach import Route, reach, route_name

_LENDING = threading.RLock()  # the global generators serve all threads, so runs on several take turns
_GLOBAL = random.random.__self__, np.random.mtrand._rand  # type: ignore[attr-defined]


class Seedable(NamedTuple):
    """A generator of any library."""

    generator: Any
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    seed: Callable[[int], Any]


Generators = Mapping[str, Seedable]  # by name


def _legacy(generator: Any) -> Seedable:
    def get_state() -> Any:
        state = generator.get_state(legacy=False)
        if "key" in state["state"]:
            state["state"]["key"] = state["state"]["key"].tolist()  # which NumPy takes back twenty times as fast
        return state

    return Seedable(generator, get_state, generator.set_state, generator.seed)


def _modern(generator: Any) -> Seedable:
    bits = getattr(generator, "bit_generator", generator)

    def set_state(state: Any) -> None:
        bits.state = state

    return Seedable(generator, lambda: bits.state, set_state, lambda seed: set_state(type(bits)(seed).state))


def seedable(thing: Any) -> Seedable | None:
    kind = type(thing)
    if issubclass(kind, np.random.Generator | np.random.BitGenerator):
        return _modern(thing)
    if issubclass(kind, np.random.RandomState):
        return _legacy(thing)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return Seedable(thing, thing.getstate, thing.setstate, thing.seed)
    if kind is getattr(sys.modules.get("torch"), "Generator", None):
        return Seedable(thing, thing.get_state, thing.set_state, thing.manual_seed)
    return None


def global_generators() -> dict[str, Seedable]:
    """torch's is that of the CPU, and counts only once the user's code has imported torch."""
    found = {"random": Seedable(random, random.getstate, random.setstate, random.seed), "np.random": _legacy(np.random)}
    torch = sys.modules.get("torch")
    if torch is not None and hasattr(torch, "get_rng_state"):
        seed = getattr(torch, "default_generator", torch).manual_seed  # torch's own would also seed every GPU
        found["torch"] = Seedable(torch, torch.get_rng_state, torch.set_rng_state, seed)
    return found


def held_generators(holder: Any) -> dict[Route, Seedable]:
    """Those that an env or a policy holds, or that its code names, without the global ones."""
    found = {}
    for route, thing in reach(holder):
        if isinstance(getattr(type(thing), "np_random", None), property):
            getattr(thing, "np_random", None)  # which makes that of a Gymnasium env or space, if it has none yet
        if (one := seedable(thing)) and not any(thing is other for other in _GLOBAL):
            found[route] = one
    return found


def by_name(generators: Mapping[Route, Seedable]) -> dict[str, Seedable]:
    return {route_name(route): generator for route, generator in generators.items()}


def seed_each(generators: Generators, seed: int) -> None:
    """Each gets another 32-bit seed, since two libraries may make the same numbers from one."""
    for name, generator in generators.items():
        generator.seed((seed * 0x9E3779B1 + zlib.crc32(name.encode())) & 0xFFFFFFFF)


def same_state(one: Any, other: Any) -> bool:
    if hasattr(one, "shape"):
        return bool(np.array_equal(one, other))
    try:
        return bool(one == other)
    except ValueError:  # they hold arrays
        return pickle.dumps(one) == pickle.dumps(other)


@contextlib.contextmanager
def borrowed(generators: Iterable[Seedable] | None = None) -> Iterator[None]:
    """Afterwards they have the state that they had before. By default, they are the global ones."""
    with _LENDING:
        lent = list(global_generators().values() if generators is None else generators)
        states = [generator.get_state() for generator in lent]
        try:
            yield
        finally:
            for generator, state in zip(lent, states, strict=True):
                generator.set_state(state)


@contextlib.contextmanager
def watching(generators: Iterable[tuple[str, Seedable]] | None = None) -> Iterator[set[str]]:
    """As `borrowed`, and gives a set, which afterwards has the names of those that were drawn from or seeded."""
    with _LENDING:
        named = global_generators().items() if generators is None else generators
        before = [(name, generator, generator.get_state()) for name, generator in named]
        moved: set[str] = set()
        try:
            yield moved
        finally:
            changed = [(name, one, state) for name, one, state in before if not same_state(state, one.get_state())]
            for name, generator, state in changed:
                generator.set_state(state)
                moved.add(name)
