"""Logs beside Polars and DuckDB, on one thread and with none of mcdist's checks; and how reading scales.

python scripts/logs.py [ratios | threads | nodes | memory]
`threads` and `nodes` time the wall clock, so they need idle cores. Run `nodes` under scripts/two-nodes.sh.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

import mcdist

FILES = ("ordered.parquet", "ordered.csv", "shuffled.parquet", "shuffled_text_ids.parquet")
POLICY = {state: {0: 0.3, 1: 0.2, 2: 0.3, 3: 0.2} for state in range(64)}
RUNS = {"target_prob": {}, "policy table": {"target": POLICY}, "values=states": {"values": "states"}}


def log_of(rows, seed=0):
    """These rows of a log whose episodes have 20 steps, and are worth 10 under the target."""
    rng = np.random.default_rng(seed)
    behavior = rng.uniform(0.2, 0.3, len(rows))
    return pa.table({
        "episode": rows // 20, "step": rows % 20,
        "state": rng.integers(64, size=len(rows)), "action": rng.integers(4, size=len(rows)),
        "reward": rng.random(len(rows)).round(4), "behavior_prob": behavior.round(4),
        "target_prob": (behavior * rng.uniform(0.8, 1.2, len(rows))).round(4),
    })  # fmt: skip


def write_logs(folder, rows):
    table = log_of(np.arange(rows))
    shuffled = table.take(np.random.default_rng(0).permutation(rows))
    names = pc.binary_join_element_wise("user-", shuffled["episode"].cast(pa.string()), "")
    for name, content in zip(FILES, (table, table, shuffled, shuffled.set_column(0, "episode", names)), strict=True):
        (pyarrow.csv.write_csv if name.endswith("csv") else pq.write_table)(content, folder / name)


def write_large(path, rows, shuffled):
    """A million rows at a time. Multiplying by a prime that does not divide their number scatters them."""
    with pq.ParquetWriter(path, log_of(np.arange(1)).schema) as writer:
        for first in range(0, rows, 1_000_000):
            places = np.arange(first, first + 1_000_000)
            writer.write_table(log_of(places * 2_654_435_761 % rows if shuffled else places, first))


def with_polars(path):
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    import polars as pl

    rows = pl.scan_csv(path) if path.suffix == ".csv" else pl.scan_parquet(path)
    weight = (pl.col("target_prob") / pl.col("behavior_prob")).log().sum().exp()
    episodes = rows.group_by("episode").agg(w=weight, g=pl.col("reward").sum())
    return episodes.select((pl.col("w") * pl.col("g")).sum() / pl.col("w").sum()).collect(engine="streaming").item()


def with_duckdb(path):
    import duckdb

    episodes = f"SELECT product(target_prob / behavior_prob) w, sum(reward) g FROM '{path}' GROUP BY episode"
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        return database.sql(f"SELECT sum(w * g) / sum(w) FROM ({episodes})").fetchall()[0][0]


def with_mcdist(path, **settings):
    return mcdist.evaluate(path, **{"workers": 1, "executor": "local", **settings}).estimates["weighted"].value


def seconds(works, clock, rounds):
    """The median time of each, taken in turns after one to warm up, and its answer."""
    answers, times = [work() for work in works], [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            began = clock()
            work()
            taken.append(clock() - began)
    return list(map(statistics.median, times)), answers


def ratios(folder, rows=4_000_000, rounds=5):
    """Print mcdist's rows per CPU-second, over those of the better peer for `target_prob`."""
    write_logs(folder, rows)
    print(f"{'':26}{'Polars':>8}{'DuckDB':>8}", *(f"{name:>14}" for name in RUNS))
    for name in FILES:
        works = [functools.partial(peer, folder / name) for peer in (with_polars, with_duckdb)]
        works += [functools.partial(with_mcdist, folder / name, **settings) for settings in RUNS.values()]
        times, answers = seconds(works, time.process_time, rounds)
        assert np.allclose(answers[:2], answers[2], rtol=1e-9)
        peers = "".join(f"{rows / taken / 1e6:7.1f}M" for taken in times[:2])
        print(f"{name:26}{peers}", *(f"{min(times[:2]) / taken:14.2f}" for taken in times[2:]), flush=True)


def scaling(folder, executor, sizes, workers=(1, 2), rounds=3):
    """Print how many times as fast more workers are than one. `sizes` are of an ordered log, then a shuffled one."""
    for shuffled, rows in enumerate(sizes):
        write_large(path := folder / "large.parquet", rows, shuffled)
        works = [functools.partial(with_mcdist, path, executor=executor, workers=count) for count in workers]
        times, answers = seconds(works, time.perf_counter, rounds)
        assert len(set(answers)) == 1
        gains = (f"{count}: {times[0] / taken:.2f}x" for count, taken in zip(workers[1:], times[1:], strict=True))
        print(f"{'shuffled' if shuffled else 'ordered':10}{rows:12,} rows{times[0]:6.2f} s", *gains, flush=True)


def _peak(path, *words):
    run = "import sys; from mcdist.cli.main import run; assert not run(sys.argv[1:])"
    run += "; print(open('/proc/self/status').read())"
    command = [sys.executable, "-c", run, f"data={path}", "out=null", "workers=2", *words]
    began, lines = time.perf_counter(), subprocess.run(command, capture_output=True, text=True, check=True).stdout
    kilobytes = int(lines.partition("VmHWM:")[2].split()[0])
    print(
        f"{path.name:20}{' '.join(words):40}{kilobytes / 1024:6.0f} MB{time.perf_counter() - began:6.1f} s", flush=True
    )


def memory(folder, rows=100_000_000):
    """Print the command's peak memory."""
    places, chances = np.arange(200_000), np.full(200_000, 0.001)
    pairs = {"state": places % 60_000, "action": np.random.default_rng(0).integers(1000, size=len(places))}
    wide = {"episode": places // 20, **pairs, "reward": places % 2, "behavior_prob": chances}
    pq.write_table(pa.table(wide), folder / "wide.parquet")
    pq.write_table(pa.table(pairs)[:60_000], policy := folder / "policy.parquet")
    for word in ("values=states", "values=actions", "behavior=estimate"):
        _peak(folder / "wide.parquet", "target=uniform", word)
    _peak(folder / "wide.parquet", f"target={policy}", "target_epsilon=0.1")
    for name in ("ordered.parquet", "shuffled.parquet"):
        write_large(folder / name, rows, shuffled=name.startswith("shuffled"))
        _peak(folder / name, "values=states")
        (folder / name).unlink()


if __name__ == "__main__":
    counts = [2**power for power in range(os.cpu_count().bit_length())]
    threads = functools.partial(scaling, executor="local", sizes=(100_000_000, 40_000_000), workers=counts)
    nodes = functools.partial(scaling, executor="ray", sizes=(1_000_000_000,), rounds=1)
    measures = {"ratios": ratios, "threads": threads, "nodes": nodes, "memory": memory}
    with tempfile.TemporaryDirectory() as temporary:
        measures[sys.argv[1] if sys.argv[1:] else "ratios"](Path(temporary))
