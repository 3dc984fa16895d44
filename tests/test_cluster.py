"""A real cluster of two nodes, each in a network namespace of its own."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import polars as pl
import pytest
from chaos import count_saved
from helpers import ROOT, answer, needs_namespaces
from logs import write_large
from test_faults import EPISODES, WORDS, executor, undisturbed

pytestmark = [needs_namespaces, pytest.mark.slow]


def on_two_nodes(script):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        [ROOT / "scripts/two-nodes.sh", "bash", "-ec", script],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=220,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout + done.stderr


@pytest.mark.parametrize("harm", ["kill -KILL $WORKER_NODE", "ip link set head0 down"])
def test_a_lost_node_costs_only_its_shards(harm):
    on_two_nodes(f"""
        mcdist {shlex.join(WORDS)} out=out address=$RAY_ADDRESS workers=5 &
        until [ $(ls saved 2>/dev/null | wc -l) -gt 60 ]; do sleep 0.05; done
        {harm}
        timeout 50 tail --pid=$! -f /dev/null && wait $!
    """)
    assert answer("out") == undisturbed() and count_saved("saved") == EPISODES
    assert executor()["nodes"] == executor()["workers"] == 2 and executor()["retried"] > 0


def test_jobs_bring_the_users_code_and_keep_their_results():
    Path("work").mkdir()
    Path("work/odds.py").write_text("STICK = 0.7\n")
    Path("work/mine.py").write_text("import odds\ndef policy(observation):\n    return [odds.STICK, 1 - odds.STICK]\n")
    gym = "env=gym env.id=Blackjack-v1 target=mine:policy episodes=4e4 report=false"
    control = "task=control method=exploring_starts episodes=1e6 shard_size=2e4 report=false"
    on_two_nodes(f"""
        cd work
        submit="ray job submit --address http://127.0.0.1:8265 --working-dir . -- mcdist"
        $submit {gym} out=gym save=episodes
        $submit data=episodes report=false out=again
        $submit -m task=study,solve episodes=100 report=false out=sweep
        $submit {control} out=control
        cp -r $HOME/mcdist-results ../kept
        mcdist {gym} address=$RAY_ADDRESS out=../addressed
        mcdist {gym} executor=local out=../local
        mcdist {control} executor=local out=../control
    """)
    assert answer("kept/gym") == answer("addressed") == answer("local") and answer("kept/control") == answer("control")
    assert executor("kept/gym")["kind"] == "ray" and executor("addressed")["nodes"] == 2
    assert count_saved("kept/episodes") == json.loads(Path("kept/again/result.json").read_text())["episodes"] == 40_000
    assert pl.read_csv("kept/sweep/summary.csv")["error"].null_count() == 5


def test_an_unshared_folder_a_full_cluster_and_a_node_that_joins():
    hog = """
        import pathlib, ray, time
        hogs = [ray.remote(num_cpus=1)(type("Hog", (), {"up": lambda _: 0})).remote() for _ in range(2)]
        ray.get([hog.up.remote() for hog in hogs])
        pathlib.Path("held").touch()
        time.sleep(200)
    """
    Path("hog.py").write_text(textwrap.dedent(hog))
    printed = on_two_nodes("""
        mkdir mine
        unshare --mount sh -c 'mount -t tmpfs none mine; mcdist address=$RAY_ADDRESS save=mine; ls mine >listing'
        python hog.py &
        until [ -e held ]; do sleep 0.1; done
        mcdist address=$RAY_ADDRESS episodes=1e7 report=false out=out 2>waiting.txt &
        until grep -q waiting waiting.txt; do sleep 0.1; done
        python -c "${JOIN//10.77.0.2/10.77.0.1}" start --address=$RAY_ADDRESS --node-ip-address=10.77.0.1 --num-cpus=1
        wait $!
    """)
    assert "cannot see" in printed and "episodes-" not in Path("listing").read_text()
    assert "waiting for a free CPU" in Path("waiting.txt").read_text() and executor()["workers"] == 1


@pytest.mark.parametrize("values", ["states", "start"])  # rows are read twice, or their sums are sent
def test_nodes_read_a_log_and_a_lost_one_changes_no_bit(values):
    write_large("log.parquet", 6_000_000, shuffled=False)
    script = f"""
        import os, signal, mcdist
        from mcdist.ingest.log import CheckedLog
        from mcdist.ingest.parse import Parser

        def after_a_loss(*args, add=CheckedLog.add):
            CheckedLog.add = add
            os.kill(int(os.environ["WORKER_NODE"]), signal.SIGKILL)  # while it checks its parts
            return add(*args)

        mcdist.evaluate("log.parquet", values="{values}", out="local", report=False, executor="local")
        CheckedLog.add = after_a_loss
        del Parser.batches  # on the learner alone
        mcdist.evaluate("log.parquet", values="{values}", out="out", report=False, executor="ray")
    """
    Path("lose.py").write_text(textwrap.dedent(script))
    on_two_nodes("python lose.py")
    assert answer("out") == answer("local")
