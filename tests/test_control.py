import collections
import itertools

import gymnasium
import hypothesis
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from helpers import DATA, answer, near, refused, saved_rows
from hypothesis import strategies as st

import mcdist
from mcdist import envs
from mcdist.core.model import Process
from mcdist.counted import transitions
from mcdist.counted.counter import TransitionCounter
from mcdist.tasks.control import learner
from mcdist.tasks.control.scoring import Scorer

METHODS = ["epsilon_soft", "exploring_starts", "glie", "off_policy", "q_learning"]
MOVES = [(0, -1), (1, 0), (0, 1), (-1, 0)]
LAKE = "S....... ........ ...H.... .....H.. ...H.... .HH...H. .H..H.H. ...H...G"
WALLS = "S.#.... .##.##. ....#.. .##...# ...#..G"
FIELD = "S.... ..... ..... ..... ....G"


def table(rows, max_steps=None, start=0):
    """`rows` are (state, action, next state, probability, reward, terminated)."""
    names = ("state", "action", "next_state", "probability", "reward", "terminated")
    columns = dict(zip(names, zip(*rows, strict=True), strict=True))
    states, actions = max(columns["state"]) + 1, max(columns["action"]) + 1
    starts = np.arange(states) == start
    return mcdist.Model.build(states=states, actions=actions, starts=starts, max_steps=max_steps, **columns)


def maze(picture, max_steps=None, shaping=0.0, ends=True, slip=0.0):
    """Reaching G pays 1, and G and H hold the walker for good. `shaping` is paid for each step down or right."""
    grid, rows = picture.split(), []
    height, width = len(grid), len(grid[0])
    for y, x, action in itertools.product(range(height), range(width), range(4)):
        to_y, to_x = y + MOVES[action][0], x + MOVES[action][1]
        held = grid[y][x] in "GH"
        if held or not (0 <= to_y < height and 0 <= to_x < width) or grid[to_y][to_x] == "#":
            to_y, to_x = y, x
        reward = (grid[to_y][to_x] == "G" and not held) + shaping * (to_y - y + to_x - x)
        for chosen in range(4):
            chance = slip / 4 + (1 - slip) * (chosen == action)
            rows.append((y * width + x, chosen, to_y * width + to_x, chance, reward, ends and grid[to_y][to_x] in "GH"))
    return table(rows, max_steps)


def shop(max_steps):
    """Stock is ordered at a fixed cost and a cost a unit, and sold to a demand of 0 to 4."""
    rows = []
    for stock, action, demand in itertools.product(range(11), range(11), range(5)):
        order = min(action, 10 - stock)
        sold = min(stock + order, demand)
        left = stock + order - sold
        rows.append((stock, action, left, 0.2, 5 * sold - 2 * order - 4 * (order > 0) - 0.2 * left, False))
    return table(rows, max_steps, start=5)


def machine(max_steps, rent):
    """It earns less as it wears. It can be run, replaced or serviced."""
    rows = []
    for wear in range(8):
        earned = 10 - 1.3 * wear - rent
        rows += [(wear, 0, wear, 0.6, earned, False), (wear, 0, min(wear + 1, 7), 0.4, earned, False)]
        rows += [(wear, 1, 0, 1, -8 - rent, False), (wear, 2, max(wear - 2, 0), 1, -1 - rent, False)]
    return table(rows, max_steps)


def river(length, max_steps):
    """Drifting down pays a little at once. Swimming up mostly fails, and pays only at the source."""
    rows = []
    for place in range(length):
        down, up, pays = max(place - 1, 0), min(place + 1, length - 1), place == length - 1
        rows += [(place, 0, down, 1, 0.005 * (place == 0), False), (place, 1, down, 0.05, 0, False)]
        rows += [(place, 1, up, 0.35, pays, False), (place, 1, place, 0.6, pays, False)]
    return table(rows, max_steps)


def actions_of(result):
    return [str(action) for action in result.policy["action"].to_pylist()]


def values_of(result):
    return result.values["value"].to_pylist()


