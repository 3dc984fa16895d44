import functools
import os
import platform
import subprocess
import sys

import bits
import numba
import numpy as np
import pytest
from helpers import COMMAND, EXACT, MAIN, answer, near, refused, saved_rows, values_of
from hypothesis import given
from hypothesis import strategies as st
from problems import one_state, random_model, tilted
from scipy import stats
from test_resume import stop_after

import mcdist
from mcdist import envs
from mcdist.core.model import Process
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.estimators.terms.workspace import Workspace
from mcdist.kernels.lanes import load, store
from mcdist.kernels.philox import philox
from mcdist.kernels.scratch import Scratch, aligned
from mcdist.problems import played
from mcdist.problems import source as base
from mcdist.problems.table import summed
from mcdist.problems.table.source import TableSource

cached_model = functools.cache(random_model)


@numba.njit
def philox_lanes(seed, counters):
    """Each column is a lane's counter, and then its words."""
    out = np.zeros((4, 16), np.uint32)
    for j, word in enumerate(
        philox(seed, load(counters, 0), load(counters, 16), load(counters, 32), load(counters, 48))
    ):
        store(out, 16 * j, word)
    return out


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # Random123's known answers for Philox4x32-7
        ((0, 0, 0, 0), 0, (0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48)),
        ((0xFFFFFFFF,) * 4, -1, (0x5207DDC2, 0x45165E59, 0x4D8EE751, 0x8C52F662)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            0x299F31D0_A4093822,
            (0x4DFCCABA, 0x190A87F0, 0xC47362BA, 0xB6B5242A),
        ),
    ],
)
def test_philox_matches_published_vectors(counter, key, expected):
    for lane in range(16):
        counters = np.random.default_rng(lane).integers(1 << 32, size=(4, 16), dtype=np.uint32)
        counters[:, lane] = counter
        assert tuple(philox_lanes(key, counters)[:, lane]) == expected


@given(st.integers(0, 300), st.sampled_from([bool, np.uint32, np.float64]))
def test_aligned_buffers_have_their_size(size, dtype):
    buffer = aligned(size, dtype)
    assert len(buffer) == size and (size == 0 or buffer.ctypes.data % 64 == 0)


def source_of(model, seed=0):
    return TableSource(Process(model, model.starts, None), model.space.uniform(), [None], seed)


def episodes_of(source, first, count):
    block = source.sample(first, count, Scratch(), 200 * count + 1000)
    return [block.outcome[block.episode == e].tolist() for e in range(count)]


@given(st.lists(st.sampled_from([0, 1e-12, 1e-6, 0.1, 1, 3]), min_size=1, max_size=40).filter(any))
def test_an_alias_row_holds_each_probability(weights):
    chances = np.array(weights) / sum(weights)
    source = source_of(one_state("row", 1, [(0, p, 0, True) for p in chances]))
    slots, found = source.slots, np.zeros(np.count_nonzero(chances))
    address = int(source.rows.address[0])
    width, bits = (address ^ (address + 1)) + 1, slots.choice_bits
    for slot in range(address & -width, (address & -width) + width):
        second, first = divmod(int(slots.words[slot]), 1 << 32)
        share = (first >> bits << bits | second >> bits << bits >> (32 - bits)) / 2**32
        share += int(slots.fine[slot]) / 2 ** (64 + slots.threshold_bits)
        for word, part in ((first, share), (second, 1 - share)):
            found[word % (1 << bits) >> slots.row_bits] += part / width
    assert found == pytest.approx(chances[chances > 0], rel=1e-3, abs=0) and found == pytest.approx(
        chances[chances > 0], abs=1e-14
    )


def test_chances_below_the_coarse_threshold_are_drawn_at_their_rate():
    model = one_state("rare", 1, [(0, 1e-6, 1, True), (0, 1 - 1e-6, 0, True)])
    hits = mcdist.evaluate(model, episodes=4e8).estimates["ordinary"].value * 4e8
    assert abs(hits - 400) < 4 * 20


