"""`rng` beside NumPy's own Generator. Both sides of the run-time check use `rng`, so only NumPy can hold it."""

import copy
import enum
import re

import numpy as np
import pandas as pd
import pytest
from helpers import near, refused
from programs import forms, rewards
from scipy import stats

import mcdist
from mcdist.envs.simulator.draws import Random
from mcdist.envs.simulator.generator import FullRandom

Mode, Level = enum.Enum("Mode", "calm storm"), enum.IntEnum("Level", "low high")
BOARD, COV = np.arange(6).reshape(3, 2), [[2, 1], [1, 2]]
SIZES = ["", "size=None", "size=3", "size=(2, 3)", "size=[2]", "size=0", "size=()", "size=np.int64(2)"]
WITH_SIZES = """
    random() ; standard_normal() ; integers(5) ; integers(-2, 2, endpoint=True) ; integers(2.5)
    integers(2, dtype=bool) ; integers(5, dtype=int) ; integers(256, dtype=np.uint8) ; integers(5, dtype="int32")
    integers(2, dtype=np.bool_) ; uniform(1, 3) ; normal(1, 2) ; normal(np.float32(1)) ; lognormal() ; exponential(2)
    gamma(2) ; gamma(0) ; beta(2, 3) ; poisson(3) ; poisson(np.array(3)) ; binomial(5, 0.5) ; binomial(np.int8(5), 1)
    geometric(0.5) ; choice(7) ; choice([1, 2, 3]) ; choice([1, 2.5]) ; choice(range(3, 9), replace=False)
    choice([True, False]) ; choice(BOARD) ; choice([(0, 1), (1, 0)]) ; choice(["ab", "c"]) ; choice(list(Mode))
    choice(list(Level)) ; choice(2, p=(0.3, 0.7)) ; multivariate_normal([0, 1], COV)
    weibull(1.5) ; weibull(0) ; pareto(3) ; triangular(1, 2, 5) ; triangular(0, 0, 1) ; negative_binomial(2.5, 0.4)
    negative_binomial(3, 1) ; standard_t(4) ; chisquare(3) ; logistic(1, 2) ; laplace() ; gumbel(1, 2) ; rayleigh(2)
    standard_cauchy() ; standard_exponential() ; standard_gamma(2) ; hypergeometric(7, 9, 11) ; dirichlet([0.5, 0, 2])
    multinomial(9, [0.2, 0, 0.8]) ; multinomial(5, (0.2, 0.3)) ; choice(6, replace=False, p=np.arange(1, 7) / 21)
"""
OTHERS = """
    integers([1, 5], 9) ; integers(0, [[2], [9]], size=(2, 2)) ; normal([0, 10], 2) ; uniform(0, range(1, 3))
    poisson([1, 40]) ; binomial([3, 90], [[0.5], [0.1]]) ; permutation(4) ; permutation([1.5, 2, 3])
    permutation(BOARD) ; permutation(range(3)) ; permutation(["a", "b"]) ; permutation(0)
    choice(BOARD, 2, replace=False) ; choice([4, 5, 6], 2, False, [0.7, 0, 0.3]) ; weibull([1, 5])
    multinomial([5, 40], [[0.5, 0.5], [0.1, 0.9]]) ; multinomial([5, 9], [0.4, 0.6], size=(2, 2)) ; multinomial(3, [1])
    triangular([0, 1], 2, 3) ; hypergeometric([3, 0], 4, 2) ; dirichlet(np.ones(12))
"""
WRONG = """
    integers(0) ; integers(300, dtype=np.uint8) ; integers(-1, 2, dtype=bool) ; integers(3, dtype=float) ; random(-1)
    random(2.0) ; uniform(2, 1) ; uniform(0, np.inf) ; normal([0, 1], size=3) ; choice([]) ; choice("abc")
    choice({1, 2}) ; choice(3, 4, replace=False) ; choice(2, p=[1]) ; choice(2, p=[[0.5, 0.5]]) ; choice([(1,), (1, 2)])
    shuffle((1, 2)) ; multivariate_normal([0], COV) ; poisson(-1) ; binomial(3, 1.5) ; geometric(0) ; beta(0, 1)
    permutation(2.5) ; weibull(-1) ; pareto(0) ; triangular(0, 2, 1) ; triangular(1, 1, 1) ; negative_binomial(0, 0.5)
    negative_binomial(1, 0) ; standard_t(0) ; chisquare(0) ; logistic(0, -1) ; laplace(0, -1) ; gumbel(0, -1)
    rayleigh(-1) ; hypergeometric(2, 2, 5) ; multinomial(-1, [1]) ; multinomial(3, [0.7, 0.7, 0]) ; multinomial(3, [])
    multinomial(3, [-0.1, 1]) ; multinomial(3, [0.5, np.nan]) ; multinomial(3, 0.5) ; dirichlet([1, -1]) ; dirichlet(2)
    dirichlet([[1, 2]]) ; choice(3, 2, False, [1, 0, 0]) ; choice(3, 2, False, [0.5, 0.5, 0.5])
"""


