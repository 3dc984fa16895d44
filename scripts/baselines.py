"""The loops to beat: what an expert writes by hand for one problem, in Numba.

Each workload takes an episode count and a seed, and returns (episodes or steps done, an estimate to check).
"""

import functools

import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numba import njit, uint64

LAKE_BEHAVIOR = np.array([0.10, 0.40, 0.40, 0.10])  # the same in every state
LAKE_TARGET = np.array([0.05, 0.45, 0.45, 0.05])
LOG_TARGET = np.array([0.30, 0.20, 0.30, 0.20])
LIMIT = 200


@njit(inline="always")
def bits(rng):
    """xoshiro256++. The state is a tuple so that it stays in registers."""
    a, b, c, d = rng
    out = (((a + d) << uint64(23)) | ((a + d) >> uint64(41))) + a
    c ^= a
    d ^= b
    return out, (a ^ d, b ^ c, c ^ (b << uint64(17)), (d << uint64(45)) | (d >> uint64(19)))


@njit(inline="always")
def below(rng, n):
    x, rng = bits(rng)
    return np.int64(((x >> uint64(32)) * uint64(n)) >> uint64(32)), rng


@njit(inline="always")
def pick(rng, cumulative, row):
    x, rng = bits(rng)
    u = np.int64(x >> uint64(11)) * 2.0**-53
    k = 0
    for j in range(cumulative.shape[1] - 1):
        k += u >= cumulative[row, j]
    return k, rng


@njit
def deal(rng, hand, spare):
    """`spare` is 10 while an ace counts eleven, else 0."""
    rank, rng = below(rng, 13)
    low = hand - spare + min(rank + 1, 10)
    spare = 10 * (((spare > 0) | (rank == 0)) & (low <= 11))
    return low + spare, spare, rng


@njit
def showdown(rng, mine, shown):
    if mine > 21:
        return -1.0, rng
    spare = 10 * (shown == 1)
    theirs = shown + spare
    while theirs < 17:
        theirs, spare, rng = deal(rng, theirs, spare)
    return float(np.sign(mine - theirs * (theirs <= 21))), rng


@njit
def cell(hand, spare, shown):
    return uint64(10 * (spare + hand - 12) + shown - 1)


@njit
def _example_5_4(rng, n):
    """Drops an episode as soon as its weight is zero."""
    weights = total = squares = 0.0
    for _ in range(n):
        hand, spare, weight = 13, 10, 1.0
        while hand <= 21:
            stick, rng = below(rng, 2)
            weight *= 2.0 * (stick == (hand >= 20))
            if stick or weight == 0:
                break
            hand, spare, rng = deal(rng, hand, spare)
        if weight:
            reward, rng = showdown(rng, hand, 2)
            weights += weight
            total += weight * reward
            squares += (weight * reward) ** 2
    return total / weights, squares


@njit
def _example_5_1(rng, n):
    sums, seen = np.zeros((200, 2)), np.zeros(32, np.uint64)
    for _ in range(n):
        rank, rng = below(rng, 13)
        shown, hand, spare, steps = min(rank + 1, 10), 0, 0, 0
        while hand < 12:
            hand, spare, rng = deal(rng, hand, spare)
        while hand <= 21:
            seen[steps] = cell(hand, spare, shown)
            steps += 1
            if hand >= 20:
                break
            hand, spare, rng = deal(rng, hand, spare)
        reward, rng = showdown(rng, hand, shown)
        for t in range(steps):
            sums[seen[t], 0] += 1
            sums[seen[t], 1] += reward
    return sums[89, 1] / sums[89, 0]  # hard 20 against a ten


@njit(error_model="numpy")
def _exploring_starts(rng, n):
    q, count, seen = np.zeros(400), np.zeros(400), np.zeros(32, np.uint64)
    for _ in range(n):
        pair, rng = below(rng, 400)
        state, hit = pair >> 1, pair & 1
        hand, spare, shown, steps = 12 + state // 10 % 10, 10 * (state // 100), state % 10 + 1, 0
        while True:
            seen[steps] = 2 * state + hit
            steps += 1
            if not hit:
                break
            hand, spare, rng = deal(rng, hand, spare)
            if hand > 21:
                break
            state = np.int64(cell(hand, spare, shown))
            hit = int(q[2 * state + 1] > q[2 * state])
        reward, rng = showdown(rng, hand, shown)
        for t in range(steps):
            count[seen[t]] += 1
            q[seen[t]] += (reward - q[seen[t]]) / count[seen[t]]
    return q[2 * 89]  # stick on hard 20 against a ten


@njit
def _taxi_uniform(rng, n, successor, reward, ends, starts):
    """One draw a step: only possible for a uniform policy and equally likely outcomes."""
    total, steps = 0.0, 0
    for _ in range(n):
        k, rng = below(rng, len(starts))
        state = starts[k]
        gain, t = 0.0, 0
        while t < LIMIT:
            k, rng = below(rng, successor.shape[1])
            gain += reward[state, uint64(k)]
            t += 1
            if ends[state, uint64(k)]:
                break
            state = successor[state, uint64(k)]
        total += gain
        steps += t
    return steps, total / n


