"""`type`, `isinstance` and `hasattr`, which answer as they would for the value that plain Python has."""

import functools
from collections.abc import Callable
from enum import Enum
from typing import Any

from mcdist.compiler.arithmetic import numbers, scalars
from mcdist.compiler.arithmetic.numbers import Varying
from mcdist.compiler.code import Unsupported
from mcdist.compiler.containers.comparing import contains
from mcdist.compiler.containers.values import apply
from mcdist.compiler.functions import equivalents
from mcdist.compiler.known import Growing, Instance, Modelled, StandIn, unknown_type


def _of_type(question: Callable[[type], Any], value: Any) -> Any:
    """question(type(value)), which must be the same for each type that the value may have."""
    if isinstance(value, Modelled):
        return question(value.cls.python if issubclass(value.cls, Growing | equivalents.VaryingCounter) else value.cls)
    if isinstance(value, StandIn):
        raise unknown_type(value)
    answers = {question(each) for each in (value.types if isinstance(value, Varying) else [type(value)])}
    numbers.fail_if(len(answers) > 1, "asks for the type of a number that has not always the same")
    return min(answers, key=str)


def _actual(cls: type) -> type:
    if cls in scalars.MEMBERS.values():
        raise Unsupported("asks for the type of an enum's member, of which compiled code keeps only the value")
    return cls


def _is_instance(value: Any, classes: Any) -> Any:
    if not (numbers.kind_of(value) or isinstance(value, StandIn)):
        return isinstance(value, classes)
    is_of_enums = any(issubclass(each, Enum) for each in _listed(classes))
    return _of_type(lambda each: issubclass(_actual(each) if is_of_enums else each, classes), value)


def _listed(classes: Any) -> list[type]:
    """Those of a tuple or a union."""
    parts = classes if isinstance(classes, tuple) else getattr(classes, "__args__", None)
    return [classes] if parts is None else [each for part in parts for each in _listed(part)]


def _has_attribute(value: Any, name: str) -> Any:
    if isinstance(value, Instance):
        if hasattr(value.cls, name) and name not in value.fields:
            raise unknown_type(value)
        return contains(value.fields, name)
    if isinstance(value, Varying | StandIn | scalars.IntMember | scalars.FloatMember):
        return _of_type(lambda each: hasattr(_actual(each), name), value)
    return hasattr(value, name)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    hasattr: functools.partial(apply, _has_attribute),
    type: functools.partial(apply, _of_type, _actual),
    isinstance: functools.partial(apply, _is_instance),
}
