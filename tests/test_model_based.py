import tracemalloc

import gymnasium
import numpy as np
import pyarrow as pa
import pytest
from helpers import near, refused
from hypothesis import given
from hypothesis import strategies as st
from model_based import doses, worth_of_doses
from problems import one_state, random_model, tilted

import mcdist
from mcdist import envs
from mcdist.counted.transitions import pooled

ONLY = {"estimators": ["model_based"]}
LOOPING = random_model(6, 3, length=8)
TILTED = tilted(LOOPING, 0.9)


def estimate(problem, **settings):
    return mcdist.evaluate(problem, **ONLY, **settings).estimates["model_based"]


def log_of(env, episodes, **settings):
    rows = mcdist.rollouts(env, behavior="uniform", episodes=episodes, **settings).read_all()
    return rows.drop_columns("behavior_prob")


def one_step(actions, rewards):
    return pa.table({"episode": range(len(actions)), "state": [0] * len(actions), "action": actions, "reward": rewards})


def test_each_action_has_extra_visits_that_are_spread_like_its_states_rows():
    log = one_step(["a", "a", "b", "b"], [1.0, 3.0, 0.0, 0.0])
    assert estimate(log, target={0: "a"}).value == pytest.approx((4 + 0.3 * 1) / 2.3)
    assert estimate(log, target={0: "never logged"}).value == pytest.approx(1)


def test_a_logs_own_behavior_is_worth_its_mean_return():
    result = mcdist.evaluate(log_of(LOOPING, 2000), estimators=["weighted", "model_based"], behavior="estimate")
    weighted, model = result.estimates.values()
    assert model.value == pytest.approx(weighted.value) and model.stderr == pytest.approx(weighted.stderr, rel=0.1)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-9, 9)), min_size=2), st.data())
def test_merged_records_equal_those_of_the_whole(rows, data):
    records = np.array([[key, 1, 1e6 + reward, 0, 0, 0, reward, 1, 2] for key, reward in rows], float)
    cut = data.draw(st.integers(1, len(rows) - 1))
    merged = pooled(np.vstack([pooled(records[:cut]), pooled(records[cut:])]))
    assert merged == pytest.approx(pooled(records), rel=1e-9, abs=1e-3)


def test_it_needs_no_probabilities_and_says_what_it_assumes():
    result = mcdist.evaluate(log_of(LOOPING, 2000), target=TILTED, **ONLY)
    assert near(result.estimates["model_based"], mcdist.solve(LOOPING, target=TILTED).exact)
    assert "assumes that the state holds all that matters" in result.verdict


@pytest.mark.parametrize("settings", [{}, {"gamma": 0.9}, {"max_steps": 10}])
def test_its_intervals_hold_on_long_episodes(settings):
    model = random_model(10, length=50, seed=3)
    policies = {"target": tilted(model, 1), "behavior": "uniform"}
    (row,) = mcdist.study(model, **policies, **ONLY, **settings, runs=100, checkpoints=[300]).final
    assert row["withheld_share"] < 0.1 and row["given_and_wrong"] <= 0.05 + 3 * np.sqrt(0.05 * 0.95 / 100)
    assert abs(row["bias"]) < 4 * row["bias_stderr"]


def test_differences_from_the_behavior_and_between_targets_have_the_right_errors():
    worth = {share: mcdist.solve(LOOPING, target=share * TILTED + (1 - share) / 3).exact for share in (0, 0.5, 1)}
    errors = []
    for seed in range(60):
        log = log_of(LOOPING, 300, seed=seed)
        log = log.append_column("behavior_prob", pa.repeat(1 / 3, len(log)))
        compare_to = "100% the given table" if seed % 2 else None
        result = mcdist.evaluate(log, target=TILTED, blend=[0.5, 1], compare_to=compare_to, **ONLY)
        gain = result.targets["50% the given table"].difference["model_based"]
        if gain.stderr:
            errors.append((gain.value - worth[0.5] + worth[seed % 2]) / gain.stderr)
    assert len(errors) > 50 and abs(np.std(errors) - 1) < 3 / np.sqrt(2 * 50) and abs(np.mean(errors)) < 3 / np.sqrt(50)


