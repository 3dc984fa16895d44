"""The `rng` of a simulator that is not compiled, which is a whole NumPy `Generator`."""

import inspect
from collections.abc import Callable

import numpy as np

from mcdist.envs.simulator.draws import Random

_NARROWER = "random standard_normal standard_exponential standard_gamma choice permutation shuffle multivariate_normal"


class FullRandom(Random, np.random.Generator):  # type: ignore[misc]
    """The draws that compile are those of `Random`, so an episode is the same compiled or not.

    All others come from a generator of NumPy's, which the episode's stream seeds when it is first needed.
    """

    _numpys: np.random.Generator | None = None

    def _others(self) -> np.random.Generator:
        if self._numpys is None:
            self._numpys = np.random.Generator(np.random.PCG64([int(self.unit() * 2**52) for _ in range(3)]))
        return self._numpys

    @property
    def bit_generator(self) -> np.random.BitGenerator:
        return self._others().bit_generator

    def __reduce__(self) -> tuple[object, ...]:  # type: ignore[override]
        return FullRandom, (self.words,), vars(self)

    def __setstate__(self, state: dict[str, object]) -> None:  # type: ignore[override]
        vars(self).update(state)

    __repr__, __str__ = object.__repr__, object.__str__  # NumPy's would ask for the bit generator


def _passed_on(name: str) -> Callable[..., object]:
    def method(rng: FullRandom, /, *arguments: object, **keywords: object) -> object:
        return getattr(rng._others(), name)(*arguments, **keywords)

    return method


def _widened(name: str) -> Callable[..., object]:
    """Our own draw, or NumPy's for an argument that only that one takes, such as `axis`."""
    own, numpys = getattr(Random, name), _passed_on(name)

    def method(*arguments: object, **keywords: object) -> object:
        try:
            return own(*arguments, **keywords)
        except TypeError:
            if _takes(own, arguments, keywords):
                raise
        return numpys(*arguments, **keywords)

    return method


def _takes(function: Callable[..., object], arguments: tuple[object, ...], keywords: dict[str, object]) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


for _name in dir(np.random.Generator):
    if _name in _NARROWER.split():
        setattr(FullRandom, _name, _widened(_name))
    elif not _name.startswith("_") and _name not in (*vars(Random), *vars(FullRandom)):
        setattr(FullRandom, _name, _passed_on(_name))
