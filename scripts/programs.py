"""Random simulators, which hold the compiler to plain Python with its own run-time check turned off.

    python scripts/programs.py [COUNT [FIRST_SEED]]

Each has branches, loops and early exits, and in rare branches the odd code: views, aliases, closures, decorators,
subclasses and iterators. Compiled, it must give Python's rewards or be refused. Run it on every supported Python.
"""

import collections
import contextlib
import enum
import linecache
import math
import random
import re
import sys
import warnings
from unittest import mock

import numpy as np

import mcdist
from mcdist.compiler import code
from mcdist.compiler.frontend import list_loops
from mcdist.kernels.scratch import Scratch
from mcdist.policies.function import FunctionPolicy
from mcdist.problems.simulator.function_acting import DrawingActing
from mcdist.problems.simulator.game import Game
from mcdist.problems.simulator.program import Program
from mcdist.problems.simulator.source import SimulatorSource
from mcdist.problems.simulator.witness import Witness

EPISODES, STEPS = 96, 3

PRELUDE = """
import collections, copy, dataclasses, enum, fractions, functools, itertools, math, operator
from typing import NamedTuple
import numpy as np

TABLE, ROWS, NAMES = np.arange(12).reshape(3, 4) % 5, [[3, 1, 2], [0, 4, 4], [2, 2, 5]], ("low", "mid", "high")
STORM, CALM, PRICES = (0.9, 8), (0.1, 1), {"low": 1, "mid": 2.5, "high": 4}
COUNTS, FALLBACK = collections.Counter({0: 2, 1: 3}), collections.defaultdict(lambda: 7, {0: 1})
MASKED, OBJECTS = np.ma.array([1, 2, 3], mask=[0, 1, 0]), np.array([1, 2.5, 3], object)
Level, Mode = enum.IntEnum("Level", "low mid high"), enum.Enum("Mode", "low mid high")
Rights, Word = enum.IntFlag("Rights", "read write"), enum.StrEnum("Word", "low mid high")
LEVELS, MODES, WORDS = list(Level), list(Mode), list(Word)

class Point(NamedTuple):
    x: int
    y: int = 1
    def __add__(self, other): return Point(self.x + other.x, self.y * other.y % 7)
    @property
    def size(self): return abs(self.x) + abs(self.y)

class Job(NamedTuple):
    size: int
    due: int
    def __lt__(self, other): return self.due < other.due

class Alike(Job):
    def __eq__(self, other): return self.due == other.due
    __hash__ = Job.__hash__

class Clamped(Job):
    def __new__(cls, size, due): return super().__new__(cls, 0 if isinstance(size, int) else size, due)

class Backwards(list):
    def __getitem__(self, place): return list.__getitem__(self, -1 - place)
    def __contains__(self, item): return item == 2

class Ring(tuple):
    def __iter__(self): return iter((9, 8, 7))
    def __len__(self): return 2

class Lenient(dict):
    def __missing__(self, key): return 5

class Cents(int):
    def __add__(self, other): return int(self) + 100 * other
    __radd__ = __add__

class Plain(float):
    pass

@dataclasses.dataclass
class Shop:
    price: int
    def sell(self, count, *, less=0): return self.price * count - less
    def __call__(self, count): return self.sell(count, less=1)
    @classmethod
    def tax(cls, count): return count // 2

class Outlet(Shop):
    def sell(self, count, *, less=0): return Shop.sell(self, count) - 2

@dataclasses.dataclass(slots=True)
class Bin:
    count: int = 0
    items: list = dataclasses.field(default_factory=lambda: [0, 1, 2])
    def add(self, more):
        self.count += more
        if more > 1:
            self.items[more % 3] = self.count % 9
    @property
    def twice(self): return 2 * self.count
    @twice.setter
    def twice(self, value): self.count = value // 2

@dataclasses.dataclass(frozen=True)
class Order:
    size: int
    due: int = 2

class Clerk:
    wage = 3
    def __init__(self, level):
        if level > 1:
            self.wage = self.rank = level
        else:
            self.rank = 0

class Capped:
    def __init__(self, function): functools.update_wrapper(self, function)
    def __call__(self, amount): return min(self.__wrapped__(amount), 3)

def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords): return 2 * function(*arguments, **keywords)
    return wrapper

@Capped
def payout(amount): return 10 * amount
@doubled
def bonus(amount, more=1): return amount + more
@functools.singledispatch
def fee(amount): return 0
fee.register(np.int64, lambda amount: 1)
@functools.cache
def square(amount): return amount * amount
@functools.cache
def blank(length): return [0] * length

SHOPS, BACKWARDS, RING, LENIENT = (Shop(2), Outlet(3)), Backwards([1, 2, 3]), Ring((1, 2, 3)), Lenient({0: 1})
SHELF, BIN = {"low": 1, "mid": 2, "high": 0}, Bin(4)
CENTS, HALF, ONE = Cents(2), Plain(0.5), fractions.Fraction(1)

def helper(p, q, items):
    if p > q:
        items[2] = q % 5
        return p
    return q - 1

def tariff(level):
    if level == 0:
        rate = 1
        return lambda amount: rate * amount
    rate = level + 4
    return lambda amount: rate * amount

def upto(count):
    for k in range(count):
        yield k * k

def growing():
    items = [0]
    for _ in range(3):
        yield items
        items[0] += 1

def marking(items):
    for k in range(3):
        items[k] += 1
        yield k

def reset(rng):
    return rng.integers(5), rng.random(), [1, 2, 3], np.zeros(3), dict(SHELF), Bin(), NAMES[rng.choice(2)]

def step(state, action, rng):
    a, x, xs, v, d, o, name = state
    e, p = d if rng.random() < 0.5 else {"low": 3, "mid": 1, "high": 2}, o
    b, c, m, grid = 0, 2, np.arange(9).reshape(3, 3), [[1, 0, 2], [3, 3, 0], [0, 1, 1]]
    ys, w, t, f = xs if rng.random() < 0.5 else [4, 5, 6], v, (1, 2), abs
"""
ENDING = """
    total = a + 3 * b + 7 * c + x + 13 * ys[0] + 17 * w[1] + 19 * t[0] + 23 * t[1] + f(-2) + rng.random()
    total += v @ [2, 3, 5] + (m * TABLE[:, 1:]).sum() + m.sum() + np.array(grid).ravel() @ np.arange(1, 10)
    total += d["low"] + 3 * d["mid"] + 5 * d["high"] + 7 * e["mid"] + o.count + 3 * p.count + o.items[1] + p.items[2]
    kept = {key: d[key] % 9 for key in NAMES}, Bin(o.count % 9, [k % 9 for k in o.items]), name
    later = a % 50, x % 10, [xs[0] % 9, xs[1] % 9, xs[2] % 9], v % 9, *kept
    return later, total + 29 * xs[0] + 31 * xs[1] + xs[2] + len(name), False
"""

