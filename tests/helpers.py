import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset
import pytest

import mcdist
from mcdist.ingest.options import ReadOptions
from mcdist.ingest.read import read_log
from mcdist.run.calls import CallWorkers
from mcdist.settings.groups import ExecutionSettings

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
COMMAND = [sys.executable, "-m", "mcdist"]
MAIN = {"target": "stick_20", "behavior": "uniform", "start": (13, 2, True)}
ONE_THREAD = CallWorkers(ExecutionSettings(executor="local", workers=1))
EXACT = -0.2772041918250022
ALL = [
    "ordinary",
    "weighted",
    "per_decision",
    "weighted_per_decision",
    "discounting_aware",
    "weighted_discounting_aware",
    "doubly_robust",
]
BY_CELL = [name for name in ALL if name != "weighted_per_decision"]


def _can_unshare():
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    return (
        tools
        and subprocess.run(
            ["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"], capture_output=True
        ).returncode
        == 0
    )


needs_namespaces = pytest.mark.skipif(not _can_unshare(), reason="needs root, iproute2 and network namespaces")


def refused(pattern):
    return pytest.raises(mcdist.McdistError, match=pattern)


def near(estimate, truth, errors=4):
    return abs(estimate.value - truth) <= errors * estimate.stderr


def values_of(result):
    return {name: estimate.value for name, estimate in result.estimates.items()}


def answer(result):
    """All of a result that must not depend on how it was run."""
    if isinstance(result, mcdist.Result):
        document, tables = result.document, dict(result.tables)
    else:
        import pyarrow.parquet as pq

        document = json.loads(Path(result, "result.json").read_text())
        tables = {
            name: pq.read_table(Path(result, f"{name}.parquet")) for name in document["tables"] if name != "policy"
        }
    how = ("settings", "seconds", "executor", "versions", "saved", "tables")
    kept = {name: table.to_pydict() for name, table in tables.items() if name != "policy"}
    return {key: value for key, value in document.items() if key not in how} | {"tables": kept}


def checked_log(data, columns=None, **options):
    return read_log(data, ReadOptions(columns or {}, **options), ONE_THREAD)


def saved_rows(folder, kind="arrow"):
    return pa.dataset.dataset(folder, format=kind).to_table()


def start(*words, **options):
    return subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found