def test_exploring_starts_with_focus_find_the_optimal_blackjack_policy():
    result = mcdist.control(
        envs.blackjack(), method="exploring_starts", focus=True, episodes=2e7, out="out", report=False
    )
    sticks = pl.from_arrow(result.policy).filter(action="stick").group_by("usable_ace", "dealer").agg(pl.min("sum"))
    expected = [17, 13, 13, 12, 12, 12, 17, 17, 17, 17, 19, 18, 18, 18, 18, 18, 18, 18, 19, 19]
    assert sticks.sort("usable_ace", "dealer")["sum"].to_list() == expected
    assert result.suboptimal_states == 0 and result.exact == pytest.approx(result.optimal)
    assert near(result.estimates["weighted"], result.exact)
    assert mcdist.solve(envs.blackjack(), target="out/policy.csv").exact == pytest.approx(result.exact)


def test_the_sequential_algorithm():
    result = mcdist.control(envs.blackjack(), method="exploring_starts", round_size=1, episodes=1e6)
    assert result.rounds == 1e6 and result.suboptimal_states <= 6


@pytest.mark.parametrize(("method", "visits"), [("epsilon_soft", "first"), ("off_policy", None), ("q_learning", None)])
@pytest.mark.parametrize("lookahead", [False, True])
def test_the_compiled_loop_equals_rounds_from_python(method, visits, lookahead, monkeypatch):
    settings = {"method": method, "round_size": 3, "episodes": 1000, "visits": visits, "lookahead": lookahead}
    compiled = answer(mcdist.control(envs.gym("FrozenLake-v1"), **settings))
    monkeypatch.setattr(learner, "SMALL_ROUND", 0)
    assert answer(mcdist.control(envs.gym("FrozenLake-v1"), **settings)) == compiled


@pytest.mark.parametrize("step_size", [None, 0.1])
def test_one_episode_a_round_is_the_books_update(step_size):
    result = mcdist.control(envs.blackjack(), round_size=1, episodes=300, step_size=step_size, save="saved")
    q, count = {}, {}
    for episode in pl.from_arrow(saved_rows("saved")).partition_by("episode"):
        for cell in episode.select("sum", "dealer", "usable_ace", "action").rows():
            count[cell] = count.get(cell, 0) + 1
            q[cell] = q.get(cell, 0) + (step_size or 1 / count[cell]) * (episode["reward"].sum() - q.get(cell, 0))
    rows = (
        pl.from_arrow(result.values)
        .filter(pl.col("count") > 0)
        .select("sum", "dealer", "usable_ace", "action", "value")
        .rows()
    )
    assert {row[:4]: row[4] for row in rows} == pytest.approx(q)


def test_epsilon_soft_approaches_the_best_soft_policy():
    model, best = envs.blackjack(), "optimal"
    for _ in range(6):  # policy iteration among soft policies
        q = pl.from_arrow(mcdist.solve(model, target=best, target_epsilon=0.3, values="actions").values)[
            "value"
        ].to_numpy()
        best = np.eye(2)[q.reshape(-1, 2).argmax(axis=1)]
    result = mcdist.control(model, epsilon=0.3, episodes=1e8)
    learned, counts = (np.asarray(result.values[name]) for name in ("value", "count"))
    assert np.abs((learned - q) * np.sqrt(counts)).max() < 4.5  # a return's deviation is at most 1
    soft = [mcdist.solve(model, target=policy, target_epsilon=0.3).exact for policy in (result.policy, best)]
    assert soft[0] == pytest.approx(soft[1], abs=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "method", "episodes", "least"),
    [
        ("blackjack", "off_policy", 3e7, -0.0468),
        ("blackjack", "glie", 2e6, -0.05),
        ("FrozenLake-v1", "epsilon_soft", 1e6, 0.70),
        ("CliffWalking-v1", "epsilon_soft", 1e6, -17),
        ("CliffWalking-v1", "off_policy", 1e6, -13),
        ("Taxi-v4", "epsilon_soft", 1e6, 7),
        ("Taxi-v4", "glie", 1e6, 7),
        ("Taxi-v4", "off_policy", 1e6, 7.9),
        ("Taxi-v4", "q_learning", 1e5, 7.9),
        ("Taxi-v4", "exploring_starts", 1e6, 7),
    ],
)
def test_defaults_learn(env, method, episodes, least):
    assert (
        mcdist.control(
            envs.blackjack() if env == "blackjack" else envs.gym(env), method=method, episodes=episodes
        ).exact
        >= least
    )


