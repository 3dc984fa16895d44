"""Views, aliases, closures, decorators and subclasses: Python's answer or a refusal, with the run-time check off."""

import re

import pytest
from programs import ENDING, ODD_STATEMENTS, PRELUDE, Verdict, forms, judge, program


def in_a_branch(form):
    parts = {"@": "rng.choice(3)", "#": "rng.integers(4)", "?": "rng.random() < 0.5", "~": "rng.normal()"}
    lines = re.sub(r"[#@?]|~(?!\()", lambda match: parts[match[0]], form).split("\n")
    branch = "".join(f"        {line}\n" for line in lines)
    later_writes = "    v[rng.choice(3)] += 1\n    xs[rng.choice(3)] += 1"
    return f"{PRELUDE}    if rng.random() < 0.4:\n{branch}{later_writes}{ENDING}"


COMPILED = r"""
    r = m[:, @]\nr[@] = 7 ; for k in grid[@]:\n    grid[@][2] += k % 3 ; r = m.diagonal()\nm[@, @] = 5\nb = r.sum()
    f = tariff(@) ; f = (payout, bonus, square, Shop.tax)[@] ; b = sum([f(c) + c for c in range(3)])
    t = Point(#) + Point(1, #) ; f = lambda k: k + c\nb = sum([f(1) + c for c in range(3)]) ; b = int((#, 1) <= (1, #))
    b = int([#, #] >= xs) ; b = int(sum([0.1 * (# > -99)] * 10) >= 1)
    b = int((np.full(10, 0.1) * (# > -99)).sum() >= 1) ; b = COUNTS[@] ; b = np.round(412_345 + #, -5) % 7
    ys = ((grid if ? else grid[::-1]) + [xs])[@] ; b = int(WORDS[@] is Word.mid)
    r = np.append(v[:0], [#])\nr[0] = 0.5\nx = r[0] ; g = (v if ? else w).sum\nv[0] += 1\nx = g()
    while True:\n    k = #\n    if k == 0:\n        break\n    if k == 1:\n        continue\n    b += k
"""


@pytest.mark.parametrize("form", forms(COMPILED))
def test_pythons_answer(form):
    assert judge(in_a_branch(form)) == (Verdict.SAME, "")


@pytest.mark.parametrize(
    ("form", "pattern"),
    [
        ("t = STORM if ? else CALM\nb = int(t is STORM)", "with `is`.*Write == instead"),
        ("b = fee(#)", r"calls fee\(\)"),
        ("t = min(Job(1, 2), Job(0, @))", "of type Job"),
        ("b = int(@ in BACKWARDS)", "of type Backwards"),
        ("b = # + CENTS", "of type Cents"),
        ("x = (MASKED * #).sum()", "of type MaskedArray"),
        ("r = np.diag(m)\nm[1, 1] = #\nc = r[1]", "two names"),
        ("ys = blank(3)\nys[0] = #", "two names"),
        ("for _, n in enumerate(ys):\n    for k in range(@):\n        xs, ys = ys, xs\n    ys[1] += n", "two names"),
        ("for k in marking(xs):\n    b += xs[2]", "generator that writes"),
        ("np.fill_diagonal(m, 1)", r"calls fill_diagonal\(\)"),
        ("np.add(v, 1, v)", "`out` array"),
        ("b = int(isinstance(LEVELS[@], Level))", "enum's member"),
    ],
)
def test_a_refusal_names_its_cause(form, pattern):
    verdict, message = judge(in_a_branch(form))
    assert verdict is Verdict.REFUSED and re.search(f"(?s){pattern}", message) and 'File "<program>"' in message


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    verdict, message = judge(program(seed))
    assert verdict not in (Verdict.DIFFERS, Verdict.CRASHES), message


@pytest.mark.slow
def test_each_odd_statement():
    verdicts = {form: judge(in_a_branch(form))[0] for form in forms(ODD_STATEMENTS)}
    # That look-up adds a key to a global, so plain Python may be stopped too, for remembering.
    assert verdicts.pop("b = FALLBACK[@] + len(FALLBACK)") in (Verdict.REFUSED, Verdict.RAISES)
    assert {form for form, verdict in verdicts.items() if verdict not in (Verdict.SAME, Verdict.REFUSED)} == set()
    assert list(verdicts.values()).count(Verdict.SAME) > 0.7 * len(verdicts)


@pytest.mark.parametrize(
    "call", ["math.sin(big)", "math.log(-big)", "math.fmod(big, 2)", "math.log(x - x)", "math.exp(x + 800)"]
)
def test_outside_a_domain_math_raises_and_numpy_does_not(call):
    """The result is only compared, so that no NaN reaches the reward."""
    form = f"big = math.inf * (abs(x) + 1)\nb = int({call} > 0)"
    assert judge(in_a_branch(form))[0] is Verdict.RAISES
    assert judge(in_a_branch(form.replace("int(math.", "int(np.")))[0] is Verdict.SAME
