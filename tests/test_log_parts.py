"""A log that is read in parts gives the answers and the messages of one that is read whole."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import answer, checked_log, refused, values_of
from hypothesis import given, settings
from hypothesis import strategies as st
from test_resume import stop_after

import mcdist
from mcdist.core.distinct import DistinctKeys
from mcdist.core.interning import Interner
from mcdist.ingest import chunks, counts, keys, read, sort, stretch, sums
from mcdist.ingest import log as checked
from mcdist.io.tables import bare, columnar, parts
from mcdist.problems.stored import evidence
from mcdist.problems.stored import log as problem

TARGET = {"s0": {0: 0.2, 1: 0.8}, "*": {0: 0.5, 1: 0.3, 2: 0.2}}


def random_log(seed, episodes=30, ids=int, shuffled=False):
    rng = np.random.default_rng(seed)
    lengths = rng.choice([1, 2, 3, 25], episodes)
    rows, step = lengths.sum(), np.concatenate(list(map(np.arange, lengths)))
    columns = {
        "episode": list(map(ids, np.repeat(np.arange(episodes) - 3, lengths))),
        "step": step,
        "state": [f"s{x}" for x in rng.integers(9, size=rows)],
        "action": rng.integers(3, size=rows),
        "reward": rng.normal(size=rows).round(3),
        "behavior_prob": rng.uniform(0.2, 0.4, rows),
        "target_prob": rng.uniform(0.2, 0.4, rows).round(2),
        "terminated": (step == np.repeat(lengths, lengths) - 1) & (rng.random(rows) < 0.8),
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=seed) if shuffled else pd.DataFrame(columns)


def saved(log, form):
    if form == "csv":
        log.to_csv("log.csv", index=False)
    if form == "parquet":
        pq.write_table(pa.table(log), "log.parquet", row_group_size=9)
    return log if form == "frame" else f"log.{form}"


def cut_small(patch):
    for module, name, value in (
        (parts, "PART_ROWS", 17),
        (parts, "PART_BYTES", 900),
        (columnar, "BATCH_ROWS", 7),
        (sort, "PILE_ROWS", (20, 20)),
        (sort, "SAMPLED", 3),
        (sums, "ADDED_ROWS", 10),
        (stretch, "BLOCK_ROWS", 5),
        (checked, "FEWEST_SHARD_ROWS", 30),
        (checked, "MOST_SHARD_ROWS", 50),
        (chunks, "MEMORY", 3000),
    ):
        patch.setattr(module, name, value)


def is_read_in_parts(data):
    return not checked_log(data).parser.is_whole


FORMS = ["frame", "csv", "parquet"]
IDS = [int, "a long name, {:+04}".format, lambda number: str(number) if number < 20 else f"é{number}"]
SETTINGS = [{}, {"target": TARGET, "gamma": 0.9, "values": "actions", "step_size": 0.001}, {"episodes": 11}]


@pytest.mark.slow
@pytest.mark.parametrize(("form", "ids"), [*zip(FORMS, IDS, strict=True), ("csv", int), ("csv", IDS[2])])
@pytest.mark.parametrize("shuffled", [False, True])
def test_parts_and_workers_change_nothing(form, ids, shuffled, monkeypatch):
    data = saved(random_log(0, ids=ids, shuffled=shuffled), form)
    wholes = [mcdist.evaluate(data, **more) for more in SETTINGS]
    cut_small(monkeypatch)
    assert is_read_in_parts(data)
    for more, whole in zip(SETTINGS, wholes, strict=True):
        one, three = (mcdist.evaluate(data, **more, workers=workers) for workers in (1, 3))
        assert answer(one) == answer(three) and (one.steps, one.truncated) == (whole.steps, whole.truncated)
        assert values_of(one) == pytest.approx(values_of(whole), rel=1e-11)


@pytest.mark.parametrize("ids", [*IDS, lambda number: 2**63 + 9 + int(number), lambda number: 10**18 - 9 + number])
@pytest.mark.parametrize("shuffled", [False, True])
def test_each_episodes_row_has_its_id(ids, shuffled, monkeypatch):
    log = random_log(0, ids=ids, shuffled=shuffled)
    cut_small(monkeypatch)
    found = mcdist.evaluate(log, per_episode=True).per_episode.to_pydict()
    returns = log.groupby(log.episode.astype(str)).reward.sum().to_dict()
    assert dict(zip(map(str, found["id"]), found["return"], strict=True)) == pytest.approx(returns)


def test_a_saved_logs_numbers_do_not_pass_for_its_ids():
    first = mcdist.evaluate(random_log(0), per_episode=True, save="saved").per_episode
    assert mcdist.evaluate("saved", per_episode=True).per_episode.column_names == first.drop_columns("id").column_names


@settings(max_examples=15)
@given(st.integers(0, 1000), st.booleans(), st.integers(1, 12))
def test_sums_by_episode_give_what_rows_give(seed, shuffled, shard_size):
    log = random_log(seed, 12, shuffled=shuffled)
    by_episode = log.assign(ratio=log.target_prob / log.behavior_prob).groupby("episode")
    expected = (by_episode.ratio.prod() * by_episode.reward.sum()).mean()
    with pytest.MonkeyPatch.context() as patch:
        cut_small(patch)
        for more in ({}, {"return_range": [-99, 99]}):
            result = mcdist.evaluate(log, shard_size=shard_size, **more)
            assert values_of(result)["ordinary"] == pytest.approx(expected) and result.steps == len(log)


def outcome(log):
    try:
        result = mcdist.evaluate(log)
    except mcdist.McdistError as error:
        return {"names a row": float(", row " in str(error))}
    return values_of(result) | {"steps": result.steps, "cut": result.truncated}


EDITS = st.tuples(st.integers(0, 99), st.sampled_from(["step", "terminated", "truncated"]), st.integers(-1, 2))


@pytest.mark.slow
@settings(max_examples=60)
@given(st.integers(0, 99), st.lists(EDITS, max_size=2), st.sets(st.sampled_from(["step", "terminated", "truncated"])))
def test_sums_of_shuffled_rows_refuse_just_what_sorting_refuses(seed, edits, dropped):
    log = random_log(seed, 12, shuffled=True).assign(truncated=False).reset_index(drop=True)
    log["step"] += seed % 2
    for row, column, change in edits:
        cell = row % len(log), column
        log.loc[cell] = log.loc[cell] + change if column == "step" else not log.loc[cell]
    log = log.drop(columns=list(dropped))
    sorted_whole = outcome(log)
    with pytest.MonkeyPatch.context() as patch:
        cut_small(patch)
        assert outcome(log) == pytest.approx(sorted_whole, rel=1e-11)


def test_shuffled_rows_are_summed_without_sorting(monkeypatch):
    cut_small(monkeypatch)
    monkeypatch.delattr(sort, "in_order")
    log = random_log(0, shuffled=True)
    assert mcdist.evaluate(log).truncated == 30 - log.terminated.sum()


@given(
    st.lists(st.integers(-3, 9) | st.integers(-(2**63), 2**63 - 1), min_size=1)
    | st.lists(st.text("aé-9", min_size=1, max_size=12), min_size=1)
)
def test_keys_rank_as_their_ids_do(ids):
    found, as_text = keys.keys_of(
        pa.array(["x", *ids] if isinstance(ids[0], str) else [0, *ids])[1:], isinstance(ids[0], str)
    )
    distinct, numbers = keys.ranked([found])
    assert keys.ids_of(distinct, as_text).to_pylist() == sorted(set(ids))
    assert numbers.tolist() == [sorted(set(ids)).index(one) for one in ids]


def test_keys_keep_their_numbers_as_their_table_grows_and_widens():
    seen, expected, rng = DistinctKeys(), {}, np.random.default_rng(0)
    for size, words in ((0, 1), (3, 1), (5000, 1), (900, 2), (9000, 1), (2000, 3)):
        found = rng.integers(1 << 12 // words**2, size=(size, words), dtype=np.uint64)
        padded = [(*key, 0, 0)[:3] for key in found.tolist()]
        assert seen.number(found).tolist() == [expected.setdefault(key, len(expected)) for key in padded]
    assert list(map(tuple, seen.keys.tolist())) == list(expected)


@given(st.lists(st.lists(st.text("a\0é", max_size=18) | st.integers(0, 30).map(str)), max_size=4))
def test_labels_are_numbered_as_they_first_come(batches):
    interner, expected = Interner(), {}
    for texts in batches:
        numbers = interner.number(pa.array(["before", *texts])[1:])
        assert numbers.tolist() == [expected.setdefault(text, len(expected)) for text in texts]
        buffers = []
        pickled = pickle.dumps(interner, protocol=5, buffer_callback=buffers.append)
        interner = pickle.loads(pickled, buffers=map(bytes, buffers))  # read-only, as Ray gives them
    assert interner.texts.to_pylist() == list(expected)


def test_long_decimals_are_rounded_as_python_rounds_them():
    rng = np.random.default_rng(0)
    numbers = (rng.normal(size=5000) * 10.0 ** rng.integers(-9, 17, 5000)).tolist()
    cells = [form.format(number) for number in numbers for form in ("{!r}", "{:.17f}", "{:.18g}", "{:.3f}")]
    cells += [f"{2**power + 1}{tail}" for power in (51, 52, 53) for tail in ("", ".0", ".25", ".5")]  # ties
    text = np.frombuffer("".join(f"{cell}\n" for cell in cells).encode(), np.uint8)
    (batch,) = bare.bare_batches(text, ",", 1, {"reward": 0})
    assert batch.columns["reward"].to_pylist() == list(map(float, cells))


CELLS = ["0", "-0", "-3", "007", "1.10", "0.250", "2.500", "-.5", "1.", "1e-3", "", " 4", "a", '"b"', "é", "9" * 17]
CELLS += ["0.12345678901234567", "1,5", "nan"]


@given(st.lists(st.tuples(*[st.sampled_from(CELLS)] * 2), min_size=1, max_size=3), st.sampled_from(["\n", "\r\n"]))
def test_bare_lines_are_read_as_any_others(cells, ending):
    rows = [("1", "0.3")] * 150 + cells + [("12", "-12.0625")]
    lines = ["episode,action,reward,behavior_prob", *(f"{i},{a},{r},1" for i, (a, r) in enumerate(rows))]
    Path("log.csv").write_bytes(ending.join(lines).encode())

    def reading():
        try:
            log = checked_log("log.csv")
        except mcdist.McdistError as error:
            return str(error)
        whole = chunks.joined(list(log.stretch(0, log.episodes).chunks()))
        return log.space.actions.keys.take(whole["action"]).to_pylist(), whole["reward"].tolist()

    expected = reading()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "PART_BYTES", 900)
        assert reading() == expected


def test_sums_hide_no_gap_and_lose_no_weight():
    log = pd.DataFrame({"episode": 0, "action": "a", "reward": [1] * 400, "behavior_prob": 0.9, "target_prob": 0.01})
    assert values_of(mcdist.evaluate(log))["weighted"] == pytest.approx(400)
    with refused("actions other than a"):
        mcdist.evaluate(log.assign(behavior_prob=1))


@pytest.mark.parametrize(("form", "shuffled"), [("frame", False), ("csv", True), ("parquet", False)])
@pytest.mark.parametrize(("column", "cell"), [("reward", np.inf), ("step", 70), ("terminated", True), ("state", None)])
def test_a_fault_is_named_alike_wherever_the_parts_meet(form, shuffled, column, cell, monkeypatch):
    good = random_log(1, 12, shuffled=shuffled)
    for row in np.flatnonzero(good.step < good.groupby("episode").step.transform("max"))[12:18:2]:
        log = good.copy()
        log.loc[log.index[row], column] = cell
        data, messages = saved(log, form), []
        for cutting in (lambda patch: None, cut_small):
            with monkeypatch.context() as patch, refused(r"row \d+, column") as caught:
                cutting(patch)
                mcdist.evaluate(data)
            messages.append(str(caught.value))
        assert messages[0] == messages[1]


def test_a_file_that_changes_while_it_is_read(monkeypatch):
    cut_small(monkeypatch)
    found = parts.split(saved(random_log(0), "csv"))
    saved(random_log(1), "csv")
    monkeypatch.setattr(read, "split", lambda data: found)
    with refused("changed while it was read"):
        mcdist.evaluate("log.csv")


def test_what_only_the_whole_shows(monkeypatch):
    cut_small(monkeypatch)
    log = random_log(2)
    Path("log.csv").write_text(log.assign(note="one\ntwo\n" * 9).to_csv(index=False))
    assert values_of(mcdist.evaluate("log.csv")) == pytest.approx(values_of(mcdist.evaluate(log)))
    with refused("starts at step 1, not 0"):
        mcdist.evaluate(log.assign(step=log.step + (log.episode > 10)))
    with refused("same number as"):
        mcdist.evaluate(log.assign(state=np.where(log.index < 34, "1.1", "1.10")))
    Path("days").mkdir()
    for day in range(2):
        log.drop(columns=["step", "terminated"]).to_csv(f"days/{day}.csv")
    with refused("Both days/0.csv and days/1.csv have an episode -3"):
        mcdist.evaluate("days")


@pytest.mark.parametrize("behavior", [None, "estimate"])
@pytest.mark.parametrize(
    "more",
    [
        {"target": TARGET, "target_epsilon": 0.1, "estimators": ["weighted", "doubly_robust"]},
        {"target": lambda state: int(state[1]) % 3, "blend": [0.5], "values": "states"},
        {"targets": {"even": "uniform", "row": [0.1, 0.2, 0.7], "table": np.eye(3)[[0, 1, 2] * 3]}},
    ],
)
def test_tables_in_slices_give_the_same_bits(behavior, more, monkeypatch):
    log = random_log(3, 40).query("state != 's1' or action != 1").drop(columns=["step", "terminated"])
    whole = mcdist.evaluate(log, behavior=behavior, **more)
    monkeypatch.setattr("mcdist.policies.rows.HELD_PAIRS", 4)
    monkeypatch.setattr(counts, "DENSE", 4)
    monkeypatch.setattr(evidence, "SLICE", 6)
    assert answer(mcdist.evaluate(log, behavior=behavior, **more)) == answer(whole)


@pytest.mark.parametrize("values", ["start", "states", "actions"])
@pytest.mark.parametrize("estimator", ["per_decision", "doubly_robust", "model_based"])
def test_tables_of_the_few_pairs_that_occur_give_what_whole_ones_give(values, estimator, monkeypatch):
    log = random_log(4).assign(state=lambda rows: rows.index % 40, action=lambda rows: rows.index % 40 + rows.step % 2)
    more = {"target": "uniform", "values": values, "estimators": ["weighted", estimator]}
    few = mcdist.evaluate(log, **more)
    monkeypatch.setattr(problem, "SPARSE", 10**6)
    every = mcdist.evaluate(log, **more)
    assert values_of(few) == pytest.approx(values_of(every))
    if values != "start":
        assert len(few.values) == 2 * len(log.groupby(["state", "action"] if values == "actions" else "state"))
        pd.testing.assert_frame_equal(few.values.to_pandas(), every.values.to_pandas())


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_stopped_run_resumes_to_the_same_bits(shuffled, monkeypatch):
    cut_small(monkeypatch)
    data, run = saved(random_log(5, shuffled=shuffled), "parquet"), {"out": "out", "report": False}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 2)
        mcdist.evaluate(data, gamma=0.9, **run, workers=1)
    resumed = mcdist.evaluate(data, gamma=0.9, **run, workers=3)
    assert resumed.executor["resumed"] == 2 and answer(resumed) == answer(mcdist.evaluate(data, gamma=0.9))
    saved(random_log(5, shuffled=shuffled).replace("s8", "s9"), "parquet")
    with refused("another run"):
        mcdist.evaluate(data, gamma=0.9, **run)


def test_memory_follows_the_pairs_that_occur(monkeypatch):
    state = np.arange(20_000)
    log = pa.table({"state": state, "action": state % 500, "reward": state % 2})
    policy = pa.table({"state": state, "action": state % 500})
    more = {"columns": {"episode": None}, "behavior": "estimate", "target": policy, "target_epsilon": 0.5}
    mcdist.evaluate(log[:9], **more)
    monkeypatch.setattr(evidence, "MOST_LISTED", 1000)
    tracemalloc.start()
    result = mcdist.evaluate(log, **more)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 20_000 * 500 / 2 and len(result.unsupported) == 1000
    assert result.unsupported_mass == pytest.approx(0.5 * 499 / 500)
