"""Holds every function that the compiler lists to Python, in value, type and shape, on all the arguments that it takes.

    python scripts/functions.py

The tests try each function on the first such arguments only.
"""

import functools
import itertools
import operator
import sys
import warnings

import numpy as np
from programs import forms, rewards, unwitnessed

import mcdist
from mcdist.compiler.functions import equivalents, library

# Arguments, from a float x in (0, 1), an integer n from 1 to 4, and arrays: floats v, integers k and a matrix m.
ARGUMENTS = """
    x ; n ; n, 2 ; x, 1 - x ; 1 + x ; v ; k ; m ; v, k ; m, 0 ; m, 1 ; v, 1 ; k, n ; [n, 2, 3] ; (n, 2, 3), 2
    [n, 2], 2 ; [v, v] ; v, 0.2, 0.7 ; v > 0.5, v, k ; x, (0, 0.4, 0.8), (3, 1, 2) ; (0, 0.4, 0.8), x ; x, (0, 0.4, 0.8)
    m, 0, 1 ; v, float ; 3, x ; m, -1 ; k - n, ; n > 2 ; x, int ; x, "real" ; operator.add, k ; [n, 2], [1, n]
    [(1, x)] ; {1: x} ; {1: x}, n, 0.5 ; [n, 2], 0, x ; v[:1] ; k, 9 ; v, (2, 3) ; abs, n ; 7 * x - 3 ; 7 * x - 3, 1
    25 * n, -1 ; m, m ; 2, 3 ; np.cumsum(v), v ; k.astype(np.uint8) ; v.astype(np.float32) ; np.float32(x), n ; v > 0.5
    2.5 ; m.T ; 3 ; {1: x}, {1: n, 2: x} ; [2, n], n
"""
CONSTANT_ARGUMENTS = """
    "a b" ; "a b", "a" ; "a b", 5 ; "a b", "a", "c" ; 97 ; "a" ; {1, 2}, {2} ; frozenset([1]), {2} ; range(4), 2
    1, 5, 3 ; m @ m.T + np.eye(3) ; m + np.eye(3), v ; "ij->i", m ; float ; int ; k, k, 1 ; v, 1, 5 ; [v > 0.5], [v]
    k % 2, [v, v] ; v, k % 3, 0 ; (k % 2, k % 3), (2, 3) ; k, (3, 3) ; v, (2, 3) ; np.datetime64("2020")
    (2, 1), (1, 3) ; x, x, x ; m, 3
"""
MAKERS = {
    form: eval(f"lambda x, n, v, k, m: [{form}]", {"np": np, "operator": operator})
    for form in forms(ARGUMENTS) + forms(CONSTANT_ARGUMENTS)
}
ON_VARYING = [*library._ALWAYS, *library._VARYING, *equivalents.ON_VARYING]
CALLED_AS = {next: lambda items, *default: next((item for item in items if item > 0.5), *default)}
NEEDS_KEYWORDS = {np.bincount: {"minlength": 9}}


def name_of(function):
    return f"{getattr(function, '__module__', None) or ''}.{getattr(function, '__qualname__', function.__name__)}"


def drawn(rng):
    return rng.random(), 1 + rng.choice(4), rng.random(3), rng.permutation(3) + 1, rng.random((3, 3))


def digest(value):
    """One number, which follows from the numbers of a value, their types and their order."""
    if isinstance(value, dict):
        return digest(list(value.items()))
    if isinstance(value, (int, float, np.number, np.bool_)):
        kinds = isinstance(value, (float, np.floating)) + 2 * isinstance(value, (bool, np.bool_))
        number = float(value) if abs(value) < 1e20 else -7.0
        return number + 0.3 * kinds + 0.11 * isinstance(value, np.generic) + 0.07 * isinstance(value, np.float32)
    return 1 + isinstance(value, np.ndarray) + sum([(place + 2) * digest(part) for place, part in enumerate(value)])


# What gives no number is made to show one. A list that is changed in place shows by itself.
READERS = {
    **dict.fromkeys((zip, enumerate, reversed, range, dict.keys, dict.values, dict.items), list),
    **dict.fromkeys((itertools.product, itertools.chain, itertools.pairwise), list),
    **dict.fromkeys((itertools.combinations, itertools.permutations), list),
    **dict.fromkeys(
        (list.append, list.extend, list.insert, list.reverse, list.sort, list.remove, list.clear, dict.update),
        lambda result: 0,
    ),
    **dict.fromkeys((np.empty, np.empty_like), np.shape),
    **dict.fromkeys((dict, dict.copy), lambda made: list(made.items())),
    set: len,
    type: lambda cls: cls is float,
    slice: lambda part: (5, 6, 7, 8, 9)[part],
    functools.partial: lambda function: function(),
}


def outcomes(function):
    """Each kind of arguments that both Python and compiled code take, and whether the two agree on it."""
    read, keywords = READERS.get(function, lambda result: result), NEEDS_KEYWORDS.get(function, {})
    called = CALLED_AS.get(function, function)
    for form, make in MAKERS.items():

        def step(state, action, rng, make=make):
            arguments = make(*drawn(rng))
            result = digest(read(called(*arguments, **keywords)))
            return 0, result + (digest(arguments[0]) if isinstance(arguments[0], (list, np.ndarray, dict)) else 0), True

        try:
            with unwitnessed(), warnings.catch_warnings(action="ignore"):
                step(0, 0, np.random.default_rng(0))
                plain = rewards(lambda rng: 0, step, False, 16, 1)
                compiled = rewards(lambda rng: 0, step, True, 16, 1)
            yield form, np.allclose(compiled, plain, 1e-6, 1e-5)  # some are float32
        except mcdist.McdistError as error:
            assert not error.__cause__
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError, StopIteration):
            continue


def main():
    tried = wrong = 0
    for function in ON_VARYING:
        for form, agrees in outcomes(function):
            tried, wrong = tried + 1, wrong + (not agrees)
            if not agrees:
                print(f"{name_of(function)}({form}) DIFFERS", flush=True)
    print(f"{len(ON_VARYING)} functions on {tried:,} kinds of arguments: {wrong} differ.")
    return wrong > 0


if __name__ == "__main__":
    sys.exit(main())
