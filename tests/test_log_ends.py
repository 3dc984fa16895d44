"""Where the episodes of a log without ids end, and arrays by step and env."""

import numpy as np
import pandas as pd
import pytest
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st
from test_log_parts import cut_small, saved

import mcdist

LENGTHS = np.array([6, 3, 6, 6, 2, 5, 6, 4] * 4)  # the limit is 6
STEP = np.concatenate(list(map(np.arange, LENGTHS)))
LAST = STEP == np.repeat(LENGTHS, LENGTHS) - 1
CUT, ENDED = LAST & (STEP == 5), LAST & (STEP < 5)
SEEN = np.random.default_rng(0).normal(size=(len(STEP) + 1, 2)).round(4)
AFTER = np.where(LAST[:, None], 7, SEEN[1:])
STEPS = {"action": 0 * STEP, "reward": 1.0 + STEP, "behavior_prob": np.ones(len(STEP))}
VALUE = np.mean([sum((1 + t) * 0.5**t for t in range(length)) for length in LENGTHS])


def summary(log, **settings):
    result = mcdist.evaluate(log, gamma=0.5, **settings)
    return pytest.approx(result.value), result.episodes, result.truncated


SHOWN = [
    {"terminal": ENDED, "timeout": CUT},
    {"terminated": ENDED, "done": LAST},
    {"is_terminal": ENDED, "is_last": LAST},
    {"is_terminal": ENDED, "is_first": STEP == 0},
    {"terminals": 1.0 * ENDED, "episode_terminals": 1.0 * LAST},
    {"done": LAST, "Timed out": CUT},
    {"done": LAST, "TimeLimit.truncated": np.where(CUT, True, None)},
    {"terminated": ENDED, "step": STEP + 1},
    {"terminated": ENDED, "t": STEP},
    {"terminals": ENDED, "observations": list(SEEN[:-1].astype("f4")), "next_observations": list(AFTER)},
    {"done": ENDED, "obs_0": STEP > 9, "obs_1": SEEN[:-1, 1], "next_obs_0": STEP > 9, "next_obs_1": AFTER[:, 1]},
    {"done": ENDED, "state": STEP, "next_state": np.where(CUT, 6, None)},
    {"done": ENDED, "state": STEP, "next_state": np.where(ENDED, None, STEP + 1)},
    {"done": ENDED, "state": [f"s{t}" for t in STEP], "next_state": [f"s{t + 1}" for t in STEP]},
]


@pytest.mark.parametrize("columns", SHOWN, ids=lambda columns: ",".join(columns))
@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_cuts_are_found_wherever_they_show(columns, form, monkeypatch):
    data = saved(pd.DataFrame(STEPS | columns), form)
    assert summary(data) == (VALUE, 32, 16)
    cut_small(monkeypatch)
    assert summary(data) == (VALUE, 32, 16)


@pytest.mark.parametrize("flags", [{"is_last": LAST}, {"episode_starts": STEP == 0}])
def test_bounds_alone_make_complete_episodes(flags):
    assert summary(STEPS | flags) == (VALUE, 32, 0)


@pytest.mark.parametrize("name", ["censored", "finished", "hit_time_limit", "was_reset", "abgebrochen"])
@pytest.mark.parametrize("form", ["frame", "csv"])
def test_a_cut_under_another_name_stops_the_run(name, form):
    data = saved(pd.DataFrame(STEPS | {"terminated": ENDED, name: CUT}), form)
    with refused(f"column {name}: .*columns.truncated={name}.*columns.truncated=null"):
        summary(data)
    assert summary(data, columns={"truncated": name}) == (VALUE, 32, 16)
    assert summary(data, columns={"truncated": None})[1:] == (16, 0)


