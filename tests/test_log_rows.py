"""Rows and cells that are not what they seem, and ordinary ones that must run."""

import base64
import json
from pathlib import Path

import duckdb
import gymnasium
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from helpers import near, refused, values_of
from scipy.stats import norm
from test_log_parts import FORMS, cut_small, saved
from test_reading import LOG, MODEL, rewards, write

import mcdist
from mcdist import envs
from mcdist.ingest import repeats
from mcdist.io.tables import frames

ONE_STEP = {"episode": None}
EPOCH = pd.Timestamp("2024-01-01 09:00")


def visits(episodes=40, seed=0):
    """Episodes of three steps, a minute apart."""
    rng, (episode, step) = np.random.default_rng(seed), np.divmod(np.arange(3 * episodes), 3)
    when = EPOCH + pd.to_timedelta(7 * episode + 60 * step, "s")
    columns = {"episode": episode, "action": rng.integers(2, size=len(step)), "reward": rng.random(len(step)).round(3)}
    return pd.DataFrame(columns).assign(behavior_prob=0.5, timestamp=when)


@pytest.fixture(params=[(form, parts) for form in FORMS for parts in (False, True)], ids=str)
def stored(request, monkeypatch):
    if request.param[1]:
        cut_small(monkeypatch)
    return lambda log: saved(log.reset_index(drop=True), request.param[0])


class TestRepeats:
    @pytest.mark.parametrize("order", ["next", "appended", "shuffled"])
    def test_a_row_that_was_logged_twice(self, stored, order):
        log = pd.concat([visits(), visits()[7:8]])
        log = {"next": log.sort_index(), "appended": log, "shuffled": log.sample(frac=1, random_state=0)}[order]
        with refused("row .*, column timestamp: .*logged twice"):
            mcdist.evaluate(stored(log))
        assert mcdist.evaluate(stored(log), columns={"step": None}).steps == 121

    def test_midnight_is_no_mere_date(self):
        rows = [f"{k},a,1,0.5,2024-01-01 00:0{t}:00" for k in range(30) for t in ([0, 1] if k % 2 else [0, 0, 1])]
        with refused("row 3, column timestamp: .*logged twice"):
            mcdist.evaluate(write("log.csv", f"{LOG},timestamp", *rows))

    def test_without_ids(self, stored):
        log = visits().drop(columns="episode").assign(done=[0, 0, 1] * 40)
        assert mcdist.evaluate(stored(log)).episodes == 40
        with refused("logged twice"):
            mcdist.evaluate(stored(pd.concat([log, log[7:8]]).sort_index()))

    def test_an_event_that_comes_twice(self, stored):
        log = visits().assign(event_id=[f"e{i}" for i in range(120)]).drop(columns="timestamp")
        assert mcdist.evaluate(stored(log), columns=ONE_STEP).episodes == 120
        with refused("column event_id: .*logged twice"):
            mcdist.evaluate(stored(pd.concat([log, log[7:8]])), columns=ONE_STEP)

    @pytest.mark.parametrize("unit", ["2min", "h", "D"])
    def test_a_coarse_clock_proves_nothing(self, stored, unit):
        log = visits().assign(timestamp=lambda log: log.timestamp.dt.floor(unit), reward=lambda log: log.reward.round())
        assert mcdist.evaluate(stored(log)).value == pytest.approx(log.reward.sum() / 40)

    def test_steps_that_come_close_may_share_a_tick(self, stored):
        minutes = np.random.default_rng(0).integers(1, 20, 120).cumsum()
        log = visits().assign(timestamp=EPOCH + pd.to_timedelta(minutes, "min"))
        tied = pd.concat([log, log[7:8]]).sort_index()
        assert mcdist.evaluate(stored(tied.assign(reward=1))).value == pytest.approx(121 / 40)
        for twice in (tied, pd.concat([log, log]).assign(action=0, reward=1)):
            with refused("logged twice"):
                mcdist.evaluate(stored(twice))

    def test_a_large_log_is_sampled(self, stored, monkeypatch):
        monkeypatch.setattr(repeats, "SAMPLE_ROWS", 256)
        log = visits(200)
        assert mcdist.evaluate(stored(log)).episodes == 200
        with refused("logged twice"):
            mcdist.evaluate(stored(pd.concat([log, log[::4]])))

    @pytest.mark.parametrize("columns", [{}, {"time": "timestamp"}])
    @pytest.mark.parametrize("ids", [int, "game {}".format])
    def test_ids_that_start_again(self, stored, columns, ids):
        later = visits(25, seed=1).assign(timestamp=lambda log: log.timestamp + pd.Timedelta(days=1))
        log = pd.concat([visits(), later]).assign(episode=lambda log: log.episode.map(ids))
        with refused(r"row 12\d, column episode: the ids seem to start again"):
            mcdist.evaluate(stored(log), columns=columns)
        assert mcdist.evaluate(stored(log), columns=columns | {"terminated": None}).episodes == 40
        people = log.rename(columns={"episode": "patient"})
        assert mcdist.evaluate(stored(people), columns=columns | {"episode": "patient"}).episodes == 40

    @pytest.mark.parametrize("columns", [{}, {"time": "timestamp"}])
    def test_episodes_that_go_on(self, stored, columns):
        first = visits()
        returning = visits(seed=1).assign(timestamp=first.timestamp + pd.Timedelta(days=1))
        returning["episode"] = np.random.default_rng(0).permutation(40).repeat(3)
        for log in (
            first.sort_values("timestamp"),
            first.sample(frac=1, random_state=0),
            pd.concat([first, returning]),
        ):
            assert mcdist.evaluate(stored(log), columns=columns).episodes == 40

    def test_ids_that_each_env_gives_out(self, stored):
        log = pd.concat([visits().assign(env=env) for env in "ab"]).drop(columns="timestamp").sort_index()
        with refused("column env: .*each may number its own episodes"):
            mcdist.evaluate(stored(log))
        assert mcdist.evaluate(stored(visits().assign(seed=range(120), env=0))).episodes == 40

    def test_a_day_that_comes_twice(self, stored):
        log = visits().assign(day=[0, 1, 2] * 40).drop(columns="timestamp")
        with refused("column day: .*logged twice"):
            mcdist.evaluate(stored(pd.concat([log, log[7:9]])))
        assert mcdist.evaluate(stored(log.assign(day=[0, 0, 1] * 40, action=0, reward=1))).value == 3

    @pytest.mark.parametrize("name", ["log (1).csv", "log - Copy.csv", "Copy of log.csv"])
    def test_a_file_that_was_saved_twice(self, name):
        for file in ("log.csv", name):
            write(f"days/{file}", "reward", "1")
        with refused("which are the same rows"):
            mcdist.evaluate("days", columns=ONE_STEP)
        write(f"days/{name}", "reward", "2")
        assert mcdist.evaluate("days", columns=ONE_STEP).value == 1.5


