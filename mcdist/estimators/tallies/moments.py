"""The record behind every estimate of the form sum(X) / sum(D).

A record holds the sums of z^i D^j of degree 1, 2 and 4, where z = X - centre D and the centre stays
near the record's own ratio, so that large returns cost no precision. X and D are scaled by
2^-X_EXPONENT and 2^-D_EXPONENT, so that long episodes cannot overflow.
"""

from typing import Any

import numpy as np
from numpy import uint64

from mcdist.estimators.terms.samples import MaybeArray, at, load_or_ones, power
from mcdist.kernels.jit import inline, kernel, signed
from mcdist.kernels.lanes import FLOAT_LANES as LANES
from mcdist.kernels.lanes import (
    join,
    larger,
    largest,
    load,
    load_four,
    load_register,
    prefetch,
    register_lanes,
    spread,
    spread_register,
    store,
    total,
    transposed,
)
from mcdist.kernels.scratch import aligned

# The first cache line holds all that changes while every D is 1 and every exponent 0. A narrow record has only that.
CENTRE, X_EXPONENT, D, Z, Z2, Z3D, Z4, CUT = range(8)
COUNT, D_EXPONENT, LARGEST, D2, ZD, D4, ZD3, Z2D2 = range(8, 16)
WITH_WEIGHT = CUT  # a cell counts its cut episodes there, and a start value those whose D is above 0
NARROW, WIDTH = 8, 16
SUMS = (D, Z, D2, ZD, Z2, D4, ZD3, Z2D2, Z3D, Z4)
CHUNK = 2048  # samples summed about one centre: they stay in the L1 cache for the second look
RECENTRE = 256.0  # a weight this many times the largest so far moves the centre
AHEAD = 24  # records to fetch early, where a table may not fit in the cache

PowerSums = tuple[Any, ...]  # in the order of SUMS: floats, or vectors of them


def new_records(rows: int, width: int = WIDTH) -> np.ndarray:
    return aligned(rows * width).reshape(rows, width)


