"""The rule of a race, on returns drawn by NumPy. scripts/selecting.py measures its rates with more runs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcdist.run.plan import Plan
from mcdist.tasks.select.heats import MOST_LEGS, Round
from mcdist.tasks.select.stages import Stages
from scripts import selecting
from scripts.selecting import CASES, Case, race

RUNS = 40
HARD = [
    "2 candidates, normal",
    "2; the best is lognormal, its rival constant",
    "2; the rival leads but for a crash in 100",
    "2 that win or lose, and differ in 1 episode in 100",
    "2 constants, but for the best one's prize in 100",
    "the same, with `return_range`",
]


@pytest.mark.parametrize("name", HARD)
def test_the_winner_is_within_the_tolerance(name):
    wrong = sum(race(CASES[name], seed).standing().best not in CASES[name].good for seed in range(RUNS))
    assert wrong <= 0.05 * RUNS + 1.5 * np.sqrt(0.05 * 0.95 * RUNS)


def test_a_loss_of_a_tolerance_does_not_pass_down_a_ladder():
    case = CASES["20, each half a tolerance behind the next"]
    assert all(race(case, seed).standing().best in case.good for seed in range(8))


def test_those_that_just_break_a_constraint_are_shown_to():
    standing = race(CASES["10; the 5 best just break a constraint"], 0).standing()
    assert standing.best == 9 and standing.decided and standing.statuses[:5] == ["infeasible"] * 5


def test_a_resting_rival_comes_back_when_the_leader_crashes_late():
    played = [0]

    def draw(rng, episodes):
        index = played[0] + np.arange(episodes) - 1  # the first call only asks for the shape
        played[0] += episodes
        return np.array([3 - 2000 * (index % 400 == 399), np.zeros(episodes)]) + rng.uniform(-0.1, 0.1, (2, episodes))

    standing = race(Case(draw, [1]), 0).standing()
    assert (standing.best, standing.decided) == (1, True)


def test_a_wild_candidate_holds_up_only_the_winner():
    def draw(rng, episodes):
        return np.array([[0], [-1], [-2], [-3000]]) + rng.standard_normal((4, episodes)) * [[1], [1], [1], [100]]

    finished = race(Case(draw, [0]), 0)
    assert finished.standing().best == 0 and finished.episodes[0] > 10_000 and finished.episodes[1:].max() <= 512


def test_returns_that_are_all_the_same_decide_nothing():
    finished = race(Case(lambda rng, episodes: np.zeros((3, episodes)), [0]), 0)
    assert not finished.standing().decided and (finished.episodes == selecting.MOST_EPISODES).all()


def test_the_usual_tolerance_is_a_hundredth_of_the_first_spread():
    finished = race(Case(lambda rng, episodes: np.array([[1.0], [7], [3]]) + rng.random(episodes), [1]), 0, None)
    assert finished.tolerance == pytest.approx(0.06)


@pytest.mark.parametrize("absurd", [[-3000], [-3000, -4000, -1e9]])
def test_absurd_candidates_do_not_let_any_good_one_win(absurd):
    values = np.array([-0.3, -0.2, 0, *absurd])[:, None]

    def draw(rng, episodes):
        return values + rng.standard_normal((len(values), episodes))

    for seed in range(5):
        finished = race(Case(draw, [2]), seed, None)
        assert finished.tolerance < 0.1 and finished.standing()[:2] == (2, True)


def test_rivals_that_tie_with_the_leader_leave_a_tolerance_that_ends_the_race():
    values = np.array([[5.0], [5], [5], [4], [-3000]])
    constant = race(Case(lambda rng, episodes: values + np.zeros(episodes), [0]), 0, None)
    assert constant.tolerance == pytest.approx(0.1) and constant.standing().decided
    noisy = race(Case(lambda rng, episodes: values + 2 * rng.standard_normal(episodes), [0]), 0, None)
    assert 0.01 < noisy.tolerance < 0.03 and noisy.standing().decided


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sampled_from([32, 256]), st.integers(2, 10**7), st.integers(1, 200), st.integers(1, 10**5), st.randoms())
def test_a_rounds_heats_play_each_stage_once_and_in_order(first, most, candidates, size, random):
    stages = Stages(first, most)
    assert stages.bounds[-1] == most and (np.diff(stages.bounds) > 0).all()
    stage_of = {candidate: random.randint(0, stages.last) for candidate in range(candidates)}
    planned = Round.planned(17, stage_of, stages, Plan(0, most, size, size))
    played = {candidate: [stages.bounds_of(stage)[0]] for candidate, stage in stage_of.items()}
    position = 17
    for heat in planned.shards():
        assert heat.first == position and len(heat.payload) <= MOST_LEGS
        for candidate, bounds in heat.payload:
            assert bounds[0] == played[candidate][-1]
            played[candidate] += bounds[1:]
            position += bounds[-1] - bounds[0]
    assert position == planned.end
    assert played == {candidate: stages.bounds_of(stage).tolist() for candidate, stage in stage_of.items()}