class TestMissingLabels:
    @pytest.mark.parametrize(
        ("label", "other"), [("NULL", "a"), ("\\N", "a"), ("nan", "a"), ("NA", "a"), ("#REF!", "a"), ("None", "1")]
    )
    def test_as_actions(self, label, other):
        log = write("log.csv", LOG, f"0,{other},1,0.5", f"1,{label},3,0.5")
        with refused("row 3, column action: .* stands for a missing value"):
            mcdist.evaluate(log, target="uniform")
        assert values_of(mcdist.evaluate(log, target={"*": label}))["weighted"] == 3

    def test_as_a_policys_action(self):
        log = write("log.csv", LOG, "0,a,1,0.4", "1,b,3,0.4")
        with refused("lists the action 'NULL'"):
            mcdist.evaluate(log, target=write("policy.csv", "state,action,probability", "*,a,0.5", "*,NULL,0.5"))

    def test_none_may_be_an_action(self):
        assert mcdist.evaluate(write("log.csv", LOG, "0,None,1,0.5", "1,Drug,3,0.5"), target="uniform").value == 2

    def test_as_states_and_clusters(self):
        log = write("log.csv", f"{LOG},state", "0,a,1,1,mild", "1,a,3,1,NULL")
        assert mcdist.evaluate(log).value == 2
        for settings in ({"target": {"mild": "a", "*": "a"}}, {"columns": {"cluster": "state"}}):
            with refused("row 3, column state: 'NULL' stands for"):
                mcdist.evaluate(log, **settings)
        with refused("'NULL' stands for"):
            mcdist.control(log, method="off_policy")

    def test_in_a_model(self):
        with refused("the action 'NULL' stands for"):
            envs.table(write("model.csv", MODEL, "s,a,,1,0,true", "s,NULL,,1,5,true"))
        model = envs.table(write("model.csv", MODEL.removesuffix(",terminated"), "s,a,NULL,1,5"))
        assert mcdist.solve(model).value == 5