def grown(records: np.ndarray, size: int) -> np.ndarray:
    """At least so many records, with room to spare."""
    if size <= len(records):
        return records
    larger = new_records(max(size, len(records) * 3 // 2), records.shape[1])
    larger[: len(records)] = records
    return larger


def resized(records: np.ndarray, size: int) -> np.ndarray:
    return grown(records, size)[:size]


def widened(records: np.ndarray, width: int = WIDTH) -> np.ndarray:
    """The same moments, in records of at least this width."""
    if records.shape[1] >= width:
        return records
    wide = new_records(len(records))
    merge_rows(wide, np.arange(len(records)), records)
    return wide


@inline
def _terms(z: Any, d: Any) -> PowerSums:
    """One sample's share of SUMS."""
    d2, zd, z2 = d * d, z * d, z * z
    return d, z, d2, zd, z2, d2 * d2, zd * d2, z2 * d2, z2 * zd, z2 * z2


@inline
def _plus(a: PowerSums, b: PowerSums) -> PowerSums:
    return (
        a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4],
        a[5] + b[5], a[6] + b[6], a[7] + b[7], a[8] + b[8], a[9] + b[9],
    )  # fmt: skip


@inline
def _get(r: np.ndarray) -> PowerSums:
    if len(r) == NARROW:
        return r[D], r[Z], r[D], r[Z], r[Z2], r[D], r[Z], r[Z2], r[Z3D], r[Z4]
    return r[D], r[Z], r[D2], r[ZD], r[Z2], r[D4], r[ZD3], r[Z2D2], r[Z3D], r[Z4]


@inline
def weighing(record: np.ndarray) -> tuple[float, float, float]:
    """COUNT, D_EXPONENT and LARGEST, of a record of either width."""
    if len(record) == NARROW:
        return record[D], 0.0, min(record[D], 1.0)
    return record[COUNT], record[D_EXPONENT], record[LARGEST]


@inline
def _shifted(sums: PowerSums, s: float) -> PowerSums:
    """The sums of z + s D, by the binomial theorem."""
    d, z, d2, zd, z2, d4, zd3, z2d2, z3d, z4 = sums
    return (
        d, z + s * d, d2, zd + s * d2, z2 + s * (2 * zd + s * d2),
        d4, zd3 + s * d4, z2d2 + s * (2 * zd3 + s * d4),
        z3d + s * (3 * z2d2 + s * (3 * zd3 + s * d4)),
        z4 + s * (4 * z3d + s * (6 * z2d2 + s * (4 * zd3 + s * d4))),
    )  # fmt: skip


@inline
def _rescaled(
    sums: PowerSums, centre: float, top: float, x_shift: float, d_shift: float
) -> tuple[PowerSums, float, float]:
    """The sums, their centre and their largest D, with X and D multiplied by these powers of two."""
    factors = _terms(power(x_shift), power(d_shift))
    return (
        sums[0] * factors[0], sums[1] * factors[1], sums[2] * factors[2], sums[3] * factors[3],
        sums[4] * factors[4], sums[5] * factors[5], sums[6] * factors[6], sums[7] * factors[7],
        sums[8] * factors[8], sums[9] * factors[9],
    ), centre * power(x_shift - d_shift), top * factors[0]  # fmt: skip


@inline
def _centre(x: float, d: float) -> float:
    return x / d if d > 0 else 0.0


@kernel
def _absorb(
    r: np.ndarray, count: float, sums: PowerSums, centre: float, top: float, x_scale: float, d_scale: float
) -> None:
    """Add the sums of `count` samples, which were taken about another centre and with other exponents."""
    own_count, own_d_scale, own_top = weighing(r)
    if len(r) == WIDTH:
        r[COUNT] = own_count + count
    if sums[0] == 0 and sums[4] == 0:  # a ratio of two metrics may have an X where it has no D
        return
    if r[D] > 0 or r[Z2] > 0:
        new_x, new_d = max(r[X_EXPONENT], x_scale), max(own_d_scale, d_scale)
        own, own_centre, own_top = _rescaled(_get(r), r[CENTRE], own_top, r[X_EXPONENT] - new_x, own_d_scale - new_d)
        sums, centre, top = _rescaled(sums, centre, top, x_scale - new_x, d_scale - new_d)
        near = own_centre if own[0] >= sums[0] else centre
        off = own[1] + (own_centre - near) * own[0] + sums[1] + (centre - near) * sums[0]
        middle = near + _centre(off, own[0] + sums[0])
        sums = _plus(_shifted(own, own_centre - middle), _shifted(sums, centre - middle))
        centre, top, x_scale, d_scale = middle, max(own_top, top), new_x, new_d
    d, z, d2, zd, z2, d4, zd3, z2d2, z3d, z4 = sums
    r[CENTRE], r[X_EXPONENT], r[D], r[Z], r[Z2], r[Z3D], r[Z4] = centre, x_scale, d, z, z2, z3d, z4
    if len(r) == WIDTH:
        r[D_EXPONENT], r[LARGEST], r[D2], r[ZD], r[D4], r[ZD3], r[Z2D2] = d_scale, top, d2, zd, d4, zd3, z2d2


@inline
def merge(record: np.ndarray, other: np.ndarray) -> None:
    count, d_exponent, top = weighing(other)
    _absorb(record, count, _get(other), other[CENTRE], top, other[X_EXPONENT], d_exponent)
    record[CUT] += other[CUT]


@inline
def fetch_early(records: np.ndarray, row: int) -> None:
    for field in range(0, records.shape[1], LANES):
        prefetch(records[row], field)


@kernel
def merge_rows(records: np.ndarray, keys: np.ndarray, others: np.ndarray) -> None:
    for i in range(len(keys)):
        fetch_early(records, keys[min(i + AHEAD, len(keys) - 1)])
        merge(records[keys[i]], others[i])


@kernel
def accumulate(running: np.ndarray, records: np.ndarray, restarts: np.ndarray) -> None:
    """Turn each record into the merge of all since the last restart, `running` included."""
    for i in range(len(records)):
        if restarts[i]:
            for field in range(WIDTH):
                running[field] = 0.0
        merge(running, records[i])
        for field in range(WIDTH):
            records[i, field] = running[field]


@inline
def add_four_plain(records: np.ndarray, rows: tuple[int, ...], xs: np.ndarray, i: int) -> None:
    """The four samples from i, each to the narrow record in its row, which has its centre. Rows may repeat."""
    a, b, c, d = rows
    z = load_four(xs, i) - join((records[a, CENTRE], records[b, CENTRE], records[c, CENTRE], records[d, CENTRE]))
    z2 = z * z
    powers = transposed(z, z2, z2 * z, z2 * z2)  # the fields from Z on
    for k in range(4):
        record = records[rows[k]]
        record[D] += 1.0
        store(record, Z, load_four(record, Z) + powers[k])


@inline
def add_copies(
    record: np.ndarray, copies: float, i: int, xs: np.ndarray, ds: MaybeArray, exponents: MaybeArray, shared: bool
) -> None:
    """Sample i, so many times over, about its own centre."""
    x, weight, exponent = xs[i], at(ds, i, 1.0), at(exponents, i, 0.0)
    d, z, d2, zd, z2, d4, zd3, z2d2, z3d, z4 = _terms(0.0 if weight > 0 else x, weight)
    sums = copies * d, copies * z, copies * d2, zd, copies * z2, copies * d4, zd3, z2d2, z3d, copies * z4
    x_scale = exponent if shared or x != 0 else 0.0
    _absorb(record, copies, sums, _centre(x, weight), weight, x_scale, exponent * shared)


@inline
def add_sample(record: np.ndarray, i: int, xs: np.ndarray, ds: MaybeArray, exponents: MaybeArray, shared: bool) -> None:
    """Sample i. None is D = 1, or exponent 0, and `shared` says that the exponent applies to D too."""
    x, d, exponent = xs[i], at(ds, i, 1.0), at(exponents, i, 0.0)
    if len(record) == NARROW:
        if record[D] == 0:
            record[CENTRE] = x
        _, z, _, _, z2, _, _, _, z3, z4 = _terms(x - record[CENTRE], 1.0)
        return store(record, 0, load(record, 0) + join((0.0, 0.0, 1.0, z, z2, z3, z4, 0.0)))
    d_exponent = exponent if shared else 0.0
    # Weights of 0 take the usual path too: a test for them would be hard to predict.
    if exponent != record[X_EXPONENT] or d_exponent != record[D_EXPONENT] or d > RECENTRE * record[LARGEST]:
        return add_copies(record, 1.0, i, xs, ds, exponents, shared)
    _, z, d2, zd, z2, d4, zd3, z2d2, z3d, z4 = _terms(x - record[CENTRE] * d, d)
    # Two vectors, in the order of the fields: twice as fast as eleven numbers.
    store(record, 0, load(record, 0) + join((0.0, 0.0, d, z, z2, z3d, z4, 0.0)))
    store(record, LANES, load(record, LANES) + join((1.0, 0.0, 0.0, d2, zd, d4, zd3, z2d2)))
    if d > record[LARGEST]:
        record[LARGEST] = d
    return None


@inline
def _sums_about(centre: float, x: np.ndarray, d: MaybeArray, d_sum: float, begin: int, end: int) -> PowerSums:
    """SUMS over whole vectors of samples, a register's lanes at a time, which changes no bit.

    The compiler leaves out the sums that are not returned.
    """
    sums, zero, centres = _terms(0.0, 0.0), spread_register(0.0), spread_register(centre)
    for lane in range(0, LANES, register_lanes()):
        s = _terms(zero, zero)
        for i in range(begin + lane, end, LANES):
            weights = spread_register(1.0) if d is None else load_register(d, i)
            s = _plus(s, _terms(load_register(x, i) - centres * weights, weights))
        totals = (
            total(s[0]), total(s[1]), total(s[2]), total(s[3]), total(s[4]),
            total(s[5]), total(s[6]), total(s[7]), total(s[8]), total(s[9]),
        )  # fmt: skip
        sums = _plus(sums, totals)
    _, z, d2, zd, z2, d4, zd3, z2d2, z3d, z4 = sums
    if d is None:
        return d_sum, z, d_sum, z, z2, d_sum, z, z2, z3d, z4
    return d_sum, z, d2, zd, z2, d4, zd3, z2d2, z3d, z4


@inline
def _add_chunk(record: np.ndarray, x: np.ndarray, d: MaybeArray, begin: int, end: int) -> None:
    """Unscaled samples: one look for the centre, and one for the sums."""
    tail = end - (end - begin) % LANES
    zero = spread(0.0)
    xs, ds, tops = zero, zero, zero
    for i in range(begin, tail, LANES):
        weights = load_or_ones(d, i)
        xs, ds, tops = xs + load(x, i), ds + weights, larger(tops, weights)
    x_sum, d_sum, top = total(xs), total(ds), largest(tops)
    for i in range(tail, end):
        x_sum, d_sum, top = x_sum + x[i], d_sum + at(d, i, 1.0), max(top, at(d, i, 1.0))
    centre = _centre(x_sum, d_sum)
    sums = _sums_about(centre, x, d, total(ds), begin, tail)
    for i in range(tail, end):
        sums = _plus(sums, _terms(x[i] - centre * at(d, i, 1.0), at(d, i, 1.0)))
    _absorb(record, float(end - begin), sums, centre, top, 0.0, 0.0)


@inline
def add_stretch(
    record: np.ndarray, begin: int, end: int, x: np.ndarray, d: MaybeArray, exponent: MaybeArray, shared: bool
) -> None:
    if exponent is None:
        for chunk in range(begin, end, CHUNK):
            _add_chunk(record, x, d, chunk, min(chunk + CHUNK, end))
    else:
        for i in range(begin, end):
            add_sample(record, i, x, d, exponent, shared)


@inline
def _positives(d: MaybeArray, begin: int, end: int) -> int:
    if d is None:
        return end - begin
    count = 0
    for i in range(uint64(begin), uint64(end)):
        count += d[i] > 0
    return count


@kernel
def add_by_stretch(
    records: np.ndarray, ends: np.ndarray, first: int, x: np.ndarray, d: MaybeArray, exponent: MaybeArray, shared: bool
) -> None:
    """Add sample i to the first records[k] with first + i < ends[k]."""
    k, above = 0, len(ends)
    while k < above:  # a binary search for the first sample's record
        middle = (k + above) // 2
        k, above = (middle + 1, above) if ends[middle] <= first else (k, middle)
    end = signed(0)  # a literal 0 would compile each part twice
    while end < len(x):
        begin, end = end, min(ends[k] - first, len(x))
        records[k, WITH_WEIGHT] += _positives(d, begin, end)
        add_stretch(records[k], begin, end, x, d, exponent, shared)
        k += 1


@kernel
def add_counted(
    records: np.ndarray,
    keys: np.ndarray,
    count: np.ndarray,
    x: np.ndarray,
    d: MaybeArray,
    exponent: MaybeArray,
    shared: bool,
) -> None:
    """Add sample i to records[keys[i]], count[i] times over."""
    for i in range(len(x)):
        add_copies(records[keys[i]], count[i], i, x, d, exponent, shared)
        records[keys[i], WITH_WEIGHT] += count[i] * (at(d, i, 1.0) > 0)


@inline
def centred(record: np.ndarray) -> tuple[float, PowerSums]:
    """The value, and SUMS about it, on the record's scale."""
    off = record[Z] / record[D]
    return record[CENTRE] + off, _shifted(_get(record), -off)


@inline
def fade(record: np.ndarray, factor: float) -> None:
    """Count every sample so far as `factor` of a sample."""
    for field in SUMS:
        record[field] *= factor
