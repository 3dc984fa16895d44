"""Logs and models as the field's own tools write them."""

import bz2
import json
from pathlib import Path

import duckdb
import gymnasium
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xlsxwriter
from helpers import DATA, refused, values_of

import mcdist
from mcdist import envs
from mcdist.cli import main
from mcdist.io.tables import columnar, read

POLICY = {"target": DATA / "clinic_policy.csv", "gamma": 0.9}
CLINIC = pl.read_csv(DATA / "clinic.csv")
LAST = CLINIC.select(pl.col("step") == pl.col("step").max().over("episode"))["step"].to_numpy()


def same(log, **settings):
    expected = values_of(mcdist.evaluate(CLINIC, **POLICY))
    return values_of(mcdist.evaluate(log, **POLICY | settings)) == pytest.approx(expected, abs=1e-12)


def workbook(name, **sheets):
    with xlsxwriter.Workbook(name) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return name


def test_compressed_files_and_relations():
    Path("log.csv.bz2").write_bytes(bz2.compress((DATA / "clinic.csv").read_bytes()))
    assert same("log.csv.bz2")
    relations = {name: duckdb.read_csv(DATA / f"{name}.csv") for name in ("clinic", "clinic_policy")}
    assert same(relations["clinic"].order("random()"), target=relations["clinic_policy"])


def test_workbooks():
    rows, policy = [["Visits"], [], CLINIC.columns, *CLINIC.rows()], pl.read_csv(POLICY["target"])
    target = workbook("policy.xlsx", policy=[policy.columns, *policy.rows()])
    assert same(workbook("log.xlsx", notes=[["reward", "in days"]], empty=[], visits=rows), target=target)
    with refused("log.xlsx, row 5, column reward: 'lots' is not"):
        same(workbook("log.xlsx", visits=[*rows[:4], ["p9", 0, "mild", "treat", "lots", 0.5]]))
    with refused("two sheets, may and june"):
        same(workbook("log.xlsx", may=rows, june=rows))
    Path("log.xlsx").write_text("no workbook")
    with refused("Cannot read log.xlsx"):
        same("log.xlsx")


class TestEndFlagsAlone:
    log = CLINIC.drop("episode").with_columns(done=LAST)

    @pytest.mark.parametrize("batch_rows", [1, 2, 100])
    def test_they_split_the_rows(self, batch_rows, monkeypatch):
        monkeypatch.setattr(columnar, "BATCH_ROWS", batch_rows)
        assert same(self.log) and same(self.log.drop("step"))
        assert mcdist.evaluate(self.log[:4]).truncated == 1
        assert mcdist.evaluate(self.log, columns={"episode": None}).episodes == len(self.log)

    def test_what_is_unclear_is_refused(self):
        with refused("no column episode; it has: step, state"):
            same(CLINIC.drop("episode"))
        with refused("row 1, column step: the episode starts at step 2"):
            same(self.log[5:])
        Path("log").mkdir()
        self.log.drop("step")[:4].write_csv("log/monday.csv")
        self.log.drop("step")[4:].write_csv("log/tuesday.csv")
        with refused("monday.csv stops with no end flag"):
            same("log")


def test_a_state_of_several_columns():
    log = CLINIC.rename({"state": "stage"}).with_columns(ward=1)
    policy = pl.read_csv(POLICY["target"]).rename({"state": "stage"}).with_columns(ward=1)
    columns = {"state": ["ward", "stage"]}
    assert same(log, columns=columns, target=policy)
    chances = {(1, stage): dict(rows["action", "probability"].rows()) for (stage,), rows in policy.group_by("stage")}
    assert same(log, columns=columns, target=chances) and same(log, columns=columns, target=chances.get)
    with refused(r"row 1, column ward: .*lacks the state \(ward=1, stage=mild\)"):
        same(log, columns=columns, target={(2, "mild"): "treat"})
    log.write_csv("log.csv")
    assert main.run("data=log.csv columns.state=[ward,stage] values=states out=out report=false".split()) == 0
    assert mcdist.load("out").values.column_names[:2] == ["ward", "stage"]


def test_all_missing_columns_are_named_at_once():
    with refused(r"no column action or reward; it has: .* columns.action=\.\.\. columns.reward=\.\.\.$"):
        mcdist.evaluate(CLINIC.rename({"action": "Offer", "reward": "Revenue"}))