# In a form, # stands for an integer, @ for one from 0 to 2, ~ for a float and ? for a test.
LEAVES = "a ; b ; c ; 1 ; 3 ; rng.integers(4) ; rng.choice(3) ; xs[a % 3] ; ys[1] ; int(v[b % 3]) ; m[1, c % 3] ; t[0]"
LEAVES += " ; d[name] ; p.count"
INTEGERS = """
    (# + #) ; (# - #) ; (# * # % 7) ; min(#, #) ; max(#, 0) ; (# or #) ; (# // (1 + abs(#))) ; (# if ? else #) ; (# & 6)
    sum(k + # for k in range(@)) ; helper(#, #, xs) ; int(~) ; (# >> 1) ; (# % 5) ; grid[@][@] ; TABLE[@, -@] ; f(#)
"""
FLOATS = """
    x ; rng.random() ; (# / 4) ; (0.1 * #) ; (x - #) ; w[@] ; rng.normal(#, 1) ; (x % 0.3) ; (x // -0.25) ; min(x, #)
"""
TESTS = "rng.random() < 0.4 ; # < # ; # == # ; (# > 0 and rng.random() < 0.5 or not #) ; 0 < # < # ; ~ >= 1 ; # in xs"
STATEMENTS = """
    a = # % 50 ; b += # % 5 ; a, c = c, # % 9 ; xs[b % 3] = # % 9 ; ys[0] += # % 4 ; v[@] = # % 5 ; v = (v + #) % 6
    v += # % 2 ; m[@, @] = # % 9 ; grid[@][@] += 1 ; w[@] += 1 ; x = ~ ; t = (# % 5, t[0]) ; m[@] += 1 ; w *= 0.5
    d[name] += # % 3 ; e["mid"] = # % 9 ; p.add(# % 4) ; o.count = # % 9 ; name = NAMES[@]
"""
ODD_STATEMENTS = """
    w = m[@] * 1.0 ; w = v[::-1] ; w = v.reshape(3, 1)[:, 0] ; w = np.asarray(v) ; w = np.array(v) ; w = np.flip(v)
    w = v.T ; w = v.copy() ; w = v[[0, 1, 2]] ; w = np.ravel(v) ; w = v.flatten() ; w = np.squeeze(v[None]) ; w = +v
    w = v if ? else w + 1 ; w = np.atleast_1d(v) ; w = np.split(v, 1)[0] ; w = np.broadcast_to(v, 3) ; v, w = w, v
    w = np.asarray(v if ? else w) ; w = (v if ? else w).T ; w = v.astype(float) ; w = max(v, w, key=sum)
    w = np.real(v) ; r = m[:, @]\\nr[@] = 7 ; r = m[@]\\nm[@, @] = 8\\nb = r.sum()
    r = m[@:, 1]\\nm[2, 1] += 1\\nc = r[-1] ; m[:, @] += 1 ; r = m.diagonal()\\nm[@, @] = 5\\nb = r.sum()
    m.T[@][0] = 4 ; m[@, 1:][0] = 6 ; r = m[1:, @]\\nr += 2 ; m[1:, @] = # ; r = np.diag(m)\\nm[1, 1] = #\\nc = r[1]
    m = m.T ; m[m > #] = 0 ; m[[@, 1]] = 2 ; m[...] = m[::-1] ; v[1:] = v[:-1] ; r = np.rot90(m)\\nr[@, 0] = 3
    np.fill_diagonal(m, 1) ; np.add(v, 1, v) ; r = m[m[:, 0] > #]\\nb = r.sum() ; v.fill(2) ; r = TABLE[:, @]\\nb = r[@]
    r, _, _ = m if ? else m.T\\nm[0, 1] += 1\\nb = r[1] ; v[v > ~] += 1 ; m.flat[2] = 1 ; ys = grid[@] ; ys = xs[:]
    ys = list(xs) ; xs, ys = ys, xs ; grid[@] = xs ; grid = [ys] * 3 ; ys = min(grid) ; grid = grid[::-1]
    ys = sorted(grid, key=sum)[0] ; ys = (grid if ? else [xs, ys, xs])[@] ; ys, _, _ = grid if ? else ROWS
    ys = dict(k=xs, n=ys)["k" if ? else "n"] ; ys = ((grid if ? else grid[::-1]) + [xs])[@] ; rng.shuffle(grid)
    rng.shuffle(xs) ; rng.shuffle(m) ; ys = [*(xs if ? else ys)] ; ys = tuple(grid if ? else [xs] * 3)[@]
    ys = blank(3) ; ys = xs + [] ; xs.reverse() ; xs.sort() ; ys += [] ; ys = ROWS[@] ; ys = m[@].tolist()
    ys = max(xs, ys, key=sum) ; for k in grid[@]:\\n    grid[@][2] += k % 3
    for k, n in enumerate(ys):\\n    xs[2] += n % 2\\n    b += n ; for r in m:\\n    r[@] += 1
    for r in (m if ? else m.T):\\n    m[2, 2] += r[2] % 2 ; for k in reversed(xs):\\n    ys[0] += k % 2
    for k, n in zip(xs, grid[@]):\\n    grid[1][2] += n % 3 ; for k in marking(xs):\\n    b += xs[2]
    b = sum(marking(ys)) ; for k in (n for n in xs):\\n    ys[2] = 1\\n    b += k ; for k in upto(@):\\n    c += k
    b = sum(map(f, ys)) % 9
    for _, n in enumerate(ys):\\n    b += n\\n    for k in range(@):\\n        xs, ys = ys, xs\\n    ys[1] += 1
    g = xs.count\\nxs[@] = 1\\nb = g(1) ; g = (v if ? else w).sum\\nv[0] += 1\\nx = g()
    g = zip(xs, ys)\\nxs[1] = #\\nb = list(g)[1][0] ; g = {0: xs}.values()\\nxs[0] = 5\\nb = list(g)[0][0]
    g = functools.partial(helper, 3, 1, ys)\\nb = g() ; f = tariff(@) ; f = lambda k: k + c ; f = lambda k, n=b: k + n
    f = [lambda k: k + n for n in range(3)][@] ; f = [lambda k, n=n: k + n for n in range(3)][@]
    f = functools.partial(bonus, more=#) ; f = SHOPS[@ % 2].sell ; f = SHOPS[@ % 2]
    f = (payout, bonus, square, Shop.tax)[@] ; f = lambda k, r=xs: r[0] + k ; f = fee ; f = lambda k: ys[1]
    b = sum([f(c) + c for c in range(3)]) ; b = sum([sum(c * k for k in xs) for c in range(2)]) + c
    b = [a for a in xs][1] + a ; def f(k):\\n    ys[2] += 1\\n    return k ; f = (lambda n: lambda k: n - k)(#)
    del c\\nc = 1 ; t = STORM if ? else CALM\\nb = int(t is STORM) ; t = Point(#) + Point(1, #)
    t = min(Job(1, 2), Job(0, @)) ; t = Point(#, #) ; t = max(Job(1, 2), Job(3, @))
    t = sorted([Job(#, 1), Job(2, @)])[0] ; b = int(Job(1, @) < Job(0, 1)) ; t = Clamped(#, 1)
    b = int(Alike(#, 1) == Alike(1, @)) ; b = int(Alike(#, 1) in [Alike(9, 1)]) ; t = Point(*t)._replace(y=#)
    b = Point(#).size ; b = int((#, 1) <= (1, #)) ; b = int([#, #] >= xs) ; b = int(xs == ys) ; b = int(xs is ys)
    b = int((#,) > t) ; t = t[::-1] ; b = BACKWARDS[@] ; b = int(@ in BACKWARDS) ; b = sum(RING) + RING[@]
    b = len(RING if ? else t) ; b = LENIENT[@] ; b = COUNTS[@] ; b = FALLBACK[@] + len(FALLBACK) ; b = COUNTS.get(@, 9)
    b = # + CENTS ; b = (CENTS if ? else 2) + 1 ; x = HALF * # ; b = int(@ == ONE) ; x = (MASKED * #).sum()
    x = OBJECTS[@] ; x = (OBJECTS * #)[1] ; b = int(isinstance(LEVELS[@], Level)) ; b = LEVELS[@] + 1
    b = int(LEVELS[@] is Level.mid) ; b = MODES[@].value ; b = int(MODES[@] is Mode.mid) ; b = int(WORDS[@] is Word.mid)
    b = len(WORDS[@].name) ; b = int(~(Rights.read if ? else Rights(3))) ; x = PRICES[NAMES[@]]
    x = PRICES.get("%s" % NAMES[@], 0) ; x = {"1": 2}.get("%s" % @, 0) ; b = {NAMES[@]: 1}.get("low", 0)
    b = int({0: NAMES[@]} == {0: "low"}) ; b = int(bool(range(@))) ; b = int(isinstance({1}, set))
    b = int(hasattr(#, "kind")) ; b = int(isinstance(#, int)) ; b = int(type(~) is float) ; b = int(t in m[:, :2])
    b = np.sum(t == #) ; b = len(range(@)) ; b = int(sum([0.1 * (# > -99)] * 10) >= 1)
    b = int((np.full(10, 0.1) * (# > -99)).sum() >= 1) ; b = np.round(412_345 + #, -5) % 7 ; b = round(25 * #, -1) % 9
    x = round(~, 1) ; x = np.round(~, 1) ; x = np.append(np.array([]), #)[0] / 2 ; x = -1 // (math.inf * (x + 99))
    r = np.append(v[:0], [#])\\nr[0] = 0.5\\nx = r[0] ; x = np.interp(~, [0, 1, 2], [3, 1, 4])
    b = np.searchsorted(xs, #) ; x = m.mean(0)[@] ; b = int(rng.choice([(0, 1), (1, 0)])[0] * 2)
    b = len(rng.choice(NAMES)) ; b = rng.choice(MODES).value ; b = rng.permutation(xs)[0]
    x = v[rng.integers(2, size=3, dtype=bool)].sum() ; b = sum([# > 1, # > 2]) ; b = (# > 1) + (# > 2)
    b = int(np.int8(@) * 50)
    x = np.interp(~, [0, 0, 1], [9, 0, 0]) ; r = np.where(?, 1.0, 2.0)\\ng = r\\nr += 1\\nx = float(g)
    r = m.T + #\\nr.ravel()[1] += 1\\nb = r.sum() ; r = np.array(m.T)\\nr.reshape(-1)[@] = 9\\nb = r.sum()
    r = m.T.copy()\\nr.ravel()[@] = 9\\nb = r.sum() ; b = (m.T * #).ravel("K")[1] ; b = sum(k[0] for k in growing())
    x = [2**53 + 1, 0.5, 3][@] % 2 ; b = np.fmod(2**60 + #, 7) ; x = {0.1: 1}.get(np.float32(@ / 10), 0)
    r = np.append(m[0, :0] + #, 1)\\nr[0] = 2.5\\nx = r[0] ; b = int(# in upto(3)) ; w = np.float64(v)
    e = d ; e = dict(d) ; e = d.copy() ; e = {**d, "mid": #} ; e = d | {"low": #} ; d, e = e, d ; e = SHELF
    d.update(low=#, mid=#) ; e.update(d) ; d[NAMES[@]] = # ; e = copy.deepcopy(e) ; e = {k: n + 1 for k, n in d.items()}
    for k, n in d.items():\\n    e["high"] += n % 2\\n    b += n ; for k in e:\\n    d[k] = # % 9 ; b = sum(e.values())
    g = d.values()\\nd["mid"] = #\\nb = sum(g) + len(g) ; name = max(e, key=e.get) ; b = e.get(name, 0) + ("low" in e)
    g = {}\\nif ?:\\n    g["k"] = #\\nb = g.get("k", 7) + ("k" in g)
    g = {}\\nif ?:\\n    g[0] = 1\\nb = len(g) + bool(g) ; d["more"] = 1\\nb = len(e)
    g = {}\\nif ?:\\n    g[0] = #\\nelse:\\n    g[0] = 1\\ng[1] = 2\\nb = list(g.values())[0]
    g = {}\\nif ?:\\n    g[0] = 5\\ng[1] = 2\\ng[0] = 3\\nb = list(g)[0] ; g = {0: 1, 1: 2, 2: 3}\\ng[@] += #\\nb = g[1]
    g = {0: xs, 1: ys}\\ng[@ % 2][0] = 7 ; g = copy.deepcopy([xs, ys])\\ng[0][1] = 8\\nb = g[1][1] ; p = o ; p = Bin(#)
    p = copy.copy(o) ; p = copy.deepcopy(p) ; p = dataclasses.replace(o, count=#) ; p = Bin(1, xs) ; o, p = p, o
    p = BIN ; p = copy.deepcopy(BIN) ; p = copy.copy(BIN) ; p = o if ? else Bin(2) ; p.twice = # ; b = p.twice
    p = max([o, p, Bin(3)], key=lambda each: each.count) ; b = int(p is o) ; b = int(p == o) ; ys = p.items
    p.items = ys ; setattr(p, "count", #) ; b = getattr(Order(#), ("size", "due")[@ % 2]) ; g = p.add\\ng(@)
    b = dataclasses.replace(Order(1), due=#).due ; g = Clerk(#)\\nb = g.wage + g.rank ; b = int(isinstance(p, Bin))
    g = None if ? else Order(#)\\nb = g.size if g else 0 ; for g in (o, p):\\n    g.add(1) ; name = "high"
    b = Mode(1 + @).value + Level(1 + @)
"""


