"""How `rng.stream(name)` is seeded: from the name and the episode's first words, and from nothing that was drawn."""

import hashlib
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

MAX_STREAMS = 100
Name = str | int | tuple["Name", ...]
Bits = TypeVar("Bits")  # a 64-bit word: an integer, or in compiled code one for each lane
_SPLITMIX = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # Steele, Lea and Flood's mixing function
_OPERATORS = {"add": operator.add, "mul": operator.mul, "xor": operator.xor, "lshr": operator.rshift}


def checked_name(name: object) -> Name:
    """Of Python's own types, so that equal names have one spelling."""
    if isinstance(name, tuple):
        return tuple(map(checked_name, name))
    if isinstance(name, str):
        return str.__str__(name)
    if isinstance(name, int | np.integer):
        return int(name)
    raise TypeError('rng.stream needs a text, an integer or a tuple of those, such as "demand" or ("server", 2)')


def in_python(operation: str, a: int, b: int) -> int:
    return int(_OPERATORS[operation](a, b)) % 2**64


def first_words(origin: Sequence[Bits], name: Name, compute: Callable[..., Bits]) -> list[Bits]:
    """compute(operation, a, b) is arithmetic on words. The mixing is not linear, as the generator's own steps are."""
    digest = hashlib.blake2b(ascii(name).encode(), digest_size=16).digest()
    words = []
    for word, salt in zip(origin, (digest[:8], digest[8:]), strict=True):
        word = compute("add", word, int.from_bytes(salt))
        for shift, factor in _SPLITMIX:
            word = compute("mul", compute("xor", word, compute("lshr", word, shift)), factor)
        words.append(compute("xor", word, compute("lshr", word, 31)))
    return words