@pytest.mark.parametrize("values", ["states", "actions"])
def test_tables_of_values_have_the_right_errors(values):
    errors = []
    for seed in range(30):
        settings = {"target": TILTED, "behavior": "uniform", "episodes": 500, "gamma": 0.7, "seed": seed}
        table = mcdist.evaluate(LOOPING, **settings, **ONLY, values=values).values
        errors += [(row["value"] - row["exact"]) / row["stderr"] for row in table.to_pylist() if row["stderr"]]
    assert len(errors) > 150 and abs(np.std(errors) - 1) < 3 / np.sqrt(2 * 60)  # a run's cells share their errors


def test_a_snapshot_is_the_table_of_a_shorter_run():
    settings = {"target": TILTED, "behavior": "uniform", "values": "states", **ONLY}
    snapshot = mcdist.evaluate(LOOPING, **settings, episodes=400, checkpoints=[200]).snapshots
    assert snapshot["value"] == mcdist.evaluate(LOOPING, **settings, episodes=200).values["value"]


def test_a_cut_step_still_shows_that_the_episode_went_on():
    model = one_state("loop", 1, [(0, 0.8, 1, False), (0, 0.2, 1, True)])
    result = mcdist.evaluate(log_of(model, 5000, max_steps=2), **ONLY)
    assert near(result.estimates["model_based"], 5)
    assert "does not stop at the cut" in result.verdict and "up to the cut" not in str(result)


def test_next_states_make_cut_steps_usable():
    rng = np.random.default_rng(0)
    state = rng.choice(["early", "late"], 2000)
    columns = {"episode": range(2000), "state": state, "action": [0] * 2000, "terminated": state == "late"}
    log = pa.table({**columns, "reward": (state == "late") + rng.normal(size=2000), "then": ["late"] * 2000})
    assert near(estimate(log, columns={"next_state": "then"}), 1)
    assert estimate(log).withheld


def test_states_that_are_numbered_as_they_are_met_give_the_same_answer_in_any_shards():
    def leaning(state):
        return [0.1, 0.4, 0.4, 0.1] if state % 2 else [0.25] * 4

    env = envs.gym(gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda reward: reward - 1))
    settings = {"target": leaning, "behavior": "uniform", "episodes": 400}
    whole, pieces = estimate(env, **settings), estimate(env, **settings, shard_size=3)
    assert (pieces.value, pieces.stderr) == pytest.approx((whole.value, whole.stderr))
    assert whole.value == pytest.approx(mcdist.evaluate(env, target=leaning, episodes=2000).value, abs=4 * whole.stderr)


def test_targets_that_play_apart_have_a_difference():
    result = mcdist.evaluate(LOOPING, targets={"even": "uniform", "tilted": TILTED}, episodes=2000, **ONLY)
    even, leaning = result.targets.values()
    assert near(leaning.difference["model_based"], leaning.exact - even.exact)


def test_a_hidden_memory_withholds_the_interval():
    assert near(estimate(doses(0, 2000, seed=0), target=[0.2, 0.8]), worth_of_doses(0, 0.8))
    assert "depends on earlier steps" in estimate(doses(0.1, 2000, seed=0), target=[0.2, 0.8]).withheld


def test_importance_sampling_that_disagrees_withholds_it():
    rng = np.random.default_rng(0)
    sick = rng.random(5000) < 0.5  # which the doctors saw, and the state hides
    chance = np.where(sick, 0.8, 0.2)
    treated = rng.random(5000) < chance
    log = one_step(treated.astype(int), rng.normal(size=5000) - sick)
    log = log.append_column("behavior_prob", [np.where(treated, chance, 1 - chance)])
    assert "disagrees" in estimate(log, target=[0, 1]).withheld


def test_thin_evidence_withholds_it():
    rewards = np.random.default_rng(0).normal(size=5000)
    log = one_step(["a"] * 5000, rewards)
    assert "seldom or never logged" in estimate(log, target={0: "b"}).withheld
    assert "never logged, make the variance" in estimate(log, target={0: {"a": 0.95, "b": 0.05}}).withheld
    assert "make the variance" in estimate(one_step(["a"] * 5000, 1.0 * (np.arange(5000) < 3))).withheld
    assert "Nothing varied" in estimate(one_step(["a"] * 5000, [0.1] * 5000)).withheld


def test_what_it_cannot_do_is_refused():
    with refused("needs states"):
        estimate(log_of(LOOPING, 10).drop_columns("state"))
    with refused("needs states"):
        estimate(envs.gym("CartPole-v1"), episodes=10)
    with refused("neither visits nor step_size"):
        estimate(LOOPING, step_size=0.1)