LONG_PRELUDE = """
import numpy as np

PRICES, LINKS = np.linspace(1, 2, 40), np.arange(40) * 7 % 40

def reset(rng):
    return np.arange(40) % 7 / 4, [1, 2, 0, 3] * 10, np.arange(48).reshape(6, 8) % 5

def step(state, action, rng):
    v, xs, m = state
    b, x, w, k = 0, 0.0, v, rng.integers(40, size=40)
"""
LONG_ENDING = """
    total = b + x + v @ PRICES + w[3] + (m * m[::-1]).sum() + k @ LINKS + sum(n * item for n, item in enumerate(xs))
    return (v % 9, xs, m % 9), total, False
"""
# On arrays that are long enough to be in memory. Each has a form there.
LONG_FORMS = r"""
    v[#] = ~ ; v[-1 - @] += 1 ; xs[#] = # % 9 ; m[@, #] = ~ ; m[@] += 1 ; m[:, @] = m[:, 1] ; v[1:] = v[:-1]
    w = v * ~ + PRICES ; v += k ; w = -abs(w) / 2 ; k = (k + #) // 2 % 40 ; w = v ** 2 > k ; m = m + m[@] ; v = +v
    w = np.where(v > ~, v, k) ; w = np.clip(v, 0, #) ; w = np.round(v / 3, 1) ; w = np.maximum(v, xs) ; w = np.sqrt(k)
    x = v.sum() + k.mean() + v.std() ; b = (v > ~).sum() + np.count_nonzero(k) ; x = v.min() + m.max() + v[:33].prod()
    b = v.argmin() + 50 * np.argmax(m) ; b = int((k > 38).any()) + int(np.all(k)) ; x = np.linalg.norm(v) + np.sum(xs)
    x = m.sum(0)[@] + m.mean(axis=1)[@] + m.argmax(1)[@] ; x = m.dot(v[:8])[@] + np.dot(v[:6], m)[#] + m.T.dot(k[:6])[1]
    w = np.cumsum(v) ; w = np.sort(v) ; w = np.diff(k) ; w = np.roll(v, #) ; m = np.roll(m, 1, 0) ; w = np.append(v, #)
    w = np.concatenate([[#], v[5:], k]) ; b = np.searchsorted(np.sort(k), 9 * ~) ; w = np.bincount(k, minlength=40)
    w = v.copy() ; w = np.array(xs, float) ; w = np.asarray(v) ; k = v.astype(int) % 40 ; w = np.zeros_like(v) + #
    w = m.ravel() ; w = m.T.flatten() ; w = v.reshape(5, 8)[@] ; w = np.flip(m)[1] ; w = np.full(50, ~) ; b = np.size(m)
    w = v[k] ; w = PRICES[k] ; w = v[[#, 1, 2, 3]] ; v[k] = PRICES ; v[v > ~] = 0 ; v[LINKS] = v ; b = len(v) + m.ndim
    xs = xs[1:] + [#] ; xs = sorted(xs, reverse=True) ; xs.sort() ; xs.reverse() ; xs = k.tolist() ; xs = list(xs)
    b = xs.index(min(xs)) + xs.count(#) + (# in xs) ; x = max(v, key=abs) + any(xs) + all(k) + sum(v) ; xs = xs.copy()
    for n, item in enumerate(v):\n    k[n] = item > ~ ; for p, q in zip(reversed(xs), PRICES):\n    x += p * q
    r = v + 0\nfor _ in range(@):\n    r = r / 2 + #\nw = r
    w = v[::-1] ; for r in m:\n    r[@] += 1 ; w = v if ? else PRICES ; v, w = v + 1, v
    w = rng.normal(v, 1) ; w = rng.random(50) ; rng.shuffle(v) ; k = rng.permutation(40) ; x = rng.choice(v)
    b = rng.choice(40, p=(k + 1) / (k + 1).sum()) ; k = rng.choice(LINKS, 40) ; m = rng.poisson(2, (6, 8))
    r = [0] * 40\nfor n in range(#):\n    r[n] += 0.5\nx = r[@] ; w = v[(n := 2 * @) : n + 35] ; v[(n := @) : n + 2] = #
"""