@pytest.mark.parametrize("method", METHODS)
def test_workers_change_nothing(method):
    runs = [
        mcdist.control(envs.gym("FrozenLake-v1"), method=method, episodes=2e4, shard_size=300, workers=n)
        for n in (1, 3)
    ]
    assert answer(runs[0]) == answer(runs[1])


def test_a_policy_that_never_ends_is_no_number():
    result = mcdist.control(table([(0, 0, 0, 1, 1, False), (0, 1, 0, 1, 0, True)]), episodes=1000)
    assert result.never_ends and result.exact is None and result.estimates["weighted"].value is None
    assert "never ends" in repr(result)


def test_without_a_table_the_policy_has_a_row_for_unseen_states():
    result = mcdist.control(envs.blackjack_cards(), episodes=300, out="out", report=False)
    assert result.policy["sum"][-1].as_py() == "*" and result.curves["sampled_return"].null_count == 0
    assert near(result.estimates["weighted"], mcdist.solve(envs.blackjack(), target="out/policy.csv").exact)


@pytest.mark.slow
def test_gymnasiums_blackjack_is_scored_on_a_table():
    result = mcdist.control(envs.gym("Blackjack-v1"), baseline="q_learning", episodes=10_000, executor="local")
    assert result.optimal == pytest.approx(-0.043113, abs=1e-6) and result.baseline["exact"] > -0.15
    assert near(
        mcdist.evaluate(envs.gym("Blackjack-v1"), target=result.policy, episodes=30_000, executor="local").estimates[
            "weighted"
        ],
        result.exact,
    )


def test_states_met_in_a_round_keep_their_numbers_across_its_shards():
    whole, split = (mcdist.control(envs.gym("Blackjack-v1"), episodes=100, shard_size=n).values for n in (100, 7))
    assert whole["state"] == split["state"] and whole["value"].to_pylist() == pytest.approx(split["value"].to_pylist())


def test_off_policy_control_learns_from_a_log():
    mcdist.evaluate(envs.blackjack(), target="uniform", episodes=1e6, save="saved")
    result = mcdist.control("saved", method="off_policy")
    assert result.exact > -0.05 and near(result.estimates["weighted"], result.exact)
    small = mcdist.control(DATA / "clinic.csv", method="off_policy")
    assert small.policy.to_pylist()[0] == {"state": "mild", "action": "treat", "probability": 1}
    assert small.estimates["weighted"].value is None
    with refused("method=off_policy"):
        mcdist.control("saved", method="epsilon_soft")


@pytest.mark.parametrize("step_size", [None, 0.001])
@pytest.mark.parametrize("max_steps", [1, 2])
@pytest.mark.parametrize("method", ["epsilon_soft", "off_policy", "q_learning"])
def test_a_gamble_that_ends_only_when_won_is_not_taken(method, max_steps, step_size):
    gamble = table([(0, 0, 0, 1, 1, True), (0, 1, 0, 0.1, 10, True), (0, 1, 0, 0.9, -5, False)], max_steps)
    assert mcdist.control(gamble, method=method, step_size=step_size, episodes=2e4).exact == 1


def test_off_policy_refuses_a_log_with_too_many_pairs_to_hold():
    rows = np.arange(10_000)
    log = {
        "episode": rows,
        "state": rows // 2,
        "action": rows % 4000,
        "reward": rows % 2,
        "behavior_prob": [1e-4] * 10_000,
    }
    with refused("5,000 states times 4,000 actions.*method=safe"):
        mcdist.control(pa.table(log), method="off_policy")


