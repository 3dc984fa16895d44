import json
from pathlib import Path

import polars as pl
import pytest
from helpers import ALL, DATA, MAIN, answer, near, refused, saved_rows, values_of

import mcdist
from mcdist import envs
from mcdist.cli import main


def save(folder="saved", **more):
    return mcdist.evaluate(envs.blackjack(), **{**MAIN, "episodes": 50_000, "shard_size": 20_000, **more}, save=folder)


@pytest.mark.parametrize("kind", ["arrow", "parquet"])
def test_saved_episodes_give_the_live_estimates(kind):
    settings = {"estimators": ALL, "gamma": 0.9}
    live = save("dossier été (1)", save_format=kind, **settings)
    assert answer(live) == answer(save(None, **settings))
    again = mcdist.evaluate("dossier été (1)", **settings)
    assert values_of(again) == pytest.approx(values_of(live), abs=1e-12) and again.exact == live.exact
    assert again.guaranteed == pytest.approx(live.guaranteed, abs=1e-12)
    frame = (pl.scan_ipc if kind == "arrow" else pl.scan_parquet)(f"dossier été (1)/*.{kind}").collect()
    assert (
        frame.columns
        == "episode step sum dealer usable_ace action reward behavior_prob target_prob terminated truncated".split()
    )
    assert (len(frame), frame["terminated"].sum(), len(saved_rows("dossier été (1)", kind))) == (
        live.steps,
        50_000,
        live.steps,
    )
    assert sum(file.stat().st_size for file in Path("dossier été (1)").glob("episodes-*")) < 3 * live.steps


@pytest.mark.parametrize("kind", ["arrow", "parquet"])
def test_format_1_still_opens_and_its_seed_still_gives_its_episodes(kind):
    stored = mcdist.evaluate(DATA / "format_1" / kind)
    assert (stored.episodes, stored.exact) == (200, pytest.approx(1))
    assert values_of(stored) == pytest.approx(
        values_of(mcdist.evaluate(envs.infinite_variance(), behavior="uniform", episodes=200))
    )


def test_saved_episodes_take_any_shards_checkpoints_and_segments():
    run = {"values": "states", "checkpoints": [30_001], "start": None}
    live = save(**run)
    del run["start"]
    for again in (mcdist.evaluate("saved", **run), mcdist.evaluate("saved", **run, shard_size=7001)):
        assert values_of(again) == pytest.approx(values_of(live), abs=1e-12) and again.steps == live.steps
        assert again.snapshots["value"].to_pylist() == pytest.approx(live.snapshots["value"].to_pylist(), abs=1e-12)
    by_dealer = mcdist.evaluate("saved", target="stick_20", by=["dealer"], estimators=["ordinary"]).segments
    pooled = (by_dealer["value"].to_numpy() * by_dealer["episodes"].to_numpy()).sum() / live.episodes
    assert len(by_dealer) == 10 and pooled == pytest.approx(values_of(live)["ordinary"])


def test_another_target_and_fewer_episodes():
    save()
    result = mcdist.evaluate("saved", target="optimal", episodes=30_001)
    assert result.exact == pytest.approx(0.046636132695) and near(result.estimates["weighted"], result.exact)
    assert values_of(result) == pytest.approx(values_of(save(None, target="optimal", episodes=30_001)), abs=1e-12)
    save("narrow", behavior=None)
    with refused("does not cover"):
        mcdist.evaluate("narrow", target="optimal")


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (envs.blackjack_cards, {"behavior": "uniform"}),
        (envs.blackjack, {"start": "exploring"}),
        (lambda: envs.gym("Blackjack-v1"), {"target": [0.7, 0.3], "behavior": "uniform"}),
        (lambda: envs.gym("Taxi-v4"), {"max_steps": 20}),
    ],
)
def test_every_source_can_be_saved(env, settings):
    live = mcdist.evaluate(env(), **settings, values="actions", episodes=2000, shard_size=700, save="saved")
    again = mcdist.evaluate("saved", values="actions")
    assert (again.truncated, values_of(again)) == (live.truncated, pytest.approx(values_of(live), abs=1e-12))
    assert again.values["value"].to_pylist() == pytest.approx(live.values["value"].to_pylist(), abs=1e-12)


@pytest.mark.parametrize("harm", ["flip", "shorten", "remove"])
@pytest.mark.parametrize("name", ["episodes-000000000020000.arrow", "_problem.npz"])
def test_damage_is_named(name, harm):
    save()
    file = Path("saved", name)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.unlink() if harm == "remove" else file.write_bytes(data if harm == "flip" else data[:100])
    with refused(f"{name} is (damaged|missing)"):
        mcdist.evaluate("saved")