GROWING_PRELUDE = """
import copy, heapq
from collections import Counter, deque
import numpy as np

def reset(rng):
    return {"q": [3, 1], "d": deque(), "h": [(0.5, "b", None)], "t": (), "mode": "up"}

def digest(items):
    total = 0.0
    for k, item in enumerate(items):
        total += (k + 1) * item
    return total

def step(state, action, rng):
    q, d, h, t, mode, b = state["q"], state["d"], state["h"], state["t"], state["mode"], 0.0
    q.append(rng.choice(4))
"""
GROWING_ENDING = """
    total = b + digest(q) + 3 * digest(d) + 5 * digest(t) + len(mode) + rng.random()
    for k, (time, kind, who) in enumerate(h):
        total += (k + 1) * (time + len(kind) + (7 if who is None else who))
    return {"q": q, "d": d, "h": h, "t": t, "mode": mode}, total, False
"""
GROWING_STATEMENTS = """
    q.append(#) ; if q:\\n    b += q.pop(0) ; if len(q) > 2:\\n    b += q.pop(@ - 1) ; q.insert(# - 2, #)
    q.extend([#, 1]) ; if 2 in q:\\n    q.remove(2) ; b += q.count(#) + (1 in q and q.index(1)) ; q.reverse()
    q.sort(key=lambda k: k % 2) ; q = sorted(q, reverse=True) ; q = [k + 1 for k in q if k != #] ; q = q[1:] + [#]
    q = q[: @ - 1] ; q = q[::-1] ; q += [#] ; q = [#] + q ; if q:\\n    q[-1] += # ; if q:\\n    del q[0]
    b += sum(q) + max(q, default=9) + any(q) ; r = q.copy()\\nr.append(9)\\nb += sum(r) ; r = q\\nr.append(#)
    q = copy.deepcopy(state)["q"] ; q = [*q, #] ; q.clear() ; while sum(q) < 6:\\n    q.append(1 + #)
    b += sum(k * n for k, n in zip(q, reversed(d))) ; d.append(~) ; q = list(q) ; d.appendleft(#)
    b += d.popleft() if d else 0 ; b += d.pop() + len(d) if d else 1 ; d.extend(q) ; d = deque(q)
    b += d[0] - d[-1] if d else 0 ; heapq.heappush(h, (~, "abc", #)) ; heapq.heappush(h, (~, mode, None))
    if h:\\n    b += heapq.heappop(h)[0] ; h = [e for e in h if e[0] > ~] ; h.sort(key=lambda e: -e[0]) ; t = t + (#,)
    b += min(h, key=lambda e: e[0])[0] if h else 0 ; heapq.heapify(q) ; heapq.heappush(q, #) ; t = tuple(q) ; t = t[1:]
    b += np.mean(q) + np.argmax(q) if q else 0 ; b += rng.exponential(2, size=#).sum()
    b += (rng.random(#) < 0.5).sum() ; r = rng.integers(1, 7, #)\\nb += np.sum(r[r > 2] * 2) + r.size
    b += np.maximum(rng.normal(0, 1, 1 + #), 0).max() ; b += digest(sorted(rng.poisson(3, @)))
    r = [~ for _ in range(#)]\\nb += digest(r) ; b += isinstance(q, list)
    r = []\\nwhile ?:\\n    r.append((#, ~))\\nb += sum(k * x for k, x in r) ; b += next((k for k in q if k > 1), 9)
    while ?:\\n    mode = "down" if mode == "up" else "up" ; b += sum(filter(None, q)) + np.sum(np.array(q) > 1)
    r = None\\nwhile ?:\\n    r = ~ if r is None else r + 1\\nb += r or 5 ; mode = f"{mode[:2]}{1:>2}"
    q = sorted(q + q)[:4]
    b += np.max(q, initial=1) + rng.random(#).min(initial=0.5) ; b += np.bincount([k % 3 for k in q], minlength=3)[1]
    b += sum(k * n for k, n in Counter(q).most_common(2)) + max(Counter([#, #, #]).values())
    r = rng.normal(size=3)\\nb += r[r > 0].max(initial=0)
"""

