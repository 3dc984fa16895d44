import naive
import numpy as np
import pyarrow as pa
import pytest
from helpers import ALL, BY_CELL, MAIN, near, refused, saved_rows, values_of
from hypothesis import given
from hypothesis import strategies as st
from problems import random_model, tilted

import mcdist
from mcdist import envs
from mcdist.estimators.intervals.figures import figures
from mcdist.estimators.tallies import moments
from mcdist.estimators.tallies.cells import Cells, add_cells, add_runs

seeds, gammas = st.integers(0, 10_000), st.sampled_from([0.0, 0.6, 0.95, 1.0])


def close(value):
    return None if value is None else pytest.approx(value, rel=1e-10, abs=1e-10)


@given(
    seeds,
    gammas,
    st.sampled_from(["first", "every"]),
    st.sampled_from(["start", "states", "actions"]),
    st.integers(1, 40),
)
def test_each_estimator_equals_its_definition(seed, gamma, visits, values, shard_size):
    episodes, policy = naive.random_log(seed, 25, one_start=True)
    settings = {"gamma": gamma, "visits": visits, "values": values, "shard_size": shard_size}
    result = mcdist.evaluate(naive.as_table(episodes), target=policy, estimators=BY_CELL, **settings)
    q = naive.cross_fitted(episodes, gamma, policy.shape)
    for name in BY_CELL:
        starts = naive.visits_by_cell(name, episodes, gamma, "start", visits, q, policy)[None]
        assert result.estimates[name].value == close(naive.ratio_and_error(starts)[0])
        cells = naive.visits_by_cell(name, episodes, gamma, values, visits, q, policy)
        for row in [] if values == "start" else result.values.to_pylist():
            if row["estimator"] == name:
                samples = cells[row["state"] if values == "states" else (row["state"], row["action"])]
                assert (row["count"], row["value"]) == (len(samples), close(naive.ratio_and_error(samples)[0]))


@given(seeds, gammas, st.integers(1, 40))
def test_weighted_per_decision_equals_its_definition(seed, gamma, shard_size):
    episodes, _ = naive.random_log(seed, 45)
    result = mcdist.evaluate(
        naive.as_table(episodes), estimators=["weighted_per_decision"], gamma=gamma, shard_size=shard_size
    )
    assert values_of(result)["weighted_per_decision"] == close(naive.weighted_per_decision(episodes, gamma))


def saved_episodes(folder):
    episodes = {}
    for row in saved_rows(folder).to_pylist():
        step = naive.Step(row["state"], row["action"], row["reward"], row["behavior_prob"], row["target_prob"])
        episodes.setdefault(row["episode"], []).append(step)
    return list(episodes.values())


@pytest.mark.parametrize("visits", ["first", "every"])
def test_standard_errors_equal_their_definition(visits):
    model = random_model(3, 2, length=2)
    policy, names = tilted(model, 0.2), ALL if visits == "first" else BY_CELL
    result = mcdist.evaluate(
        model,
        target=policy,
        behavior="uniform",
        gamma=0.8,
        visits=visits,
        estimators=names,
        episodes=4000,
        save="saved",
    )
    episodes = saved_episodes("saved")
    q = naive.cross_fitted(episodes, 0.8, policy.shape)
    for name, estimate in result.estimates.items():
        if name == "weighted_per_decision":
            left_out = [
                naive.weighted_per_decision([e for i, e in enumerate(episodes) if i % 20 != g], 0.8) for g in range(20)
            ]
            expected = np.sqrt(19 * np.var(left_out))
        else:
            expected = naive.ratio_and_error(
                naive.visits_by_cell(name, episodes, 0.8, "start", visits, q, policy)[None]
            )[1]
        assert estimate.stderr == pytest.approx(expected, rel=1e-9)


@given(seeds)
def test_the_reductions_hold(seed):
    episodes, policy = naive.random_log(seed, 20)
    log = naive.as_table(episodes)
    same = log.set_column(6, "target_prob", log["behavior_prob"])
    mean = np.mean([sum(0.9**t * s.reward for t, s in enumerate(episode)) for episode in episodes])
    assert list(values_of(mcdist.evaluate(same, gamma=0.9, estimators=ALL[:-1])).values()) == [close(mean)] * 6
    values = values_of(mcdist.evaluate(log, target=policy, gamma=1 - 1e-13, estimators=ALL, q_hat="zero"))
    assert values["discounting_aware"] == close(values["ordinary"])
    assert values["weighted_discounting_aware"] == close(values["weighted"])
    assert values["doubly_robust"] == close(values["per_decision"])


@given(seeds, st.lists(st.integers(0, 300), max_size=6), st.sampled_from([0, 1e8]), st.sampled_from([0, 1, 8]))
def test_merged_equals_whole(seed, splits, offset, windows):
    rng = np.random.default_rng(seed)
    d = rng.exponential(size=300) * (rng.random(300) < 0.8)
    x, exponent = d * (offset + rng.normal(size=300)), (128 * rng.integers(-windows, windows + 1, 300)).astype(np.int32)

    def tally(ends):
        parts, whole = moments.new_records(len(ends)), moments.new_records(1)
        moments.add_by_stretch(parts, np.array(ends), 0, x, d, exponent if windows else None, True)
        moments.merge_rows(whole, np.zeros(len(ends), int), parts)
        return np.array(figures(whole))[[0, 1, 2, 3, 4, 5, 8], 0]

    assert tally([*sorted(splits), 300]) == pytest.approx(tally([300]), rel=1e-6 if offset else 1e-10)