@njit
def _lake_off_policy(rng, n, behavior, ratio, chance, successor, reward, ends):
    total, steps = 0.0, 0
    for _ in range(n):
        state, weight, gain = 0, 1.0, 0.0
        for _t in range(LIMIT):
            action, rng = pick(rng, behavior, state)
            row = 4 * state + action
            k, rng = pick(rng, chance, row)
            weight *= ratio[state, action]
            gain += reward[row, k]
            steps += 1
            if ends[row, k]:
                break
            state = successor[row, k]
        total += weight * gain
    return steps, total / n


@njit(error_model="numpy")
def _lake_action_values(rng, n, behavior, ratio, chance, successor, reward, ends):
    """The book's incremental every-visit weighted importance sampling, with no step limit."""
    sums, rows, gains, steps = np.zeros((256, 2)), np.empty(100_000, np.uint64), np.empty(100_000), 0
    for _ in range(n):
        state, length, ended = 0, 0, False
        while not ended:
            action, rng = pick(rng, behavior, state)
            row = 4 * state + action
            k, rng = pick(rng, chance, row)
            rows[length], gains[length] = row, reward[row, k]
            state, length, ended = successor[row, k], length + 1, ends[row, k]
        weight, gain, steps = 1.0, 0.0, steps + length
        for t in range(length - 1, -1, -1):
            gain += gains[t]
            sums[rows[t], 0] += weight
            sums[rows[t], 1] += weight * gain
            weight *= ratio[rows[t] >> uint64(2), rows[t] & uint64(3)]
    return steps, sums[2, 1] / sums[2, 0]  # right, from the start


@njit
def _log_estimates(episode, state, action, reward, behavior, target):
    total = weights = per_decision = gain = 0.0
    weight, episodes = 1.0, 0
    for i in range(len(episode)):
        weight *= target[state[i], action[i]] / behavior[i]
        gain += reward[i]
        per_decision += weight * reward[i]
        if i + 1 == len(episode) or episode[i + 1] != episode[i]:
            total += weight * gain
            weights += weight
            weight, gain, episodes = 1.0, 0.0, episodes + 1
    return total / weights, total / episodes, per_decision / episodes


def _rng(seed):
    return tuple(np.random.SeedSequence(seed).generate_state(4, np.uint64))


@functools.cache
def _table(name):
    """Gymnasium's table as [state * actions + action, outcome] arrays, and the start states."""
    env = gymnasium.make(name).unwrapped
    rows = [env.P[s][a] for s in sorted(env.P) for a in sorted(env.P[s])]
    width = max(map(len, rows))
    table = np.array([row + [(0, 0, 0, True)] * (width - len(row)) for row in rows], float)
    chance, successor, reward, ends = np.moveaxis(table, 2, 0).copy()
    starts = np.flatnonzero(env.initial_state_distrib).astype(np.uint32)
    return chance.cumsum(1), successor.astype(np.uint32), reward, ends.astype(bool), starts


def example_5_4(n, seed):
    return n, _example_5_4(_rng(seed), n)[0]


def example_5_1(n, seed):
    return n, _example_5_1(_rng(seed), n)


def exploring_starts(n, seed):
    return n, _exploring_starts(_rng(seed), n)


def taxi_uniform(n, seed):
    _, *columns, starts = _table("Taxi-v4")
    return _taxi_uniform(_rng(seed), n, *(c.reshape(500, 6) for c in columns), starts)


def _lake():
    behavior, ratio = (np.tile(x, (64, 1)) for x in (LAKE_BEHAVIOR.cumsum(), LAKE_TARGET / LAKE_BEHAVIOR))
    return behavior, ratio, *_table("FrozenLake8x8-v1")[:4]


def lake_off_policy(n, seed):
    return _lake_off_policy(_rng(seed), n, *_lake())


def lake_action_values(n, seed):
    return _lake_action_values(_rng(seed), n, *_lake())


def write_log(path, n, seed):
    """n episodes of 20 steps on 64 states under a uniform policy; LOG_TARGET is worth 10."""
    rng, rows = np.random.default_rng(seed), 20 * n
    columns = {
        "episode": np.arange(rows) // 20,
        "state": rng.integers(64, size=rows, dtype=np.int32),
        "action": rng.integers(4, size=rows, dtype=np.int32),
        "reward": rng.random(rows),
        "behavior_prob": np.full(rows, 0.25),
    }
    pq.write_table(pa.table(columns), path)


def parquet_log(path):
    """Reads the whole file into memory and checks nothing."""
    table = pq.read_table(path, use_threads=False)
    columns = [column.to_numpy() for column in table.columns]
    return len(table), _log_estimates(*columns, np.tile(LOG_TARGET, (64, 1)))[0]