BUILDING_PRELUDE = """
import math
import numpy as np

RATES, NAMES, MIXED = [0.5 + k for k in range(9)], tuple("abcdefghi"), [1, 2.5] * 4

def reset(rng):
    return [3, 1, 4, 1, 5, 0, 2, 6, 5]

def digest(items):
    return sum((k + 1) * item for k, item in enumerate(items)) + len(items)

def step(xs, action, rng):
    b, r, v = 0.0, [1], rng.random(9)
"""
BUILDING_ENDING = """
    return [(k + rng.choice(3)) % 7 for k in xs], b + digest(r), False
"""
# Lists that are built item by item: by comprehensions that may become loops, and under an `if`.
BUILDING_FORMS = r"""
    r = [k + ~ for k in xs] ; r = [rng.choice(3) * k for k in range(9)] ; r = [~ > p for p in v] ; xs = [# for _ in xs]
    r = [k * ~ if ? else p for k, p in zip(xs, v)] ; r = [rng.gamma(2.0) + n for n, _ in enumerate(reversed(xs))]
    r = [digest([~ + k for k in range(5)]) for _ in range(5)] ; r = [np.int8(#) * 2 for _ in range(6)]
    r = [rng.normal(rate) for rate in RATES] ; r = [k * # for k in MIXED] ; r = [~ if k < 3 else 0 for k in range(9)]
    r = [~ + sum(xs[k : k + 3]) for k in range(9)] ; r = [~ + len(name * 2) for name in NAMES]
    r = [2**60 + # for _ in range(9)]\nr = [k % 5 for k in r]
    deck = list(xs)\nr = [deck.pop() + ~ for _ in range(6)]\nb += digest(deck)
    r = [rng.stream(("pump", k)).normal() for k in range(4)] ; r = [~ for _ in xs]\nr.append(2.0)\nr[@] = 7.0
    r = []\nfor k in xs:\n    x = ~ + k\n    b += x\n    r.append(x if ? else 2 * x)
    r = [7]\ng = []\nfor k in range(6):\n    r.append(#)\n    g.append(~ > 0)\nb += digest(g)
    r = []\nfor k in range(3):\n    for n in xs[:5]:\n        r.append(n * ~ + k)
    r = []\nfor k in range(6):\n    r.append(~)\n    if k == 4:\n        b += len(r)
    r = []\nfor k in range(6):\n    if k != 3:\n        r.append(~)\nb += np.zeros(k).size
    r = []\nfor k in range(6):\n    r.append(~)\n    if k > 2 and ?:\n        break
    r = []\nf = lambda: len(r)\nfor k in range(6):\n    r.append(~ + f())
    r = []\nfor k in range(6):\n    r.append(~)\n    if k == 2:\n        r = []
    r = []\nfor k in range(6):\n    r = [~] ; r = [0.5]\nfor k in range(6):\n    r = [r[-1], ~]
    f = lambda: r\nr = []\ng = f()\nif ?:\n    r.append(3)\nb += len(g)
    r = []\nfor k in range(5):\n    if ? and not any([n == k - 1 for n in range(5) if n in r]):\n        r.append(k)
    r = [k for k in xs if k > #] ; r = [k for k in range(9) if xs[k] > 2] ; r = [p for p in v if ? if p > 0.2]
    r = [k * n for k in range(3) for n in xs[:3] if n > k] ; r = [k for k in MIXED if ?] ; r = v[v > 0.5].tolist()
    r = [len(name) + NAMES.index(name) for name in [name for name in NAMES if ?]] ; r = tuple(k for k in xs if ?)
    r = [k * p for k, p in [pair for pair in zip(xs, v) if pair[0] > 1]] ; r = sorted([k for k in xs if k != 1])
    r = []\nfor k in range(9):\n    if xs[k] > 1:\n        r.append(k)\nb += r[rng.choice(len(r))] if r else 0
    r = []\nfor k in range(6):\n    if ?:\n        r.append(#)\n    elif ?:\n        r.append(9)\n        r.append(k)
    r = []\nfor k in range(7):\n    if ?:\n        r.append(k)\n    if k == 4:\n        g = r\nb += digest(g)
    r = []\nfor k in range(7):\n    if ?:\n        r.append(k)\n    if rng.random() < 0.1:\n        break
    r = [k for k in xs if ?]\nif r:\n    r[0] = 8 ; g = [[k] for k in xs if ?]\nb += g[0][0] if g else 0
"""