def test_the_summary_offers_it_only_where_importance_sampling_is_withheld():
    offer = "estimators=[model_based] may give an interval, but it assumes that the state holds all that matters."
    assert offer in mcdist.evaluate(doses(0, 500, seed=0), target=[0.2, 0.8]).notes
    assert offer not in mcdist.evaluate(doses(0, 500, seed=0), target=[0.7, 0.3]).notes


def test_where_a_target_goes_and_the_log_never_did_is_written_out():
    columns = {"episode": range(4), "state": ["x", "x", "x", "y"], "action": ["a", "a", "b", "a"], "reward": [1] * 4}
    result = mcdist.evaluate(pa.table(columns), target={"x": "c", "y": "b"}, **ONLY, out="out", report=False)
    rows = [tuple(row.values())[:5] for row in mcdist.load("out").unsupported.to_pylist()]
    assert rows == [("x", "c", 1, 3, 0.75), ("y", "b", 1, 1, 0.25)] and result.unsupported_mass == 1
    assert "unsupported" not in mcdist.evaluate(pa.table(columns), target={"x": "b", "y": "a"}, **ONLY).tables


@pytest.mark.slow
def test_it_answers_on_icu_sepsis_where_importance_sampling_cannot():
    policies = {"behavior": "expert", "target": "optimal", "blend": [0.5]}
    result = mcdist.evaluate(envs.icu_sepsis(), **policies, estimators=["weighted", "model_based"], episodes=17_000)
    weighted, model = result.estimates.values()
    assert weighted.withheld and near(model, result.exact) and model.stderr < 0.008


def two_step_log(seed, episodes):
    """Markov, and cut after two steps. Action 1 pays more at once, and ends sooner: uncut, action 0 is the better."""
    rng = np.random.default_rng(seed)
    state, action = rng.integers(3, size=(episodes, 2)), rng.integers(2, size=(episodes, 2))
    ends = rng.random((episodes, 2)) < 0.25 + 0.25 * action
    taken = np.column_stack([np.ones(episodes, bool), ~ends[:, 0]])
    episode, step = np.nonzero(taken)
    columns = {"state": state[taken], "action": action[taken], "terminated": ends[taken], "user": episode % 100}
    columns |= {"reward": 1 + 0.5 * action[taken], "behavior_prob": np.full(len(step), 0.5)}
    return pa.table({"episode": episode, "step": step, **columns})


def test_a_cut_is_not_taken_for_a_memory():
    runs = [mcdist.evaluate(two_step_log(seed, 3000), target={"*": 0}, **ONLY) for seed in range(40)]
    assert sum(run.interval is None for run in runs) <= 3  # the test's own level is 1.2%


def test_the_models_verdict_never_rests_on_an_interval_that_stops_at_the_cut():
    settings = {"targets": {"patient": {"*": 0}}, "return_range": [0, 6], **ONLY}
    log = two_step_log(0, 20_000)
    target = mcdist.evaluate(log, **settings).targets["patient"]
    assert target.verdict == "better" and target.guaranteed_difference[1] < 0
    withheld = mcdist.evaluate(log, **settings, columns={"cluster": "user"})
    assert withheld.targets["patient"].verdict == "undecided" and "no error bar" in withheld.verdict


def test_a_state_that_no_episode_came_to_has_no_value():
    table = mcdist.evaluate(LOOPING, **ONLY, values="states", episodes=50, max_steps=1).values
    assert [row["value"] is None for row in table.to_pylist()] == [False] + [True] * 5


def sparse_log(rows, states, actions):
    rng = np.random.default_rng(0)
    columns = {"episode": np.arange(rows) // 4, "state": rng.integers(states, size=rows)}
    columns |= {"action": rng.integers(actions, size=rows), "reward": rng.normal(size=rows)}
    return pa.table({**columns, "behavior_prob": np.full(rows, 1 / actions)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (mcdist.evaluate, {"targets": ["uniform"], "estimators": ["model_based"], "values": "actions"}),
        (mcdist.evaluate, {"target": "uniform", "estimators": ["doubly_robust"]}),
        (mcdist.evaluate, {"target": "action:action", "estimators": ["doubly_robust"]}),
        (mcdist.control, {}),
    ],
)
def test_memory_follows_the_pairs_that_occur(task, settings):
    task(sparse_log(200, 10, 10), **settings)  # loads the kernels
    log = sparse_log(20_000, 20_000, 1000)
    tracemalloc.start()
    try:
        task(log, **settings)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * len(log["state"].unique()) * 1000  # one table of floats by state and action
