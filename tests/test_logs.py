import gzip
import json
from pathlib import Path

import naive
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ALL, DATA, MAIN, refused, saved_rows, values_of
from hypothesis import given
from hypothesis import strategies as st

import mcdist
from mcdist import envs
from mcdist.ingest import chunks, sort
from mcdist.io.tables import blocks, columnar, parts

CLINIC = (DATA / "clinic.csv").read_text()
POLICY = {"target": DATA / "clinic_policy.csv", "gamma": 0.9}


def case(name, **settings):
    return mcdist.evaluate(DATA / f"{name}.csv", **settings)


def test_the_clinic():
    expected = [1.485833333, 1.567472527, 1.475677083, 1.5286075, 1.480598958, 1.553330419]
    assert list(values_of(case("clinic", **POLICY, estimators=ALL[:-1])).values()) == pytest.approx(expected, abs=1e-7)


def test_an_ended_episode_stays_in_later_denominators():
    assert list(values_of(case("unequal_lengths", estimators=ALL[:-1])).values()) == pytest.approx([0.1] * 6)
    with refused("whole target policy"):
        case("unequal_lengths", estimators=["doubly_robust"])


def test_log_probabilities():
    with refused("row 2, column behavior_prob.*behavior_logp"):
        case("log_probabilities")
    assert case("log_probabilities", columns={"behavior_logp": "behavior_prob"}).estimates[
        "weighted"
    ].value == pytest.approx(0.1)


def test_impossible_probabilities():
    target = {"s": {"a": 0.9, "b": 0.1}}
    with refused("behavior=estimate"):
        case("impossible_probabilities", target=target)
    result = case("impossible_probabilities", target=target, behavior="estimate", return_range=[0, 1])
    assert (
        result.estimates["ordinary"].value == pytest.approx(0.1)
        and result.guaranteed is None
        and "estimated" in repr(result)
    )


def test_an_action_value_leaves_out_its_own_ratio():
    result = case("first_action", values="actions")
    assert values_of(result) == {"ordinary": 0, "weighted": None}
    assert [row["value"] for row in result.values.to_pylist() if row["state"] == "s"] == [2, 1]


@pytest.mark.parametrize(
    ("values", "visits", "expected"),
    [("states", "first", [3]), ("actions", "first", [3, 2]), ("states", "every", [2]), ("actions", "every", [2, 2])],
)
def test_revisits(values, visits, expected):
    assert case("revisits", values=values, visits=visits).values["value"].to_pylist() == expected * 2


def test_shuffled_and_cut():
    assert case("shuffled", gamma=0.5).estimates["weighted"].value == 1
    result = case("cut", gamma=0.9)
    assert (result.estimates["weighted"].value, result.truncated) == (
        pytest.approx(2.71),
        1,
    ) and "up to the cut" in repr(result)


def bandit(chances):
    rng = np.random.default_rng(0)
    return pa.table(
        {"state": ["s"] * 5000, "action": ["a", "b"] * 2500, "reward": rng.random(5000), "behavior_prob": chances}
    )


def test_an_action_that_was_never_logged():
    settings = {"target": {"s": {"a": 0.49, "b": 0.49, "c": 0.02}}, "columns": {"episode": None}}
    with refused("in state s the target takes c"):
        mcdist.evaluate(bandit([0.5] * 5000), **settings)
    result = mcdist.evaluate(bandit([0.49] * 5000), **settings)
    assert result.unsupported_mass == pytest.approx(0.02) and "never logged" in result.estimates["weighted"].withheld
    assert "over the 2 actions" in repr(
        mcdist.evaluate(bandit([0.5] * 5000), target="uniform", columns={"episode": None})
    )


def semicolons(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "form",
    [
        lambda text: semicolons(text).encode(),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("p1", "né").encode("cp1252"),
        lambda text: text.replace("-1", "\N{MINUS SIGN}1").encode(),
        lambda text: text.replace("episode,step", " Episode , STEP").replace("behavior_prob", "Behavior Prob").encode(),
        lambda text: ("Visits, 2026\n\n" + text.replace("p3,0", "\n,,,,,\np3,0") + "\n  \n").encode(),
        lambda text: ("Visits;;;;;\n" + semicolons(text) + ";;;;;\n").encode(),
        lambda text: text.replace(",", ", ").replace("0.75", "75%").encode(),
    ],
)
def test_files_as_people_save_them(form):
    Path("log.csv").write_bytes(form(CLINIC))
    assert values_of(mcdist.evaluate("log.csv", **POLICY)) == pytest.approx(
        values_of(case("clinic", **POLICY)), abs=1e-12
    )


