"""A problem given by its rules alone, which mcdist compiles."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mcdist.core.labels import Labels
from mcdist.core.model import Space, check_size, make_space
from mcdist.core.policy import tabulate
from mcdist.errors import McdistError
from mcdist.io.usercode import code_identity
from mcdist.problems.simulator.draws import Random

INTEGERS = (int, np.integer, np.bool_)
NUMBERS = (*INTEGERS, float, np.floating)
SEQUENCES = (tuple, list, np.ndarray)


class BrokenRule(McdistError):
    """The user's function returned what it must not. The line that it returned from is still to be added."""


@dataclass(kw_only=True, eq=False)
class Simulator:
    """A problem's rules, as plain Python functions that mcdist compiles.

    Attributes:
        reset: `reset(rng)` gives a state: a number, or a tuple, named tuple or small array of numbers.
        step: `step(state, action, rng)` gives (state, reward, terminated).
        actions: their names, or how many there are; `step` gets the index. With None it gets what the policy returns.
        states: names the leading parts of the state, each with its range or `bool`. Policies see only those, and
            tables of values and control become possible. With None, policies are functions of the whole state.
        legal: `legal(state, action)` says whether an action may be taken, from what a policy sees.
        start_at: `start_at(seen, rng)` completes a state that has hidden parts, for `start=` and exploring starts.
        max_steps: the simulator's own limit on an episode.
        policies: functions, by the names that `target=` and `behavior=` may then use. The first is the usual target.
        layout: how the report draws a table of values.
        compile: False runs any Python, slowly, on the same episodes.
    """

    reset: Callable[[Random], Any]
    step: Callable[[Any, Any, Random], tuple[Any, float, bool]]
    actions: Sequence[Any] | int | None = None
    states: Mapping[str, range | type[bool]] | int | None = None
    legal: Callable[[Any, Any], bool] | None = None
    start_at: Callable[[Any, Random], Any] | None = None
    max_steps: int | None = None
    policies: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    layout: Mapping[str, Any] | None = None
    name: str = "simulator"
    compile: bool = True

    @cached_property
    def ranges(self) -> dict[str, range]:
        states = {"state": range(self.states)} if isinstance(self.states, int) else self.states or {}
        ranges = {name: range(2) if values is bool else values for name, values in states.items()}
        for name, values in ranges.items():
            if not isinstance(values, range) or values.step != 1 or not values:
                raise McdistError(f"The simulator's state {name} must be bool or a range with step 1.")
            if name in ("action", "reward", "episode", "step", "run", "probability", "value", "count"):
                raise McdistError(f"The simulator's state cannot have a part named {name}.")
        return ranges

    @cached_property
    def space(self) -> Space:
        if not self.ranges:
            return make_space(["*"], self.actions or ["*"])
        sizes = [len(values) for values in self.ranges.values()]
        check_size(math.prod(sizes), 1)
        grid = np.indices(sizes).reshape(len(sizes), -1)
        flags = [] if isinstance(self.states, int) else [name for name, v in self.states.items() if v is bool]
        columns = {
            name: offsets > 0 if name in flags else offsets + values.start
            for (name, values), offsets in zip(self.ranges.items(), grid, strict=True)
        }
        space = make_space(Labels(columns), self.actions or ["*"], layout=self.layout)
        return replace(space, policies={name: tabulate(rule, space, None) for name, rule in self.policies.items()})

    def identity(self) -> list[Any]:
        return [repr(self.ranges), *map(code_identity, (self.reset, self.step, self.start_at))]
