"""Every function that the compiler lists is held to Python."""

import itertools

import numpy as np
import pytest
from functions import MAKERS, ON_VARYING, drawn, name_of, outcomes
from programs import rewards

from mcdist.compiler.code import Code, writing
from mcdist.compiler.containers import constants
from mcdist.compiler.containers.constants import constant
from mcdist.compiler.containers.iterators import TracedIterator, elements
from mcdist.compiler.containers.values import apart
from mcdist.compiler.functions import arrays, library


@pytest.mark.slow
@pytest.mark.parametrize("function", ON_VARYING, ids=name_of)
def test_on_numbers_that_vary(function):
    form, agrees = next(outcomes(function))
    assert agrees, form


def test_methods_take_the_arguments_of_their_functions():
    matrix = np.arange(9).reshape(3, 3) % 4
    for name in arrays.METHODS:
        agreed = 0
        for items, arguments in itertools.product((matrix, matrix[0]), ((), (0,), (0, 1), (1, 2))):
            try:
                expected = getattr(items, name)(*arguments)
            except (TypeError, ValueError):
                continue
            assert repr(getattr(np, name)(items, *arguments)) == repr(expected)
            agreed += 1
        assert agreed, name


@pytest.mark.filterwarnings("ignore")
def test_on_constants():
    def shown(value):
        if isinstance(value, tuple | list):
            return [shown(part) for part in value]
        return repr(constant(value).tolist()) if isinstance(value, np.ndarray) and value.size else repr(value)

    for function in sorted(constants.FUNCTIONS, key=name_of):
        agreed = 0
        for make in MAKERS.values():
            given = make(*drawn(np.random.default_rng(1)))
            try:
                expected = function(*given)
                with writing(Code()):
                    result = library.call(function, *make(*drawn(np.random.default_rng(1))))
                    result = elements(result) if isinstance(result, TracedIterator) else apart(result)
            except Exception:
                continue
            expected = list(expected) if hasattr(expected, "__next__") else expected
            assert shown(result) == shown(expected), function
            agreed += 1
        assert agreed, function


@pytest.mark.parametrize("length", [7, 8, 13, 129, 300])
def test_sums_have_the_last_digit(length):
    def step(state, action, rng):
        items = np.sqrt(np.arange(length) + rng.random())
        block = items[: length // 7 * 7].reshape(-1, 7)
        totals = items.sum(), sum(items.tolist()), items.var(), block.sum(0)[3], block.T.mean(1)[0], block.T.sum()
        return 0, totals[rng.choice(6)], True

    assert rewards(lambda rng: 0, step, True, 60, 1).tolist() == rewards(lambda rng: 0, step, False, 60, 1).tolist()