def test_a_log_s_cut_episodes_count_with_what_they_earned():
    log = {
        "episode": range(8),
        "state": ["s"] * 8,
        "action": ["safe", "gamble"] * 4,
        "reward": [1, 10, 1, -6, 1, -6, 1, -6],
        "behavior_prob": [0.5] * 8,
        "terminated": [True, True, True, False, True, False, True, False],
    }
    result = mcdist.control(pa.table(log), method="off_policy")
    assert actions_of(result)[0] == "safe"
    assert sorted(values_of(result)) == pytest.approx([-2, 1])


@pytest.mark.parametrize("method", ["epsilon_soft", "off_policy", "q_learning"])
def test_a_state_that_is_met_only_at_the_limit_is_learned(method):
    rows = [(0, 0, 0, 1, 1, True), (0, 1, 1, 1, 0, False), (1, 0, 1, 1, 0.5, True), (1, 1, 1, 1, 1.5, False)]
    assert mcdist.control(table(rows, max_steps=2), method=method, episodes=5000).exact == 1.5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", [shop(20), machine(30, rent=0), machine(30, rent=20)], ids=["shop", "gains", "costs"])
def test_a_step_limit_does_not_lock_in_the_first_policy(model, method):
    uniform = mcdist.solve(model, target="uniform").exact
    values = np.zeros(len(model.playable) + 1)
    for _ in range(model.max_steps):  # the best that a policy could do, if it knew the step
        values[:-1] = model.expected(values, reward_share=1).max(axis=1)
    best = model.starts @ values[:-1]
    for seed in range(2):
        learned = mcdist.control(model, method=method, episodes=1e5, seed=seed).exact
        assert learned - uniform > 0.85 * (best - uniform)


@pytest.mark.parametrize("visits", ["first", "every"])
def test_visits_asks_for_the_books_averages(visits):
    result = mcdist.control(machine(6, rent=0), visits=visits, episodes=100, save="saved")  # one round
    steps = pl.from_arrow(saved_rows("saved"))
    steps = steps.with_columns(pl.col("reward").cum_sum(reverse=True).over("episode"))
    if visits == "first":
        steps = steps.unique(["episode", "state", "action"], keep="first")
    expected = steps.group_by("state", "action").agg(pl.mean("reward")).sort("state", "action")
    learned = pl.from_arrow(result.values).filter(pl.col("count") > 0)
    assert learned["value"].to_list() == pytest.approx(expected["reward"].to_list())


@pytest.mark.parametrize("method", ["epsilon_soft", "exploring_starts", "off_policy", "q_learning"])
@pytest.mark.parametrize(
    ("model", "best"),
    [
        (maze(LAKE, 200), 1),
        (maze(WALLS), 1),
        (maze(FIELD, 12), 1),
        (maze(FIELD, 100, shaping=0.125), 2),
        (maze(FIELD, 50, ends=False), 1),
    ],
    ids=["holes", "no limit", "tight limit", "shaped", "self-loop goal"],
)
def test_tied_actions_lead_to_the_goal(model, best, method):
    for seed in range(2):
        assert mcdist.control(model, method=method, episodes=1e4, seed=seed).exact == pytest.approx(best)


def test_ties_are_broken_in_small_rounds_and_from_a_log():
    assert mcdist.control(maze(FIELD), method="q_learning", round_size=3, lookahead=True, episodes=2000).exact == 1
    mcdist.evaluate(maze("S.. ... ..G"), target="uniform", episodes=5000, save="saved")
    assert mcdist.control("saved", method="off_policy").exact == 1


class Corridor(gymnasium.Env):
    """Cells are met in another order than that of their labels."""

    observation_space, action_space = gymnasium.spaces.Discrete(5), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.cell = 4
        return self.cell, {}

    def step(self, action):
        self.cell = min(self.cell + 1 - action, 4)
        return self.cell, float(self.cell == 0), self.cell == 0, False, {}


