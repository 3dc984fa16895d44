"""Real processes are killed, frozen and stopped. Each result must have the bits of an undisturbed local run."""

import functools
import json
import shlex
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from chaos import actors, chaos, count_saved, descendants, survivors
from helpers import COMMAND, MAIN, answer, needs_namespaces, start, wait_for

import mcdist
from mcdist import envs

pytestmark = pytest.mark.slow
EPISODES = 30_000_000
WORDS = ["experiment=blackjack_100m", f"episodes={EPISODES}", "shard_size=200000", "report=false", "save=saved"]


@functools.cache
def undisturbed():
    return answer(mcdist.evaluate(envs.blackjack(), **MAIN, episodes=EPISODES, shard_size=200_000))


def executor(out="out"):
    return json.loads(Path(out, "result.json").read_text())["executor"]


@pytest.mark.parametrize(("harm", "workers"), [(signal.SIGKILL, 2), (signal.SIGSTOP, 2), (signal.SIGSTOP, 1)])
def test_a_killed_or_frozen_actor_costs_only_its_shards(harm, workers):
    run = start(*WORDS, "out=out", "executor=ray", f"workers={workers}")
    wait_for(lambda: len(list(Path("saved").glob("episodes-*"))) > 10)
    family = descendants(psutil.Process(run.pid))
    wait_for(lambda: actors(psutil.Process(run.pid)))[0].send_signal(harm)
    assert run.wait(55) == 0, run.stderr.read()  # sooner than Ray itself would notice
    assert answer("out") == undisturbed() and count_saved("saved") == EPISODES and 0 < executor()["retried"] < 20
    assert not survivors(family)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(("first", "then"), [("ray", "local"), ("local", "ray")])
def test_a_stopped_driver_continues_on_any_executor(how, first, then):
    run = start(*WORDS, f"executor={first}", "workers=1")
    out = wait_for(
        lambda: (
            list(Path().glob("outputs/*/*/.mcdist/checkpoint.npz"))
            and list(Path("saved").glob("episodes-*"))
            and next(Path().glob("outputs/*/*"))
        )
    )
    family = descendants(psutil.Process(run.pid))
    run.send_signal(how)
    message = run.communicate(timeout=30)[1]
    assert (
        run.returncode != 0
        and not (out / "result.json").exists()
        and "Traceback" not in message
        and not survivors(family)
    )
    words = [*WORDS, f"out={out}"] if how == signal.SIGKILL else shlex.split(message.splitlines()[-1])[1:]
    subprocess.run([*COMMAND, *words, f"executor={then}", "workers=2"], check=True, capture_output=True)
    assert answer(out) == undisturbed() and count_saved("saved") == EPISODES and executor(out)["resumed"] > 0


@pytest.mark.parametrize(
    "words", ["task=study runs=3e4 episodes=1e4", "task=control method=exploring_starts episodes=5e8"]
)
def test_study_and_control_survive_kill_9(words):
    words = [*words.split(), "report=false"]
    run = start(*words, "out=out", "workers=1")
    wait_for(Path("out/.mcdist/checkpoint.npz").exists)
    run.kill()
    run.wait()
    for out in ("out", "whole"):
        subprocess.run([*COMMAND, *words, f"out={out}"], check=True, capture_output=True)
    assert answer("out") == answer("whole") and executor()["resumed"] > 0


def test_a_plan_of_1e12_episodes_starts_and_can_be_stopped():
    run = start("episodes=1e12", "out=out")
    wait_for(Path("out/.mcdist/checkpoint.npz").exists)
    time.sleep(0.1)
    run.send_signal(signal.SIGINT)
    assert "mcdist episodes=1e12 out=out" in run.communicate(timeout=30)[1] and run.returncode == 130


@needs_namespaces
def test_a_full_disk():
    run = shlex.join([*COMMAND, *WORDS[:-1], "out=disk/out", "save=disk/saved"])
    script = f"""mkdir disk && mount -t tmpfs -o size=40m none disk || exit 9
    {run} 2>full.txt && exit 8
    mount -o remount,size=300m disk && {run} && cp -r disk/* ."""
    subprocess.run(["unshare", "--mount", "sh", "-c", script], check=True, capture_output=True)
    assert "No space left" in Path("full.txt").read_text() and "Traceback" not in Path("full.txt").read_text()
    assert answer("out") == undisturbed() and count_saved("saved") == EPISODES and executor()["resumed"] > 0


def test_a_short_spell_of_chaos(tmp_path):
    assert sum(chaos(tmp_path, 4, 1, 40_000_000)["kills"].values()) == 4
