"""s3:// against moto's server, on loopback."""

import logging
from pathlib import Path

import pytest
from helpers import DATA, MAIN, answer, refused, values_of
from moto.server import ThreadedMotoServer
from test_log_parts import TARGET, cut_small, random_log, saved
from test_resume import stop_after

import mcdist
from mcdist import envs
from mcdist.cli import main
from mcdist.ingest import stretch
from mcdist.ingest.parse import Parser
from mcdist.io.locations import Location
from mcdist.io.tables import parts
from mcdist.run.ray import cluster


@pytest.fixture(scope="module")
def s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    _, port = server.get_host_and_port()
    query = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1&allow_bucket_creation=true"
    Location.of(f"s3://key:hunter2@bucket?{query}").make_folder()
    yield lambda path: f"s3://key:hunter2@bucket/{path}?{query}"
    cluster.disconnect()
    server.stop()


@pytest.mark.slow
def test_a_run_saves_resumes_and_is_read_back(s3):
    settings = {**MAIN, "episodes": 5000, "shard_size": 1000}
    expected = mcdist.evaluate(envs.blackjack(), **settings)
    settings |= {"out": s3("run"), "save": s3("saved")}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 2)
        mcdist.evaluate(envs.blackjack(), **settings)
    result = mcdist.evaluate(envs.blackjack(), **settings, executor="ray")
    assert answer(result) == answer(expected) and result.executor["resumed"] == 2
    assert values_of(mcdist.evaluate(s3("saved"), executor="ray")) == pytest.approx(values_of(expected), abs=1e-12)
    for file in ("run/result.json", "run/report.html", "run/.mcdist/run.json", "saved/_manifest.json"):
        assert b"hunter2" not in Location.of(s3(file)).read()
    with refused("another run"):
        mcdist.evaluate(envs.blackjack(), **settings, seed=1)


def test_a_log_and_a_sweep_of_studies(s3, capsys):
    Location.of(s3("logs/clinic.csv")).write((DATA / "clinic.csv").read_bytes())
    assert values_of(mcdist.evaluate(s3("logs"))) == values_of(mcdist.evaluate(DATA / "clinic.csv"))
    assert main.run(["-m", "task=study", "episodes=10", "seed=0,1", "report=false", f"out={s3('sweep')}"]) == 0
    assert {"0/runs.parquet", "1/result.json", "summary.csv"} <= set(Location.of(s3("sweep")).files(recursive=True))
    assert "hunter2" not in "".join(capsys.readouterr())


@pytest.mark.slow
def test_workers_read_a_log_in_the_bucket_themselves(s3, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 900)
    monkeypatch.setattr(parts, "PART_ROWS", 50)
    for form, shuffled in (("csv", False), ("parquet", False), ("csv", True)):
        name = saved(random_log(0, shuffled=shuffled), form)
        Location.of(s3(name)).write(Path(name).read_bytes())
        expected = answer(mcdist.evaluate(name, target=TARGET, values="states"))
        with monkeypatch.context() as patch:
            if not shuffled:  # or else the learner sorts it
                patch.delattr(Parser, "batches")  # on the learner alone
            assert answer(mcdist.evaluate(s3(name), target=TARGET, values="states", executor="ray")) == expected


@pytest.mark.slow
def test_a_frame_is_read_here_and_sent(s3, monkeypatch):
    block_rows = stretch.BLOCK_ROWS
    cut_small(monkeypatch)
    monkeypatch.setattr(stretch, "BLOCK_ROWS", block_rows)  # actors make the blocks, and no patch reaches them
    log = random_log(0)
    assert answer(mcdist.evaluate(log, target=TARGET, executor="ray")) == answer(mcdist.evaluate(log, target=TARGET))


@pytest.mark.slow
def test_a_bucket_is_overwritten_with_an_awkward_key(s3, capsys):
    out, save = (s3(name).replace("hunter2", "hunter2/+@hunter2") for name in ("again", "again-saved"))
    words = ["report=false", f"out={out}", f"save={save}", "shard_size=100"]
    assert main.run([*words, "episodes=300"]) == 0
    (Location.of(out) / "report.html").write(b"mine")
    assert main.run([*words, "episodes=100", "overwrite=true"]) == 0
    assert mcdist.evaluate(save).episodes == 100 and len(Location.of(save).files(recursive=True)) == 3
    assert (Location.of(out) / "report.html").read() == b"mine"
    assert "hunter2" not in "".join(capsys.readouterr())