def function_of(call):
    return eval(f"lambda rng: rng.{call}")


def sized(call):
    return [call.replace("()", f"({size})") if call.endswith("()") else f"{call[:-1]}, {size})" for size in SIZES]


def ours():
    return Random([0x0123456789ABCDEF, 0xFEDCBA9876543211])


def kind(value):
    return type(value), np.shape(value), value.dtype if isinstance(value, np.ndarray) else None


def number(value):
    """One for each outcome."""
    if isinstance(value, np.ndarray):
        return sum([(place + 1) * number(part) for place, part in enumerate(value.ravel())])
    return len(value) if isinstance(value, str) else value.value if isinstance(value, Mode) else float(value)


@pytest.mark.parametrize("call", forms(WITH_SIZES) + forms(OTHERS))
def test_types_shapes_and_laws(call):
    for each in sized(call) if call in forms(WITH_SIZES) else [call]:
        assert kind(function_of(each)(ours())) == kind(function_of(each)(np.random.default_rng(0))), each
    draw, rng, numpys = function_of(call), ours(), np.random.default_rng(0)
    samples = [[number(draw(generator)) for _ in range(600)] for generator in (rng, numpys)]
    assert stats.ks_2samp(*samples, method="asymp").pvalue > 1e-4


@pytest.mark.parametrize("call", [*forms(WITH_SIZES), *forms(OTHERS), "choice(BOARD, (2, 2))", "integers(9, size=0)"])
def test_compiled_draws_are_the_same(call):
    draw = function_of(call)

    def step(state, action, rng):
        drawn = draw(rng)
        return 0, number(drawn) + 0.1 * isinstance(drawn, (np.number, np.bool_)), True

    if call == 'permutation(["a", "b"])':
        with refused("compile=False"):
            rewards(lambda rng: 0, step, True)
    else:
        assert rewards(lambda rng: 0, step, True).tolist() == rewards(lambda rng: 0, step, False).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("call", [call for call in forms(WITH_SIZES) if re.match(r"(?!choice).*\d", call)])
def test_parameters_may_vary(call):
    """Each number in the call becomes the same one, in a way that the compiler cannot see through."""
    draw = eval("lambda rng, zero: rng." + re.sub(r"(?<![\w.])\d[\d.]*", r"(\g<0> + zero)", call))

    def step(zero, action, rng):
        return zero, number(draw(rng, zero)), True

    assert rewards(lambda rng: 0, step, True).tolist() == rewards(lambda rng: 0, step, False).tolist()


@pytest.mark.parametrize("call", forms(WRONG))
def test_what_numpy_refuses_is_refused(call):
    for rng in (np.random.default_rng(0), ours()):
        with pytest.raises((TypeError, ValueError, OverflowError, IndexError)):
            function_of(call)(rng)


def shuffled_cards(rng):
    deck = [10, 10, 10, 2]
    rng.shuffle(deck)
    return (deck[0] == 10) + (deck[1] == 10)


def shuffled_players(rng):
    me, you = [10], [20]
    order = [me, you]
    rng.shuffle(order)
    order[0][0] -= 4
    return me[0] + 2 * you[0]


def shuffled_rows(rng):
    board = np.arange(6).reshape(3, 2)
    first = board[0]
    rng.shuffle(board)
    return first[1] + 10 * board.sum()


def chosen_row_is_a_copy(rng):
    board = np.zeros((2, 2))
    row = rng.choice(board)
    row[0] = 1
    return board.sum() + rng.permutation(board[0] + [1, 2])[0] + board[0, 0]


def parameters_can_still_be_written_to(rng):
    counts = np.array([2, 1])
    counts -= rng.binomial(counts, 0.5)
    return counts.sum()


def chosen_name_that_varies(rng):
    return len(rng.choice([name for name in ("a", "bb", "ccc") if name == "a" or rng.random() < 0.5]))


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    "function",
    [
        shuffled_cards,
        shuffled_players,
        shuffled_rows,
        chosen_row_is_a_copy,
        chosen_name_that_varies,
        parameters_can_still_be_written_to,
    ],
)
def test_what_a_draw_does_to_its_argument(function, compiled):
    numpys = np.random.default_rng(0)
    theirs = np.array([function(numpys) for _ in range(1000)], float)
    found = rewards(lambda rng: 0, lambda state, action, rng: (0, function(rng), True), compiled, 1000, 1)
    assert set(found) == set(theirs) and abs(found.mean() - theirs.mean()) < 4 * theirs.std() * np.sqrt(2 / 1000)


@pytest.mark.parametrize(
    "is_high",
    [lambda rng: rng.integers(1, 7) == 6, lambda rng: rng.choice([1.5, 2.5]) > 2, lambda rng: 2 < rng.integers(6) < 5],
)
def test_two_sixes_are_not_counted_as_one_in_silence(is_high):
    with refused(r"(?s)sum is True and not 2 \(write int\(\).*is_high\(rng\) \+") as error:
        rewards(lambda rng: 0, lambda state, action, rng: (0, is_high(rng) + is_high(rng), True), True, 1000, 1)
    assert "compile=False" not in str(error.value)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("options", [[("lose", 0), ("win", 10)], list(enum.Enum("Sky", "sun rain", type=str))])
