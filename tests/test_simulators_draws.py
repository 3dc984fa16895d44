"""Each of rng's draws, against SciPy's distribution."""

import math

import numpy as np
import pytest
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from test_simulators_language import returns

from mcdist.envs.simulator import counts, distributions
from mcdist.envs.simulator.draws import Random

DRAWS = 200_000
CASES = [
    ("random", (), stats.uniform()),
    ("uniform", (-3, 5), stats.uniform(-3, 8)),
    ("integers", (1, 7), stats.randint(1, 7)),
    ("integers", (-5, 2**20 - 5), stats.randint(-5, 2**20 - 5)),
    ("integers", (3 * 2**50,), stats.uniform(0, 3 * 2**50)),
    ("normal", (), stats.norm()),
    ("normal", (1e6, 1e-3), stats.norm(1e6, 1e-3)),
    ("lognormal", (1, 0.01), stats.lognorm(0.01, scale=math.e)),
    ("lognormal", (0, 5), stats.lognorm(5)),
    *[("exponential", (scale,), stats.expon(scale=scale)) for scale in (1e-9, 1e9)],
    *[("gamma", (shape, 2), stats.gamma(shape, scale=2)) for shape in (0.02, 0.9, 1, 3.5, 1e6)],
    *[("beta", pair, stats.beta(*pair)) for pair in ((0.02, 0.6), (0.5, 0.5), (2, 5), (0.3, 40), (1e5, 2e5))],
    *[("poisson", (mean,), stats.poisson(mean)) for mean in (1e-3, 0.5, 4, 29.9, 30, 250, 1e9)],
    *[
        ("binomial", pair, stats.binom(*pair))
        for pair in ((1, 0.3), (10, 0.9), (59, 0.5), (60, 0.5), (1000, 0.93), (10**9, 1e-8), (10**9, 0.4))
    ],
    *[("geometric", (p,), stats.geom(p)) for p in (1e-7, 0.3, 0.99)],
    *[("weibull", (shape,), stats.weibull_min(shape)) for shape in (0.1, 3.5)],
    *[("pareto", (shape,), stats.lomax(shape)) for shape in (0.5, 1e4)],
    *[("triangular", (-1, mode, 3), stats.triang((mode + 1) / 4, -1, 4)) for mode in (-1, 0.5, 3)],
    *[("negative_binomial", pair, stats.nbinom(*pair)) for pair in ((0.3, 0.01), (40, 0.7))],
    *[("standard_t", (degrees,), stats.t(degrees)) for degrees in (0.5, 5)],
    *[("chisquare", (degrees,), stats.chi2(degrees)) for degrees in (1, 30)],
    *[("hypergeometric", (30, 70, taken), stats.hypergeom(100, 30, taken)) for taken in (10, 85)],
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("rayleigh", (2,), stats.rayleigh(scale=2)),
    ("standard_cauchy", (), stats.cauchy()),
    ("standard_exponential", (), stats.expon()),
    ("standard_gamma", (2.5,), stats.gamma(2.5)),
]


def fit(drawn, law):
    """The p-value of a chi-squared test on cells that reach far into both tails."""
    tail = np.array([1e-4, 1e-3, 0.01])
    edges = np.unique(law.ppf([*tail, *np.arange(1, 40) / 40, *(1 - tail)]))
    edges = edges[law.sf(edges) * len(drawn) > 5]
    expected = len(drawn) * np.diff([0, *law.cdf(edges), 1])
    return stats.chisquare(np.bincount(np.searchsorted(edges, drawn), minlength=len(expected)), expected).pvalue


@pytest.mark.slow
@pytest.mark.parametrize(("name", "parameters", "law"), CASES, ids=[f"{name}{given}" for name, given, _ in CASES])
def test_a_draw_follows_its_law(name, parameters, law):
    method = getattr(Random, name)

    def fixed(rng):
        return method(rng, *parameters)

    def varying(rng):
        zero = int(rng.random())
        return method(rng, *[parameter + zero for parameter in parameters])

    for function in (fixed, varying):
        drawn = returns(function, True, DRAWS)
        assert fit(drawn, law) > 1e-4
        assert drawn[:50].tolist() == returns(function, False, 50).tolist()


def test_choices_and_orders():
    chances = np.array([0, 0.1, 0, 0.6, 0.3, 0])
    seen = np.bincount(returns(lambda rng: rng.choice(6, p=chances), True, DRAWS).astype(int), minlength=6)
    assert not seen[chances == 0].any() and stats.chisquare(seen[chances > 0], DRAWS * chances[chances > 0])[1] > 1e-3
    orders = returns(lambda rng: rng.permutation(4) @ np.array([1, 4, 16, 64]), True, DRAWS)
    seen = np.unique(orders, return_counts=True)[1]
    assert len(seen) == 24 and stats.chisquare(seen).pvalue > 1e-3


