"""The operations within a block, on a function's variables and its stack of values."""

import builtins
import functools
import itertools
import operator
from collections import deque
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.code import Dead, Unsupported, current
from mcdist.compiler.containers import mappings, values
from mcdist.compiler.containers.comparing import truth
from mcdist.compiler.containers.items import item, set_item
from mcdist.compiler.containers.sequences import Cursor, elements, has, listed
from mcdist.compiler.containers.symbols import is_symbol
from mcdist.compiler.containers.values import NOTHING, Picked, apply, dtype_of
from mcdist.compiler.frontend.calls import Caller
from mcdist.compiler.functions import growing, growing_methods, library, objects, pandas_series
from mcdist.compiler.functions.library import OPERATORS, operate
from mcdist.compiler.known import is_a, is_table, own_method, unknown_type
from mcdist.compiler.storage.aliases import is_owned, mask_for_writing, own, root_of
from mcdist.compiler.storage.stored import Stored, is_stored

NULL = object()  # Python puts one beside each function that is called with no `self`
_OF_ANOTHER_KIND = object()
_UNARY = {"NEGATIVE": operator.neg, "POSITIVE": operator.pos, "INVERT": operator.invert}
_REFUSED = {
    "STORE_GLOBAL": ("changes a global variable", "Keep all that changes in the state."),
    "STORE_DEREF": ("changes a variable of an outer function", "Return the new value, or keep it in a dict or a list."),
    "LOAD_BUILD_CLASS": ("defines a class", "Define it outside the simulator's functions."),
    "LOAD_SUPER_ATTR": ("calls super()", "Call the base class by its name: Base.method(self)."),
    "GET_YIELD_FROM_ITER": ("uses `yield from`", "Write a `for` loop that yields each item."),
    **dict.fromkeys(
        ("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"),
        ("matches a pattern of several parts", "Unpack the value, and write `if` and `elif`."),
    ),
}
_DEFAULTS, _KEYWORD_DEFAULTS, _ANNOTATIONS, _CLOSURE = 1, 2, 4, 8  # flags of MAKE_FUNCTION


class Variable(NamedTuple):
    value: Any = NOTHING
    assigned: Any = False
    unshared: Any = False  # it is a new list, which has so far only been appended to


class Hidden(NamedTuple):
    """From Python 3.12, a comprehension runs within its function, and puts aside what has its variable's name."""

    variable: Variable
    cell: CellType | None