def test_options_are_not_turned_into_text(options, compiled):
    with refused("would turn these options into text"):
        rewards(lambda rng: 0, lambda state, action, rng: (0, len(rng.choice(options)), True), compiled)


@pytest.mark.parametrize("compiled", [True, False])
def test_chances_may_be_a_series(compiled):
    chances = pd.Series([0, 1.0], index=["a", "b"])
    assert set(rewards(lambda rng: 0, lambda s, a, rng: (0, rng.choice(2, p=chances), True), compiled)) == {1}


def once(draw, compiled, episodes=400):
    return rewards(lambda rng: 0, lambda state, action, rng: (0, draw(rng), True), compiled, episodes, 1)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("randint(1, 6)", r"includes b: write rng.integers\(a, b \+ 1\).*leaves b out: write rng.integers\(a, b\)"),
        ("choices([1, 2])", r"write rng.choice\(items, k, p="),
        ("gauss(0, 1)", r"write rng.normal\(mu, sigma\)"),
        ("expovariate(2)", r"write rng.exponential\(1 / rate\)"),
        ("rand()", "write rng.random"),
    ],
)
def test_another_librarys_draw_gets_its_replacement(call, advice, compiled):
    with refused(advice):
        once(function_of(call), compiled)


RARER = """
    f(3, 4) ; logseries(0.5) ; noncentral_chisquare(2, 1) ; noncentral_f(2, 3, 1) ; power(2) ; vonmises(0, 1) ; zipf(2)
    wald(1, 1) ; multivariate_hypergeometric([3, 4], 2) ; permuted(BOARD, axis=1) ; bytes(2)[0] ; spawn(1)[0].random()
    bit_generator.random_raw() ; random(2, np.float32) ; choice(BOARD, axis=1) ; permutation(BOARD, axis=1)
    multivariate_normal([0, 1], COV, method="eigh") ; standard_exponential(method="inv")
"""


def test_a_named_stream_is_not_moved_by_the_others():
    def step_with(extra):
        def step(state, action, rng):
            for _ in range(extra):
                rng.stream("lead time").gamma(0.5 + rng.random())
            return 0, rng.stream("demand").random(), False

        return step

    def reset(rng):
        return rng.stream("demand").integers(2)

    runs = [rewards(reset, step_with(extra), compiled, 50, 4) for extra in (0, 2) for compiled in (True, False)]
    assert all(run.tolist() == runs[0].tolist() for run in runs) and len(set(runs[0])) == 200


def test_named_streams_are_independent():
    def cell(rng):
        chosen = rng.stream(("a", "b")[rng.choice(2)])
        streams = rng, rng.stream(0), rng.stream((0,)), rng.stream("a"), chosen
        return sum([4**place * stream.integers(4) for place, stream in enumerate(streams)])

    cells = once(cell, True, 100_000)
    assert stats.chisquare(np.bincount(cells.astype(int))).pvalue > 1e-3
    assert cells[:50].tolist() == once(cell, False, 50).tolist()
    with refused("names a stream by a number that varies"):
        once(lambda rng: rng.stream(rng.integers(3)).random(), True)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_policy_has_named_streams_of_its_own(compiled):
    def step(state, action, rng):
        return 0, (action - rng.stream("noise").random()) ** 2, True

    simulator = mcdist.Simulator(reset=lambda rng: 0, step=step, compile=compiled)
    result = mcdist.evaluate(simulator, target=lambda state, rng: rng.stream("noise").random(), episodes=2000)
    assert near(result.estimates["weighted"], 1 / 6)


def test_plain_python_has_every_draw_of_numpys():
    tried = {call.split("(")[0].split(".")[0] for call in forms(WITH_SIZES) + forms(OTHERS) + forms(RARER)}
    assert tried | {"shuffle"} == {name for name in dir(np.random.Generator) if not name.startswith("_")}
    for call in forms(RARER):
        rng = FullRandom(ours().words)
        twin = copy.deepcopy(rng)
        drawn = function_of(call)(rng)
        assert kind(drawn) == kind(function_of(call)(np.random.default_rng(0))), call
        assert np.array_equal(drawn, function_of(call)(twin))
    with refused("rng.zipf has no compiled form.*compile=False"):
        once(function_of("zipf(2)"), True)


@pytest.mark.parametrize("law", [stats.norm(1, 2), stats.vonmises_line(2), stats.truncnorm(0, 1), stats.fisk(3)])
def test_scipy_draws_on_the_episodes_seed(law):
    drawn = once(lambda rng: law.rvs(random_state=rng), False)
    assert stats.kstest(drawn, law.cdf).pvalue > 1e-4 and len(set(drawn)) == len(drawn)
    assert once(lambda rng: law.rvs(random_state=rng), False, 20).tolist() == drawn[:20].tolist()