def test_outcomes_come_at_their_rates():
    chances = np.random.default_rng(0).dirichlet(np.ones(300))
    source = source_of(one_state("wide", 1, [(0, p, 0, True) for p in chances]))
    counts = np.bincount(source.sample(0, 10**6, Scratch(), 3 * 10**6).outcome, minlength=300)
    assert stats.chisquare(counts, chances * 10**6).pvalue > 1e-3


@pytest.mark.parametrize("first", [0, 1000, 2**32 - 1500])
def test_an_episode_depends_only_on_its_index(first):
    source = source_of(random_model(50, length=6))
    whole = episodes_of(source, first, 3000)
    assert episodes_of(source, first + 1499, 7) == whole[1499:1506]
    assert episodes_of(source_of(random_model(50, length=6), seed=1), first, 50) != whole[:50]


def test_a_large_model_looks_up_its_next_rows():
    model = random_model(20_000)
    assert source_of(model).slots.row_bits == 0 and source_of(envs.blackjack()).slots.row_bits > 0
    result = mcdist.evaluate(model, target=tilted(model, 0.2), behavior="uniform", episodes=2e5)
    assert near(result.estimates["weighted"], result.exact)


def test_example_5_4():
    result = mcdist.evaluate(envs.blackjack(), **MAIN, episodes=1e7)
    assert result.exact == pytest.approx(EXACT, abs=1e-12)
    for name, variance in (("ordinary", 10.156213), ("weighted", 9.578028)):
        assert near(result.estimates[name], EXACT)
        assert result.estimates[name].stderr == pytest.approx((variance / 1e7) ** 0.5, rel=0.02)
    assert result.guaranteed[0] < EXACT < result.guaranteed[1]


def test_threads_give_the_same_bits():
    runs = [
        mcdist.evaluate(envs.blackjack(), **MAIN, values="states", episodes=3e5, shard_size=7001, workers=n)
        for n in (1, 2, 5)
    ]
    assert answer(runs[0]) == answer(runs[1]) == answer(runs[2])


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 features")
@pytest.mark.parametrize("features", ["", "+avx2,+fma"])
def test_other_cpus_give_the_same_bits(features, tmp_path):
    if features and not np._core._multiarray_umath.__cpu_features__["AVX2"]:
        pytest.skip("this CPU has no AVX2")
    other = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    words = ["-m", "behavior=uniform", "values=start,states", "episodes=1e6", "report=false", "out=out"]
    subprocess.run([*COMMAND, *words], env=os.environ | other, check=True, capture_output=True)
    for job, values in enumerate(("start", "states")):
        assert answer(f"out/{job}") == answer(mcdist.evaluate(envs.blackjack(), behavior="uniform", values=values))
    names = ["example_5_1", "large_table", "tiny_weights", "every_visit"]
    printed = subprocess.check_output([sys.executable, bits.__file__, *names], env=os.environ | other, text=True)
    assert printed.splitlines() == [f"{name} {bits.checksum(bits.RUNS[name]())}" for name in names]


def given_up_past(limit, play_waves, *arguments):
    steps, scaled = play_waves(*arguments)
    return (-1 if steps > limit else steps), scaled


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"target": [0.7, 0.3], "estimators": ["weighted"], "gamma": 0.9, "max_steps": 12},
        {"target": [0.001, 0.999], "max_steps": 80},  # weights leave the window
        {"target": [1e-30, 1.0]},  # and the range of a float
    ],
)
@pytest.mark.parametrize("limit", [1 << 25, 5000])
def test_summed_blocks_equal_those_with_steps(settings, limit, monkeypatch):
    def run():
        return mcdist.evaluate(random_model(5, 2, length=8), behavior="uniform", episodes=30_000, **settings)

    monkeypatch.setattr(TableSource, "measure", lambda *_: None)  # so the first buffers are too short
    monkeypatch.setattr(summed, "play_waves", functools.partial(given_up_past, limit, summed.play_waves))
    monkeypatch.setattr(played, "MAX_BLOCK_STEPS", limit)
    together = run()
    monkeypatch.setattr(TableSource, "summed_blocks", lambda *_: None)
    apart = run()
    assert (together.steps, together.truncated) == (apart.steps, apart.truncated)
    assert values_of(together) == pytest.approx(values_of(apart), rel=1e-12)
    assert together.effective_episodes == pytest.approx(apart.effective_episodes, rel=1e-12)