@pytest.mark.parametrize("name", ["early_stop", "horizon_reached", "out_of_time", "was_cut_short", "elapsed_steps"])
def test_cuts_at_uneven_lengths_show_by_their_name(name):
    ended = LAST & (STEP % 2 == 0)
    log = STEPS | {"terminated": ended, name: STEP if name == "elapsed_steps" else LAST & ~ended}
    with refused(f"column {name}: the episode goes"):
        summary(log)
    assert summary(log | {"terminated": LAST})[:2] == (VALUE, 32)


@pytest.mark.parametrize(
    "cells",
    [STEP + 1, np.repeat(np.arange(32), LENGTHS), np.select([CUT, ENDED], ["late", "won"], ""), ~LAST, STEP == 0],
)
def test_a_limit_shows_in_a_column_of_any_kind(cells):
    with refused("column x: it marks just where an episode reaches 6 steps"):
        summary(STEPS | {"terminated": ENDED, "x": cells})


def test_other_flags_change_nothing():
    others = {
        "sick": np.random.default_rng(0).random(len(STEP)) < 0.2,
        "odd": STEP % 2,
        "timeout": 30,
        "price_cut": STEP == 1,
        "end": LAST,
    }
    place = np.arange(140) % 14
    weeks = {"reward": place, "done": place == 13, "won": place == 13, "week": place // 7, "last_call": place == 12}
    assert summary(weeks | {"weekday": place % 7, "count": place})[1:] == (10, 0)
    assert summary(STEPS | others | {"terminated": LAST}) == (VALUE, 32, 0)
    ids = {"episode": np.repeat(np.arange(32), LENGTHS)}
    assert summary(STEPS | ids | {"terminated": LAST, "timeout": STEP == 1}) == (VALUE, 32, 0)
    assert summary(STEPS | ids | {"done": LAST, "timeout": CUT}) == (VALUE, 32, 16)


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_images_show_cuts(form):
    images = np.random.default_rng(0).integers(256, size=(len(STEP) + 1, 16, 16, 3), dtype=np.uint8)
    after = np.where(LAST[:, None, None, None], 0, images[1:]).astype(np.uint8)
    assert summary(form(STEPS | {"done": ENDED, "obs": list(images[:-1]), "next_obs": list(after)})) == (VALUE, 32, 16)


def test_what_nobody_named_need_not_be_an_array():
    others = {"env": object(), "observations": SEEN, "next_observations": None, "seed": 7, "timeout": [1]}
    assert summary(STEPS | others | {"done": LAST}) == (VALUE, 32, 0)


def test_states_that_are_equal_by_chance_hide_no_cut():
    row, seen = np.arange(60_000), np.random.default_rng(0).normal(size=60_001)
    log = {
        "reward": row * 0,
        "done": row % 20 == 19,
        "obs": seen[:-1],
        "next_obs": np.where(row % 10 == 9, 9, seen[1:]),
    }
    assert summary(log) == (0, 6000, 3000)


def test_states_that_do_not_follow_or_may_hide_a_cut():
    log = pd.DataFrame(STEPS | {"done": ENDED, "obs": SEEN[:-1, 0], "next_obs": AFTER[:, 0]})
    with refused("column obs: it is not the next_obs of the row before. Rows may be missing or out of order"):
        summary(log.sample(frac=1, random_state=0))
    with refused("others may not show"):
        summary(log.assign(obs=STEP % 4, next_obs=(STEP + 1) % 4))


def by_env(seed, steps, envs, shortest=2):
    """Arrays [step, env], and the same steps with ids."""
    rng = np.random.default_rng(seed)
    clock = np.array([np.concatenate([np.arange(n) for n in rng.integers(shortest, 7, steps + 1)])[: steps + 1]
                      for _ in range(envs)]).T  # fmt: skip
    seen = rng.normal(size=(steps + 1, envs, 3))
    arrays = {"rewards": 1 + rng.random((steps, envs)), "actions": rng.integers(2, size=(steps, envs))}
    arrays |= {"action_prob": np.full((steps, envs), 0.5), "terminated": clock[1:] == 0}
    flat = {name: values.T.ravel() for name, values in arrays.items()}
    opens = (clock[:-1] == 0).T.ravel()
    return arrays, flat | {"episode": opens.cumsum()}, {"obs": seen[:-1], "next_obs": seen[1:]}, {"step": clock[:-1]}


@given(st.integers(0, 999), st.integers(8, 40), st.integers(2, 40), st.integers(1, 2), st.booleans(), st.integers(0, 2))
def test_arrays_by_step_and_env_are_right_or_refused(seed, steps, envs, shortest, by_row, evidence):
    arrays, flat, *shown = by_env(seed, steps, envs, shortest)
    arrays |= [*shown, {}][evidence]
    arrays = {name: values.swapaxes(0, 1) if by_row else values for name, values in arrays.items()}
    try:
        found = summary(arrays, target=[0.3, 0.7])
    except mcdist.McdistError as error:
        assert evidence == 2 or steps < 14 or shortest == 1, error
    else:
        assert found == summary(flat, target=[0.3, 0.7])


@pytest.mark.parametrize("form", ["dict", "lists", "npz", "h5"])
def test_arrays_by_step_and_env_in_every_form(form):
    arrays, flat, _, _ = by_env(0, 60, 4)
    data = {name: list(values) for name, values in arrays.items()} if form == "lists" else arrays
    if form == "npz":
        np.savez(data := "log.npz", **arrays)
    if form == "h5":
        with pytest.importorskip("h5py").File(data := "log.h5", "w") as file:
            file.update(arrays)
    assert summary(data) == summary(flat)


def test_a_frame_with_lists_by_env():
    arrays = by_env(0, 60, 4)[0]
    with refused("one step of several envs"):
        summary(pd.DataFrame({name: list(values) for name, values in arrays.items()}))


def test_ids_and_flags_that_all_envs_share():
    rewards = np.ones((len(STEP), 4))
    with refused("recurs along both axes"):
        summary({"rewards": rewards, "episode": np.repeat(np.arange(32), LENGTHS)})
    with refused("one step of several envs"):
        summary({"rewards": rewards, "dones": LAST})


@pytest.mark.parametrize("envs", [1, 4])
def test_a_replay_buffer_that_is_not_full(envs):
    arrays, flat, _, _ = by_env(0, 60, envs, shortest=1)
    arrays = {"rewards": arrays["rewards"], "actions": arrays["actions"][..., None], "dones": arrays["terminated"]}
    buffer = {name: np.concatenate([values, np.zeros_like(values)]) for name, values in arrays.items()}
    assert summary(arrays) == summary(buffer | {"pos": 60, "full": False}) == summary(flat)
    with refused("only zeros after step 60"):
        summary(buffer)
    with refused("overwritten"):
        summary(arrays | {"pos": 7, "full": True})


def test_rows_that_are_episodes():
    ended = np.zeros((3, 4), bool)
    ended[[0, 2], -1] = True
    arrays = {"obs": np.ones((3, 4, 2)), "actions": np.zeros((3, 4), int), "rewards": np.ones((3, 4)), "dones": ended}
    assert summary(arrays) == (1.875, 3, 1)
    target = mcdist.batched(lambda x: x[:, 0] - x[:, 1])
    assert summary(arrays | {"action_prob": 1}, features=["obs"], target=target) == (1.875, 3, 1)


@pytest.mark.parametrize("stays_set", [False, True])
def test_padding_is_refused(stays_set):
    step, lengths = np.arange(6), LENGTHS[:, None]
    ended = step >= lengths - 1 if stays_set else step == lengths - 1
    with refused("padded"):
        summary({"rewards": 1.0 * (step < lengths), "dones": ended})


def test_calls_that_only_reset_a_vector_env():
    import gymnasium

    env, steps = gymnasium.make_vec("CartPole-v1", 4), []
    env.reset(seed=0)
    for _ in range(100):
        steps.append(env.step(np.zeros(4, int))[1:4])
    with refused("only resets"):
        summary(dict(zip(("rewards", "terminations", "truncations"), zip(*steps, strict=True), strict=True)))