@pytest.mark.slow
def test_ties_are_broken_where_states_are_numbered_as_they_are_met():
    result = mcdist.control(envs.gym(Corridor()), method="q_learning", episodes=1000, shard_size=1)
    assert actions_of(result)[:4] == ["2"] * 4


@pytest.mark.parametrize("method", ["epsilon_soft", "off_policy", "q_learning"])
@pytest.mark.parametrize(("stay", "leave"), [(1, 5), (0, -1)])
def test_a_loop_that_is_better_than_leaving_is_kept(method, stay, leave):
    rows = [(0, 0, 0, 1, stay, False), (0, 1, 0, 1, leave, True)]
    assert mcdist.control(table(rows, max_steps=40), method=method, episodes=1e4).exact == 40 * stay


@pytest.mark.parametrize("max_steps", [200, None])
def test_a_loop_that_leaks_slowly_is_left(max_steps):
    for seed in range(3):
        assert mcdist.control(maze(LAKE, max_steps, slip=0.002), episodes=3e4, seed=seed).exact > 0.97


@pytest.mark.parametrize("method", ["epsilon_soft", "glie"])
def test_a_far_reward_is_found(method):
    result = mcdist.control(river(8, 40), method=method, episodes=2e5)
    assert result.exact > 0.95 * result.optimal


def test_returns_overrule_the_counts_where_a_state_hides_the_past():
    """Both doors lead to one hall, whose reward depends on the door. To the counts, the left door's tip decides."""
    doors = [0, 1] * 500
    log = {
        "episode": np.repeat(range(1000), 3),
        "state": ["doors", "hall", "hall"] * 1000,
        "action": [name for door in doors for name in (("left", "right")[door], "wait", "wait")],
        "reward": [reward for door in doors for reward in (1 - door, 0, 5 * door)],
        "behavior_prob": [0.5, 1, 1] * 1000,
    }
    assert actions_of(mcdist.control(pa.table(log), method="off_policy"))[0] == "right"


TRANSITION = st.tuples(st.integers(0, 2**26 - 1), st.integers(-2, 2**26 - 3))


@hypothesis.settings(max_examples=30, deadline=None, derandomize=True)
@hypothesis.given(st.lists(st.lists(TRANSITION, max_size=40), max_size=5))
def test_merged_transitions_are_those_of_a_counter(shards):
    merged, expected = TransitionCounter(), collections.Counter()
    for shard in [*shards, *shards[:1]]:
        pair, next_state = np.array(shard, np.int64).reshape(-1, 2).T
        merged.merge(transitions.keys_of(pair, next_state), np.ones((len(shard), 2)))
        expected.update(shard)
    keys, sums = merged.listed()
    assert list(zip(zip(*transitions.split(keys), strict=True), sums[:, 0], strict=True)) == sorted(expected.items())


def worse_arm_shares(**options):
    """Of 20,000 pulls, by halves."""
    mcdist.control(table([(0, 0, 0, 1, 1, True), (0, 1, 0, 1, 0, True)]), episodes=2e4, save="saved", **options)
    return pl.from_arrow(saved_rows("saved"))["reward"].eq(0).to_numpy().reshape(2, -1).mean(axis=1)


@pytest.mark.parametrize(
    ("options", "late_epsilon"),
    [
        ({"epsilon": 0.8, "final_epsilon": 0}, 0.2),
        ({"method": "glie"}, 0.9 / 15_000**0.2),
        ({"method": "glie", "glie_power": 1}, 0.9 / 15_000),
        ({"method": "off_policy", "behavior": [0.7, 0.3]}, 0.6),
    ],
)
def test_exploration_follows_its_schedule_or_the_given_behavior(options, late_epsilon):
    share = late_epsilon / 2
    assert worse_arm_shares(round_size=200, **options)[1] == pytest.approx(share, abs=4 * (share / 10_000) ** 0.5)


