"""Texts, None and the members of enums, held as numbers: by their places among those that a value may be."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers, scalars
from mcdist.compiler.arithmetic.numbers import EXACT, Varying, cast, kind_of, labelled, types_of
from mcdist.compiler.code import Unsupported
from mcdist.compiler.containers import values
from mcdist.compiler.containers.values import NOTHING, Picked, each_case, options
from mcdist.compiler.known import class_of, is_a

MAX_SYMBOLS = 256


def is_symbol(value: Any) -> bool:
    """Whether it is a text, None or an enum's member that is no number."""
    return value is None or type(value) in (str, np.str_) or (isinstance(value, Enum) and not kind_of(value))


def is_scalar(value: Any) -> bool:
    """Whether it is a number or a symbol in each lane."""
    return all(kind_of(option) or is_symbol(option) for option in options(value))


def _keys(held: list[Any]) -> tuple[tuple[type, Any], ...]:
    """A member of an enum of texts equals its text, and is another symbol all the same."""
    return tuple(dict.fromkeys((type(value), value) for value in held if is_symbol(value)))


@dataclass(frozen=True)
class Scalar:
    """The form of a value that is one of these symbols or else, as its last option, a number of one of these types."""

    symbols: tuple[tuple[type, Any], ...]
    types: scalars.Types

    @property
    def width(self) -> int:
        return bool(self.symbols) + bool(self.types)

    def split(self, value: Any) -> tuple[Any, Any]:
        """The place of its option, and its number."""
        if isinstance(value, Picked) and self._has_just(list(value.options)):
            return value.index, value.options[-1] if self.types else NOTHING
        if isinstance(value, Picked):
            found: tuple[Any, Any] = each_case(self.split, value)
            return found
        if kind_of(value):
            return len(self.symbols), value
        return self.symbols.index((type(value), value)), NOTHING

    def _has_just(self, held: list[Any]) -> bool:
        """Whether these are its options, in its order."""
        symbols, rest = held[: len(self.symbols)], held[len(self.symbols) :]
        ends_alike = len(rest) == 1 and kind_of(rest[0]) is not None if self.types else not rest
        return _keys(symbols) == self.symbols and ends_alike

    def joined(self, place: Any, number: Any) -> Any:
        """The reverse of `split`."""
        held = [symbol for _, symbol in self.symbols] + ([number] if self.types else [])
        if len(held) == 1:
            return held[0]
        return Picked(held, place) if isinstance(place, Varying) else held[place]

    def words(self, value: Any) -> list[Any]:
        """As floats."""
        place, number = self.split(value)
        words = [cast(place, float)] if self.symbols else []
        if self.types:
            words.append(0.0 if number is NOTHING else cast(numbers.within(number, EXACT), float))
        return words

    def traced(self, words: Iterator[Any]) -> Any:
        place = cast(next(words), int) if self.symbols else 0
        return self.joined(place, labelled(next(words), self.types) if self.types else NOTHING)

    def real(self, words: Iterator[float]) -> Any:
        place = int(next(words)) if self.symbols else 0
        return self.joined(place, scalars.widest_type(self.types)(next(words)) if self.types else NOTHING)


@dataclass(frozen=True)
class Row:
    """The form of a tuple."""

    cls: Any
    parts: tuple["Scalar | Row", ...]

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    def words(self, value: Any) -> list[Any]:
        return [word for part, item in zip(self.parts, values.settle(value), strict=True) for word in part.words(item)]

    def traced(self, words: Iterator[Any]) -> Any:
        return tuple.__new__(self.cls, [part.traced(words) for part in self.parts])

    def real(self, words: Iterator[float]) -> Any:
        return tuple.__new__(self.cls, [part.real(words) for part in self.parts])


Form = Scalar | Row


def scalar_form(*given: Any) -> Scalar:
    """One that holds any of these values."""
    held = [option for value in given for option in options(value)]
    if len(_keys(held)) > MAX_SYMBOLS:
        raise Unsupported(f"has a variable that may be more than {MAX_SYMBOLS} different texts", "Number them instead.")
    return Scalar(_keys(held), types_of(*filter(kind_of, held)))


def form_of(value: Any) -> Form:
    if is_scalar(value):
        return scalar_form(value)
    value = values.settle(value)
    if isinstance(value, Picked):
        raise _unlike()
    if not (is_a(value, tuple) and value):
        raise Unsupported(
            f"puts a {class_of(value).__name__} in a list whose length varies",
            "Such a list holds numbers, texts and tuples of those. For an object or a dict, make a NamedTuple.",
        )
    return Row(type(value), tuple(map(form_of, value)))


def widened(old: Form | None, new: Form | None) -> Form | None:
    """A form that holds the values of both."""
    if old is None or new is None:
        return old or new
    if isinstance(old, Scalar) and isinstance(new, Scalar):
        symbols = scalar_form(*[symbol for _, symbol in (*old.symbols, *new.symbols)]).symbols
        return Scalar(symbols, old.types | new.types)
    if not (isinstance(old, Row) and isinstance(new, Row) and (old.cls, len(old.parts)) == (new.cls, len(new.parts))):
        raise _unlike()
    return Row(old.cls, tuple(filter(None, map(widened, old.parts, new.parts))))


def _unlike() -> Unsupported:
    return Unsupported(
        "puts items of different forms in a list whose length varies",
        "Give all its tuples the same length, with None or 0 for a part that one does not need.",
    )
