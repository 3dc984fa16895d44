"""The rows of the benchmark's `table`, with their problems, policies and logs. Nothing was tuned on these."""

import functools

import baselines
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from problems import random_model, tilted

import mcdist

MAIN = "env=blackjack target=stick_20 behavior=uniform start=[13,2,true]"
TAXI = "env=gym env.id=Taxi-v4"
SOFT_TAXI = f"{TAXI} target=optimal behavior_epsilon=0.2"
RANDOM = "env=python env.factory=workloads:random_table behavior=uniform"
DAM = "env=python env.factory=workloads:dam"
DRONE = "env=python env.factory=workloads:drone target=workloads:hover"
BAKERY = "env=python env.factory=workloads:bakery target=workloads:bake"
POLE = "env=gym env.id=CartPole-v1"
CLINIC = "data=clinic.parquet target=clinic_policy.csv"
ADVERTS = "data=adverts.parquet columns.episode=null"
GROUPED = "data=grouped.parquet columns.episode=null columns.count=repeats target=action:choice"
FEATURES = f"{ADVERTS} features=[x0,x1,x2,x3]"
ESTIMATORS = "per_decision weighted_per_decision discounting_aware weighted_discounting_aware doubly_robust".split()
VALUES = ["values=states", "values=actions", "values=states visits=every", "values=actions visits=every"]
METHODS = ["epsilon_soft", "exploring_starts", "glie", "off_policy", "q_learning"]

