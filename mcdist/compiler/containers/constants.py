"""Functions that may be called on constants. The real one is then called, once for all episodes.

So each must depend on nothing but its arguments, and change none of them.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic.numbers import kind_of
from mcdist.compiler.code import MAX_ITEMS
from mcdist.compiler.containers.values import apart, array, direct
from mcdist.compiler.known import is_a, is_table
from mcdist.compiler.storage.aliases import note_layout, own, references, snapshot

_OF_NUMPY = """
    all allclose amax amin any append arange argmax argmin argpartition argsort argwhere around array array_equal
    array_split ascontiguousarray atleast_1d atleast_2d average bincount block broadcast_shapes broadcast_to choose
    clip column_stack compress concatenate convolve copy corrcoef correlate count_nonzero cov cross cumprod cumsum
    delete diag diag_indices diff digitize dot dstack dtype ediff1d einsum expand_dims extract eye finfo flatnonzero
    full full_like geomspace gradient histogram hsplit hstack identity iinfo indices inner insert interp intersect1d
    isclose isin isscalar ix_ kron lexsort linspace logspace max mean median meshgrid min moveaxis nan_to_num
    nanargmax nanargmin nanmax nanmean nanmedian nanmin nanstd nansum nanvar ndenumerate ndim ndindex nonzero ones
    ones_like outer pad partition percentile polyfit polyval prod ptp quantile ravel_multi_index real repeat resize
    roll round searchsorted select setdiff1d shape sinc size sort split stack std sum take take_along_axis tensordot
    tile trace trapezoid tri tril tril_indices trim_zeros triu triu_indices union1d unique unravel_index var vdot
    vsplit vstack where zeros zeros_like
"""
_OF_LINALG = "cholesky det eig eigh eigvals eigvalsh inv lstsq matrix_power matrix_rank norm pinv qr slogdet solve svd"
_OF_TEXT = """
    capitalize center count endswith find format index isalnum isalpha isdigit islower isspace isupper join ljust
    lower lstrip partition removeprefix removesuffix replace rfind rindex rjust rsplit rstrip split splitlines
    startswith strip swapcase title upper zfill
"""

FUNCTIONS: set[Any] = {
    *(function for name, function in vars(math).items() if callable(function) and name[0] != "_"),
    *(function for function in vars(np).values() if isinstance(function, np.ufunc)),
    *(getattr(np, name) for name in _OF_NUMPY.split()),
    *(getattr(np.linalg, name) for name in _OF_LINALG.split()),
    *(getattr(str, name) for name in _OF_TEXT.split()),
    *(str, set, frozenset, ord, chr, int.bit_count, int.bit_length, float.is_integer, range.count, range.index),
    *(frozenset.union, frozenset.intersection, frozenset.difference, frozenset.issubset, frozenset.isdisjoint),
    *(set.union, set.intersection, set.difference, set.issubset, set.isdisjoint),
}


def constant(value: Any) -> Any:
    """With real arrays for ours. None can be written to, so that a function which tries is refused."""
    value = apart(value)
    if is_a(value, np.ndarray):
        is_ours = not is_table(value) and all(isinstance(entry, np.generic) and kind_of(entry) for entry in value.flat)
        real = np.array(value.tolist()).reshape(value.shape) if is_ours else value.view()
        real.flags.writeable = False
        return real
    return type(value)(map(constant, value)) if type(value) in (tuple, list) else value


@direct
def constant_shape(size: Any) -> tuple[int, ...]:
    """The shape that NumPy takes a size for, checked as NumPy does."""
    return np.empty(constant(size), "V0").shape  # which takes no memory


def on_constants(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    given = constant(arguments), {name: constant(value) for name, value in keywords.items()}
    inputs = [found for found in references(given) if isinstance(found, np.ndarray)]

    def adopted(result: Any) -> Any:
        if type(result) is np.ndarray and any(np.may_share_memory(result, each) for each in inputs):
            return snapshot(result, (arguments, keywords))
        if type(result) is np.ndarray and result.ndim and result.dtype.kind in "biuf" and result.size <= MAX_ITEMS:
            return note_layout(array(result), [result] if function is np.ndarray.copy else [result, *arguments])
        return own(type(result)(map(adopted, result))) if type(result) in (tuple, list) else result

    return adopted(function(*given[0], **given[1]))