@given(
    states=st.sampled_from([3, 20_000]),
    length=st.sampled_from([1.1, 4, 60]),
    strength=st.sampled_from([0, 0.3, 0.999]),
    max_steps=st.sampled_from([1, 7, 5000]),
    gamma=st.sampled_from([0.0, 0.9, 1.0]),
    draws_start=st.booleans(),
    count=st.integers(1, 1100),
)
def test_carrying_forward_gives_the_sums_of_the_backward_pass(
    states, length, strength, max_steps, gamma, draws_start, count
):
    model = cached_model(states, length=length)
    process = Process(model, np.full(states, 1 / states) if draws_start else model.starts, max_steps)
    source = TableSource(process, model.space.uniform(), [tilted(model, strength)], seed=3)
    shard = base.Shard(2**32 - 500, count)
    (sums,) = source.summed_blocks(shard, Scratch(), gamma)
    block = source.sample(shard.first, count, Scratch(), 200_000)
    assert sums.steps == block.steps and (sums.cut == block.cut).all()
    batch = Batch(block, 0, Workspace(EpisodeFacts(gamma, 2, True), source.run_length, source.policy))
    assert sums.outcomes.reward == pytest.approx(batch.gain, rel=1e-12, abs=1e-12)
    weight, exponent = sums.outcomes.ratio(0), sums.outcomes.exponent
    log_weights = np.zeros(count) if weight is None else np.log2(weight) + (0 if exponent is None else exponent)
    assert log_weights == pytest.approx(np.bincount(batch.episode, np.log2(batch.ratio)), rel=1e-12, abs=1e-12)


def test_a_table_resumes_whatever_rounded_its_first_shards():
    def run(out, target=lambda state: [0.3 + state / 20, 0.7 - state / 20]):
        more = {"behavior": "uniform", "episodes": 5000, "shard_size": 1000, "report": False}
        return mcdist.evaluate(random_model(5, 2), target=target, out=out, **more)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "mcdist.problems.table.source.SUMMED_EPISODES", 100
        )  # so samples are summed in another order, as by another version
        stop_after(patch, 3)
        run("out")
    with refused("input files or code have changed"):
        run("out", target=lambda state: [0.3, 0.7])
    resumed = run("out")
    assert resumed.executor["resumed"] == 3 and values_of(resumed) == pytest.approx(values_of(run(None)), rel=1e-12)


def test_ten_episodes_in_shards_of_four():
    result = mcdist.evaluate(envs.blackjack(), episodes=10, shard_size=4, save="saved")
    assert (result.episodes, result.executor["shards"]) == (10, 3)
    assert saved_rows("saved")["episode"].unique().to_pylist() == list(range(10))


def test_cut_episodes_give_the_value_up_to_the_limit():
    result = mcdist.evaluate(envs.self_loop(), max_steps=5, gamma=0.5, episodes=1e5)
    assert result.exact == pytest.approx(sum(0.45**t for t in range(5)))
    assert near(result.estimates["weighted"], result.exact)
    assert abs(result.truncated / 1e5 - 0.9**5) < 4 * 0.5 / 1e5**0.5
    assert "5-step value" in repr(result)


@pytest.mark.slow
def test_an_episode_too_long_to_hold_is_refused():
    with refused("has not ended after"):
        mcdist.evaluate(one_state("slow", 1, [(0, 1 - 1e-11, 0, False), (0, 1e-11, 1, True)]), episodes=10)
