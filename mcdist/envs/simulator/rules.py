"""A problem given by its rules alone, which mcdist compiles."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum, EnumType
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic.numbers import labelled
from mcdist.compiler.containers.values import direct
from mcdist.core.labels import Labels
from mcdist.core.model_checks import checked_limit
from mcdist.core.space import Space, check_size, make_space
from mcdist.envs.simulator.draws import Random
from mcdist.envs.simulator.index import Index, Probe
from mcdist.errors import McdistError
from mcdist.io.usercode import user_code
from mcdist.policies.reader import BrokenRule

INTEGERS = (int, np.integer, np.bool_)
NUMBERS = (*INTEGERS, float, np.floating)
_PARAMETERS = {"reset": "rng", "step": "state, action, rng", "legal": "state, action", "start_at": "seen, rng"}


def _check_function(name: str, function: Any, parameters: str) -> None:
    if not _takes(function, parameters):
        given = f"takes ({', '.join(_parameter_names(function))})" if callable(function) else f"is {function!r}"
        raise McdistError(f"The simulator's {name} must be a function, called as {name}({parameters}), but it {given}.")


def _takes(function: Any, parameters: str) -> bool:
    try:
        with contextlib.suppress(ValueError):  # a built-in function may have no signature
            inspect.signature(function, follow_wrapped=False).bind(*parameters.split(", "))
    except TypeError:
        return False
    return True


def _parameter_names(function: Any) -> list[str]:
    with contextlib.suppress(TypeError, ValueError):
        return list(inspect.signature(function).parameters)
    return []


def _takes_an_action(step: Any) -> bool:
    """Not step(state, rng), also where further parameters have defaults."""
    is_rng_second = _parameter_names(step)[1:2] == ["rng"]
    return not _takes(step, "state, rng") or (_takes(step, _PARAMETERS["step"]) and not is_rng_second)


@direct
def action_label(action: Any) -> Any:
    """A member of a plain enum goes by its text, as in tables."""
    return str(action) if isinstance(action, Enum) and not isinstance(action, int | str) else action


@dataclass(eq=False)
class Simulator:
    """A problem whose rules are plain Python functions, which mcdist compiles.

    Attributes:
        reset: `reset(rng)` returns an episode's first state. A state is made of numbers and texts, alone or in a
            tuple, array, dict or dataclass.
        step: `step(state, action, rng)` returns `(state, reward, terminated)`, and may add a dict of outputs as a
            fourth item. If there is nothing to decide, it may be `step(state, rng)`.
        actions: The names of the actions, or how many there are. `step` then gets an action's index. Without
            `actions`, it gets whatever the policy returns, or None if there is no target.
        states: Names the first parts of the state, or some of its keys or attributes, and gives each its `range` or
            `bool`. Policies then see only those parts, and value tables and control become possible. Without
            `states`, policies see the whole state.
        legal: `legal(state, action)` says whether an action may be taken. It gets the state as a policy sees it.
        start_at: `start_at(seen, rng)` makes a whole state from the parts that a policy sees. If the state has other
            parts too, the setting `start` and exploring starts need it.
        max_steps: The simulator's own limit on the steps of an episode.
        policies: Policies that come with the simulator, by the names that `target` and `behavior` may then use. The
            first is the default target.
        layout: How the report draws a value table as a map.
        name: What the summary and the report call the problem.
        compile: With False, the functions run as ordinary Python. That is slow, but allows any code, and gives the
            same episodes.
    """

    reset: Callable[[Random], Any]
    step: Callable[..., tuple[Any, float, bool] | tuple[Any, float, bool, Mapping[str, float]]]
    _: KW_ONLY
    actions: Sequence[Any] | type[Enum] | int | None = None
    states: Mapping[str, range | type[bool]] | int | None = None
    legal: Callable[[Any, Any], bool] | None = None
    start_at: Callable[[Any, Random], Any] | None = None
    max_steps: int | None = None
    policies: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    layout: Mapping[str, Any] | None = None
    name: str = "simulator"
    compile: bool = True

    def __post_init__(self) -> None:
        self.takes_action = self.actions is not None or _takes_an_action(self.step)
        wanted = _PARAMETERS if self.takes_action else _PARAMETERS | {"step": "state, rng"}
        for name, parameters in wanted.items():
            if (function := getattr(self, name)) is not None or name in ("reset", "step"):
                _check_function(name, function, parameters)
        for name, function in self.policies.items():
            if not callable(function):
                raise McdistError(f"The simulator's {name} must be a function, not {type(function).__name__}.")
        if not self.ranges and (self.start_at or self.layout):
            raise McdistError("The simulator's start_at and layout need `states`.")
        self.max_steps = checked_limit(self.max_steps, "The simulator's max_steps")
        self.probe = Probe(list(self.actions) if isinstance(self.actions, Iterable) else [])
        self._check_actions()

    @property
    def title(self) -> str:
        return "The simulator" if self.name == "simulator" else f"The simulator {self.name}"

    @direct
    def given(self, action: Any) -> Any:
        """The action, as `step` and `legal` get it."""
        return labelled(action, frozenset([Index])) if self.probe.names else action

    def _check_actions(self) -> None:
        """An action whose name is a number would be taken for that number."""
        for index, name in enumerate(self.probe.names):
            if isinstance(name, NUMBERS) and not isinstance(name, Enum) and name != index:
                raise McdistError(
                    f"The simulator's actions hold the number {name}, for which step would get {index}, its index. "
                    f"Give actions={len(self.probe.names)} or names as text, and look each number up in step: "
                    "MOVES[action]."
                )

    def allows(self, seen: Any, action: Any) -> bool:
        return self.legal is None or bool(self.legal(seen, self.given(action)))

    @functools.cached_property
    def ranges(self) -> dict[str, range]:
        """Empty without `states`."""
        states = {"state": range(self.states)} if isinstance(self.states, int | np.integer) else self.states or {}
        if not isinstance(states, Mapping):
            raise McdistError('The simulator\'s states must be a number, or a dict such as {"stock": range(21)}.')
        ranges = {name: range(2) if values is bool else values for name, values in states.items()}
        for name, values in ranges.items():
            if not isinstance(values, range) or values.step != 1 or not values:
                raise McdistError(f"The simulator's state {name} must be bool or a range with step 1.")
            if name in ("action", "reward", "episode", "step", "run", "probability", "value", "count"):
                raise McdistError(f"The simulator's state cannot have a part named {name}.")
        return ranges

    @direct
    def check_fields(self, state: Any) -> None:
        """`states` goes by position, which a named tuple's fields must not contradict."""
        fields = getattr(state, "_fields", ())
        if any(name in fields and fields.index(name) != place for place, name in enumerate(self.ranges)):
            raise BrokenRule(
                f"{self.title}'s state has the fields {', '.join(fields)}, but `states` has {', '.join(self.ranges)}. "
                "Give them in the same order."
            )

    def _labels(self) -> Labels:
        sizes = [len(values) for values in self.ranges.values()]
        check_size(math.prod(sizes), 1)
        columns = {}
        for name, offsets in zip(self.ranges, np.indices(sizes).reshape(len(sizes), -1), strict=True):
            is_flag = isinstance(self.states, Mapping) and self.states[name] is bool
            columns[name] = offsets > 0 if is_flag else offsets + self.ranges[name].start
        return Labels(columns)

    def _available(self, space: Space) -> np.ndarray:
        def allowed(state: Any) -> list[bool]:
            return self.probe.run(lambda: [self.allows(state, action) for action in range(len(space.actions))])

        with user_code(f"{self.title}'s legal"):
            available = np.array([allowed(state) for state in space.states.values()])
        if not available.any():
            raise McdistError(f"{self.title} has no legal action in any state. legal gets the action's index.")
        return available

    @functools.cached_property
    def space(self) -> Space:
        """States or actions that are not numbered count as one, named *."""
        actions: Any = ["*"] if self.actions is None else self.actions
        if isinstance(actions, EnumType | list | tuple):
            actions = [action_label(action) for action in actions]
        if not self.ranges:
            return make_space(["*"], actions)
        space = make_space(self._labels(), actions, layout=self.layout)
        if self.legal and self.actions is not None:
            return replace(space, available=self._available(space))
        return space