@pytest.mark.parametrize(
    ("old", "new", "pattern"),
    [
        ("p2,0,mild,treat,2,", "p2,0,mild,treat,,", "row 4, column reward: the value is missing"),
        ("p2,0,mild,treat,2,", "\np2,0,mild,treat,inf,", "row 5, column reward: 'inf' is not a finite"),
        ("p2,0,mild,treat,2,", 'p2,0,mild,treat,"1,234",', "row 4, column reward: '1,234' is ambiguous"),
        ("2,0.25", "2,1.25", r"row 4, column behavior_prob: '1.25' is not a probability"),
        ("2,0.25", "2,0", "row 4, column behavior_prob"),
        ("2,0.25", "2", "row 4: it has 5 fields"),
        ("p3,2", "p3,1", "row 7, column step: episode p3 repeats step 1"),
        ("p3,2", "p3,3", "row 7, column step: episode p3 skips from step 1 to 3"),
        ("p4,0", "p4,1", "row 8, column step: episode p4 starts at step 1"),
        ("p4,0,mild", "p4,0,cured", "row 8, column state: .*lacks the state cured"),
        ("p4,0,mild", ",0,mild", "row 8, column episode: the value is missing"),
        ("reward", "outcome", "no column reward; it has: .*outcome.*columns.reward="),
    ],
)
def test_faults_are_named_by_file_row_and_column(old, new, pattern):
    Path("log.csv").write_text(CLINIC.replace(old, new))
    with refused("log.csv.*" + pattern):
        mcdist.evaluate("log.csv", **POLICY)


def test_an_accent_far_down_a_file_is_read_right_or_refused(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)
    text = "episode,state,action,reward,behavior_prob\n" + "".join(f"{i},mild,a,1,1\n" for i in range(200))
    Path("log.csv").write_bytes(f"{text}200,sévère,a,1,1\n".encode())
    assert mcdist.evaluate("log.csv", values="states").values["state"].to_pylist()[:2] == ["mild", "sévère"]
    Path("log.csv").write_bytes(f"{text}200,sévère,a,1,1\n".encode("cp1252"))
    with refused("log.csv.*UTF8"):
        mcdist.evaluate("log.csv")


def test_a_blend_with_the_logged_behavior_is_no_whole_policy():
    log = pa.table({"state": 20 * ["s"], "action": 10 * [0, 1], "reward": range(20), "behavior_prob": 20 * [0.5]})
    settings = {"columns": {"episode": None}, "target": {"s": 0}, "blend": [0, 1], "estimators": ["doubly_robust"]}
    with refused("logged behavior or a blend with it.* Set behavior=estimate"):
        mcdist.evaluate(log, **settings)
    assert mcdist.evaluate(log, **settings, behavior="estimate").episodes == 20


@pytest.mark.parametrize("other", ["Né", "né.", "ne\N{COMBINING ACUTE ACCENT}"])
def test_labels_that_look_alike_are_two_only_if_the_policy_says_so(other):
    columns = {"episode": [0, 1], "reward": [1, 3], "behavior_prob": [0.5, 0.5]}
    actions = pa.table({**columns, "state": ["s", "s"], "action": ["né", other]})
    states = pa.table({**columns, "state": ["né", other], "action": ["a", "b"]})
    for log, target in [(actions, "uniform"), (actions, {"s": "né"}), (states, {"né": "a", "*": "b"})]:
        with refused("differs from .* only in letter case, Unicode form or a final period"):
            mcdist.evaluate(log, target=target)
    with refused("only in letter case"):
        mcdist.control(states, method="off_policy")
    assert values_of(mcdist.evaluate(actions, target={"s": {"né": 0.25, other: 0.75}}))["weighted"] == 2.5
    assert values_of(mcdist.evaluate(states, target={"né": "b", other: "b"}))["weighted"] == 3
    assert values_of(mcdist.evaluate(states, target="uniform"))["weighted"] == 2


