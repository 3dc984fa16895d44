"""Whether a policy has a reset(), and whether its answers can depend on what that resets."""

import ast
import contextlib
import inspect
import textwrap
from types import FunctionType, ModuleType
from typing import Any

from mcdist.core.reach import is_users, named_in, reach

_ADDS = {"append", "extend", "add"}  # as to a log
_BY_TEXT = {"__dict__", "vars", "getattr", "setattr", "delattr", "hasattr", "globals"}  # may reach any name


def has_reset(given: object) -> bool:
    """Whether an object, or those of a class, can be reset with no arguments. One that names nothing does nothing."""
    reset = getattr(given, "reset", None)
    if not (callable(given) and callable(reset)):
        return False
    takes_self = inspect.isclass(given) and inspect.isfunction(reset)
    arguments = [given] if takes_self else []
    try:
        with contextlib.suppress(ValueError):  # a built-in method may have no signature
            inspect.signature(reset).bind(*arguments)
    except TypeError:
        return False
    code = getattr(reset, "__code__", None)
    return code is None or bool(code.co_names or code.co_freevars)


def _read_by(function: FunctionType) -> set[str]:
    """The names and attributes whose values it uses. Setting one, counting in it or adding to it is no use."""
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function.__code__)))))
    written = []
    for node in nodes:
        match node:
            case ast.Subscript(value=holder, ctx=ast.Store()):
                written.append(holder)
            case ast.Expr(ast.Call(ast.Attribute(value=holder, attr=method) as call)) if method in _ADDS:
                written += [holder, call]
    named = [node for node in nodes if isinstance(node, ast.Name | ast.Attribute) and node not in written]
    return {node.id if isinstance(node, ast.Name) else node.attr for node in named if isinstance(node.ctx, ast.Load)}


def never_reads_its_memory(model: Any) -> bool:
    """Whether its source shows that nothing which its reset() names is ever read for an answer."""
    kind = type(model)
    reset = getattr(model.reset, "__func__", None)
    call = getattr(model.__call__, "__func__", None)
    if not (isinstance(reset, FunctionType) and isinstance(call, FunctionType) and is_users(reset) and is_users(call)):
        return False
    cleared = named_in(kind, "reset")
    used = {"__call__", *named_in(kind, "__call__")}
    if any(isinstance(reset.__globals__.get(name), FunctionType) for name in cleared) or _BY_TEXT & (cleared | used):
        return False
    modules = {name for name in cleared if isinstance(reset.__globals__.get(name), ModuleType)}
    functions = [(route, thing) for route, thing in reach(model) if type(thing) is FunctionType and is_users(thing)]
    # Methods that only the user calls, such as one that reports a count, may read it.
    answering = [each for route, each in functions if "__class__" not in route or not used.isdisjoint(route[1:])]
    try:
        read = _read_by(call).union(*map(_read_by, answering))
    except (OSError, SyntaxError):  # no source
        return False
    return read.isdisjoint((cleared - modules) | {*reset.__code__.co_freevars} | _BY_TEXT)
