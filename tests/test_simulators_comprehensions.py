"""Lists that are built item by item: Python's answers, from code that grows slowly with their length."""

import pytest
from programs import BUILDING_FORMS, Verdict, building_program, eagerly_rolled, forms, judge, rewards, unwitnessed

from mcdist.problems.simulator import program as programs

pytestmark = pytest.mark.usefixtures("never_recalled")


@pytest.fixture
def size_of(monkeypatch):
    """The instructions of a step, which must first give Python's rewards."""
    stages, stage = [], programs.Stage
    monkeypatch.setattr(programs, "Stage", lambda *given: stages.append(stage(*given)) or stages[-1])

    def size(step):
        with unwitnessed():
            compiled = rewards(lambda rng: 0, step, True, 16, 1)
        assert compiled.tolist() == rewards(lambda rng: 0, step, False, 16, 1).tolist()
        return len(stages[-1].routine.instructions)

    return size


@pytest.mark.slow
@pytest.mark.parametrize("form", forms(BUILDING_FORMS), ids=lambda form: form[:40])
def test_each_form(form):
    with eagerly_rolled():
        verdict, message = judge(building_program([form], 0), episodes=32)
    assert verdict is Verdict.SAME, message


def test_costly_items_are_one_loop(size_of):
    def demands(count):
        return lambda state, action, rng: (0, sum([rng.poisson(1 + rng.random()) for _ in range(count)]), True)

    assert size_of(demands(40)) < 3 * size_of(demands(1))


def test_a_loop_that_appends_costly_items_stays_one(size_of):
    def survivors(herds):
        def step(state, action, rng):
            counts = []
            for _ in range(herds):
                counts.append(rng.binomial(rng.integers(50), 0.9))
            return 0, counts[0] + 2 * counts[-1], True

        return step

    assert size_of(survivors(40)) < 3 * size_of(survivors(1))


def test_a_list_that_is_made_anew_in_each_round_keeps_its_length(size_of):
    def step(state, action, rng):
        window = [0.5]
        for _ in range(6):
            window = [window[-1], rng.random()]
        return 0, sum(window), True

    written_out = size_of(step)
    with eagerly_rolled():
        assert size_of(step) == written_out


def test_a_name_that_a_closure_gave_sees_an_append(size_of):
    def step(state, action, rng):
        arrivals = []
        same_list = (lambda: arrivals)()
        if rng.random() < 0.5:
            arrivals.append(3)
        return 0, len(same_list), True

    assert size_of(step) > 0


def test_a_loop_that_could_fail_where_python_does_not_is_written_out(size_of):
    prices = list(range(70))

    def step(state, action, rng):
        """The last slices run past the end, which a slice from a varying place must not."""
        return 0, sum([sum(prices[day : day + 3]) + rng.random() for day in range(66, 70)]), True

    written_out = size_of(step)
    with eagerly_rolled():
        assert size_of(step) == written_out


@pytest.mark.parametrize("gather", ["[x for x in xs if x > 0.5]", "tuple(x for x in xs if x > 0.5)", "xs[xs > 0.5]"])
def test_a_filter_grows_with_the_square_of_its_length(gather, size_of):
    last_kept = eval(f"lambda xs: ({gather})[-1]")
    assert size_of(lambda state, action, rng: (0, last_kept(rng.random(20)), True)) < 6 * 20**2
