"""The operations within a block, on a function's variables and its stack of values."""

import builtins
import functools
import operator
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from mcdist.problems.simulator.compiler import arrays, library, numbers, values
from mcdist.problems.simulator.compiler.code import Dead, Unsupported
from mcdist.problems.simulator.compiler.items import item, mask_for_writing, set_item
from mcdist.problems.simulator.compiler.library import OPERATORS, operate
from mcdist.problems.simulator.compiler.sequences import Cursor, elements, gathered
from mcdist.problems.simulator.compiler.values import NOTHING, apply, own

NULL = object()  # Python puts one beside each function that is called with no `self`
_UNARY = {"NEGATIVE": operator.neg, "POSITIVE": operator.pos, "NOT": operator.not_, "INVERT": operator.invert}
_REFUSED = {
    "STORE_GLOBAL": "changes a global variable, whereas all that changes must be in the state",
    "STORE_DEREF": "changes a variable of an outer function, whereas all that changes must be in the state",
    "STORE_ATTR": "changes an object, whereas all that changes must be in the state",
}
_DEFAULTS, _KEYWORD_DEFAULTS = 1, 2  # flags of MAKE_FUNCTION


class Variable(NamedTuple):
    value: Any = NOTHING
    assigned: Any = False
    unshared: Any = False  # it is a new list, which has so far only been appended to


