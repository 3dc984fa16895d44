"""Kills actors and the driver at random while a run saves, then checks that nothing was lost or doubled.

python scripts/chaos.py [KILLS [SEED]]
"""

import collections
import contextlib
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

import mcdist

SHARD = 100_000


def descendants(process):
    with contextlib.suppress(psutil.Error):
        return process.children(recursive=True)
    return []


def actors(process):
    found = []
    for child in descendants(process):
        with contextlib.suppress(psutil.Error):
            found += [child] * " ".join(child.cmdline()).startswith("ray::Actor.run")
    return found


def survivors(processes, seconds=20):
    deadline = time.monotonic() + seconds
    while True:
        alive = []
        for process in processes:
            with contextlib.suppress(psutil.Error):
                alive += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        if not alive or time.monotonic() > deadline:
            return alive
        time.sleep(0.2)


def count_saved(folder):
    """The episodes in a folder, which must be 0, 1, 2, ... exactly once each, with no stray file."""
    manifest, count = json.loads(Path(folder, "_manifest.json").read_text()), 0
    files = sorted(Path(folder).glob("episodes-*"))
    assert [file.name for file in files] == [entry["file"] for entry in manifest["shards"]]
    assert not list(Path(folder).glob(".partial*"))
    for file in files:
        table = pa.ipc.open_file(file).read_all()
        opened = np.asarray(table["episode"])[np.asarray(table["step"]) == 0]
        assert np.array_equal(opened, count + np.arange(len(opened))), file
        count += len(opened)
    return count


def chaos(folder, kills, seed, episodes):
    rng, done, family, starts = random.Random(seed), collections.Counter(), set(), 0
    words = [f"episodes={episodes}", f"shard_size={SHARD}", "executor=ray", "workers=2", "report=false"]
    command = [
        sys.executable,
        "-m",
        "mcdist",
        "experiment=blackjack_100m",
        *words,
        f"out={folder}/out",
        f"save={folder}/saved",
    ]
    while not Path(folder, "out/result.json").exists():
        driver, starts = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True), starts + 1
        stopped = False
        while driver.poll() is None:
            time.sleep(rng.uniform(0.05, 0.6))
            family |= set(descendants(driver))
            if done.total() < kills and not stopped and (busy := actors(driver)):
                stopped = rng.random() < 0.2
                how = rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]) if stopped else signal.SIGKILL
                with contextlib.suppress(psutil.Error):
                    (driver if stopped else rng.choice(busy)).send_signal(how)
                    done[f"{'driver' if stopped else 'actor'} {how.name}"] += 1
        assert stopped or driver.returncode == 0, driver.stderr.read()
    result = json.loads(Path(folder, "out/result.json").read_text())
    settings = {"behavior": "uniform", "start": (13, 2, True), "episodes": episodes, "shard_size": SHARD}
    assert result["estimates"] == mcdist.evaluate(mcdist.envs.blackjack(), **settings).document["estimates"]
    assert count_saved(f"{folder}/saved") == episodes == mcdist.evaluate(f"{folder}/saved").episodes
    assert not survivors(family), "processes were left behind"
    return {
        "kills": dict(done),
        "starts": starts,
        "episodes": episodes,
        "shards": result["executor"]["shards"],
        "processes": len(family),
    }


if __name__ == "__main__":
    wanted, chosen_seed = (int(x) for x in [*sys.argv[1:], *["100", "0"][len(sys.argv) - 1 :]])
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as temporary:
        figures = chaos(temporary, wanted, chosen_seed, wanted * 12_000_000)
    print(
        figures,
        f"{time.monotonic() - began:.0f} s: the same bits as an undisturbed run, each episode once, no process left.",
    )
    sys.exit(sum(figures["kills"].values()) < wanted)