def forms(text):
    return [form.strip().replace("\\n", "\n") for line in text.strip().split("\n") for form in line.split(" ; ")]


def program(seed):
    """The text of a module with `reset` and `step`."""
    choose = random.Random(seed)

    def filled(form, depth):
        def part(match):
            if match[0] == "@":
                return f"({number(depth)} % 3)"
            if match[0] == "#":
                return number(depth)
            return f"({filled(choose.choice(forms(FLOATS if match[0] == '~' else TESTS)), depth - 1)})"

        return re.sub(r"[#@?]|~(?!\()", part, form)

    def number(depth):
        if depth <= 0 or choose.random() < 0.4:
            return choose.choice(forms(LEAVES))
        return filled(choose.choice(forms(INTEGERS)), depth - 1)

    def statement(depth, in_loop):
        if depth and choose.random() < 0.4:
            loops = ["while ? and rng.random() < 0.6:", "for c in range(@):", "for k in range(2):", "for c in xs:"]
            head = choose.choice([*["if ?:"] * 4, *loops, "while True:\n    if rng.random() < 0.6:\n        break"])
            lines = [*filled(head, 1).split("\n"), *block(depth - 1, in_loop or not head.startswith("if"))]
            return [*lines, "else:", *block(depth - 1, in_loop)] if choose.random() < 0.3 else lines
        if choose.random() < 0.15:
            leave = choose.choice(["return state, # + ys[0], True", *["break", "continue"] * 2 * in_loop])
            return filled(f"if ?:\n    {leave}", 1).split("\n")
        if choose.random() < oddness:
            odd = filled(choose.choice(forms(ODD_STATEMENTS)), 1).split("\n")
            return ["if rng.random() < 0.1:", *[f"    {line}" for line in odd]] if choose.random() < 0.7 else odd
        return [filled(choose.choice(forms(STATEMENTS)), 2)]

    def block(depth, in_loop):
        return [f"    {line}" for _ in range(choose.randint(1, 3)) for line in statement(depth, in_loop)]

    depth, oddness = choose.choice([(0, 0.8), (1, 0.5), (2, 0.3), (3, 0.1)])
    return PRELUDE + "\n".join([*block(depth, False), *block(min(depth, 1), False)]) + ENDING


