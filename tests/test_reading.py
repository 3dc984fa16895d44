"""Every row of a table is read exactly once, whoever wrote it, or the run stops."""

import csv
import datetime
import io
import itertools
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from helpers import checked_log, refused
from hypothesis import given, settings
from hypothesis import strategies as st

import mcdist
from mcdist import envs
from mcdist.io.tables import blocks, columnar, read
from mcdist.io.tables.text import as_text, label_text

LOG = "episode,action,reward,behavior_prob"
MODEL = "state,action,next_state,probability,reward,terminated"


def write(name, *lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def value(log, **settings):
    return mcdist.evaluate(log, **settings).estimates["weighted"].value


def stage(log, **columns):
    return checked_log(log, columns)


def rewards(log, **columns):
    """By episode, in the order that the run would take them."""
    staged = stage(log, **columns)
    pieces = list(staged.stretch(0, staged.episodes).chunks())
    return [part.tolist() for piece in pieces for part in np.split(piece["reward"], piece["lengths"].cumsum()[:-1])]


def cuts(log, **columns):
    staged = stage(log, **columns)
    return [cut for piece in list(staged.stretch(0, staged.episodes).chunks()) for cut in piece["cut"].tolist()]


def one_step_log(**columns):
    """Two episodes, which pay 1 and 3."""
    usual = {"episode": [0, 1], "state": ["s", "z"], "action": ["a", "a"], "reward": [1, 3], "behavior_prob": [1, 1]}
    return pa.table(usual | columns)


class TestQuotes:
    @pytest.mark.parametrize("column", range(5))
    @pytest.mark.parametrize("closed_in", [None, 3, 6])
    def test_a_stray_quote_swallows_no_row(self, column, closed_in):
        rows = [[str(i), "a", str(i), "1", "fine"] for i in range(9)]
        rows[2][column] = '"' + rows[2][column]
        if closed_in:
            rows[closed_in][column] += '"'
        with refused("row 4.*Close the quote"):
            stage(write("log.csv", LOG + ",note", *map(",".join, rows)))

    def test_a_quote_that_stays_open_past_a_block(self, monkeypatch):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
        with refused("Close the quote"):
            stage(write("log.csv", LOG + ",note", '0,a,1,1,"big', *(f"{i},a,1,1,ok" for i in range(1, 200))))

    def test_in_policies_and_models(self):
        with refused("policy.csv, row 2.*Close the quote"):
            value(one_step_log(), target=write("policy.csv", "state,action,why", '*,a,"as usual', "z,b,rare"))
        with refused("policy.csv, row 3.*Close the quote"):
            value(one_step_log(), target=write("policy.csv", "state,action", "*,a", '"s,b', 'z",b'))
        with refused("model.csv, row 2.*Close the quote"):
            envs.table(write("model.csv", MODEL + ",note", 's,a,,1,0,true,"safe', "s,b,,1,5,true,bold"))

    def test_cells_of_several_lines_are_read(self):
        prose = '"Dear all,\nwe saw red, green, blue, black, and white,\nthen one, two, three, four, five"'
        log = write("log.csv", LOG + ",note", f"0,a,1,1,{prose}", '1,a,2,1,5" tall', '2,a,3,1,"a ""b"""')
        assert rewards(log) == [[1], [2], [3]]


class TestHeaders:
    @pytest.mark.parametrize("separator", ";\t|")
    def test_commas_in_names(self, separator):
        header = separator.join([*LOG.split(","), "dose, mg", "a, b, c, d, e, f, g"])
        assert rewards(write("log.csv", header, separator.join("0a2155"))) == [[2]]

    def test_rows_above_the_header_are_no_title(self):
        with refused("row 1: it looks like data"):
            stage(write("log.csv", "0,a,1,1", LOG, "1,a,1,1"))


class TestFolders:
    def test_only_litter_is_skipped(self):
        for i, name in enumerate(["licensed.csv", "readme_trial.csv", "README.csv", "sub/license.tsv"]):
            write(f"log/{name}", LOG, f"{i},a,{i},1")
        for name in ["README", "LICENSE.txt", "notes.md", "_SUCCESS", ".DS_Store", "._a.csv", "~$a.csv", ".a.csv.crc"]:
            write(f"log/{name}", "litter")
        write("log/.ipynb_checkpoints/licensed-checkpoint.csv", LOG, "0,a,0,1")
        assert rewards("log") == [[0], [1], [2], [3]]

    @pytest.mark.parametrize(
        ("name", "pattern"),
        [
            ("_b.csv", "may hold rows"),
            ("_temporary/0/b.parquet", "may hold rows"),
            (".b.csv.gz", "may hold rows"),
            ("b.db", "Cannot read"),
            ("a.parquet", "may be the same rows"),
            ("_delta_log/00000.json", "Delta table"),
            (".hoodie/hoodie.properties", "Hudi table"),
            ("metadata/v1.metadata.json", "Iceberg table"),
        ],
    )
    def test_what_may_change_the_rows_is_refused(self, name, pattern):
        write("log/a.csv", LOG, "0,a,1,1")
        write(f"log/{name}", LOG, "1,a,1,1")
        with refused(pattern):
            stage("log")

    @pytest.mark.parametrize(
        ("inner", "record"), [("day=1", "_delta_log/0.json"), ("data", "metadata/v1.metadata.json")]
    )
    def test_a_folder_inside_a_versioned_table(self, inner, record):
        write(f"log/{inner}/a.csv", LOG, "0,a,1,1")
        assert rewards(f"log/{inner}") == [[1]]
        write(f"log/{record}", "{}")
        with refused("no longer in it"):
            stage(f"log/{inner}")

    def test_parts_come_by_number(self):
        for i in range(12):
            write(f"log/part-{i}.csv", LOG, f"0,a,{i},1")
        assert rewards("log") == [list(range(12))]

    @pytest.mark.parametrize("kind", ["parquet", "csv"])
    def test_columns_in_the_path(self, kind):
        rows = {"episode": [0, 0, 1], "step": [1, 0, 0], "state": ["a/b", "007", "x y"], "reward": [1, 2, 3]}
        table = pa.table(rows | {"action": [0] * 3, "behavior_prob": [1] * 3})
        pyarrow.dataset.write_dataset(
            table, "log", format=kind, partitioning=["step", "state"], partitioning_flavor="hive"
        )
        assert rewards("log") == [[2, 1], [3]]
        assert stage("log").space.states.keys.to_pylist() == ["007", "a/b", "x y"]
        assert read.peek("log", read.named("state", "reward", "other"))[0] == {"state", "reward"}

    def test_a_partition_with_no_value(self):
        write("log/state=__HIVE_DEFAULT_PARTITION__/a.csv", LOG, "0,a,1,1")
        with refused("column state: the value is missing"):
            stage("log")


class TestIds:
    @pytest.mark.parametrize(
        ("more", "cells"), [("", ""), (",step", ",0"), (",t", ",0"), (",done", ",1"), (",done", ",0")]
    )
    @pytest.mark.parametrize("ids", [[0], [0, 1, 2]])
    def test_reused_across_files(self, more, cells, ids):
        for day in range(2):
            write(f"log/{day}.csv", LOG + more, *(f"{i},a,1,1{cells}" for i in ids))
        with refused("If each file numbers its own episodes"):
            stage("log")

    def test_an_episode_goes_on_from_one_files_end(self):
        write("log/a.csv", LOG, "9,a,1,1", "5,a,2,1")
        write("log/b.csv", LOG, "5,a,3,1", "1,a,4,1")
        assert rewards("log") == [[4], [2, 3], [1]]

    @pytest.mark.parametrize("column", ["step", "t", "done"])
    def test_episodes_go_on_where_a_column_shows_it(self, column):
        for day in range(2):
            write(f"log/{day}.csv", f"{LOG},{column}", *(f"{i},a,{day},1,{day}" for i in range(2)))
        assert rewards("log") == [[0, 1], [0, 1]]

    def test_spellings(self):
        log = write("log.csv", LOG, "1,a,1,1", "1.0,a,2,1", "1.1,a,3,1", "1.10,a,4,1", "01,a,5,1")
        assert rewards(log) == [[5], [1, 2], [3], [4]]

    @pytest.mark.parametrize("ids", [[1.0, 2.0**60], np.array([1, 1 << 25], np.float32), ["1", "1.23457E+15"]])
    def test_ids_that_were_rounded(self, ids):
        with refused("row 2, column episode: .*may have become one"):
            stage(one_step_log(episode=ids))


class TestUnnamedColumns:
    @staticmethod
    def episode(column, *cells):
        return write("log.csv", f"{LOG},{column}", *(f"0,a,{i},1,{cell}" for i, cell in enumerate(cells)))

    def test_a_known_order_is_used(self):
        log = self.episode("t", 20, 10, 0)
        assert rewards(log) == [[2, 1, 0]]
        assert stage(log).parser.notes == ["The column t gives the order of an episode's rows."]
        assert rewards(log, step=None) == rewards(log, state="t") == [[0, 1, 2]]
        assert rewards(self.episode("t", "low", "high")) == [[0, 1]]
        with refused("column t: .*two rows with this value.*columns.step=null"):
            stage(self.episode("t", 1, 1))

    @pytest.mark.parametrize(
        ("column", "early", "late"),
        [
            ("timestamp", 1, 2),
            ("Turn", 9, 10),
            ("created_at", 1_700_000_000, 1_700_000_001),
            ("when", "2024-01-02", "2024-01-02 10:00"),
            ("time", "2024-01-02T10:00:00+02:00", "2024-01-02T09:00:00Z"),
        ],
    )
    def test_another_order_stops_the_run_if_the_rows_go_against_it(self, column, early, late):
        assert rewards(self.episode(column, early, early, late)) == [[0, 1, 2]]
        log = self.episode(column, late, early)
        with refused(f"row 3, column {column}: .*columns.time={column}.*columns.step=null"):
            stage(log)
        assert rewards(log, time=column) == [[1, 0]]
        assert rewards(log, step=None) == [[0, 1]]
        assert checked_log(log, order_matters=False).steps == 2

    @pytest.mark.parametrize("frame", [pa.table, pl.DataFrame, pa.Table.to_pandas])
    def test_timestamps_under_any_name(self, frame):
        log = one_step_log(episode=[0, 0], seen=[datetime.datetime(2024, 1, day) for day in (2, 1)])
        with refused("columns.time=seen"):
            stage(frame(log))

    def test_a_duration_is_no_order(self):
        assert rewards(self.episode("response_time", 0.9, 0.2)) == [[0, 1]]

    @pytest.mark.parametrize("column", ["done", "dones", "terminals"])
    def test_known_ends_are_used(self, column):
        assert cuts(self.episode(column, 0, 1)) == [False]
        assert cuts(self.episode(column, 0, 0)) == [True]
        assert cuts(self.episode(column, 0, 0), terminated=None) == [False]
        assert cuts(self.episode(column, 7, 0)) == [False]
        with refused("goes on after a row that ended it.*columns.terminated=null"):
            stage(self.episode(column, 1, 1))

    def test_timeouts(self):
        assert cuts(self.episode("timeouts", 0, 1)) == [True]
        assert cuts(self.episode("done,timeouts", "1,1")) == [True]
        assert cuts(self.episode("terminals,timeouts", "1,1")) == [False]

    @pytest.mark.parametrize("batch_rows", [1, 9])
    @pytest.mark.parametrize("flags", [[0, 0, 0, 1], [0, 1, 0, 0], [1, 1, 0, 1]])
    def test_another_end_stops_the_run_if_it_says_something_new(self, flags, batch_rows, monkeypatch):
        monkeypatch.setattr(columnar, "BATCH_ROWS", batch_rows)
        log = {"episode": [0, 0, 1, 1], "action": [0] * 4, "reward": [0] * 4, "behavior_prob": [1] * 4}
        assert cuts(pa.table(log | {"finished": [0, 1, 0, 1]})) == [False, False]
        with refused("columns.terminated=finished.*columns.terminated=null"):
            stage(pa.table(log | {"finished": flags}))

    def test_another_cut(self):
        with refused("columns.truncated=censored"):
            stage(self.episode("censored", "no", "yes"))

    def test_files_that_differ_in_a_known_column(self):
        write("log/a.csv", LOG, "0,a,1,1")
        write("log/b.csv", LOG + ",done", "1,a,1,1,0")
        with refused("only one has the column done"):
            stage("log")


class TestThousands:
    @staticmethod
    def log(name, separator, *rows):
        lines = [f"{name}{i}|a|{row}".replace("|", separator) for i, row in enumerate(rows)]
        return write(name, LOG.replace(",", separator), *lines)

    @pytest.mark.parametrize(
        ("separator", "rows"),
        [
            (";", ["1.500|1", "500|1"]),
            ("\t", ["1.500|1", "500|0,5"]),
            ("\t", ["1.500|1", *["1|1"] * 50, "2,5|1"]),
            (";", ["1,500|0.5"]),
            (";", ["1,500|1", *["1|1"] * 50, "2.5|1"]),
            ("\t", ["1,500|1"]),
            (";", ["1.500,25|1"]),
            (";", ["1 500|1"]),
            (",", ['"1,500,000"|1']),
        ],
    )
    def test_doubt_is_refused(self, separator, rows, monkeypatch):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
        with refused("row 2, column reward: .* is ambiguous"):
            stage(self.log("log.csv", separator, *rows))

    @pytest.mark.parametrize(
        ("separator", "rows"),
        [
            (",", ["1.500|1"]),
            (";", ["1.500|0.5"]),
            (";", ["1,500|1"]),
            ("\t", ["1,500|1", *["1|1"] * 50, "1|0,5"]),
        ],
    )
    def test_decimals_that_the_file_shows(self, separator, rows, monkeypatch):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
        assert rewards(self.log("log.csv", separator, *rows))[0] == [1.5]

    def test_a_file_means_the_same_in_any_folder(self):
        self.log("log/a.csv", "\t", "1.500|1")
        self.log("log/b.csv", "\t", "2,5|1")
        assert rewards("log") == [*rewards("log/a.csv"), *rewards("log/b.csv")] == [[1.5], [2.5]]
        self.log("log/a.csv", "\t", "1,500|1")
        for place in ("log", "log/a.csv"):
            with refused("a.csv, row 2.*ambiguous"):
                stage(place)

    @pytest.mark.parametrize("price", ["$12.50", "12,50 €", "-£3"])
    def test_a_currency_sign_is_named(self, price):
        with refused("row 3, column reward: .* has a currency sign"):
            stage(self.log("log.csv", ";", "1|1", f"{price}|1"))

    def test_unread_columns_count(self):
        with refused("ambiguous"):
            stage(write("log.tsv", LOG.replace(",", "\t") + "\tdose", "0\ta\t1.500\t1\t2,5"))

    def test_in_a_model(self):
        with refused("ambiguous"):
            envs.table(write("model.csv", MODEL.replace(",", ";"), "s;a;;0,5;1.500;true", "s;a;;0,5;0;true"))


TEXTS = (
    st.text("0123456789.eE+-,()[] '\"atrue\\", max_size=12) | st.text(max_size=5) | st.sampled_from(["True", "(1,0)"])
)
SCALARS = [
    (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    (pa.uint64(), st.integers(0, 2**64 - 1)),
    (pa.bool_(), st.booleans()),
    (pa.float64(), st.floats()),
    (pa.float32(), st.floats(width=32).map(np.float32)),
    (pa.float16(), st.floats(width=16).map(np.float16)),
    (pa.decimal128(20, 8), st.decimals(-1000, 1000, places=8)),
    (pa.string(), TEXTS),
    (pa.string_view(), TEXTS),
    (pa.binary(), st.binary(max_size=4)),
    (pa.timestamp("us"), st.datetimes()),
]


class TestLabels:
    @pytest.mark.parametrize(("kind", "values"), SCALARS, ids=[str(kind) for kind, _ in SCALARS])
    @given(st.data())
    def test_python_and_arrow_agree(self, kind, values, data):
        cells = data.draw(st.lists(values, min_size=1, max_size=4))
        shapes = [
            (kind, cells),
            (pa.large_list(kind), [cells[:1], cells, []]),
            (pa.struct({"x": kind, "y": pa.list_(kind)}), [{"x": cell, "y": cells} for cell in cells]),
        ]
        for shape, rows in shapes:
            texts = [label_text(row) for row in rows]
            assert as_text(pa.array(rows, shape)[1:]).to_pylist() == texts[1:]
            assert as_text(pa.array(texts)).to_pylist() == texts

    @settings(max_examples=300)
    @given(TEXTS | TEXTS.map("({})".format) | TEXTS.map("[{}]".format))
    def test_a_labels_text_is_its_own_text(self, text):
        assert label_text(label_text(text)) == label_text(text) == as_text(pa.array([text]))[0].as_py()

    @pytest.mark.parametrize(
        "spellings",
        [
            ["3", 3, 3.0, "3.0", " 3.00", Decimal("3.00"), np.float32(3), np.uint8(3)],
            ["0.1", 0.1, "0.10", "1e-01", Decimal("0.100"), np.float32(0.1)],
            ["true", True, "True", "TRUE", np.True_],
            ["(1, 0)", (1, 0), [1.0, -0.0], "(1,0)", "[1, 0]", "[1. 0.]", "(1, False)", "[true,0]", np.array([1, 0])],
            ["(a, (1, 2))", ("a", (1, 2)), "('a', (1, 2))", '["a",[1,2]]', "[a, [1, 2]]"],
        ],
    )
    def test_one_label(self, spellings):
        assert set(map(label_text, spellings)) == {spellings[0]}

    @pytest.mark.parametrize("text", ["007", "12e3", "+1", "1.", "NA", "(0, 5]", "[unknown]", "(a) or (b)", "(007, 1)"])
    def test_other_text_is_kept(self, text):
        assert label_text(text) == text

    def test_two_codes_that_are_one_number(self):
        with refused("row 2, column state: '1.10' is the same number as '1.1'"):
            stage(one_step_log(state=["1.1", "1.10"]))
        assert len(stage(one_step_log(state=["3", "3.0"])).space.states) == 1

    def test_a_model_that_pandas_wrote(self):
        model = envs.table(write("model.csv", MODEL, "0,a,1.0,1,1,False", "1,a,,1,2,True"))
        assert value(model, start=0, episodes=10) == 3

    @pytest.mark.parametrize(
        "states",
        [[False, True], [1.0, 2.0], [0.5, 2.0], [(1.0, 0.5), (2.0, 0.5)], [(True,), (False,)], [3, 4], ["a", "b"]],
    )
    @pytest.mark.parametrize("form", ["frame", "csv", "jsonl"])
    def test_a_function_gets_the_logs_types(self, states, form):
        frame = one_step_log().to_pandas().assign(state=states)
        frame.to_csv("log.csv")
        frame.to_json("log.jsonl", orient="records", lines=True)
        labels = stage(frame if form == "frame" else f"log.{form}").space.states
        assert set(map(repr, labels.values())) == set(map(repr, states))

    def test_digits_that_a_frame_holds_as_text_stay_text(self):
        assert stage(one_step_log(state=["1", "2"])).space.states.values()[0] == "1"


DUCKDB_CELLS = """
    i::TINYINT; i::UBIGINT + 18446744073709551610; i::HUGEINT; i::BIGNUM; i::FLOAT; i::DECIMAL(9, 2); i = 1; i::VARCHAR;
    i::VARCHAR::BLOB; i::VARCHAR::BIT; i::VARCHAR::ENUM('0', '1'); i::VARCHAR::JSON; md5(i::VARCHAR)::UUID; NULL;
    DATE '2024-01-01' + i::INT; make_time(i, 0, 0); make_timestamp_ns(i); to_timestamp(i); to_days(i::INT); [i, 2];
    [i, 2]::INT[2]; [[i], []]; [i::VARCHAR, NULL]; {'x': i, 'y': 'a'}; MAP {'x': i}; union_value(x := i)
"""
POLARS_TYPES = [pl.Int128, pl.UInt64, pl.Float16, pl.String, pl.Decimal(9, 2), pl.Datetime("ns"), pl.Duration, pl.Time]


def columns_of_every_type():
    """Frames of one column, x, with two different values."""
    for cell in DUCKDB_CELLS.split(";"):
        yield pa.table(duckdb.sql(f"SELECT {cell} AS x FROM range(2) AS numbers(i)"))
    number, text = pl.int_range(2), pl.int_range(2).cast(pl.String)
    expressions = [number.cast(kind) for kind in POLARS_TYPES]
    expressions += [text.cast(kind) for kind in (pl.Categorical, pl.Enum(["0", "1"]), pl.Binary)]
    expressions += [
        pl.concat_list(text),
        pl.concat_arr(text),
        pl.struct(text),
        pl.concat_list(text.cast(pl.Categorical)),
    ]
    for expression in expressions:
        yield pl.select(x=expression)
    for cells in (
        pd.period_range("2024", periods=2),
        pd.cut([0, 9], 2),
        pd.arrays.SparseArray([0, 1]),
        [1j, 2j],
        [1, "a"],
        [("a", 0), ("a", 1)],
        [2**70, 1],
        [uuid.UUID(int=0), uuid.UUID(int=1)],
        [np.eye(2), np.ones((2, 2))],
    ):
        yield pd.DataFrame({"x": cells})
    yield pa.table({"x": pa.compute.run_end_encode(pa.array([0, 1]))})


def with_column(table, name, column):
    """The table in the column's library, with the column under this name."""
    table = table.drop_columns([name] if name in table.column_names else [])
    if isinstance(column, pl.DataFrame):
        return pl.DataFrame(table).with_columns(column["x"].alias(name))
    if isinstance(column, pd.DataFrame):
        return table.to_pandas().assign(**{name: column["x"]})
    return table.append_column(name, column["x"])


def type_of(column):
    return str(column.schema if isinstance(column, pa.Table) else column["x"].dtype)


class TestTypes:
    every_type = pytest.mark.parametrize("column", list(columns_of_every_type()), ids=type_of)

    @every_type
    def test_as_labels(self, column):
        log = with_column(one_step_log(behavior_prob=[0.5, 0.5]), "state", column)
        if "null" in type_of(column)[:8] or "bignum" in type_of(column):
            with refused("column state"):
                stage(log)
            return
        policy = with_column(pa.table({"action": ["a", "a"]}), "state", column)
        assert value(log, target=policy) == 2
        assert len(stage(log).space.states) == 2
        assert sorted(rewards(with_column(one_step_log(), "episode", column))) == [[1], [3]]

    @every_type
    def test_anywhere_else_it_works_or_gets_a_message(self, column):
        model = pa.table({name: [0, 1] for name in MODEL.split(",")} | {"probability": [1, 1], "state": [0, 0]})
        attempts = [(stage, one_step_log(), name) for name in ("action", "reward", "step", "terminated", "t", "ended")]
        attempts += [(envs.table, model, name) for name in ("next_state", "action", "probability")]
        for reader, table, name in attempts:
            try:
                reader(with_column(table, name, column))
            except mcdist.McdistError as error:
                assert "Cannot read" not in str(error)
        assert rewards(with_column(one_step_log(), "unread", column)) == [[1], [3]]

    def test_uuids_in_parquet_match_their_text(self):
        ids = [uuid.UUID(int=1), uuid.UUID(int=2)]
        pq.write_table(one_step_log(state=pa.array([x.bytes for x in ids], pa.uuid())), "log.parquet")
        assert stage("log.parquet").space.states.keys.to_pylist() == list(map(str, ids))

    def test_lazy_frames(self):
        lazy = pl.LazyFrame(pl.DataFrame(one_step_log())).reverse()
        assert value(lazy, target=pl.LazyFrame({"state": ["*"], "action": ["a"]})) == 2
        with refused("Cannot read the LazyFrame"):
            value(lazy.with_columns(pl.col("state").cast(pl.Int8)))

    def test_python_objects_in_polars(self):
        objects = pl.Series([object(), object()], dtype=pl.Object)
        with refused("Python objects"):
            stage(pl.DataFrame(one_step_log()).with_columns(state=objects))


class TestBlocks:
    @settings(max_examples=100)
    @given(st.lists(st.sampled_from(["a", "", '"b,"', '"c\n""d\r\n"', '5" tall', '"e"f"']), min_size=2), st.data())
    def test_rows_are_the_same_wherever_the_blocks_end(self, cells, data):
        ending = data.draw(st.sampled_from(["\n", "\r\n", "\r"]))
        text = ending.join(map(",".join, itertools.pairwise(cells)))
        encoding = data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(blocks, "BLOCK_BYTES", data.draw(st.integers(1, 20)))
            stream = pa.BufferReader(f"a title{ending}{text}".encode(encoding))
            batches = list(blocks.text_batches(stream, blocks.Dialect(encoding, ",", 2), skip=1))
        rows = [list(row.values()) for batch in batches for row in batch.to_pylist()]
        assert rows == list(csv.reader(io.StringIO(text, newline="")))

    def test_a_ragged_row_has_its_number(self, monkeypatch):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
        with refused("row 53: it has 1 fields"):
            stage(write("log.csv", LOG, " ", *(f"{i},a,1,1" for i in range(50)), "x"))

    def test_a_row_past_the_limit(self, monkeypatch):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
        monkeypatch.setattr(blocks, "LONGEST_ROW", 200)
        with refused("log.csv: a row is past the limit.*Close the quote"):
            stage(write("log.csv", LOG, '0,"a,1,1', *(f"{i},a,1,1" for i in range(99))))

    def test_a_program_that_exits_on_a_refusal_neither_aborts_nor_hangs(self):
        """Arrow's threads would still be decoding the rest."""
        Path("policy.csv").write_text("state,action\nx\n" + "mild,wait\n" * 2_000_000, "utf-16")
        program = "from mcdist.io.tables.read import *; read_all('policy.csv', Wanted(named('state', 'action')))"
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
        assert done.returncode == 1 and "row 2: it has 1 fields" in done.stderr
