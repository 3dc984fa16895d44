"""Problems that the scripts and tests share, and that mcdist was not tuned on."""

import numpy as np

import mcdist


def random_model(states, actions=4, outcomes=3, length=20.0, seed=0, offset=0.0, **more):
    """A sparse random table, whose episodes last `length` steps on average."""
    rng = np.random.default_rng(seed)
    shape = (states, actions, outcomes)
    chance = rng.random(shape) + 0.1
    chance[..., 1:] *= (1 - 1 / length) / chance[..., 1:].sum(axis=2, keepdims=True)
    chance[..., 0] = 1 / length
    state, action, outcome = np.indices(shape, np.int32).reshape(3, -1)
    return mcdist.Model.build(
        name=f"random_{states}",
        states=states,
        actions=actions,
        state=state,
        action=action,
        next_state=rng.integers(states, size=len(state), dtype=np.int32),
        probability=chance.ravel(),
        reward=rng.normal(size=len(state)) + offset * (outcome == 0),
        terminated=outcome == 0,
        starts=np.arange(states) == 0,
        **more,
    )


def tilted(model, strength, seed=1):
    """A policy near the uniform one."""
    weights = 1 + strength * np.random.default_rng(seed).uniform(-1, 1, model.space.shape)
    return weights / weights.sum(axis=1, keepdims=True)


def one_state(name, actions, rows, **more):
    """`rows` are (action, probability, reward, terminated)."""
    action, probability, reward, terminated = zip(*rows, strict=True)
    zeros = [0] * len(rows)
    return mcdist.Model.build(
        name=name, states=1, actions=actions, state=zeros, action=action, next_state=zeros,
        probability=probability, reward=reward, terminated=terminated, starts=[1], **more,
    )  # fmt: skip


def paid_by_length():
    """Example 5.5, but each step to the left pays 1, so that the weighted estimate is hard too."""
    rows = [(0, 0.9, 1, False), (0, 0.1, 1, True), (1, 1, 0, True)]
    return one_state("paid_by_length", ["left", "right"], rows, policies={"left": np.array([[1.0, 0.0]])})


def jackpot():
    """A coin toss, and once in 10,000 a prize of 10,000."""
    toss = [(0.49995, 0, True), (0.49995, 1, True), (0.0001, 10_000, True)]
    return one_state("jackpot", 2, [(action, *outcome) for action in (0, 1) for outcome in toss])


def everyday_returns():
    """On-policy returns, each as a table of 100,000 equally likely ones."""
    from scipy import stats  # slow to import, which the benchmark's commands would count

    shares = (np.arange(100_000) + 0.5) / 100_000
    normal = stats.norm.ppf(shares)
    return {
        "Gaussian": normal,
        "exponential": stats.expon.ppf(shares),
        "lognormal": np.exp(normal),
        "Pareto(1.5)": stats.pareto.ppf(shares, 1.5),
        "Bernoulli(0.5)": 1.0 * (shares < 0.5),
        "Bernoulli(0.1)": 1.0 * (shares < 0.1),
        "censored": np.minimum(600 + 150 * normal, 500),
        "a crash in 10": np.where(np.arange(100_000) % 10, 200 + 20 * normal, -100),
        "a crash in 20": np.where(np.arange(100_000) % 20, 200 + 20 * normal, -100),
    }