def long_program(statements, choose=None):
    """The text of a module whose `step` has these forms, each in a branch. After each, it writes to the arrays."""
    parts = {"@": "rng.choice(3)", "#": "rng.choice(4)", "?": "rng.random() < 0.5", "~": "rng.normal()"}
    lines = []
    for form in statements:
        head = choose.choice(["if ?:", "for _ in range(@):", "if True:"]) if choose else "if ?:"
        lines += [head, *[f"    {line}" for line in form.split("\n")], "x += w[3] + b", "v[#] += 1"]
    body = re.sub("[#@?~]", lambda match: parts[match[0]], "\n".join(f"    {line}" for line in lines))
    return LONG_PRELUDE + body + LONG_ENDING


def growing_program(statements, seed):
    """The text of a module whose `step` has these forms on lists of varying length. Seed 0 puts each in an `if`."""
    return GROWING_PRELUDE + _in_branches(statements, seed) + GROWING_ENDING


def building_program(statements, seed):
    """The same for lists that are built item by item."""
    return BUILDING_PRELUDE + _in_branches(statements, seed) + BUILDING_ENDING


def _in_branches(statements, seed):
    choose = random.Random(seed)
    parts = {"@": "rng.choice(3)", "#": "rng.choice(4)", "?": "rng.random() < 0.5", "~": "rng.normal()"}
    lines = []
    for form in statements:
        head = choose.choice(["if ?:", "for _ in range(@):", "if True:"]) if seed else "if ?:"
        lines += [head, *[f"    {line}" for line in form.split("\n")]]
    return re.sub("[#@?~]", lambda match: parts[match[0]], "\n".join(f"    {line}" for line in lines))