def test_every_format_gives_the_same_answer():
    frame, expected = pl.read_csv(DATA / "clinic.csv"), values_of(case("clinic", **POLICY))
    frame.write_parquet("log.parquet")
    frame.write_ipc("log.arrow")
    frame.write_ndjson("log.jsonl")
    Path("log.csv.gz").write_bytes(gzip.compress(CLINIC.encode()))
    Path("parts").mkdir()
    frame[4:].write_parquet("parts/a.parquet")  # episode p3 is split over the two
    frame[:4].write_csv("parts/b.csv")
    categories = frame.with_columns(pl.col("state").cast(pl.Categorical))
    for data in (
        "log.parquet",
        "log.arrow",
        "log.jsonl",
        "log.csv.gz",
        "parts",
        categories,
        frame.to_pandas(),
        frame.to_arrow(),
    ):
        assert values_of(mcdist.evaluate(data, **POLICY)) == expected
    renamed = frame.rename({"episode": "patient", "reward": "Outcome"}).with_columns(pl.col("step") + 1)
    assert (
        values_of(mcdist.evaluate(renamed, **POLICY, columns={"episode": "patient", "reward": "outcome"})) == expected
    )
    Path("log.pkl").write_bytes(b"cos\nsystem\n")
    with refused("save it as CSV"):
        mcdist.evaluate("log.pkl")


@given(st.integers(0, 1000), st.integers(1, 30), st.booleans(), st.booleans())
def test_order_batches_and_spilling_change_nothing(seed, batch_rows, shuffled, as_text):
    log = naive.as_table(naive.random_log(seed, 15)[0])
    settings = {"step_size": 0.1, "values": "actions"}  # a step size would show any change in the order of episodes
    expected = mcdist.evaluate(log, **settings)
    log = log.take(np.random.default_rng(seed).permutation(len(log))) if shuffled else log
    log = log.set_column(0, "episode", log["episode"].cast(pa.string())) if as_text else log
    with pytest.MonkeyPatch.context() as patch:
        for module, name, value in (
            (columnar, "BATCH_ROWS", batch_rows),
            (parts, "PART_ROWS", 2 * batch_rows + 3),
            (sort, "PILE_ROWS", (batch_rows, 100)),
            (sort, "SAMPLED", 3),
            (chunks, "MEMORY", 500),
        ):
            patch.setattr(module, name, value)
        result = mcdist.evaluate(log, **settings)
    assert values_of(result) == pytest.approx(values_of(expected), abs=1e-12) and result.values == expected.values


def test_live_saved_parquet_and_shuffled_csv_agree():
    settings = {"gamma": 0.9, "estimators": ALL}
    live = values_of(
        mcdist.evaluate(envs.blackjack(), **MAIN, **settings, episodes=20_000, shard_size=3000, save="saved")
    )
    rows = saved_rows("saved")
    pq.write_table(rows, "log.parquet")
    pl.from_arrow(rows).sample(fraction=1, shuffle=True, seed=0).write_csv("log.csv")
    for data in ("saved", "log.parquet", "log.csv"):
        assert values_of(mcdist.evaluate(data, target="stick_20", **settings)) == pytest.approx(live, abs=1e-12)


def test_labels_stay_text():
    labels = ["007", "7", "NA", "=1+1", "<script>x</script>"]
    rows = [
        {"episode": i, "state": label, "action": "@go", "reward": i, "behavior_prob": 1}
        for i, label in enumerate(labels)
    ]
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert sorted(
        mcdist.evaluate("log.jsonl", values="states", estimators=["weighted"]).values["state"].to_pylist()
    ) == sorted(labels)
    mcdist.control("log.jsonl", method="off_policy", out="out", report=False)
    assert '"\'=1+1","\'@go"' in Path("out/policy.csv").read_text()
    mcdist.evaluate("log.jsonl", targets={labels[-1] + "$^$": "out/policy.csv"}, out="page")
    assert "<script>" not in Path("page/report.html").read_text()


def test_a_key_that_only_some_records_have_is_not_overlooked():
    row = {"episode": 1, "action": "a", "reward": 1, "behavior_prob": 1}
    Path("log.jsonl").write_text(json.dumps(row) + "\n" + json.dumps(row | {"truncated": True}))
    with refused("row 1, column truncated: the value is missing"):
        mcdist.evaluate("log.jsonl")


def test_an_episode_that_goes_on_after_its_end():
    Path("log.csv").write_text((DATA / "cut.csv").read_text().replace("1,1,s,a,1,1,false", "1,1,s,a,1,1,YES"))
    with refused("row 4, column terminated: episode 1 goes on"):
        mcdist.evaluate("log.csv")