def test_lists_of_steps():
    episodes = CLINIC.group_by("episode", maintain_order=True).all()
    assert same(episodes) and same(episodes.drop("episode", "terminated", strict=False))
    names = {"episode": "eps_id", "step": "t", "state": "obs", "action": "actions", "reward": "rewards"}
    rows = CLINIC.rename(names | {"behavior_prob": "action_prob"}).with_columns(dones=LAST)
    batches = [{"type": "SampleBatch", **part.to_dict(as_series=False)} for part in (rows[:4], rows[4:])]
    Path("output.json").write_text("\n".join(map(json.dumps, batches)))
    assert same("output.json")
    batches[1]["actions"].pop()
    Path("output.json").write_text("\n".join(map(json.dumps, batches)))
    with refused("row 2, column actions: it is not a list as long as rewards"):
        same("output.json")


def test_arrays_of_d4rl_and_d3rlpy():
    arrays = {
        "observations": CLINIC["state"].to_numpy().astype(str),
        "actions": CLINIC["action"].to_numpy().astype(str)[:, None],
        "rewards": CLINIC["reward"].to_numpy()[:, None],
        "terminals": LAST.astype(np.float32),
        "timeouts": np.zeros(len(LAST), bool),
        "infos/action_log_probs": np.log(CLINIC["behavior_prob"].to_numpy()),
        "metadata/algorithm": np.array("SAC"),
    }
    np.savez("log.npz", **arrays)
    assert same(arrays) and same("log.npz")
    features = np.random.default_rng(0).random((len(LAST), 3))
    assert mcdist.evaluate(arrays | {"observations": features}, target="uniform").episodes == LAST.sum()
    with refused("one entry a step.*rewards has 2"):
        same(arrays | {"rewards": [1, 2]})
    np.savez("log.npz", **arrays | {"actions": arrays["actions"].astype(object)})
    with refused("Cannot read log.npz.*allow_pickle"):
        same("log.npz")


@pytest.mark.filterwarnings("ignore")
def test_minari(monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    # The first info is from `reset`. Under the target, the weights are 2 * 4 and 0.
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=[0, 1, 2], actions=actions, rewards=[1.0, 2.0], terminations=[False, True],
            truncations=[False, False], infos={"action_prob": np.array([0, 0.5, 0.25])},
        )
        for actions in ([0, 1], [1, 1])
    ]  # fmt: skip
    spaces = {"observation_space": gymnasium.spaces.Discrete(3), "action_space": gymnasium.spaces.Discrete(2)}
    dataset = minari.create_dataset_from_buffers("walk-v0", episodes, **spaces)
    for data in (dataset, "walk-v0"):
        assert values_of(mcdist.evaluate(data, target={0: 0, 1: 1})) == {"ordinary": 12, "weighted": 3}
    metadata = json.loads(Path("walk-v0/data/metadata.json").read_text())
    del metadata["action_space"]
    Path("walk-v0/data/metadata.json").write_text(json.dumps(metadata))
    with refused("does not record its spaces"):
        mcdist.evaluate("walk-v0")


def test_a_policy_past_the_limit(monkeypatch):
    monkeypatch.setattr(read, "MOST_HELD", 20)
    monkeypatch.setattr(columnar, "BATCH_ROWS", 1)
    policy = pl.DataFrame({"state": [*map(str, range(19)), "mild", "severe"], "action": "treat"})
    policy.write_parquet("policy.parquet")
    with refused("policy.parquet is past the limit of 20 rows"):
        mcdist.evaluate(CLINIC, target="policy.parquet")
    policy[1:].write_parquet("policy.parquet")
    assert mcdist.evaluate(CLINIC, target="policy.parquet").episodes == LAST.sum()