def test_a_given_behavior_acts_on_a_gymnasium_env():
    options = {"behavior": lambda cell: 2, "behavior_epsilon": 0.3, "episodes": 1000}
    result = mcdist.control(envs.gym(Corridor()), method="off_policy", **options)
    values = pl.from_arrow(result.values)
    assert values.filter(pl.col("action").cast(int) == 2)["count"].sum() / result.steps == pytest.approx(0.8, abs=0.025)
    assert actions_of(result)[:4] == ["2"] * 4


def test_a_behavior_must_be_of_use():
    with refused("method=off_policy"):
        mcdist.control(envs.blackjack(), behavior="uniform")
    with refused("behavior_epsilon"):
        mcdist.control(envs.blackjack(), method="off_policy", behavior="stick_20")
    with refused("given behavior"):
        mcdist.control(envs.blackjack(), method="off_policy", behavior="uniform", epsilon=0.2)


def test_off_policy_says_when_it_learns_only_from_tails():
    options = {"method": "off_policy", "behavior": "uniform", "episodes": 1e4}
    assert "only from the tails" in repr(mcdist.control(machine(30, rent=0), **options))
    assert "tails" not in repr(mcdist.control(envs.blackjack(), **options))


@pytest.mark.parametrize(("episodes", "settled"), [(100, False), (2000, False), (1e7, True)])
def test_control_says_whether_it_has_settled(episodes, settled):
    result = mcdist.control(envs.blackjack(), episodes=episodes)
    assert result.settled is settled and ("has settled" in repr(result)) is settled


def test_a_log_has_settled_once_a_sweep_changes_nothing(monkeypatch):
    assert mcdist.control(DATA / "clinic.csv", method="off_policy").settled is True
    monkeypatch.setattr(learner, "MAX_SWEEPS", 1)
    assert mcdist.control(DATA / "clinic.csv", method="off_policy").settled is False


@pytest.mark.parametrize("max_steps", [None, 5])
def test_best_actions_that_earn_less_are_not_called_optimal(max_steps):
    waiting = table([(0, 0, 0, 1, 0, False), (0, 1, 0, 1, 1, True)])  # to wait ties with winning
    scorer = Scorer(Process(waiting, waiting.starts, max_steps), 1.0)
    assert [scorer.score(np.array([action])) for action in (0, 1)] == [(0, 1), (1, 0)]


def test_under_a_limit_the_best_table_has_no_wrong_state():
    result = mcdist.control(envs.gym("FrozenLake-v1"))
    assert result.exact == pytest.approx(result.optimal_policy_value) and result.exact < result.optimal
    assert result.suboptimal_states == 0 < result.curves["suboptimal_states"][0].as_py()


def test_runs_are_the_next_seeds_and_give_bands():
    options = {"episodes": 2000, "baseline": "q_learning"}
    for _ in range(2):  # the second time, from `out`
        result = mcdist.control(envs.blackjack(), runs=3, out="out", report=False, **options)
    curves = pl.from_arrow(result.curves)
    for seed in range(3):
        alone = mcdist.control(envs.blackjack(), seed=seed, **options)
        assert curves.filter(run=seed)["exact"].to_list() == alone.curves["exact"].to_pylist()
    assert result.exact == curves.filter(run=0, method="epsilon_soft")["exact"][-1]
    band = result.plot("learning").axes[0].collections[0].get_paths()[0].vertices
    assert len(set(band[band[:, 0] == 2000, 1])) == 2


@pytest.mark.parametrize("gamma", [1, 0.9])
def test_solve_finds_the_best_soft_policy(gamma):
    model = maze("S. HG")
    choices = [np.eye(4)[[first, second, 0, 0]] for first, second in itertools.product(range(4), repeat=2)]
    best = max(mcdist.solve(model, target=choice, target_epsilon=0.4, gamma=gamma).exact for choice in choices)
    result = mcdist.solve(model, epsilon=0.4, gamma=gamma)
    assert result.optimal == pytest.approx(best) and "ε = 0.4" in repr(result)
    assert mcdist.solve(model, target=result.policy, gamma=gamma).exact == pytest.approx(best)