# By name: the full size in episodes, and the command's words. Without a size, a row runs only as its words say.
TABLE_ROWS = {
    "example 5.4": (1e8, MAIN),
    "example 5.4, precision=0.005": (None, f"{MAIN} precision=0.005 episodes=1e10"),
    "example 5.4, report=true": (1e8, f"{MAIN} report=true"),
    "Taxi off-policy": (1e7, SOFT_TAXI),
    **{f"Taxi, {name}": (5e6, f"{SOFT_TAXI} estimators=[{name}] gamma=0.99") for name in ESTIMATORS},
    "Taxi, model_based": (1e6, f"{SOFT_TAXI} estimators=[model_based]"),
    "Taxi, own estimator": (2e6, f"{SOFT_TAXI} estimators=[workloads:clipped]"),
    **{f"Taxi, {words}": (2e6, f"{SOFT_TAXI} {words}") for words in [*VALUES, "step_size=0.01"]},
    "Taxi, quantiles": (2e6, f"{SOFT_TAXI} quantiles=[0.05,0.5]"),
    "Taxi, three targets off-policy": (2e6, f"{SOFT_TAXI} blend=[0,0.5,1]"),
    "Taxi, two targets paired": (5e5, f"{TAXI} targets=[optimal,uniform]"),
    "Taxi, 100 targets off-policy": (1e5, f"{SOFT_TAXI} blend=[{','.join(str(k / 100) for k in range(100))}]"),
    "Taxi, two metrics": (2e6, f"{SOFT_TAXI} metrics=[reward/length,min:reward]"),
    "Taxi, study of 100 runs": (1e5, f"task=study {SOFT_TAXI}"),
    "Taxi, solve": (None, f"task=solve {SOFT_TAXI}"),
    **{f"Taxi, control, {method}": (3e6, f"task=control {TAXI} method={method}") for method in METHODS},
    "Taxi, control, report=true": (3e6, f"task=control {TAXI} report=true"),
    "ICU-Sepsis, expert": (1e7, "env=icu_sepsis"),
    "random, 1e2 states": (5e6, f"{RANDOM} env.kwargs.states=100"),
    "random, 1e4 states": (5e6, f"{RANDOM} env.kwargs.states=10000"),
    "random, 1e6 states": (2e6, f"{RANDOM} env.kwargs.states=1000000"),
    "random, 100 actions": (5e6, f"{RANDOM} env.kwargs.actions=100"),
    "random, episodes of 2 steps": (5e7, f"{RANDOM} env.kwargs.length=2"),
    "random, episodes of 10,000 steps": (1e4, f"{RANDOM} env.kwargs.length=1e4"),
}
SIMULATOR_ROWS = {
    "blackjack_cards": (2e7, "env=blackjack_cards"),
    "dam": (1e6, DAM),
    "dam, off-policy": (1e6, f"{DAM} behavior_epsilon=0.02"),
    "dam, values=states": (5e5, f"{DAM} values=states"),
    "dam, quantiles": (1e6, f"{DAM} quantiles=[0.05,0.5]"),
    "dam, two targets": (5e5, f"{DAM} targets=[steady,uniform]"),
    "dam, precision=0.2": (None, f"{DAM} precision=0.2 return_range=[-1500,200] episodes=1e9"),
    "dam, control": (5e5, f"task=control {DAM}"),
    "dam, compile=False": (None, f"{DAM} env.kwargs.compile=false episodes=1000"),
    "drone, continuous actions": (5e5, DRONE),
    "bakery, a dict as its state": (1e6, f"{BAKERY} metrics=[]"),
    "bakery, three metrics": (1e6, f"{BAKERY} metrics=[sold/demand,max:stale,mean:stale]"),
    "bakery, warmup": (1e6, f"{BAKERY} metrics=[reward/length] warmup=10"),
    "bakery, known_means": (1e6, f"{BAKERY} known_means.demand=2400"),
    "bakery, per_episode": (1e6, f"{BAKERY} per_episode=true"),
    "bakery, paths": (1e6, f"{BAKERY} paths=true"),
    "bakery, two scenarios": (5e5, f"{BAKERY} scenarios.usual.busy=60 scenarios.fair.busy=66"),
    "bakery, select of 60": (
        None,
        f"task=select {BAKERY} grid.loaves=[{','.join(map(str, range(40, 100)))}]",
    ),
    "orchard, 500 trees": (2e4, "env=python env.factory=workloads:orchard"),
}
GYMNASIUM_ROWS = {
    "Blackjack-v1": (3e4, "env=gym env.id=Blackjack-v1"),
    "Taxi, mask": (None, f"{TAXI} env.mask=true episodes=100"),
    "CartPole, network, native": (3e4, f"{POLE} target=workloads:network"),
    "CartPole, network, sync": (2e3, f"{POLE} target=workloads:network env.vector=sync"),
    "CartPole, two networks": (2e3, f"{POLE} targets=[workloads:network,workloads:other_network]"),
    "CartPole, an agent": (2e3, f"{POLE} target=workloads:agent"),
    "CartPole, an agent with memory": (2e3, f"{POLE} target=workloads:remembering_agent"),
    "Pendulum, batched": (None, "env=gym env.id=Pendulum-v1 target=workloads:brake episodes=200"),
}
LOG_ROWS = {
    "saved episodes": (2e7, "data=saved"),
    "log, Parquet": (2e5, "data=log.parquet target=uniform"),
    "log, CSV": (2e5, "data=log.csv target=uniform"),
    "log, shuffled": (2e5, "data=shuffled.parquet target=uniform"),
    "log, end flags": (2e5, "data=flags.parquet target=uniform"),
    "log, lists": (2e5, "data=lists.parquet target=uniform"),
    "log, shuffled timestamps": (2e5, "data=times.parquet target=uniform columns.time=at"),
    "log, .npz": (2e5, "data=arrays.npz target=uniform"),
    "clinic, policy file": (2e5, CLINIC),
    "clinic, three targets": (2e5, f"{CLINIC} blend=[0,0.5,1]"),
    "clinic, behavior=estimate": (2e5, f"{CLINIC} behavior=estimate"),
    "clinic, quantiles": (2e5, f"{CLINIC} quantiles=[0.05,0.5]"),
    "clinic, doubly_robust": (2e5, f"{CLINIC} estimators=[doubly_robust]"),
    "clinic, model_based": (2e5, f"{CLINIC} estimators=[model_based]"),
    "clinic, two metrics": (2e5, f"{CLINIC} metrics=[reward/length,max:reward]"),
    "clinic, safe": (2e5, "task=control data=clinic.parquet"),
    "clinic, segments, report=true": (2e5, f"{CLINIC} by=[site] report=true"),
    "adverts, target by column": (1e6, f"{ADVERTS} target=action:choice"),
    "adverts, segments": (1e6, f"{ADVERTS} target=action:choice by=[position]"),
    "adverts, clusters": (1e6, f"{ADVERTS} target=action:choice columns.cluster=user"),
    "adverts, counts": (None, GROUPED),
    "adverts, counts, doubly_robust": (None, f"{GROUPED} estimators=[doubly_robust]"),
    "adverts, min_behavior_prob": (1e6, f"{ADVERTS} target=action:choice return_range=[0,1] min_behavior_prob=0.005"),
    "adverts, batched target": (1e6, f"{FEATURES} target=workloads:bidder"),
    "adverts, fitted models": (2e4, f"{FEATURES} target=workloads:bidder behavior=estimate estimators=[doubly_robust]"),
}
GROUPS = {
    "Transition tables": TABLE_ROWS,
    "Simulators": SIMULATOR_ROWS,
    "Gymnasium envs": GYMNASIUM_ROWS,
    "Logs": LOG_ROWS,
}