class TestFormulas:
    @staticmethod
    def workbook(header, row, formula, results):
        with xlsxwriter.Workbook("book.xlsx") as book:
            book.add_worksheet("notes")
            sheet = book.add_worksheet("rows")
            sheet.write_row(1, 0, header.split(","))
            for number, result in enumerate(results):
                sheet.write_row(2 + number, 0, [number, *row])
                sheet.write_formula(2 + number, header.split(",").index(formula), "=1+2", None, result)
        return "book.xlsx"

    @pytest.mark.parametrize("column", ["reward", "action"])
    def test_that_were_never_calculated(self, column):
        with refused(f"book.xlsx, row 3, column {column}: its formula was never calculated"):
            mcdist.evaluate(self.workbook(LOG, ["a", 1, 1], column, [0, 0]))

    def test_in_a_model(self):
        with refused("never calculated"):
            envs.table(self.workbook(MODEL, ["a", "", 1, 1, True], "reward", [0]))

    def test_that_have_results_or_are_not_read(self):
        assert mcdist.evaluate(self.workbook(LOG, ["a", 1, 1], "reward", [0, 3])).value == 1.5
        assert mcdist.evaluate(self.workbook(f"{LOG},note", ["a", 1, 1], "note", [0, 0])).value == 1


@pytest.mark.parametrize("null", ["[NULL]", "(NULL)", "<null>"])
def test_null_as_database_tools_write_it(null):
    with refused("row 3, column action: .*missing"):
        mcdist.evaluate(write("log.csv", LOG, "0,a,1,0.5", f"1,{null},1,0.5"), target="uniform")


