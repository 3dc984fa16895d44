"""A uniform draw. What is most often done with one takes its bits alone, and gives what the float would."""

import math
from typing import Any

from mcdist.compiler.arithmetic.numbers import Varying, cast, compute, reinterpreted
from mcdist.compiler.bounds import Bounds

BITS = 52


class Uniform(Varying):
    """On [0, 1), from the top bits of a random word."""

    def __init__(self, word: Varying) -> None:
        self.bits = compute("lshr", int, reinterpreted(word, int), 64 - BITS, bounds=Bounds(0, 2**BITS - 1))
        from_one_to_two = reinterpreted(compute("or", int, self.bits, 1023 << BITS), float)
        super().__init__(compute("sub", float, from_one_to_two, 1.0, bounds=Bounds(0.0, 1 - 2.0**-BITS)).register)

    def __lt__(self, chance: Any) -> Any:
        return self.bits < math.ceil(chance * 2**BITS) if _is_chance(chance) else super().__lt__(chance)

    def __ge__(self, chance: Any) -> Any:
        return self.bits > math.ceil(chance * 2**BITS) - 1 if _is_chance(chance) else super().__ge__(chance)

    def below(self, count: Any) -> Any:
        """int(self * count)"""
        if type(count) is int and count > 0 and count.bit_count() == 1:
            return self.bits >> (BITS + 1 - count.bit_length())
        return cast(self * count, int)


def _is_chance(number: Any) -> bool:
    return type(number) is float and 0 < number < 1
