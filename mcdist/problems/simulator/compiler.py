"""Compiles a user's simulator into a loop over episodes, and explains what cannot be compiled."""

import inspect
import linecache
import re
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload, register_jitable

from mcdist.errors import McdistError
from mcdist.kernels.jit import kernel
from mcdist.problems.simulator import stream
from mcdist.problems.simulator.rules import Simulator
from mcdist.problems.simulator.stream import Stream

NO_ROOM, OUT_OF_RANGE, NO_POLICY = -1, -2, -3
_registered: weakref.WeakSet[Any] = weakref.WeakSet()
_loops: weakref.WeakKeyDictionary[Simulator, dict[bool, Any]] = weakref.WeakKeyDictionary()


class Rules(NamedTuple):
    """Cumulative probabilities, and the limits of a run."""

    behavior: np.ndarray
    certain: np.ndarray  # by state: the only action taken, -1 if there are several, -2 if none
    starts: np.ndarray
    start_states: np.ndarray  # [state, part]
    exploring: bool
    max_steps: int
    run_length: int


class Record(NamedTuple):
    pair: np.ndarray
    reward: np.ndarray
    lengths: np.ndarray
    cut: np.ndarray
    trouble: np.ndarray  # the seen parts of the latest state


def _parts(state: Any, like: Any) -> Any:
    """The first len(like) parts of a state, as integers."""
    return tuple(map(int, state if isinstance(state, tuple) else (state,)))[: len(like)]


@overload(_parts)
def _compiled_parts(state, like):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
    kinds = list(state) if isinstance(state, types.BaseTuple) else [state]
    if len(kinds) < len(like) or not all(isinstance(k, types.Integer | types.Boolean) for k in kinds[: len(like)]):
        raise TypingError(f"mcdist: a state must start with {len(like)} integers, as `states` says, but is {state}")
    if not isinstance(state, types.BaseTuple):
        return lambda state, like: (np.int64(state),)
    if len(like) == 1:
        return lambda state, like: (np.int64(state[0]),)
    return lambda state, like: (np.int64(state[0]),) + _parts(state[1:], like[1:])  # noqa: RUF005


def _seen(row: Any, like: Any) -> Any:
    """A row of parts in the form that `start_at` takes."""
    return tuple(row.tolist()) if len(like) > 1 else int(row[0])


@overload(_seen)
def _compiled_seen(row, like):  # type: ignore[no-untyped-def]
    from numba.np.unsafe.ndarray import to_fixed_tuple

    size = len(like)
    return (lambda row, like: to_fixed_tuple(row, size)) if size > 1 else (lambda row, like: row[0])


@kernel
def _pick(cumulative: np.ndarray, u: float) -> int:
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if cumulative[middle] <= u else (low, middle)
    return low


def _make_jitable(function: Any) -> None:
    """Let compiled code call this plain function, and those that it calls in turn."""
    if not inspect.isfunction(function) or function in _registered:
        return
    _registered.add(function)
    register_jitable(boundscheck=True, forceinline=True)(function)
    found = inspect.getclosurevars(function)
    for used in (*found.globals.values(), *found.nonlocals.values()):
        candidates = [vars(used).get(name) for name in function.__code__.co_names] if inspect.ismodule(used) else [used]
        for candidate in filter(inspect.isfunction, candidates):
            if candidate.__module__.split(".")[0] not in ("numpy", "random", "numba"):
                _make_jitable(candidate)


def _unchanged(seen: Any, rng: Any) -> Any:
    return seen


def episode_loop(simulator: Simulator, given_start: bool) -> Any:
    """A dispatcher, whose `py_func` is the same loop in plain Python."""
    loops = _loops.setdefault(simulator, {})
    if given_start not in loops:
        loops[given_start] = numba.njit(nogil=True)(_loop(simulator, given_start))
    return loops[given_start]


def _loop(simulator: Simulator, given_start: bool) -> Callable[..., int]:
    reset, step, start_at = simulator.reset, simulator.step, simulator.start_at or _unchanged
    for function in (reset, step, start_at):
        _make_jitable(function)
    lows = tuple(values.start for values in simulator.ranges.values())
    sizes = tuple(map(len, simulator.ranges.values()))

    def begin_given(rules: Rules, rng: Stream) -> Any:
        return start_at(_seen(rules.start_states[_pick(rules.starts, rng.random())], lows), rng)

    def begin_own(rules: Rules, rng: Stream) -> Any:
        return reset(rng)

    begin = register_jitable(_nrt=False, forceinline=True)(begin_given if given_start else begin_own)

    def run(rules: Rules, rng: Stream, first: int, record: Record) -> int:
        steps, actions = 0, rules.behavior.shape[1]
        for e in range(len(record.lengths)):
            stream.begin(rng, first + e, rules.run_length)
            state, length, ended = begin(rules, rng), 0, False
            while not ended and length < rules.max_steps:
                number, inside = 0, True
                for j, part in enumerate(_parts(state, lows)):
                    record.trouble[j] = part
                    inside &= 0 <= part - lows[j] < sizes[j]
                    number = number * sizes[j] + part - lows[j]
                if not inside:
                    return OUT_OF_RANGE
                if steps == len(record.pair):
                    return NO_ROOM
                action = rules.certain[number]
                if rules.exploring and length == 0:
                    action = rng.integers(actions)
                elif action == -1:
                    action = _pick(rules.behavior[number], rng.random())
                elif action < 0:
                    return NO_POLICY
                state, reward, ended = step(state, action, rng)
                record.pair[steps], record.reward[steps] = number * actions + action, reward
                steps, length = steps + 1, length + 1
            record.lengths[e], record.cut[e] = length, not ended
        return steps

    return run


def compile_error(error: Exception, name: str) -> McdistError:
    """Numba's pages, cut down to the cause and the user's line."""
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    ours = (str(Path(__file__).parent), str(Path(numba.__file__).parent))
    places = [
        (file, int(line))
        for match in re.findall(r'File "(.+?)", line (\d+)|at (\S+\.py) \((\d+)\)', text)
        for file, line in [filter(None, match)]
        if not str(Path(file).resolve()).startswith(ours)
    ]
    causes = re.findall(
        r"(?:mcdist: )(.*)|(Untyped global.*|Unknown attribute.*|Cannot unify.*|Can't unify.*|NameError.*|"
        r"Use of unsupported.*|Unsupported.*|Cannot determine.*|Invalid use.*|failed to unpack.*|wrong tuple length.*)",
        text,
    )
    calls = re.findall(r">>> (.*)", text)
    cause = "".join(causes[0]) if causes else f"Numba has no {calls[-1]}" if calls else text.strip().splitlines()[-1]
    where = "".join(
        f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}' for file, line in places[:1]
    )
    return McdistError(
        f"The simulator {name} cannot be compiled: {cause.strip()[:300]}{where}\n"
        "reset and step may use numbers, tuples, NumPy arrays, `math`, rng and other such functions; "
        "step returns (state, reward, terminated), with a state of the same form as reset's."
    )