class TestTimes:
    @pytest.mark.parametrize(
        "cells",
        [
            ("2024-01-01T09:30:00Z", "2024-01-01 09:31:00", "2024-01-01 11:32:00+02:00"),
            ("2024-01-01 09:30:00", "2024-01-01 09:31:00", "0000-00-00 00:00:00"),
            ("9999-12-31 00:00:00", "2024-01-01 09:30:00", "2024-01-01 09:31:00"),
            ("30/Sep/2024:09:30:00 +0000", "01/Oct/2024:09:30:00 +0000", "01/Oct/2024:09:31:00 +0000"),
            ("0 days 23:59:00", "1 days 00:00:00.500000", "10 days 00:00:00"),
            ("20240930T093000", "20241001T080000", "20241001T080001"),
        ],
    )
    def test_an_untidy_clock_is_watched_too(self, cells):
        rows = [f"0,a,{t},1,{cell}" for t, cell in enumerate(cells)]
        assert mcdist.evaluate(write("log.csv", f"{LOG},timestamp", *rows), gamma=0.5).value == 1
        with refused("column timestamp: episode 0 goes back"):
            mcdist.evaluate(write("log.csv", f"{LOG},timestamp", *rows[::-1]), gamma=0.5)

    @pytest.mark.parametrize(
        ("early", "late"),
        [
            ("1700000000000000000", "1700000000000000001"),
            ("2024-01-01 09:30:00.000000001", "2024-01-01 09:30:00.000000002"),
            ("2024-01-01 09:30:00 UTC", "2024-01-01 09:30:00.5 UTC"),
            ("2024-01-01 10:00:00 +0200", "2024-01-01 09:00:00 +0000"),
            ("2024-01-01 10:00:00 +0100 CET", "2024-01-01 09:30:00 +0000 UTC"),
            ("2024-01-01T10:00:00+01:00[Europe/Paris]", "2024-01-01T09:30:00Z[UTC]"),
            ("2024-01-01 10:00:00+02", "2024-01-01 09:00:00+00"),
            ('"2024-01-01 09:30:00,090"', '"2024-01-01 09:30:00,100"'),
            ("2024/9/30 9:05", "2024/10/1 8:00"),
            ("30.09.2024 09:05", "01.10.2024 08:00"),
            ("30-Sep-2024", "01-Oct-2024"),
            ('"Sep 30, 2024 12:05 AM"', '"Sep 30, 2024 12:01 PM"'),
            ('"Mon, 30 Sep 2024 09:00:00 GMT"', '"Tue, 01 Oct 2024 08:00:00 GMT"'),
            ("2024-11-03 01:30:00 EDT", "2024-11-03 01:10:00 EST"),
            ("2024-01-01T10:00:00Z", "2024-01-01 10:00:01 UTC"),
            ("Mon Sep 30 09:00:00 2024", "Tue Oct  1 08:00:00 2024"),
            ("9:59:00", "10:00:00"),
        ],
    )
    def test_as_exports_write_them(self, early, late):
        log = write("log.csv", f"{LOG},time", f"0,a,2,1,{late}", f"0,a,1,1,{early}")
        assert rewards(log, time="time") == [[1, 2]]
        with refused("goes back here"):
            rewards(log)

    @pytest.mark.parametrize("kind", [pa.int64(), pa.uint64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC")])
    def test_nanoseconds(self, stored, kind):
        moments = pa.array(1_700_000_000 * 10**9 + np.arange(30)[::-1]).cast(kind).to_pandas()
        log = pd.DataFrame({"episode": 0, "action": 0, "reward": range(30), "behavior_prob": 1, "when": moments})
        assert rewards(stored(log), time="when") == [list(range(30))[::-1]]

    @pytest.mark.parametrize(
        ("early", "late"), [("31/01/2024", "01/02/2024"), ("1/31/24 11:00 PM", "2/1/24 1:00 AM"), ("1/2/24", "1/3/24")]
    )
    def test_dates_whose_day_may_come_first(self, early, late):
        assert rewards(write("log.csv", f"{LOG},date", f"0,a,1,1,{early}", f"0,a,2,1,{late}")) == [[1, 2]]
        with refused("goes back here"):
            rewards(write("log.csv", f"{LOG},date", f"0,a,1,1,{late}", f"0,a,2,1,{early}"))

    @pytest.mark.parametrize("row", [2, 3, 17, 29])
    @pytest.mark.parametrize("mistyped", ["2024-13-01", "2024-02-30", "2o24-01-05", "2024-01-05 10:00:00Z"])
    def test_a_mistyped_date_is_named(self, row, mistyped):
        days = [mistyped if number == row else f"2024-01-{number:02}" for number in range(2, 30)]
        named_row = 3 if row == 2 and mistyped.endswith("Z") else row  # the first date sets the form
        with refused(f"row {named_row}, column day: '{days[named_row - 2]}' is no clear date"):
            rewards(write("log.csv", f"{LOG},day", *(f"0,a,1,1,{day}" for day in days)), time="day")


class TestStreams:
    ids = np.r_[500:1000, 0:500]
    log = pl.DataFrame({"episode": ids, "action": 0, "reward": 1.0 * (ids >= 500), "behavior_prob": 1.0})

    @pytest.mark.parametrize("held_bytes", [0, 1 << 30])
    def test_are_read_once(self, held_bytes, monkeypatch):
        monkeypatch.setattr(frames, "HELD_BYTES", held_bytes)
        database = duckdb.connect()
        relation = database.from_arrow(self.log.to_arrow().to_reader(100))
        for stream in (self.log.lazy().collect_batches(chunk_size=100), self.log.to_arrow().to_reader(100), relation):
            policy = pl.LazyFrame({"state": ["*"], "action": [0]}).collect_batches()
            result = mcdist.evaluate(stream, target=policy)
            assert (result.episodes, result.value) == (1000, 0.5)


class TestOtherTools:
    @pytest.mark.filterwarnings("ignore")
    def test_minaris_infos(self, monkeypatch):
        minari = pytest.importorskip("minari")
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
        seen = np.array([0, 1, 0])
        infos = {"state": 1 - seen, "hint": seen, "reward": 9 + seen, "terminated": seen == 1, "step": 4 * np.arange(3)}
        episodes = [
            minari.data_collector.EpisodeBuffer(
                observations=seen, actions=actions, rewards=list(1.0 * (actions == seen[:2])),
                terminations=[False, True], truncations=[False, False],
                infos=infos | {"action_prob": np.array([0, 0.5, 0.5])},
            )
            for actions in np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        ]  # fmt: skip
        two = gymnasium.spaces.Discrete(2)
        data = minari.create_dataset_from_buffers("flip-v0", episodes, observation_space=two, action_space=two)
        for settings in (
            {"target": {0: 0, 1: 1}},
            {"target": {0: 0, 1: 1}, "columns": {"state": "hint"}},
            {"target": mcdist.batched(lambda x: x[:, 0]), "features": ["infos/hint"]},
            {"target": "action:hint"},
        ):
            assert mcdist.evaluate(data, **settings).value == 2

    @pytest.mark.parametrize("rows", ["batch", "lists", "steps"])
    def test_compressed_observations(self, rows):
        packed = base64.b64encode(b"some other packing" if rows == "batch" else b'\x04"M\x18 and so on').decode()
        step = {"eps_id": 1, "obs": packed, "actions": 0, "rewards": 1, "action_prob": 1}
        batch = {name: [cell] * 2 for name, cell in step.items()} | ({"obs": packed} if rows == "batch" else {})
        Path("log.json").write_text("\n".join(map(json.dumps, [step, step] if rows == "steps" else [batch])))
        assert mcdist.evaluate("log.json").value == 2
        for settings in ({"target": lambda state: 0}, {"behavior": "estimate"}, {"features": ["obs"]}):
            with refused("row 1, column obs: it is compressed"):
                mcdist.evaluate("log.json", **settings)

    def test_d4rls_hdf5(self):
        h5py, rng = pytest.importorskip("h5py"), np.random.default_rng(0)
        with h5py.File("log.hdf5", "w") as file, h5py.File("other.hdf5", "w") as other:
            file["observations"], file["actions"] = rng.normal(size=(2, 100, 3)).astype("f4")
            file["rewards"], file["terminals"] = np.ones(100, ">f4"), np.arange(100) % 20 == 9
            file["timeouts"], file["infos/action_log_probs"] = np.arange(100) % 20 == 19, rng.normal(0, 300, 100)
            file["metadata/algorithm"], file["metadata/policy/fc0/bias"] = "SAC", np.zeros(7)
            other["secret"], file["linked"] = np.ones(100), h5py.ExternalLink("other.hdf5", "secret")
        result = mcdist.evaluate("log.hdf5")
        assert (result.value, result.episodes, result.truncated) == (10, 10, 5)
        with refused("no column linked"):
            mcdist.evaluate("log.hdf5", columns={"reward": "linked"})
        Path("log.hdf5").write_text("something else")
        with refused("Cannot read log.hdf5"):
            mcdist.evaluate("log.hdf5")


class TestOrdinaryLogs:
    @pytest.mark.parametrize("name", ["name", "unwrapped", "read_next_batch", "head"])
    @pytest.mark.parametrize("form", [dict, pd.DataFrame])
    def test_a_column_of_any_name(self, name, form):
        log = {"reward": [1.0, 1, 4], "done": [0, 1, 1]}
        for cells in (["a", "a", "b"], np.array(["a", "a", "b"]), "first try"):
            assert mcdist.evaluate(form(log | {name: cells})).value == 3

    @pytest.mark.parametrize("words", [("True", "False"), ("yes", "no"), ("TRUE", "0"), ("1", "false"), ("Y", "N")])
    def test_true_and_false_as_numbers(self, words):
        assert mcdist.evaluate(write("log.csv", LOG, *(f"{i},a,{x},1" for i, x in enumerate(words)))).value == 0.5
        assert mcdist.solve(envs.table(write("model.csv", MODEL, *(f"s,a,,0.5,{x},1" for x in words)))).value == 0.5

    def test_a_word_among_numbers_is_refused(self):
        for cells in (["True", "2.5"], ["2.5", "no"]):
            with refused("row 3, column reward"):
                mcdist.evaluate(write("log.csv", LOG, *(f"{i},a,{x},1" for i, x in enumerate(cells))))

    def test_returns_alone(self, stored):
        log = pd.DataFrame({"episode": range(100), "reward": np.arange(100) % 10})
        result = mcdist.evaluate(stored(log), return_range=[0, 9])
        assert result.value == 4.5 and result.interval and result.guaranteed
        with refused("no column action"):
            mcdist.evaluate(stored(log), target="uniform")
        with refused("no column behavior_prob"):
            mcdist.evaluate(stored(log.assign(action=0)), target="uniform")

    def test_returns_of_several_runs_are_not_added_up(self):
        log = pd.DataFrame({"episode": [0, 1, 0, 1], "reward": [1, 2, 3, 4]})
        with refused("ids seem to start again"):
            mcdist.evaluate(log)
        with refused("seems to hold whole returns"):
            mcdist.evaluate(
                log.sort_values("episode").rename(columns={"reward": "return"}), columns={"reward": "return"}
            )

    def test_a_table_of_returns_needs_no_settings(self):
        assert mcdist.evaluate({"returns": [1, 2, 6]}).value == 3
        assert mcdist.evaluate(write("log.csv", "episode,step,return", "1,200,1", "2,350,5")).value == 3
        with refused("row 4, column episode: this row seems to sum up"):
            mcdist.evaluate(write("log.csv", "episode,return", "1,1", "2,5", "Total,6"))
        with refused("seems to hold whole returns"):
            mcdist.evaluate({"return": [2, 1], "done": [0, 1]})

    def test_a_monitors_files(self):
        for env in range(2):
            write(f"log/{env}.monitor.csv", '#{"t_start": 0, "env_id": "A-v0"}', "r,l,t", f"{env},5,0.5", "4,5,0.7")
        assert mcdist.evaluate("log").value == mcdist.evaluate("log", columns=ONE_STEP | {"reward": "r"}).value == 2.25
        with refused("cannot be discounted"):
            mcdist.evaluate("log", gamma=0.9)

    @pytest.mark.parametrize("decimals", [2, 9])
    def test_densities(self, stored, decimals):
        dose = np.random.default_rng(0).normal(0, 0.3, 200).round(decimals)
        log = pd.DataFrame({"action": dose, "reward": dose, "behavior_prob": norm.pdf(dose, 0, 0.3)})
        log["target_prob"] = norm.pdf(dose, 0.1, 0.25)
        expected = pytest.approx((log.target_prob / log.behavior_prob * dose).mean())
        for settings in ({}, {"gamma": 0.9}, {"target": "prob:target_prob"}):
            assert values_of(mcdist.evaluate(stored(log), columns=ONE_STEP, **settings))["ordinary"] == expected
        with refused("continuous"):
            mcdist.evaluate(stored(log), columns=ONE_STEP, target="uniform")
        with refused("not a probability.*Only a continuous action"):
            mcdist.evaluate(stored(log.assign(action=0.5 * (dose > 0))), columns=ONE_STEP)

    def test_many_prices_are_still_a_list_of_actions(self):
        log = {"action": np.arange(9000) % 1000 + 0.99, "reward": np.ones(9000), "behavior_prob": 0.001}
        assert mcdist.evaluate(log, columns=ONE_STEP, target="uniform").value == pytest.approx(1)

    def test_a_density_of_one_proves_no_gap(self):
        dose = np.random.default_rng(0).random(5000)
        log = {"action": dose, "reward": dose, "behavior_prob": 1.0, "target_prob": 2 * dose}
        result = mcdist.evaluate(log, columns=ONE_STEP)
        assert near(result.estimates["ordinary"], 2 / 3)

    def test_the_guarantee_allows_for_rounded_densities(self):
        dose = np.random.default_rng(0).random(5000) / 2.01
        log = {"action": dose, "reward": 1.0 * (dose < 0.25), "behavior_prob": 2.01, "target_prob": 2.01}
        low, high = mcdist.evaluate(log, columns=ONE_STEP, return_range=[0, 1]).guaranteed
        assert 0.45 < low < 0.5025 < high < 0.55

    def test_actions_are_in_the_order_of_their_numbers(self):
        log = {"action": [2.5, 10, -1], "reward": [1, 2, 3], "behavior_prob": 1 / 3}
        for chances, value in zip(np.eye(3), [3, 1, 2], strict=True):
            assert values_of(mcdist.evaluate(log, columns=ONE_STEP, target=chances))["weighted"] == value