def random_table(states=100, actions=4, length=20.0):
    weights = np.random.default_rng(1).uniform(0.99, 1.01, (states, actions))
    return random_model(states, actions, length=length, policies={"near": weights / weights.sum(axis=1, keepdims=True)})


def clipped(weight, gain):
    return np.minimum(weight, 8) * gain


def dam(compile=True):
    """Each month, release some water for power. What spills over does damage."""

    def step(state, release, rng):
        level, month = state
        rain = rng.poisson(3.0 if month % 12 < 6 else 1.0)
        level += rain - release
        spilt = max(level - 30, 0)
        return (level - spilt, month + 1), release * rng.uniform(0.5, 1.0) - 2.0 * spilt, month == 47

    return mcdist.Simulator(
        reset=lambda rng: (rng.integers(10, 20), 0),
        step=step,
        states={"level": range(31), "month": range(48)},
        actions=5,
        legal=lambda state, release: release <= state[0],
        policies={"steady": lambda state: min(state[0] // 6, 4)},
        compile=compile,
    )


def drone():
    def step(state, thrust, rng):
        height, speed = state
        speed += 0.1 * (thrust - 9.8 + rng.normal(0, 2.0)) - 0.02 * speed * abs(speed)
        height += 0.1 * speed
        return (height, speed), -abs(height - 5.0), height < 0

    return mcdist.Simulator(reset=lambda rng: (rng.uniform(2.0, 8.0), 0.0), step=step, max_steps=100)


def hover(state):
    return 9.8 + 2.0 * (5.0 - state[0]) - state[1]


def bakery(busy=60):
    """Yesterday's bread sells at half price, and then is thrown away."""

    def step(shelf, loaves, rng):
        demand = rng.poisson(busy)
        fresh = min(loaves, demand)
        old = min(shelf["stale"], demand - fresh)
        shelf["stale"] = loaves - fresh
        takings = 2.0 * fresh + old - 0.9 * loaves - rng.weibull(1.5)
        return shelf, takings, False, {"sold": fresh + old, "demand": demand, "stale": shelf["stale"]}

    return mcdist.Simulator(reset=lambda rng: {"stale": 0}, step=step, max_steps=40)


def bake(shelf, loaves=65):
    return loaves - shelf["stale"] // 2


def orchard(trees=500):
    """Blight lands on one tree a day, and passes to its neighbour if that is struck already."""

    def step(blight, action, rng):
        tree = rng.integers(trees - 1)
        blight[tree + (blight[tree] > 0)] += rng.triangular(0.1, 0.2, 1.0)
        return blight, -blight[tree], False

    return mcdist.Simulator(reset=lambda rng: np.zeros(trees), step=step, max_steps=1000)


class Agent:
    """It has the `predict` of Stable-Baselines3's models. With memory, it goes by a running mean of the angle."""

    def __init__(self, has_memory):
        self.has_memory = has_memory

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        lean = observation[:, 2] + 0.02 * observation[:, 3]
        if not self.has_memory:
            return (lean > 0).astype(int), None
        if state is not None:
            lean = lean + np.where(episode_start, 0, 0.1 * state[0][0, :, 0])
        return (lean > 0).astype(int), (lean[None, :, None],)


agent, remembering_agent = Agent(has_memory=False), Agent(has_memory=True)


def _network(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(4, 64)).astype(np.float32), rng.normal(size=64).astype(np.float32) / 8

    def act(seen):
        right = 1 / (1 + np.exp(-np.tanh(seen @ first) @ second - 4 * seen[:, 2]))
        return np.column_stack([1 - right, right])

    return mcdist.batched(act)


network, other_network = _network(0), _network(1)
brake = mcdist.batched(lambda seen: -seen[:, 2:])
bidder = mcdist.batched(lambda features: features[:, :3].argmax(axis=1))


@functools.cache
def _steps():
    """200,000 episodes of 20 steps, with a column for their order."""
    file = pa.BufferOutputStream()
    baselines.write_log(file, 200_000, 0)
    log = pq.read_table(pa.BufferReader(file.getvalue()))
    return log.append_column("step", pa.array(np.arange(len(log)) % 20))


def _shuffled(log):
    return log.take(np.random.default_rng(0).permutation(len(log)))


def _with_flags():
    ends = _steps()["step"].to_numpy() == 19
    return _steps().drop_columns(["episode", "step"]).append_column("terminated", pa.array(ends))


def _as_lists():
    names = ["state", "action", "reward", "behavior_prob"]
    starts = np.arange(0, len(_steps()) + 1, 20, dtype=np.int32)
    lists = {name: pa.ListArray.from_arrays(starts, _steps()[name].combine_chunks()) for name in names}
    return pa.table({"episode": starts[:-1] // 20, **lists})


def _with_times():
    times = np.datetime64("2024-01-01") + np.arange(len(_steps())).astype("timedelta64[s]")
    return _shuffled(_steps().drop_columns(["step"]).append_column("at", pa.array(times)))


def _write_arrays(path):
    names = {"observations": "state", "actions": "action", "rewards": "reward", "terminals": "terminated"}
    arrays = {theirs: _with_flags()[ours].to_numpy() for theirs, ours in names.items()}
    np.savez(path, **arrays, action_prob=_steps()["behavior_prob"].to_numpy())


def _clinic():
    """200,000 stays of 10 days on average, with 300 conditions and 6 kinds of care."""
    rows = mcdist.rollouts(random_model(300, 6, length=10, seed=5), behavior="uniform", episodes=2e5).read_all()
    log = rows.select(["episode", "step", "state", "action", "reward", "behavior_prob", "terminated"])
    return log.append_column("site", pa.array(log["episode"].to_numpy() % 12))


def _clinic_policy():
    state, action = np.indices((300, 6)).reshape(2, -1)
    return pa.table({"state": state, "action": action, "probability": tilted(random_model(300, 6), 0.5).ravel()})


def _adverts(rows=1_000_000):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4, rows))
    chances = np.exp(0.5 * features[:3]) / np.exp(0.5 * features[:3]).sum(axis=0)
    action = (rng.random(rows) > chances.cumsum(axis=0)[:2]).sum(axis=0)
    shown = action, np.arange(rows)
    columns = {f"x{number}": feature for number, feature in enumerate(features)}
    columns |= {"action": action, "behavior_prob": chances[shown], "choice": features[1:].argmax(axis=0)}
    columns["reward"] = 1.0 * (rng.random(rows) < 0.1 + 0.05 * np.tanh(features[shown]))
    for name, kinds in {"user": 50_000, "position": 10, "repeats": 4}.items():
        columns[name] = 1 + rng.integers(kinds, size=rows)
    return pa.table(columns)


def _save(path):
    example = {"target": "stick_20", "behavior": "uniform", "start": (13, 2, True)}
    mcdist.evaluate(mcdist.envs.blackjack(), **example, episodes=2e7, save=path)


# By the name that rows give it, what writes each input.
WRITERS = {
    "saved": _save,
    "log.parquet": lambda path: pq.write_table(_steps().drop_columns(["step"]), path),
    "log.csv": lambda path: pyarrow.csv.write_csv(_steps(), path),
    "shuffled.parquet": lambda path: pq.write_table(_shuffled(_steps()), path),
    "flags.parquet": lambda path: pq.write_table(_with_flags(), path),
    "lists.parquet": lambda path: pq.write_table(_as_lists(), path),
    "times.parquet": lambda path: pq.write_table(_with_times(), path),
    "arrays.npz": _write_arrays,
    "clinic.parquet": lambda path: pq.write_table(_clinic(), path),
    "clinic_policy.csv": lambda path: pyarrow.csv.write_csv(_clinic_policy(), path),
    "adverts.parquet": lambda path: pq.write_table(_adverts(), path),
    "grouped.parquet": lambda path: pq.write_table(_adverts().drop_columns("user"), path),
}
