"""The operations within a block, on a function's variables and its stack of values."""

import builtins
import functools
import itertools
import operator
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.code import Unreachable, Unsupported, current
from mcdist.compiler.containers import mappings, values
from mcdist.compiler.containers.comparing import truth
from mcdist.compiler.containers.iterators import elements
from mcdist.compiler.containers.values import NOTHING, apply
from mcdist.compiler.frontend import expressions
from mcdist.compiler.frontend.calls import Caller
from mcdist.compiler.frontend.cursor import Cursor
from mcdist.compiler.functions import growing, growing_methods, objects, pandas_series
from mcdist.compiler.functions.operators import OPERATORS, operate
from mcdist.compiler.storage.aliases import is_owned, own, root_of
from mcdist.compiler.storage.stored import is_stored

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
    assigned: Any = False  # the lanes in which it has a value
    unshared: Any = False  # it is a new list, which has so far only been appended to


class Hidden(NamedTuple):
    """From Python 3.12, a comprehension runs within its function, and puts aside what has its variable's name."""

    variable: Variable
    cell: CellType | None


class Stack:
    """The variables of one call, and `items`, the values that it is working on."""

    def __init__(self, function: FunctionType, arguments: dict[str, Any], caller: Caller) -> None:
        self.function, self.caller = function, caller
        self.call, self.attribute = caller.call, caller.attribute
        self.variables = {name: Variable(value, True) for name, value in arguments.items()}
        self.items: list[Any] = []
        self.keywords: tuple[str, ...] = ()  # of the next call
        self.own_cells: dict[str, CellType] = {}
        self.captured: set[str] = set()  # the variables that a closure may read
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
        """Each kind of operation has a method, which gives _OF_ANOTHER_KIND for the others."""
        for kind in (self._loaded, self._operated, self._called, self._built):
            if (value := kind(name, argument)) is not _OF_ANOTHER_KIND:
                self.items.append(value)
                return
        for kind in (self._assign, self._rearrange):
            if kind(name, argument) is not _OF_ANOTHER_KIND:
                return
        raise Unsupported(*_REFUSED.get(name, ["uses a form of Python that has no compiled counterpart"]))

    def _assign(self, name: str, argument: Any) -> Any:
        """Give a variable, an item or an attribute its value, or delete it."""
        items = self.items
        match name:
            case "MAKE_CELL":
                self.own_cells[argument] = CellType(self.variable(argument))
            case "STORE_FAST" if isinstance(items[-1], Hidden):
                self.variables[argument], cell = items.pop()
                self.own_cells.pop(argument, None)  # the comprehension's, which keeps its last value
                if cell is not None:
                    self.own_cells[argument] = cell
            case "STORE_FAST" | "STORE_NEW_LIST":
                is_unshared = name == "STORE_NEW_LIST" and argument not in self.captured
                self.variables[argument] = Variable(items.pop(), True, is_unshared)
                self._fill_cells()
            case "DELETE_FAST":
                self.variables[argument] = Variable()
            case "STORE_SUBSCR":
                value, container, key = self.take(3)
                expressions.on_items(self.caller, operator.setitem, container, key, value)
            case "DELETE_SUBSCR":
                expressions.on_items(self.caller, operator.delitem, *self.take(2))
            case "STORE_ATTR":
                value, holder = self.take(2)
                objects.assign(self.caller, holder, argument, value)
            case _:
                return _OF_ANOTHER_KIND
        return None

    def _rearrange(self, name: str, argument: Any) -> Any:
        """Change what is on the stack, such as a container that is being built."""
        items = self.items
        match name:
            case "POP_TOP":
                items.pop()
            case "SWAP":
                items[-1], items[-argument] = items[-argument], items[-1]
            case "UNPACK_SEQUENCE":
                items.extend(reversed(expressions.unpacked(items.pop(), argument)))
            case "UNPACK_EX":
                after, before = divmod(argument, 256)
                items.extend(reversed(expressions.unpacked(items.pop(), before, after)))
            case "LIST_APPEND" | "LIST_EXTEND":
                more = (items.pop(),) if name == "LIST_APPEND" else pandas_series.iterated(items.pop())
                items[-argument] = expressions.extended(self.caller, items[-argument], more)
            case "MAP_ADD" | "DICT_UPDATE":
                entries = dict([self.take(2)]) if name == "MAP_ADD" else items.pop()
                items[-argument] = apply(_updated, items[-argument], entries)
            case "SET_ADD" | "SET_UPDATE":
                more = [items.pop()] if name == "SET_ADD" else elements(items.pop())
                items[-argument] = apply(lambda old: {*old, *more}, items[-argument])
            case "KW_NAMES":
                self.keywords = argument
            case _:
                return _OF_ANOTHER_KIND
        return None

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
                return self._capture(argument)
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
                return expressions.on_items(self.caller, operator.getitem, *self.take(2))
            case "BINARY_OP" if argument in OPERATORS:
                return expressions.operated(self.caller, OPERATORS[argument], *self.take(2))
            case "BINARY_OP":
                return expressions.in_place(self.caller, OPERATORS[argument[:-1]], *self.take(2))
            case "IS_OP":
                return apply(operate, operator.is_not if argument else operator.is_, *self.take(2))
            case "CONTAINS_OP":
                value, container = self.take(2)
                found = expressions.on_items(self.caller, operator.contains, container, value)
                return numbers.negate(found) if argument else found
            case "UNARY_NOT":
                return numbers.negate(truth(items.pop()))
            case "UNARY_NEGATIVE" | "UNARY_POSITIVE" | "UNARY_INVERT":
                return expressions.operated(self.caller, _UNARY[name.removeprefix("UNARY_")], items.pop())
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
                return expressions.formatted(items.pop(), spec)
            case "CONVERT_VALUE":
                return expressions.converted(items.pop(), argument)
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
                names = items.pop() if name == "CALL_KW" else self.keywords
                self.keywords = ()
                keywords = dict(zip(names, self.take(len(names)), strict=True))
                return self._call(self.take(argument - len(names)), keywords)
            case "CALL_FUNCTION_EX":
                named: Any = items.pop() if argument else NULL
                return self._call(elements(items.pop()), {} if named is NULL else named)
            case "MAKE_FUNCTION":
                return self._function(items.pop(), argument or 0)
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

    def _read(self, name: str) -> Any:
        variable = self.variable(name)
        self.variables[name] = variable._replace(unshared=False)
        return _assigned_value(variable, name)

    def _capture(self, name: str) -> CellType:
        """The cell for a closure, through which a new list may get another name."""
        self.captured.add(name)
        self.variables[name] = self.variable(name)._replace(unshared=False)
        return self.own_cells[name]

    def _append(self, name: str, value: Any) -> None:
        variable = self.variable(name)
        longer = expressions.extended(self.caller, variable.value, (value,))
        self.variables[name] = variable._replace(value=longer)
        self._fill_cells()

    def _call(self, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        return self.call(*[part for part in self.take(2) if part is not NULL], *arguments, **keywords)

    def _function(self, code: CodeType, flags: int) -> FunctionType:
        """A new one. Before Python 3.13, the flags say which of its parts are on the stack."""
        empty_cells = tuple(CellType() for _ in code.co_freevars)
        made = FunctionType(code, self.function.__globals__, closure=empty_cells)
        for flag in (_CLOSURE, _ANNOTATIONS, _KEYWORD_DEFAULTS, _DEFAULTS):
            if flags & flag:
                made = _with_part(made, flag, self.items.pop())
        return made

    def _fill_cells(self) -> None:
        """Inner functions see the variables of the lanes that are running."""
        for name, cell in self.own_cells.items():
            cell.cell_contents = self.variable(name)


def _assigned_value(variable: Variable, name: str) -> Any:
    numbers.fail_unless(variable.assigned, f"reads {name} before it has a value")
    if variable.assigned is False:
        raise Unreachable
    return variable.value


def _updated(mapping: dict[Any, Any], more: Any) -> Any:
    return own({**mapping, **mappings.whole(more)})


def _with_part(function: FunctionType, flag: int, part: Any) -> FunctionType:
    closure = part if flag == _CLOSURE else function.__closure__
    made = FunctionType(function.__code__, function.__globals__, closure=closure)
    made.__defaults__ = part if flag == _DEFAULTS else function.__defaults__
    made.__kwdefaults__ = part if flag == _KEYWORD_DEFAULTS else function.__kwdefaults__
    current().functions.add(made)
    return made
