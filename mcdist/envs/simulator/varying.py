"""The `rng` that the compiler traces, whose words are another number in each lane."""

from typing import Any

import numpy as np

from mcdist.compiler.arithmetic.numbers import compute, kind_of
from mcdist.compiler.arithmetic.uniform import Uniform
from mcdist.compiler.code import Unsupported, current
from mcdist.compiler.containers import values
from mcdist.compiler.containers.items import set_item
from mcdist.compiler.functions import library
from mcdist.compiler.instructions import Word
from mcdist.compiler.known import is_a, is_sequence
from mcdist.envs.simulator import choices, named_streams
from mcdist.envs.simulator.draws import Random
from mcdist.envs.simulator.named_streams import MAX_STREAMS, Name


def _is_a_thing(value: Any) -> bool:
    """Whether it is neither a number nor a sequence."""
    if isinstance(value, values.Picked):
        return all(map(_is_a_thing, value.held()))
    return not (kind_of(value) or is_sequence(value))


class VaryingRandom(Random):
    """The same generator in every lane of compiled code. Only the lanes that draw move on."""

    @values.direct
    def stream(self, name: Name) -> Random:
        """One that is new is noted, with this one in its place, and the program is then traced again."""

        def found(case: Any) -> Random:
            if values.varies(case):
                raise Unsupported("names a stream by a number that varies", "Name it by a text: NAMES[number].")
            if len(self.named) > MAX_STREAMS:
                raise Unsupported(f"draws from more than {MAX_STREAMS} streams", "Let several things share one.")
            return self.named.setdefault(named_streams.checked_name(case), self)

        stream: Random = values.apply(found, name)
        return stream

    @values.direct
    def _loops_over(self, count: int) -> bool:
        return count >= current().long

    @values.direct
    def _options(self, given: Any) -> Any:
        def as_array(items: Any) -> Any:
            """A list of names or objects that vary has no compiled array, and serves as well as it is."""
            is_of_things = is_a(items, tuple, list) and all(map(_is_a_thing, items))
            if is_of_things and values.varies(items):
                return items
            return choices.checked_options(library.call(np.asarray, items), items)

        return values.apply(as_array, given)

    @values.direct
    def unit(self) -> Any:
        a, b = self.words
        output = compute("add", Word, a, b)
        b ^= a
        set_item(self.words, 0, compute("rotate", Word, a, 24) ^ b ^ compute("shl", Word, b, 16))
        set_item(self.words, 1, compute("rotate", Word, b, 37))
        return Uniform(output)