@pytest.mark.parametrize(
    ("change", "pattern"),
    [({"format": 2}, "newer mcdist"), ({"complete": False}, "not finished"), ({"episodes": 1}, "damaged")],
)
def test_the_manifest_is_checked(change, pattern):
    save()
    file = Path("saved/_manifest.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with refused(pattern):
        mcdist.evaluate("saved")


def test_another_runs_episodes_are_kept_unless_overwritten():
    save()
    Path("saved/notes.txt").write_text("mine")
    with refused("another run"):
        save(seed=1)
    save(seed=1, episodes=10, overwrite=True)
    assert mcdist.evaluate("saved").episodes == 10 and Path("saved/notes.txt").read_text() == "mine"
    assert len(list(Path("saved").glob("episodes-*"))) == 1


def test_a_run_stopped_by_precision_keeps_only_what_it_used():
    result = save(precision=0.1, episodes=1e7, shard_size=5000, workers=3)
    assert pl.from_arrow(saved_rows("saved"))["episode"].n_unique() == result.episodes < 1e5


@pytest.mark.parametrize(("cap", "kind"), [(1e6, pl.Int32), (2**31, pl.Int64)])
def test_the_episode_column_has_room_for_the_whole_run(cap, kind):
    result = mcdist.evaluate(envs.blackjack(), episodes=cap, precision=0.1, save="saved")
    episode = pl.scan_ipc("saved/*.arrow").collect()["episode"]
    assert episode.dtype == kind and episode.max() == result.episodes - 1


@pytest.mark.parametrize(
    ("env", "again"),
    [
        (envs.self_loop, {}),
        (envs.self_loop, {"behavior": "estimate"}),
        (lambda: envs.gym("Blackjack-v1"), {}),
        (lambda: envs.gym("CartPole-v1"), {}),
    ],
)
def test_saved_episodes_keep_their_discount_unless_another_is_given(env, again):
    live, plain = (mcdist.evaluate(env(), gamma=gamma, episodes=300, save=f"{gamma}") for gamma in (0.5, 1))
    kept, other = mcdist.evaluate("0.5", **again), mcdist.evaluate("0.5", **again, gamma=1)
    assert (kept.value, other.value) == pytest.approx((live.value, plain.value))
    assert kept.settings["gamma"] == 0.5 and "gamma=0.5, as the episodes were saved" in repr(kept)
    assert "saved with gamma=0.5" in repr(other) and not mcdist.evaluate("1").notes


def test_saved_costs_stay_costs():
    both = ["stick_20", "uniform"]
    mcdist.evaluate(envs.blackjack(), target="uniform", minimize=True, episodes=1e5, save="costs")
    verdicts = [mcdist.evaluate("costs", targets=both, minimize=m).targets["stick_20"].verdict for m in (None, False)]
    assert verdicts == ["worse", "better"]
    assert mcdist.control("costs", method="off_policy").exact < -0.9 and mcdist.control("costs").minimize


def test_the_command_keeps_the_saved_discount_and_its_page_reproduces_the_run():
    assert main.run("env=self_loop gamma=0.5 minimize=true episodes=100 save=saved out=live report=false".split()) == 0
    assert main.run(["data=saved", "out=kept"]) == main.run("data=saved gamma=1 minimize=false out=other".split()) == 0
    live, kept, other = map(mcdist.load, ("live", "kept", "other"))
    assert kept.value == pytest.approx(live.value) and kept.minimize and other.value > 5 and not other.minimize
    assert "<code>mcdist data=saved</code>" in Path("kept/report.html").read_text()
    assert "<code>mcdist data=saved gamma=1.0 minimize=false</code>" in Path("other/report.html").read_text()


def test_a_part_of_a_state_is_not_taken_for_a_logs_column_of_that_name():
    def step(state, _, rng):
        later = state | {"time": state["time"] - rng.random(), "t": state["t"] + 1}
        return later, rng.random() + state["user"], state["t"] == 4

    def reset(rng):
        return {"time": 0.0, "t": 0, "user": rng.integers(5), "done": True, "timeout": True, "prob": 3.0}

    result = mcdist.evaluate(mcdist.Simulator(reset=reset, step=step), episodes=200, save="saved")
    again = mcdist.evaluate("saved")
    assert (again.steps, again.truncated) == (1000, 0) and again.interval == pytest.approx(result.interval)