@given(seeds, st.integers(1, 40), st.sampled_from([moments.NARROW, moments.WIDTH]))
def test_cells_have_the_same_moments_however_they_are_added(seed, size, later_width):
    rng = np.random.default_rng(seed)
    cell, x = np.sort(rng.integers(size, size=(2, 150), dtype=np.uint32)), rng.normal(5, size=(2, 150))
    steps, singly, mixed = np.arange(150, dtype=np.uint32), Cells(), Cells()
    for half in (0, 1):
        add_cells(singly.reserve(size, moments.WIDTH), cell[half], steps, x[half], None, None, True)
    add_cells(mixed.reserve(size, moments.NARROW), cell[0], steps, x[0], None, None, True)
    keys, counts = np.unique(cell[1], return_counts=True)
    add_runs(mixed.reserve(3 * size, later_width), keys, counts.cumsum().astype(np.uint32), x[1], None, None, True)
    (keys, expected), (same_keys, found) = singly.drain(), mixed.drain()
    assert keys.tolist() == same_keys.tolist() and found.shape[1] == later_width and not len(mixed.drain()[0])
    assert np.array(figures(moments.widened(found))) == pytest.approx(
        np.array(figures(expected)), nan_ok=True, abs=1e-9
    )


@pytest.mark.parametrize("visits", ["first", "every"])
def test_a_cut_episode_counts_once_in_each_state_that_it_came_to(visits):
    log = {"episode": [0, 0, 0, 1, 1], "state": [0, 1, 0, 0, 2], "action": [0] * 5, "reward": [1.0] * 5}
    log |= {"behavior_prob": [1.0] * 5, "truncated": [False, False, True, False, False]}
    values = mcdist.evaluate(pa.table(log), values="states", visits=visits, estimators=["ordinary"]).values
    assert (values["count"].to_pylist(), values["cut_share"].to_pylist()) == ([2, 1, 1], [0.5, 1, 0])


@pytest.mark.parametrize("off_policy", [False, True])
def test_returns_near_1e8_keep_their_standard_error(off_policy):
    def errors(offset):
        model = random_model(4, length=3, offset=offset)
        target = tilted(model, 0.3) if off_policy else "uniform"
        result = mcdist.evaluate(
            model, target=target, behavior="uniform", estimators=["weighted"], values="states", episodes=1e5
        )
        return [result.estimates["weighted"].stderr, *result.values["stderr"].to_pylist()]

    assert None not in errors(0) and errors(1e8) == pytest.approx(errors(0), rel=1e-6)


@pytest.mark.parametrize(("behavior", "target"), [(0.5, 1.0), (0.5, 0.05)])
def test_episodes_of_2000_steps(behavior, target):
    # The second episode has one more step, so its weight is the first's times the ratio.
    episodes = [
        [naive.Step(0, 0, 0.0, behavior, target)] * n + [naive.Step(0, 0, reward, behavior, target)]
        for n, reward in ((1999, 1.0), (2000, 3.0))
    ]
    ratio = target / behavior
    for values, visits in (("start", "first"), ("states", "first"), ("actions", "every")):
        result = mcdist.evaluate(
            naive.as_table(episodes),
            values=values,
            visits=visits,
            estimators=ALL[:-1] if values == "start" else BY_CELL[:-1],
        )
        if visits == "first":
            assert result.estimates["weighted"].value == close((1 + 3 * ratio) / (1 + ratio))
            assert result.effective_episodes == close((1 + ratio) ** 2 / (1 + ratio**2))
            assert result.estimates["ordinary"].value == (None if ratio > 1 else 0)
        if values != "start":
            (row,) = [row for row in result.values.to_pylist() if row["estimator"] == "weighted"]
            assert row["value"] == close((1 + 3 * ratio) / (1 + ratio) if visits == "first" or ratio > 1 else 2)


def test_weights_that_overflow_and_come_back():
    steps = (
        [naive.Step(0, 0, 0.0, 0.5, 0.25)] * 1500
        + [naive.Step(0, 0, 0.0, 0.5, 1.0)] * 1499
        + [naive.Step(0, 0, 5.0, 0.5, 1.0)]
    )
    steps[0] = steps[0]._replace(reward=2.0)
    values = values_of(mcdist.evaluate(naive.as_table([steps]), estimators=ALL[:-1]))
    assert (values["ordinary"], values["per_decision"], values["weighted_per_decision"]) == (
        close(7),
        close(6),
        close(7),
    )


