"""The dict of numbers that a step may return, and what an episode keeps of it."""

import math

import numpy as np
import pytest
from helpers import refused

import mcdist
from mcdist.core.metrics import Aggregate
from mcdist.kernels.scratch import Scratch
from mcdist.problems.simulator import stage
from mcdist.problems.simulator.acting import NoActing
from mcdist.problems.simulator.game import Game
from mcdist.problems.simulator.outputs import Outputs
from mcdist.problems.simulator.source import SimulatorSource
from mcdist.problems.simulator.wave import Block
from mcdist.problems.source import Shard

BOTH_WAYS = pytest.mark.parametrize("compiled", [True, False])
REDUCTIONS = {"sum": np.sum, "last": lambda steps: steps[-1], "max": np.max, "min": np.min, "mean": np.mean}


def day(number, action, rng):
    reward = rng.normal()
    outputs = {"square": reward * reward}
    if reward > 0:
        outputs["gain"] = True
    else:
        outputs["gain"] = np.where(reward > -1, 0, -1)
    return number + 1, reward, number > 2 and rng.random() < 0.3, outputs


def source_of(step, compiled, wanted, warmup=0, gamma=1.0):
    simulator = mcdist.Simulator(reset=lambda rng: 0, step=step, compile=compiled)
    outputs = Outputs([Aggregate.parse(text) for text in wanted], warmup)
    return SimulatorSource(Game(simulator, NoActing(), None, 50, gamma, outputs), [True], 0)


@BOTH_WAYS
@pytest.mark.parametrize(("warmup", "gamma"), [(0, 1.0), (3, 0.9)])
def test_figures_are_those_of_the_steps(warmup, gamma, compiled):
    outputs = {"square": np.square, "gain": lambda rewards: np.sign(rewards) * ((rewards > 0) | (rewards <= -1))}
    outputs |= {"reward": np.array, "length": np.ones_like}
    source = source_of(day, compiled, [f"{word}:{name}" for word in REDUCTIONS for name in outputs], warmup, gamma)
    steps = source.sample(0, 100, Scratch(), 5000)
    rewards = [steps.outcomes.reward[steps.episode == episode][warmup:] for episode in range(100)]
    for aggregate, found in steps.aggregates.items():
        expected = [REDUCTIONS[aggregate.reduction.value](outputs[aggregate.output](each)) for each in rewards]
        assert found == pytest.approx(expected, rel=1e-12), aggregate
    assert len(steps.aggregates) == 20
    summed = next(source.summed_blocks(Shard(0, 100), Scratch(), gamma))
    assert all(
        np.array_equal(summed.aggregates[each], found[: len(summed.cut)]) for each, found in steps.aggregates.items()
    )
    returns = [each @ gamma ** np.arange(len(each)) for each in rewards]
    assert summed.outcomes.reward == pytest.approx(returns[: len(summed.cut)], rel=1e-12)


def seldom(usual, rare):
    return lambda state, action, rng: (0, 0.0, True, *(rare if rng.random() < 0.01 else usual))


@BOTH_WAYS
@pytest.mark.parametrize(
    ("step", "pattern"),
    [
        (seldom([{"sold": 1}], [{}]), "output 'sold'.*Each step must return every output"),
        (seldom([{"sold": 1}], []), "output 'sold'.*Each step must return every output"),
        (seldom([{"sold": 1}], [{"sold": "all"}]), "gave all for the output 'sold'"),
        (seldom([{"sold": 1}], [{"sold": None}]), "gave None for the output 'sold'"),
        (seldom([{"sold": 1}], [{"sold": math.nan}]), "gave nan for the output 'sold'"),
        (seldom([{"sold": 1}], [{"sold": [1, 2]}]), r"gave \[1, 2\] for the output 'sold'"),
        (seldom([{"sold": 1}], [{"sold": 1, "length": 2}]), "output 'length'. Name it"),
        (seldom([False], [True]), "must be a dict of numbers, not False"),
    ],
)
def test_a_bad_output_is_named(step, pattern, compiled):
    with refused(f"(?s){pattern}.*return lambda state"):
        source_of(step, compiled, ["sold"]).sample(0, 2000, Scratch(), 2000)


@BOTH_WAYS
def test_a_misspelt_metric_blames_no_line(compiled):
    with refused(r"^Unknown output 'sqare'. Did you mean square\? Choose from: square, gain, reward, length.$"):
        source_of(day, compiled, ["sqare"])


@BOTH_WAYS
def test_an_episode_must_outlast_its_warmup(compiled):
    with refused("ended with length 4, within the warmup of 4"):
        source_of(day, compiled, [], warmup=4).sample(0, 100, Scratch(), 5000)


def test_outputs_are_held_to_python():
    prices = [1.0]

    def step(state, action, rng):
        return 0, 0.0, True, {"price": prices[0]}

    source = source_of(step, True, ["price"])
    prices[0] = 2.0
    with refused(r"what the episode keeps of its outputs is \(1.0,\) compiled and \(2.0,\) in Python"):
        source.player.check(Block(0, 0, source.run_length))


@BOTH_WAYS
def test_each_output_is_a_metric_unless_others_are_asked_for(compiled):
    simulator = mcdist.Simulator(reset=lambda rng: 0, step=day, compile=compiled)
    assert set(mcdist.evaluate(simulator, episodes=100).metrics) == {"square", "gain"}
    ratio = mcdist.evaluate(simulator, episodes=2000, metrics={"variance": "square/length"}).metrics["variance"]
    assert abs(ratio.value - 1) < 4 * ratio.stderr
    late = mcdist.Simulator(reset=lambda rng: 0, step=seldom([{"a": 1}], [{"a": 1, "b": 2}]), compile=compiled)
    with refused("output 'b'"):
        mcdist.evaluate(late, episodes=2000)


def test_finding_the_outputs_makes_no_machine_code(never_recalled, monkeypatch):
    made, real = [], stage.machine
    monkeypatch.setattr(stage, "machine", lambda *given: made.append(given) or real(*given))
    env = mcdist.Simulator(reset=lambda rng: 0, step=lambda state, rng: (state, 1.0, True, {"sold": 2.0}))
    assert list(mcdist.evaluate(env, episodes=50).metrics) == ["sold"]
    assert len(made) == 2  # to begin an episode, and to take a step