def test_counts_of_several_outcomes():
    chances = [0.1, 0.0, 0.55, 0.35]
    codes = returns(lambda rng: rng.multinomial(5, chances) @ np.array([1, 6, 36, 216]), True, DRAWS).astype(int)
    found, seen = np.unique(codes, return_counts=True)
    expected = DRAWS * stats.multinomial(5, chances).pmf(found[:, None] // [1, 6, 36, 216] % 6)
    assert len(found) == 21 and stats.chisquare(seen, expected, sum_check=False).pvalue > 1e-3
    assert (
        fit(returns(lambda rng: rng.multinomial(10**6, [0.05] * 20)[17], True, DRAWS), stats.binom(10**6, 0.05)) > 1e-4
    )


@pytest.mark.parametrize("alpha", [(2, 0.5, 7), (0.02, 0.3, 0.3)])
def test_shares_of_a_whole(alpha):
    """A share is beta, and so is the next one's share of the rest."""
    assert fit(returns(lambda rng: rng.dirichlet(alpha)[0], True, DRAWS), stats.beta(alpha[0], sum(alpha[1:]))) > 1e-4

    def second(rng):
        shares = rng.dirichlet(alpha)
        return shares[1] / (shares[1] + shares[2])

    assert fit(returns(second, True, DRAWS), stats.beta(*alpha[1:])) > 1e-4


def test_distinct_choices_go_by_the_chances_that_are_left():
    chances = np.array([0.5, 0.0, 0.3, 0.15, 0.05])
    codes = returns(lambda rng: rng.choice(5, 2, replace=False, p=chances) @ np.array([5, 1]), True, DRAWS).astype(int)
    expected = (np.outer(chances / (1 - chances), chances) * (1 - np.eye(5))).ravel()
    seen = np.bincount(codes, minlength=25)
    assert not seen[expected == 0].any()
    assert stats.chisquare(seen[expected > 0], DRAWS * expected[expected > 0]).pvalue > 1e-3


def test_draws_in_a_row_and_in_neighbouring_episodes_are_independent():
    def cell(rng):
        return rng.integers(16) * 256 + rng.integers(16) * 16 + rng.integers(16)

    cells = returns(cell, True, DRAWS).astype(int)
    assert stats.chisquare(np.bincount(cells)).pvalue > 1e-3
    assert stats.chisquare(np.bincount(cells[::2] // 64 * 64 + cells[1::2] // 64)).pvalue > 1e-3


def test_draws_at_the_ends_of_their_ranges():
    def certain(rng):
        seen = rng.poisson(0) + rng.binomial(0, 0.5) + rng.binomial(7, 0) + rng.binomial(7, 1) + rng.geometric(1)
        return seen + rng.normal(2, 0) + rng.gamma(0) + rng.exponential(0) + rng.integers(3, 3, endpoint=True)

    assert set(returns(certain, True)) == {13}


@pytest.mark.parametrize(
    ("function", "pattern"),
    [
        (lambda rng: rng.poisson(rng.random() - 1e-4), "rng.poisson needs lam"),
        (lambda rng: rng.integers(rng.integers(5000)), "needs low < high"),
        (lambda rng: rng.normal(0, -1), "standard deviation"),
        (lambda rng: rng.choice(2, p=[0.5, 0.6]), "must sum to 1"),
        (lambda rng: rng.poison(3), "Did you mean poisson"),
    ],
)
def test_a_bad_draw_is_shown_with_its_line(function, pattern):
    with refused(rf"(?s)lambda rng: rng\..*{pattern}"):
        returns(function, True, DRAWS)


UNITS = st.integers(0, 2**52 - 1).map(lambda bits: bits * 2.0**-52)


@given(UNITS, st.floats(0, 80) | st.floats(0, 9e11), st.floats(1, 1.1))
def test_a_poisson_draw_never_falls_as_its_mean_rises(drawn, mean, factor):
    drawn = min(drawn, 1 - 1e-12)  # beyond which a sum of chances has no digits left
    assert counts.poisson(lambda: drawn, mean) <= counts.poisson(lambda: drawn, mean * factor)


@given(UNITS, st.integers(0, 200) | st.integers(0, 10**11), st.floats(0, 1), st.integers(0, 3), st.floats(0, 0.1))
def test_a_binomial_draw_never_falls_as_n_or_p_rises(drawn, n, p, more, rise):
    drawn = min(max(drawn, 1e-12), 1 - 1e-12)
    assert counts.binomial(lambda: drawn, n, p) <= counts.binomial(lambda: drawn, n + more, min(p + rise, 1))


@pytest.mark.parametrize("given", [(30,), (77.7,), (3000,), (60, 0.5), (100, 0.3), (301, 0.9), (10**12, 1e-10)])
def test_a_large_count_is_the_quantile_on_both_sides_of_each_step(given):
    law, draw = (stats.poisson(*given), counts.poisson) if len(given) == 1 else (stats.binom(*given), counts.binomial)
    for count in range(int(law.ppf(1e-11)), int(law.isf(1e-9))):
        step, gap = law.cdf(count), 1e-4 * min(law.pmf(count), law.pmf(count + 1))
        assert [draw(lambda side=side: step + side * gap, *given) for side in (-1, 1)] == [count, count + 1]  # noqa: B023


def test_the_normal_quantile_is_accurate():
    chances = np.concatenate([2.0 ** -np.linspace(1, 53, 500), np.linspace(0.01, 0.99, 99)])
    assert list(map(counts.normal_quantile, chances.tolist())) == pytest.approx(stats.norm.ppf(chances), abs=3e-9)


def test_the_logarithm_is_accurate():
    for x in np.exp(np.random.default_rng(0).uniform(-40, 40, 1000)).tolist():
        assert distributions.log(x) == pytest.approx(math.log(x), rel=1e-15)


def test_the_generator_is_the_one_that_randomgen_has():
    """The top 52 bits of the thousandth output of its Xoroshiro128, from this state."""
    rng = Random([0x0123456789ABCDEF, 0xFEDCBA9876543211])
    assert [int(rng.unit() * 2**52) for _ in range(1000)][-1] == 850729217022380