class Stack:
    def __init__(
        self, function: FunctionType, arguments: dict[str, Any], call: Callable[..., Any], attribute: Callable[..., Any]
    ) -> None:
        self.function, self.call, self.attribute = function, call, attribute
        self.variables = {name: Variable(value, True) for name, value in arguments.items()}
        self.items: list[Any] = []
        self.keywords: tuple[str, ...] = ()  # of the next call
        self.own_cells = {name: CellType() for name in function.__code__.co_cellvars}
        self.cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)) | self.own_cells

    def resume(self, variables: dict[str, Variable], items: list[Any]) -> None:
        self.variables, self.items = variables, items
        self._fill_cells()

    def variable(self, name: str) -> Variable:
        return self.variables.get(name, Variable())

    def take(self, count: int) -> list[Any]:
        taken = self.items[len(self.items) - count :]
        del self.items[len(self.items) - count :]
        return taken

    def execute(self, name: str, argument: Any) -> None:
        items = self.items
        match name:
            case "POP_TOP":
                items.pop()
            case "SWAP":
                items[-1], items[-argument] = items[-argument], items[-1]
            case "STORE_FAST" | "STORE_NEW_LIST":
                self.variables[argument] = Variable(items.pop(), True, name == "STORE_NEW_LIST")
                self._fill_cells()
            case "STORE_SUBSCR":
                value, container, key = self.take(3)
                set_item(container, key, value)
            case "UNPACK_SEQUENCE":
                items.extend(reversed(_unpacked(_unpack, items.pop(), argument)))
            case "UNPACK_EX":
                items.extend(reversed(_unpacked(_unpack_starred, items.pop(), *divmod(argument, 256))))
            case "LIST_APPEND" | "LIST_EXTEND":
                more = [items.pop()] if name == "LIST_APPEND" else library.call(tuple, items.pop())
                items[-argument] = _extended(items[-argument], more)
            case "MAP_ADD" | "DICT_UPDATE":
                entries = dict([self.take(2)]) if name == "MAP_ADD" else items.pop()
                items[-argument] = apply(operator.or_, items[-argument], entries)
            case "SET_ADD" | "SET_UPDATE":
                more = [items.pop()] if name == "SET_ADD" else elements(items.pop())
                items[-argument] = apply(operator.or_, items[-argument], frozenset(more))
            case "KW_NAMES":
                self.keywords = argument
            case _:
                items.append(self._value(name, argument))

    def _value(self, name: str, argument: Any) -> Any:
        """Of an operation that leaves one."""
        items = self.items
        match name:
            case "LOAD_CONST":
                return argument
            case "PUSH_NULL":
                return NULL
            case "COPY":
                return items[-argument]
            case "LOAD_FAST":
                return self._read(argument)
            case "PEEK_FAST":
                return self.variable(argument).value
            case "LOAD_DEREF":
                return self.cells[argument].cell_contents
            case "LOAD_GLOBAL":
                known = self.function.__globals__
                return known[argument] if argument in known else vars(builtins)[argument]
            case "IMPORT_NAME":
                level, names = self.take(2)
                return __import__(argument, self.function.__globals__, None, names, level)
            case "IMPORT_FROM":
                return getattr(items[-1], argument)
            case "LOAD_APPEND" if self.variable(argument).unshared is True:
                return values.direct(functools.partial(self._append, argument))
            case "LOAD_APPEND":
                return self.attribute(self._read(argument), "append")
            case "LOAD_ATTR":
                return self.attribute(items.pop(), argument)
            case "BINARY_SUBSCR":
                return item(*self.take(2))
            case "BINARY_OP" if argument in OPERATORS:
                return apply(operate, OPERATORS[argument], *self.take(2))
            case "BINARY_OP":
                return _in_place(OPERATORS[argument[:-1]], *self.take(2))
            case "IS_OP":
                return apply(operate, operator.is_not if argument else operator.is_, *self.take(2))
            case "CONTAINS_OP":
                found = apply(values.contains, gathered(items.pop()), items.pop())
                return numbers.negate(found) if argument else found
            case "UNARY_NEGATIVE" | "UNARY_POSITIVE" | "UNARY_NOT" | "UNARY_INVERT":
                return apply(operate, _UNARY[name.removeprefix("UNARY_")], items.pop())
            case "BUILD_TUPLE":
                return tuple(self.take(argument))
            case "BUILD_LIST":
                return own(self.take(argument))
            case "BUILD_SET":
                return frozenset(self.take(argument))
            case "BUILD_SLICE":
                return slice(*self.take(argument))
            case "BUILD_MAP":
                parts = self.take(2 * argument)
                return dict(zip(parts[::2], parts[1::2], strict=True))
            case "BUILD_CONST_KEY_MAP":
                return dict(zip(items.pop(), self.take(argument), strict=True))
            case "LIST_TO_TUPLE":
                return apply(tuple, items.pop())
            case "GET_ITER":
                return items.pop() if isinstance(items[-1], Cursor) else Cursor(items.pop())
            case "CALL" | "CALL_KW":
                names, self.keywords = items.pop() if name == "CALL_KW" else self.keywords, ()
                keywords = dict(zip(names, self.take(len(names)), strict=True))
                return self._call(self.take(argument - len(names)), keywords)
            case "CALL_FUNCTION_EX":
                keywords = items.pop() if argument else {}
                return self._call(elements(items.pop()), keywords)
            case "MAKE_FUNCTION":
                code = items.pop()
                made = FunctionType(
                    code, self.function.__globals__, closure=tuple(map(self.cells.__getitem__, code.co_freevars))
                )
                for flag in (8, 4, _KEYWORD_DEFAULTS, _DEFAULTS):
                    if (argument or 0) & flag:
                        _set_part(made, flag, items.pop())
                return made
            case "SET_FUNCTION_ATTRIBUTE":
                part, made = self.take(2)
                return _set_part(made, argument, part)
        raise Unsupported(_REFUSED.get(name, "uses a form of Python that has no compiled counterpart"))

    def _read(self, name: str) -> Any:
        value, assigned, _ = self.variable(name)
        self.variables[name] = Variable(value, assigned)
        numbers.fail_unless(assigned, f"reads {name} before it has a value")
        if assigned is False:
            raise Dead
        return value

    def _append(self, name: str, value: Any) -> None:
        variable = self.variable(name)
        self.variables[name] = variable._replace(value=_extended(variable.value, [value]))
        self._fill_cells()

    def _call(self, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        return self.call(*[part for part in self.take(2) if part is not NULL], *arguments, **keywords)

    def _fill_cells(self) -> None:
        """Inner functions see the variables of the lanes that are running."""
        for name, cell in self.own_cells.items():
            cell.cell_contents = self.variable(name).value


def _set_part(function: FunctionType, flag: int, part: Any) -> FunctionType:
    if flag == _DEFAULTS:
        function.__defaults__ = part
    elif flag == _KEYWORD_DEFAULTS:
        function.__kwdefaults__ = part
    return function


def _in_place(function: Any, left: Any, right: Any) -> Any:
    if isinstance(left, list) and function is operator.add:
        library.call(list.extend, left, right)
        return left
    if isinstance(left, values.Picked) and not values.is_table(left.options):
        return values.each_case(lambda case: _in_place(function, case, right), left)
    if isinstance(left, dict | set):
        mask_for_writing(left)
    result, target = apply(operate, function, left, right), values.settle(left)
    if isinstance(target, list):
        raise Unsupported("changes the length of a list in some episodes only, or by *=")
    if not isinstance(target, np.ndarray):
        return result
    if not np.can_cast(arrays.dtype_of(result), arrays.dtype_of(target), "same_kind"):
        raise TypeError("the array cannot hold the result")
    set_item(left, ..., result)
    return left


def _extended(items: Any, more: Any) -> Any:
    """A list that no one else has yet. An `if` gives it several lengths."""
    if isinstance(items, list) and not isinstance(more, values.Picked) and mask_for_writing(items) is True:
        items.extend(more)
        return items
    return apply(lambda first, second: own([*first, *second]), items, more)


def _unpacked(function: Callable[..., tuple[Any, ...]], items: Any, *counts: int) -> Any:
    return apply(function, items, *counts) if isinstance(items, values.Picked) else function(items, *counts)


def _unpack(items: Any, count: int) -> tuple[Any, ...]:
    found = tuple(elements(items))
    if len(found) != count:
        raise ValueError("the wrong number of values to unpack")
    return found


def _unpack_starred(items: Any, after: int, before: int) -> tuple[Any, ...]:
    found = elements(items)
    if len(found) < before + after:
        raise ValueError("too few values to unpack")
    return *found[:before], own(found[before : len(found) - after]), *found[len(found) - after :]