class TestModels:
    rows = pd.DataFrame({"from": ["a", "b", "b"], "action": "go", "to": ["b", "home", None], "p": [1, 0.5, 0.5]})

    def test_own_names_and_no_end_flags(self):
        columns = {"state": "from", "next_state": "to", "probability": "p"}
        self.rows.assign(reward=[1, 2, 4]).to_csv("model.csv")
        assert mcdist.solve(envs.table("model.csv", columns=columns), start="a").value == 4
        words = [f"columns.{ours}={theirs}" for ours, theirs in columns.items()]
        assert main.run([*words, *"task=solve env=table env.path=model.csv start=a out=out report=false".split()]) == 0
        assert mcdist.load("out").value == 4
        with refused("'B' would end an episode"):
            envs.table(self.rows.assign(reward=0, to=["B", "home", None]), columns=columns)
        with refused("no column next_state.*columns.next_state="):
            envs.table(pa.table({"state": [0], "action": [0]}))

    @pytest.mark.parametrize("sparse", [False, True])
    @pytest.mark.parametrize("dimensions", [1, 2, 3])
    def test_the_arrays_of_the_toolboxes(self, sparse, dimensions):
        rng = np.random.default_rng(0)
        moves, paid = rng.dirichlet(np.ones(3), (2, 3)), rng.random([(3,), (3, 2), (2, 3, 3)][dimensions - 1])
        mean_reward = (moves * paid).sum(axis=2).mean(axis=0) if dimensions == 3 else paid.reshape(3, -1).mean(axis=1)
        expected = np.linalg.solve(np.eye(3) - 0.5 * moves.mean(axis=0), mean_reward)[0]
        given = [list(map(scipy.sparse.csr_matrix, x)) if sparse and x.ndim == 3 else x for x in (moves, paid)]
        assert mcdist.solve(envs.arrays(*given), start=0, gamma=0.5).value == pytest.approx(expected)
        with refused("must have the shape"):
            envs.arrays(moves.transpose(1, 0, 2), paid)


TWO_SESSIONS = {"action": [0] * 4, "reward": [1, 10, 2, 20], "behavior_prob": [1] * 4, "terminated": [0, 0, 1, 1]}


@pytest.mark.parametrize("header", ["session_id", "User", "trajectory", "env"])
@pytest.mark.parametrize("ids", [[7, 9, 7, 9], ["a", "b", "a", "b"]])
def test_flags_do_not_mix_the_episodes_of_an_unnamed_id(header, ids):
    with refused(f"row 2, column {header}: .* set columns.episode={header}"):
        mcdist.evaluate(pa.table({header: ids, **TWO_SESSIONS}), gamma=0.5)
    for name, columns in (("episode_id", {}), (header, {"episode": header})):
        assert mcdist.evaluate(pa.table({name: ids, **TWO_SESSIONS}), gamma=0.5, columns=columns).value == 11
    result = mcdist.evaluate(pa.table({header: ids[:1] * 4, **TWO_SESSIONS}))
    assert result.episodes == 2 and "no column episode" in result.notes[0]


def test_flags_do_not_split_rows_that_come_newest_first():
    with refused("column ts: .* goes back"):
        mcdist.evaluate(pa.table({"ts": [4, 3, 2, 1], **TWO_SESSIONS, "terminated": [1, 0, 1, 0]}))


@pytest.mark.parametrize(("flag", "cut"), [("terminated", 1), ("done", 1), ("truncated", 2)])
@pytest.mark.parametrize("ids", [{}, {"episode": [0, 1, 2]}])
def test_one_flag_for_a_row_of_lists_is_its_last_step_s(flag, cut, ids):
    lists = {"action": [["a", "b"], ["b"], ["a", "a", "b"]], "reward": [[1, 2], [3], [4, 5, 6]], "behavior_prob": 0.5}
    pd.DataFrame({**ids, **lists, flag: [True, False, True]}).to_csv("log.csv", index=False)
    result = mcdist.evaluate("log.csv")
    assert (result.value, result.episodes, result.truncated) == (7, 3, cut)


@pytest.mark.parametrize("missing", ["NA", "NULL", "nan", "None", "\\N"])
def test_an_id_that_an_export_left_out(missing):
    Path("log.csv").write_text(f"episode,action,reward,behavior_prob\n1,a,1,1\n{missing},a,1,1\n")
    with refused("row 3, column episode: the value is missing"):
        mcdist.evaluate("log.csv")


def test_ids_that_a_workbook_has_rounded():
    pd.DataFrame({"episode": 10**15 + np.arange(4), **TWO_SESSIONS}).to_excel("log.xlsx", index=False)
    with refused("column episode: .* different ids may have become one"):
        mcdist.evaluate("log.xlsx")


def test_starts_as_a_dict_or_under_the_model_s_headers():
    model = pa.table({"from": ["s", "t"], "action": [0, 0], "next_state": ["x", "x"], "p": [1, 1], "reward": [4, 8]})
    columns = {"state": "from", "probability": "p"}
    for starts in ({"s": 0.25, "t": 0.75}, pa.table({"from": ["s", "t"], "p": [0.25, 0.75]})):
        assert mcdist.solve(mcdist.envs.table(model, starts, columns)).value == 7
    with refused("starts must be"):
        mcdist.envs.table(model, ["s"], columns)