class Stack:
    def __init__(self, function: FunctionType, arguments: dict[str, Any], caller: Caller) -> None:
        self.function, self.caller = function, caller
        self.call, self.attribute = caller.call, caller.attribute
        self.variables = {name: Variable(value, True) for name, value in arguments.items()}
        self.items: list[Any] = []
        self.keywords: tuple[str, ...] = ()  # of the next call
        self.own_cells: dict[str, CellType] = {}
        self.outer_cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))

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
            case "MAKE_CELL":
                self.own_cells[argument] = CellType(self.variable(argument))
            case "STORE_FAST" if isinstance(items[-1], Hidden):
                self.variables[argument], cell = items.pop()
                self.own_cells.pop(argument, None)  # the comprehension's, which keeps its last value
                if cell is not None:
                    self.own_cells[argument] = cell
            case "STORE_FAST" | "STORE_NEW_LIST":
                self.variables[argument] = Variable(items.pop(), True, name == "STORE_NEW_LIST")
                self._fill_cells()
            case "DELETE_FAST":
                self.variables[argument] = Variable()
            case "STORE_SUBSCR":
                value, container, key = self.take(3)
                self._on_growing(operator.setitem, set_item, container, key, value)
            case "DELETE_SUBSCR":
                self._on_growing(operator.delitem, _delete, *self.take(2))
            case "STORE_ATTR":
                value, holder = self.take(2)
                objects.assign(self.caller, holder, argument, value)
            case "UNPACK_SEQUENCE":
                items.extend(reversed(_unpacked(_unpack, items.pop(), argument)))
            case "UNPACK_EX":
                items.extend(reversed(_unpacked(_unpack_starred, items.pop(), *divmod(argument, 256))))
            case "LIST_APPEND" | "LIST_EXTEND":
                more = (items.pop(),) if name == "LIST_APPEND" else pandas_series.iterated(items.pop())
                items[-argument] = self._extend(items[-argument], more)
            case "MAP_ADD" | "DICT_UPDATE":
                entries = dict([self.take(2)]) if name == "MAP_ADD" else items.pop()
                items[-argument] = apply(
                    lambda old, new: own({**old, **mappings.whole(new)}), items[-argument], entries
                )
            case "SET_ADD" | "SET_UPDATE":
                more = [items.pop()] if name == "SET_ADD" else elements(items.pop())
                items[-argument] = apply(lambda old: {*old, *more}, items[-argument])
            case "KW_NAMES":
                self.keywords = argument
            case _:
                items.append(self._value(name, argument))

    def _value(self, name: str, argument: Any) -> Any:
        """Of an operation that leaves one."""
        for kind in (self._loaded, self._operated, self._built, self._called):
            if (value := kind(name, argument)) is not _OF_ANOTHER_KIND:
                return value
        raise Unsupported(*_REFUSED.get(name, ["uses a form of Python that has no compiled counterpart"]))

    def _loaded(self, name: str, argument: Any) -> Any:
        """A constant, a variable or a module."""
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
            case "HIDE_FAST":
                return Hidden(self.variables.pop(argument, Variable()), self.own_cells.pop(argument, None))
            case "LOAD_DEREF":
                contents = self.outer_cells[argument].cell_contents
                return _assigned_value(contents, argument) if isinstance(contents, Variable) else contents
            case "LOAD_CELL_OR_FAST" if argument in self.own_cells:
                return self.own_cells[argument]
            case "LOAD_CELL_OR_FAST":
                is_outer = argument in self.outer_cells and self.variable(argument).assigned is False
                return self.outer_cells[argument] if is_outer else self._read(argument)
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
        return _OF_ANOTHER_KIND

    def _operated(self, name: str, argument: Any) -> Any:
        """An attribute, an item or an operator's result."""
        items = self.items
        match name:
            case "LOAD_ATTR":
                return self.attribute(items.pop(), argument)
            case "BINARY_SUBSCR":
                return self._item(*self.take(2))
            case "BINARY_OP" if argument in OPERATORS:
                return self._binary(OPERATORS[argument], *self.take(2))
            case "BINARY_OP":
                return self._in_place(OPERATORS[argument[:-1]], *self.take(2))
            case "IS_OP":
                return apply(operate, operator.is_not if argument else operator.is_, *self.take(2))
            case "CONTAINS_OP":
                found = self._on_growing(operator.contains, has, items.pop(), items.pop())
                return numbers.negate(found) if argument else found
            case "UNARY_NOT":
                return numbers.negate(truth(items.pop()))
            case "UNARY_NEGATIVE" | "UNARY_POSITIVE" | "UNARY_INVERT":
                return self._binary(_UNARY[name.removeprefix("UNARY_")], items.pop())
        return _OF_ANOTHER_KIND

    def _built(self, name: str, argument: Any) -> Any:
        """A new container or text."""
        items = self.items
        match name:
            case "BUILD_TUPLE":
                return tuple(self.take(argument))
            case "BUILD_LIST":
                return own(self.take(argument))
            case "BUILD_SET":
                return set(self.take(argument))
            case "BUILD_SLICE":
                return slice(*self.take(argument))
            case "BUILD_MAP":
                parts = self.take(2 * argument)
                return own(dict(zip(parts[::2], parts[1::2], strict=True)))
            case "BUILD_CONST_KEY_MAP":
                return own(dict(zip(items.pop(), self.take(argument), strict=True)))
            case "LIST_TO_TUPLE":
                return self.call(tuple, items.pop())
            case "FORMAT":
                spec = items.pop() if argument else ""
                return apply(_formatted, items.pop(), spec)
            case "CONVERT_VALUE":
                return apply(lambda value: argument(_constant_part(value)), items.pop())
            case "BUILD_STRING":
                return apply(lambda *parts: "".join(parts), *self.take(argument))
        return _OF_ANOTHER_KIND

    def _called(self, name: str, argument: Any) -> Any:
        """An iterator, a call's result or a new function."""
        items = self.items
        match name:
            case "GET_ITER":
                source = growing.iterated(pandas_series.iterated(items.pop()))
                return source if isinstance(source, Cursor) else Cursor(source)
            case "CALL" | "CALL_KW":
                names, self.keywords = items.pop() if name == "CALL_KW" else self.keywords, ()
                keywords = dict(zip(names, self.take(len(names)), strict=True))
                return self._call(self.take(argument - len(names)), keywords)
            case "CALL_FUNCTION_EX":
                named: Any = items.pop() if argument else NULL
                return self._call(elements(items.pop()), {} if named is NULL else named)
            case "MAKE_FUNCTION":
                code = items.pop()
                made = FunctionType(
                    code, self.function.__globals__, closure=tuple(CellType() for _ in code.co_freevars)
                )
                for flag in (_CLOSURE, _ANNOTATIONS, _KEYWORD_DEFAULTS, _DEFAULTS):
                    if (argument or 0) & flag:
                        made = _with_part(made, flag, items.pop())
                return made
            case "SET_FUNCTION_ATTRIBUTE":
                part, made = self.take(2)
                return _with_part(made, argument, part)
        return _OF_ANOTHER_KIND

    def note_birth(self, made: int) -> None:
        """Of a list that an operation has left, if it is among the last so many containers to be made."""
        code, value = current(), self.items[-1] if self.items else None
        if not (type(value) is list or is_stored(value, list)) or id(value) in code.births:
            return
        is_new = is_owned(value) and id(root_of(value)) in itertools.islice(reversed(code.owned), max(made, 0))
        code.births[id(value)] = value, code.site if is_new else None
        if is_new and code.site in code.growth.families:
            self.items[-1] = growing.make(growing_methods.List, code.site, elements(value))

    def _item(self, container: Any, key: Any) -> Any:
        if growing.may_be_growing(container):
            return self._on_growing(operator.getitem, item, container, key)
        return pandas_series.item(container, key) if pandas_series.is_modelled(container) else item(container, key)

    def _on_growing(self, function: Any, usual: Callable[..., Any], container: Any, *more: Any) -> Any:
        """function(container, *more) if the container's length varies, and else its usual form."""
        if isinstance(container, Picked) and growing.may_be_growing(container):
            return values.each_case(lambda case: self._on_growing(function, usual, case, *more), container)
        if growing.is_growing(container):
            return self.call(growing_methods.FUNCTIONS[function], container, *more)
        return usual(container, *more)

    def _extend(self, items: Any, more: Any) -> Any:
        """A list that no one else has yet, with more items."""
        if growing.may_be_growing(items) or growing.may_be_growing(more):
            self.call(list.extend, items, more)
            return items
        return _extended(items, more if type(more) is tuple else library.call(tuple, more))

    def _binary(self, function: Any, *operands: Any) -> Any:
        if any(map(growing.may_be_growing, operands)):
            return self.call(function, *operands)
        return apply(self._operate, function, *operands)

    def _read(self, name: str) -> Any:
        variable = self.variable(name)
        self.variables[name] = variable._replace(unshared=False)
        return _assigned_value(variable, name)

    def _operate(self, function: Any, *operands: Any) -> Any:
        """A named tuple's own operator is traced like any other method."""
        if any(map(pandas_series.is_series, operands)) and values.varies(operands):
            return pandas_series.call(function, *operands)
        name = function.__name__.rstrip("_")
        methods = [(own_method(operands[0], f"__{name}__"), operands)]
        if len(operands) == 2 and numbers.kind_of(operands[0]) and numbers.types_of(operands[0]) <= {bool, int, float}:
            methods.append((own_method(operands[1], f"__r{name}__"), operands[::-1]))
        for method, given in methods:
            is_overruled = len(given) == 2 and type(given[1]) in type.__subclasses__(type(given[0]))
            if method and not is_overruled and values.varies(operands):
                return apply(_implemented, self.call(method, *given))
        return operate(function, *operands)

    def _in_place(self, function: Any, left: Any, right: Any) -> Any:
        if isinstance(left, Picked) and not is_table(left.options):
            return values.each_case(lambda case: self._in_place(function, case, right), left)
        if function is operator.add and (
            growing.is_growing(left) or (is_a(left, list) and growing.may_be_growing(right))
        ):
            return self.call(operator.iadd, left, right)
        if growing.is_growing(left) or (
            not numbers.kind_of(left) and type(left) is not tuple and growing.may_be_growing(right)
        ):
            raise unknown_type(left if growing.is_growing(left) else right)
        if is_stored(left, list, deque):
            current().promote([left])
            left.refuse()
        if is_a(left, list):
            if function is not operator.add or is_a(values.settle(right), np.ndarray):
                raise Unsupported(
                    "changes a list by *=, or by += with an array", "Make it an array, or write x = x + y."
                )
            library.call(list.extend, left, right)
            return left
        if type(left) is numbers.ZeroDimensional and self._names(left) > 1:
            raise Unsupported("changes an array with no axes that has two names", "Write float() around it.")
        is_array = isinstance(left, Picked | Stored) or is_a(left, np.ndarray)
        if not is_array and hasattr(type(left), f"__i{function.__name__.rstrip('_')}__"):
            raise Unsupported(f"changes a {type(left).__name__}, whereas all that changes must be in the state")
        result = self._binary(function, left, right)
        if not is_array:
            return result
        apply(_check_cast, result, left)
        set_item(left, ..., result)
        return left

    def _names(self, value: Any) -> int:
        frames = [frame for frame in current().frames if frame]
        return sum(variable.value is value for frame in frames for variable in frame.variables.values())

    def _append(self, name: str, value: Any) -> None:
        variable = self.variable(name)
        self.variables[name] = variable._replace(value=self._extend(variable.value, (value,)))
        self._fill_cells()

    def _call(self, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        return self.call(*[part for part in self.take(2) if part is not NULL], *arguments, **keywords)

    def _fill_cells(self) -> None:
        """Inner functions see the variables of the lanes that are running."""
        for name, cell in self.own_cells.items():
            cell.cell_contents = self.variable(name)


def _assigned_value(variable: Variable, name: str) -> Any:
    numbers.fail_unless(variable.assigned, f"reads {name} before it has a value")
    if variable.assigned is False:
        raise Dead
    return variable.value


def _with_part(function: FunctionType, flag: int, part: Any) -> FunctionType:
    closure = part if flag == _CLOSURE else function.__closure__
    made = FunctionType(function.__code__, function.__globals__, closure=closure)
    made.__defaults__ = part if flag == _DEFAULTS else function.__defaults__
    made.__kwdefaults__ = part if flag == _KEYWORD_DEFAULTS else function.__kwdefaults__
    current().functions.add(made)
    return made


def _implemented(result: Any) -> Any:
    if result is NotImplemented:
        raise Unsupported("has an operator that gives NotImplemented")
    return result


def _check_cast(result: Any, target: np.ndarray) -> None:
    if not np.can_cast(dtype_of(result), dtype_of(target), "same_kind"):
        raise TypeError("the array cannot hold the result")


def _extended(items: Any, more: Any) -> Any:
    """An `if` gives the list several lengths, and a compiled loop a length that varies."""
    code = current()
    code.promote(each for each in values.options(items) if id(root_of(each)) in code.before_loop)
    if isinstance(items, list) and not isinstance(more, Picked) and mask_for_writing(items) is True:
        items.extend(more)
        return items
    made = apply(lambda first, second: own([*first, *second]), items, more)
    for each in values.options(made):
        code.inherit(each, values.options(items)[0])
    return made


def _delete(container: Any, key: Any) -> None:
    if isinstance(container, Picked):
        values.each_case(lambda case: _delete(case, key), container)
    elif is_a(container, list) and numbers.kind_of(key):
        library.call(list.pop, container, key)
    else:
        current().promote([container] if is_stored(container, list) else [])
        raise Unsupported("deletes a key or a slice", "Set the entry to 0 or None, or pop the items one by one.")


def _constant_part(value: Any) -> Any:
    """Of an f-string."""
    if values.varies(value) or not (numbers.kind_of(value) or is_symbol(value)):
        raise Unsupported("makes a text from a number that varies, or an object", "Look it up instead: NAMES[number].")
    return value


def _formatted(value: Any, spec: str) -> str:
    return format(_constant_part(value), spec)


def _unpacked(function: Callable[..., tuple[Any, ...]], items: Any, *counts: int) -> Any:
    items = listed(items)
    if isinstance(items, Picked) and values.common_length(items.options) is None:
        return apply(function, items, *counts)
    return function(items, *counts)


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
