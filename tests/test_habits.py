"""What real clusters, launchers and stores do."""

import functools
import logging
import os
import pickle
import subprocess
import sys
import time
from pathlib import Path
from threading import Thread

import pyarrow.fs as pafs
import pytest
from helpers import DATA, answer, needs_namespaces, refused
from moto.server import DomainDispatcherApplication, create_backend_app
from test_cluster import on_two_nodes
from werkzeug.serving import make_server

import mcdist
from mcdist import envs
from mcdist.io.locations import Location
from mcdist.run import executor
from mcdist.run.ray import cluster, private


class Store:
    """S3 on loopback, with a key that is limited to bucket/mine/. It can be told to throttle."""

    def __init__(self):
        self.app, self.limited, self.throttled_until = DomainDispatcherApplication(create_backend_app), False, 0

    def __call__(self, request, respond):
        path, query = request["PATH_INFO"], request["QUERY_STRING"]
        if time.monotonic() < self.throttled_until:
            return self.refuse(request, respond, "503 Slow Down", "SlowDown")
        if self.limited and not (path.startswith("/bucket/mine/") or "prefix=mine%2F" in query):
            return self.refuse(request, respond, "403 Forbidden", "AccessDenied")
        return self.app(request, respond)

    def refuse(self, request, respond, status, code):
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        respond(status, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code}</Code></Error>".encode()]


@pytest.fixture
def store():

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    store = Store()
    server = make_server("127.0.0.1", 0, store, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    query = f"endpoint_override=127.0.0.1:{server.port}&scheme=http&region=us-east-1"
    Location.of(f"s3://key:secret@bucket?{query}&allow_bucket_creation=true").make_folder()
    store.limited, store.uri = True, lambda path: f"s3://key:secret@bucket/{path}?{query}"
    yield store
    server.shutdown()


def test_a_key_that_is_limited_to_a_prefix(store):
    settings = {"episodes": 1000, "out": store.uri("mine/run"), "save": store.uri("mine/saved"), "report": False}
    result = mcdist.evaluate(envs.blackjack(), **settings)
    assert answer(mcdist.load(settings["out"])) == answer(result)
    assert mcdist.evaluate(settings["save"]).value == pytest.approx(result.value)
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        mcdist.evaluate(envs.blackjack(), episodes=1000, out=store.uri("theirs/run"))


@pytest.mark.slow
def test_throttling_is_waited_out_by_workers_too(store):
    file = pickle.loads(pickle.dumps(Location.of(store.uri("mine/slow"))))
    store.throttled_until = time.monotonic() + 10  # longer than Arrow itself waits
    file.write(b"at last")
    assert file.read() == b"at last"


@pytest.mark.slow
@pytest.mark.timeout(40)
def test_a_store_that_is_not_there_is_not_waited_for():
    with refused("Cannot open s3://"):
        mcdist.evaluate("s3://key:secret@bucket/log?endpoint_override=127.0.0.1:9&scheme=http&region=us-east-1")


def test_a_store_that_cannot_rename():
    class Blobs(pafs.SubTreeFileSystem):
        def move(self, *_):
            raise NotImplementedError

    file = Location(Blobs(str(Path.cwd()), pafs.LocalFileSystem()), "./blob", "blob")
    file.write(b"whole")
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [("blob", b"whole")]


def test_a_ray_address_for_submitting_jobs_is_not_joined(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:9")
    with refused("RAY_ADDRESS, must be the head's HOST:PORT"):
        mcdist.evaluate(envs.blackjack(), episodes=100, executor="ray")
    assert mcdist.evaluate(envs.blackjack(), episodes=100).executor["kind"] == "local"


def test_threads_need_no_call_that_only_linux_has(monkeypatch):
    expected = answer(mcdist.evaluate(envs.blackjack(), episodes=1000, shard_size=100))
    for name in (
        "sched_getaffinity",
        "fork",
        "getuid",
        "killpg",
        "setsid",
        "pread",
        "preadv",
        "pwritev",
        "fdatasync",
        "posix_fadvise",
    ):
        monkeypatch.delattr(os, name)
    assert answer(mcdist.evaluate(envs.blackjack(), episodes=1000, shard_size=100, out="out", save="saved")) == expected
    monkeypatch.setattr("mcdist.ingest.chunks.MEMORY", 0)  # so that it spills to disk
    assert mcdist.evaluate(DATA / "clinic.csv", target="uniform").episodes > 0


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["ray", "submitit_local"])
def test_a_launchers_jobs_land_in_out_and_their_errors_are_shown(launcher):
    Path("mine.py").write_text("def policy(state):\n    return 'stick'\n")
    words = f"-m hydra/launcher={launcher} target=mine:policy,nobody episodes=100 report=false out=sweep".split()
    done = subprocess.run([sys.executable, "-m", "mcdist", *words], capture_output=True, text=True, timeout=200)
    assert done.returncode == 1 and "job 1 failed: Unknown policy 'nobody'" in done.stderr, done.stderr
    assert done.stdout.count("Value of mine:policy") == 1 and mcdist.load("sweep/0").episodes == 100
    assert not list(Path("sweep").glob(".hydra*"))


@pytest.mark.slow
@needs_namespaces
def test_on_a_cluster_ray_address_is_joined_and_a_launcher_comes_home():
    on_two_nodes("""
        mcdist episodes=1e4 report=false out=joined
        mkdir work && cd work && mcdist -m hydra/launcher=ray seed=0,1 episodes=100 report=false out=sweep
    """)
    assert mcdist.load("joined").executor["kind"] == "ray" and mcdist.load("work/sweep/1").episodes == 100


def test_a_programs_own_client_connection_gets_a_message(monkeypatch):
    """Ray's client server does not start reliably, so the connection is only pretended."""
    import ray

    cluster.disconnect()
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray.util.client.RayAPIStub, "is_connected", lambda _: True)
    with refused("connected through ray://"):
        mcdist.evaluate(envs.blackjack(), executor="ray")


@pytest.mark.parametrize("lack", ["sh", "a start", "the package"])
def test_where_a_private_ray_cannot_start_auto_finishes_here(lack, monkeypatch):
    def fail(*_, **__):
        raise Exception("The current node timed out during startup.\nMore lines follow.")

    cluster.disconnect()
    monkeypatch.setattr(private, "start", fail)
    if lack == "sh":
        monkeypatch.setenv("PATH", "")
    elif lack == "the package":
        monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(executor.Forecast, "ray_pays", lambda _, position, *__: position > 0)
    run = functools.partial(mcdist.evaluate, envs.gym("CartPole-v1"), target="uniform", episodes=40, shard_size=10)
    result = run()
    assert result.executor["kind"] == "local" and answer(result) == answer(run(executor="local"))
    with refused("(cannot start|cannot be imported) here: .*Use executor=local"):
        run(executor="ray")
    assert "RAY_AUTH_TOKEN" not in os.environ