@contextlib.contextmanager
def in_memory(long=code.LONG):
    """Lists and arrays of so many numbers are in memory, and none is taken apart instead where that is refused."""
    with mock.patch.object(Program, "_compile_either_way", lambda program, game: program._compile(game, long)):
        yield


def eagerly_rolled():
    """Each comprehension, and each loop that appends, is then tried as a compiled loop, however cheap it is."""
    return mock.patch.multiple(list_loops, LEAST_SAVING=1, COST_OF_AN_ITEM=0, MOST_COST_OF_A_ROUND=math.inf)


def rewards(reset, step, compiled, episodes=EPISODES, steps=STEPS):
    """Those of each step, one episode's after another's."""
    simulator = mcdist.Simulator(reset=reset, step=step, compile=compiled)
    game = Game(simulator, DrawingActing(simulator, [FunctionPolicy(lambda state: 0, {})]), None, steps, 1)
    block = SimulatorSource(game, [True], 0).sample(0, episodes, Scratch(), episodes * steps)
    return block.outcomes.reward[np.argsort(block.episode, kind="stable")]


@contextlib.contextmanager
def unwitnessed():
    """Compiled steps are then never compared with Python's."""
    with mock.patch.object(Witness, "check_first_steps"), mock.patch.object(Witness, "_hear"):
        yield


class Verdict(enum.Enum):
    SAME = "the same"
    REFUSED = "refused"
    RAISES = "raises in Python too"
    DIFFERS = "DIFFERS"
    CRASHES = "CRASHES THE COMPILER"


def judge(text, **size):
    """The verdict on a program, and the message that it got."""
    linecache.cache["<program>"] = len(text), None, text.splitlines(keepends=True), "<program>"
    results = []
    for compiled in (True, False):
        names = {"__name__": "__main__"}
        exec(compile(text, "<program>", "exec"), names)
        try:
            with unwitnessed(), warnings.catch_warnings(action="ignore"):
                results.append(rewards(names["reset"], names["step"], compiled, **size))
        except mcdist.McdistError as error:
            results.append(error)
    ours, pythons = results
    if isinstance(ours, Exception):
        if ours.__cause__:
            return Verdict.CRASHES, str(ours)
        return Verdict.RAISES if isinstance(pythons, Exception) else Verdict.REFUSED, str(ours)
    if isinstance(pythons, Exception):
        return Verdict.DIFFERS, str(pythons)
    is_same = ours.shape == pythons.shape and np.allclose(ours, pythons, 1e-12, 1e-9)
    return Verdict.SAME if is_same else Verdict.DIFFERS, ""


def tried(seed):
    """A program, the verdict and its message.

    One in four has long arrays, and another keeps short ones in memory and makes loops of comprehensions. One in eight
    has lists whose lengths vary, and another has lists that are built item by item.
    """
    if seed % 8 == 1:
        text = growing_program(random.Random(seed).sample(forms(GROWING_STATEMENTS), 5), seed)
        return text, *judge(text, episodes=32, steps=5)
    if seed % 8 == 5:
        text = building_program(random.Random(seed).sample(forms(BUILDING_FORMS), 2), seed)
        with eagerly_rolled():
            return text, *judge(text, episodes=32)
    if seed % 4 == 3:
        choose = random.Random(seed)
        text = long_program(choose.sample(forms(LONG_FORMS), 4), choose)
        return text, *judge(text, episodes=32)
    if seed % 4 == 2:
        with in_memory(3), eagerly_rolled():
            return program(seed), *judge(program(seed))
    return program(seed), *judge(program(seed))


def main(count=3000, first=0):
    counts = collections.Counter()
    for seed in range(first, first + count):
        text, verdict, message = tried(seed)
        counts[verdict] += 1
        if verdict in (Verdict.DIFFERS, Verdict.CRASHES):
            print(f"Seed {seed} {verdict.value}: {message}\n{text[text.index('def step(') :]}\n", flush=True)
    print(f"Python {sys.version.split()[0]}:", ", ".join(f"{counts[each]:,} {each.value.lower()}" for each in Verdict))
    return counts[Verdict.DIFFERS] + counts[Verdict.CRASHES] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