@pytest.mark.parametrize("visits", ["first", "every"])
@pytest.mark.parametrize("values", ["start", "states", "actions"])
@pytest.mark.parametrize("step_size", [0.001, 0.05])
def test_a_constant_step_size_equals_the_sequential_update_unless_that_overshoots(values, visits, step_size):
    episodes, _ = naive.random_log(1, 60, longest=4, one_start=True)
    for shard_size in (7, 100):
        result = mcdist.evaluate(
            naive.as_table(episodes), step_size=step_size, values=values, visits=visits, shard_size=shard_size
        )
        for name in ("ordinary", "weighted"):
            expected = {}
            for cell, by_episode in naive.visits_by_cell(name, episodes, 1, values, visits).items():
                value, coefficients = 0, np.zeros(0)  # of the returns so far
                for x, d in (sample for samples in by_episode for sample in samples):
                    value += step_size * (x - d * value)
                    coefficients = np.append(coefficients * (1 - step_size * d), step_size * d)
                expected[cell] = value if np.abs(coefficients).sum() <= 1.02 else None
            rows = [] if values == "start" else [row for row in result.values.to_pylist() if row["estimator"] == name]
            found = {
                row["state"] if values == "states" else (row["state"], row["action"]): row["value"] for row in rows
            }
            assert (found or {None: result.estimates[name].value}) == pytest.approx(expected, abs=1e-10)
            assert "step_size" in result.estimates[name].withheld


@pytest.mark.parametrize("env", [envs.blackjack, envs.blackjack_cards])
def test_exploring_starts_fill_the_table_of_a_deterministic_policy(env):
    result = mcdist.evaluate(
        env(), target="stick_20", start="exploring", values="actions", estimators=["weighted"], episodes=2e6
    )
    exact = mcdist.solve(envs.blackjack(), values="actions", start="uniform")
    keys = [(name, "ascending") for name in ("sum", "dealer", "usable_ace", "action")]
    table, truth = result.values.sort_by(keys), np.asarray(exact.values.sort_by(keys)["value"])
    errors = (np.asarray(table["value"]) - truth) / (np.asarray(table["stderr"]) + 1e-12)
    assert len(table) == 400 and np.isfinite(errors).sum() > 380 and np.nanmax(np.abs(errors)) < 4.5
    assert np.abs(np.asarray(table["value"]) - truth).max() < 0.07 and near(result.estimates["weighted"], exact.exact)


def test_asking_for_more_estimators_changes_none():
    one = mcdist.evaluate(envs.blackjack(), **MAIN, gamma=0.9, estimators=["per_decision"], episodes=1e5)
    every = mcdist.evaluate(envs.blackjack(), **MAIN, gamma=0.9, estimators=ALL, episodes=1e5)
    assert one.estimates["per_decision"] == every.estimates["per_decision"]
    assert all(near(estimate, every.exact) for estimate in every.estimates.values())


def test_an_exact_q_makes_doubly_robust_tighter():
    estimates = mcdist.evaluate(envs.blackjack(), **MAIN, estimators=ALL, q_hat="exact", episodes=1e5).estimates
    assert estimates["doubly_robust"].stderr < 0.9 * estimates["per_decision"].stderr


def test_paired_differences():
    model = random_model(3, 2, length=2)
    result = mcdist.evaluate(
        model,
        targets={"new": tilted(model, 0.2), "same": "uniform"},
        behavior="uniform",
        estimators=ALL,
        episodes=4000,
        shard_size=700,
        save="saved",
    )
    episodes = saved_episodes("saved")
    x, w = np.array([naive.sample("weighted", episode, 1) for episode in episodes]).T
    g = np.array([sum(step.reward for step in episode) for episode in episodes])
    difference = result.targets["new"].difference
    for name, terms in (("ordinary", x - g), ("weighted", (x - x.sum() / w.sum() * w) / w.mean() - g)):
        assert difference[name].value == close(result.estimates[name].value - g.mean())
        assert difference[name].stderr == close(terms.std(ddof=1) / len(g) ** 0.5)
    gain = result.targets["new"].exact - result.targets["same"].exact
    assert all(near(estimate, gain) for estimate in difference.values())
    assert result.targets["same"].difference["weighted"].interval == [0, 0]


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"estimators": ["weighted_per_decision"], "values": "states"}, "only for values=start"),
        ({"estimators": ["wieghted"]}, "Did you mean weighted"),
        ({"visits": "every", "start": "uniform"}, "visits to one state"),
        ({"visits": "both"}, "task=study"),
        ({"episodes": -1}, "episodes must be a whole number"),
        ({"episodes": 1.5}, "episodes must be a whole number"),
        ({"episodes": 1e30}, "episodes must be a whole number"),
        ({"gamma": 2}, "between 0 and 1"),
        ({"gama": 1}, "Did you mean gamma"),
        ({"target": "optimla"}, "Did you mean optimal"),
        ({"start": 99}, "Unknown state 99"),
        ({"target": pa.table({"state": ["*"], "action": [0], "probability": [0.9]})}, "sums to 0.9"),
        ({"target": {0: 0}}, "lacks states"),
        ({"return_range": [0, 0.1]}, "outside return_range"),
    ],
)
def test_refusals(settings, pattern):
    with refused(pattern):
        mcdist.evaluate(random_model(3), **{"episodes": 100, **settings})
