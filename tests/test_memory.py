"""A policy with reset() is reset for each episode and asked once a step. Any other that remembers is refused."""

import collections
import functools
import logging
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import answer, near, refused, values_of
from hypothesis import given
from hypothesis import strategies as st
from test_policies import matching
from test_vector_envs import rows_of

import mcdist
from mcdist import batched, envs
from mcdist.core.copying import separate_copy

LAST_CUE = None


class Cue(gymnasium.Env):
    """Shows a cue once, and pays for naming it some steps later."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(-1, 1, (1,))

    def __init__(self, longest=7):
        self.longest = longest

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = self.np_random.integers(2), self.np_random.integers(2, self.longest)
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(1, np.float32), float(self.left == 0 and action == self.cue), bool(self.left == 0), False, {}


class Latch:
    """Keeps the first thing that it sees."""

    cue = None

    def __call__(self, seen):
        if self.cue is None:
            self.cue = int(seen[0] > 0)
        return self.cue


class Recurrent(Latch):
    def reset(self):
        self.cue = None


class RecurrentRows:
    def reset(self):
        self.cues = None

    def __call__(self, seen):
        if self.cues is None:
            self.cues = seen[:, 0] > 0
        return self.cues


class Plan:
    """Follows a list, and fails if it is asked once too often."""

    def __init__(self, actions):
        self.actions = actions

    def reset(self):
        self.left = iter(self.actions)

    def __call__(self, seen):
        return next(self.left)


@pytest.mark.parametrize("policy", [Recurrent, Recurrent(), batched(RecurrentRows), batched(RecurrentRows())])
@pytest.mark.parametrize("env", [Cue, lambda: envs.python(Cue), lambda: envs.python(Cue, num_envs=7, vector="sync")])
def test_a_policy_with_reset_plays_with_its_memory(policy, env):
    assert mcdist.evaluate(env(), target=policy, episodes=300).value == 1


def test_one_that_remembers_by_row_plays_the_episodes_of_its_plain_twin():
    name = f"Cue{len(gymnasium.registry)}-v0"
    gymnasium.register(name, Cue, vector_entry_point=lambda num_envs: gymnasium.vector.SyncVectorEnv([Cue] * num_envs))
    plain = rows_of(Cue(), target=Recurrent, episodes=70)
    assert rows_of(envs.python(Cue, num_envs=16), target=batched(RecurrentRows), episodes=70).equals(plain)
    for policy in (Recurrent, batched(RecurrentRows)):
        assert mcdist.evaluate(envs.gym(name, vector="native", num_envs=16), target=policy, episodes=70).value == 1


def test_it_is_asked_once_a_step_in_whatever_roles():
    lake, plan = envs.gym("FrozenLake-v1", is_slippery=False), Plan([1, 1, 2, 1, 2, 2])
    run = functools.partial(mcdist.evaluate, lake, episodes=400, max_steps=6)
    assert run(target=plan).value == run(target=Plan, target_kwargs={"actions": plan.actions}).value == 1
    for behavior in (None, plan):
        assert run(target=plan, behavior=behavior, behavior_epsilon=0.1).estimates["weighted"].value == 1
    for behavior in (None, "average"):
        result = run(targets={"one": plan, "again": plan, "stuck": Plan([0] * 6)}, behavior=behavior)
        assert [target.estimates["weighted"].value for target in result.targets.values()][:2] == [1, 1]
    assert mcdist.study(lake, target=plan, runs=2, episodes=10).value == 1
    learned = mcdist.control(
        lake, method="off_policy", behavior=Plan(plan.actions * 20), behavior_epsilon=0.2, episodes=300
    )
    assert learned.value == 1


def test_it_follows_saved_observations_and_another_behavior():
    live = mcdist.evaluate(
        envs.python(Cue, {"longest": 4}), target=Recurrent, behavior="uniform", episodes=500, save="saved"
    )
    for policy in (Recurrent, batched(RecurrentRows)):
        again = mcdist.evaluate("saved", target=policy)
        assert values_of(again) == pytest.approx(values_of(live)) and values_of(again)["weighted"] == 1


def test_its_saved_episodes_cover_only_what_it_might_have_done_at_each_step():
    live = mcdist.evaluate(envs.gym("FrozenLake-v1"), target=Plan([0, 1, 2, 3] * 25), episodes=200, save="saved")
    assert mcdist.evaluate("saved").value == pytest.approx(live.value)
    assert len(mcdist.evaluate("saved", values="states").values) > 5
    with refused("does not cover"):
        mcdist.evaluate("saved", target="uniform")


def test_it_steers_continuous_actions():
    pushes = [[0.5]] * 9
    run = functools.partial(mcdist.evaluate, envs.gym("Pendulum-v1"), episodes=20, max_steps=9)
    assert run(target=Plan(pushes)).value == run(target=lambda seen: [0.5]).value


def test_its_own_generator_follows_the_seed():
    class Guesses(Recurrent):
        def __init__(self):
            self.rng = np.random.default_rng()

        def __call__(self, seen):
            return super().__call__(seen) if self.rng.random() < 0.5 else self.rng.integers(2)

    run = functools.partial(mcdist.evaluate, envs.python(Cue), target=Guesses, episodes=200)
    assert run().value == pytest.approx(run(shard_size=9).value)


def by_closure():
    cue = [0]

    def policy(seen):
        cue[0] = int(seen[0] > 0) if seen[0] else cue[0]
        return cue[0]

    return policy


def by_global(seen):
    global LAST_CUE
    LAST_CUE = int(seen[0] > 0) if seen[0] or LAST_CUE is None else LAST_CUE
    return LAST_CUE


def by_default_argument():
    return lambda seen, first={}: first.setdefault("cue", int(seen[0] > 0))


def by_row():
    cues = np.zeros(4096, int)

    def policy(seen):
        cues[: len(seen)] = np.where(seen[:, 0] != 0, seen[:, 0] > 0, cues[: len(seen)])
        return cues[: len(seen)]

    return batched(policy)


def with_rng():
    inner = by_closure()
    return lambda seen, rng: inner(seen) if rng.random() < 0.9 else 0


class NeedsAnArgument(Latch):
    def reset(self, batch_size):
        self.cue = None


class Smooths:
    mean = 0.0

    def __call__(self, seen):
        self.mean += 0.1 * (seen[0] - self.mean)
        return [0.5 - self.mean / 2, 0.5 + self.mean / 2]


@pytest.mark.parametrize("longest", [7, 300])
@pytest.mark.parametrize(
    "make",
    [
        *(Latch, NeedsAnArgument, Smooths, by_closure, by_default_argument, by_row, with_rng),
        *(lambda: Latch, lambda: by_global, lambda: Recurrent().__call__, lambda: functools.partial(Recurrent())),
    ],
)
def test_any_other_that_remembers_is_refused(make, longest):
    for seed in range(3):
        with refused(r"same answer for the same state.*reset\(\)"):
            mcdist.evaluate(envs.python(Cue, {"longest": longest}), target=make(), episodes=200, seed=seed)


def test_a_batched_policy_whose_rows_sway_each_other_is_refused():
    with refused("depends on the other states in the batch"):
        mcdist.evaluate(envs.gym("CartPole-v1"), target=batched(lambda s: s[:, 2] > s[:, 2].mean()), episodes=300)


class Previous:
    """It takes the second action if the state is the last one's successor."""

    last = -9

    def __call__(self, state):
        state = state[0] if isinstance(state, tuple) else state
        follows, self.last = state == self.last + 1, state
        return int(follows)


class PreviousUntilReset(Previous):
    def reset(self):
        self.last = -9


@pytest.mark.parametrize("problem", [envs.blackjack, envs.blackjack_cards, matching])
def test_memory_is_refused_where_a_policy_becomes_a_table(problem):
    with refused("same answer for the same state. If it draws"):
        mcdist.evaluate(problem(), target=Previous(), episodes=100)
    with refused("needs a Gymnasium env"):
        mcdist.evaluate(problem(), target=PreviousUntilReset(), episodes=100)


def test_memory_is_refused_in_a_simulator_and_by_doubly_robust():
    walk = mcdist.Simulator(reset=lambda rng: 0, step=lambda s, a, rng: (s + 1, a, s == 3), actions=2)
    with refused("Gymnasium env"):
        mcdist.evaluate(walk, target=PreviousUntilReset)
    with refused("no memory"):
        mcdist.evaluate(envs.gym("FrozenLake-v1"), target=PreviousUntilReset, estimators=["doubly_robust"], episodes=10)


def lean(seen):
    return int(seen[2] > 0)


class Bookkeeper:
    def __init__(self):
        self.calls, self.log, self.cache, self.logger = 0, collections.deque(maxlen=9), {}, logging.getLogger(__name__)

    def __call__(self, seen):
        self.calls += 1
        if np.random.rand() < 0.1:
            self.log.append(seen)
        return self.cache.setdefault(np.asarray(seen).tobytes(), lean(seen))


class TidyBookkeeper(Bookkeeper):
    def reset(self):
        self.cache.clear()


class Idle(Bookkeeper):
    def reset(self):
        """As agents' base classes have it."""


@pytest.mark.parametrize("kind", [Bookkeeper, TidyBookkeeper, Idle])
def test_caches_counters_and_logs_change_nothing(kind):
    for env, more in ((envs.gym("CartPole-v1"), {"behavior_epsilon": 0.1}), (envs.blackjack(), {})):
        ours, plain = (mcdist.evaluate(env, target=target, episodes=100, **more) for target in (kind(), lean))
        assert nameless(answer(ours)) == nameless(answer(plain))


def nameless(found):
    found["tables"].get("per_episode", {}).pop("target", None)
    return found | {"target": None}


def test_a_reset_that_does_nothing_keeps_the_table():
    class Down:
        def reset(self):
            pass

        def __call__(self, state):
            return 1

    assert mcdist.evaluate(envs.gym("FrozenLake-v1"), target=Down, episodes=10).exact is not None


def test_a_model_that_is_slow_to_load_is_loaded_once():
    class Lazy:
        loads, model = 0, None

        def __call__(self, seen):
            if self.model is None:
                time.sleep(0.15)
                self.model, Lazy.loads = lean, Lazy.loads + 1
            return self.model(seen)

    mcdist.evaluate(envs.gym("CartPole-v1"), target=Lazy, episodes=9)
    assert Lazy.loads == 1


def test_a_policy_may_read_the_env_that_it_plays():
    env = Cue()
    assert mcdist.evaluate(env, target=lambda seen: env.cue, episodes=300).value == 1


def test_a_table_that_is_filled_at_random_as_it_is_read():
    q = collections.defaultdict(lambda: np.random.rand(2))
    result = mcdist.evaluate(envs.gym("Blackjack-v1"), target=lambda state: q[state].argmax(), episodes=2000)
    again = mcdist.evaluate(envs.gym("Blackjack-v1"), target=lambda state: q[state].argmax(), episodes=2000, seed=1)
    assert near(result.estimates["weighted"], again.value, 6)


DATA = st.recursive(
    st.integers() | st.text(max_size=2), lambda inner: st.lists(inner) | st.dictionaries(st.integers(), inner)
)


@given(st.lists(DATA, max_size=4))
def test_a_separate_copy_is_equal_and_shares_nothing(data):
    def grow():
        data.append(0)
        return data

    before = list(data)
    assert separate_copy(grow)() == [*before, 0] and data == before


class Timer:
    def reset(self):
        self.steps = 0

    def __call__(self, seen):
        self.steps += 1
        return np.full(np.shape(seen), int(self.steps > 150))


class Stuck:
    """Acts once it has seen one state three times in a row."""

    def __init__(self):
        self.last = collections.deque(maxlen=3)

    def __call__(self, seen):
        self.last.append(seen)
        return int(self.last.count(seen) == 3)


class StuckUntilReset(Stuck):
    def reset(self):
        self.last.clear()


class TimerWithHelpers:
    def reset(self):
        self.rewind()

    def rewind(self):
        self.steps = 0

    @property
    def is_late(self):
        return self.steps > 150

    def __call__(self, seen):
        self.steps += 1
        return int(self.is_late)


def corridor(**options):
    return mcdist.Simulator(
        reset=lambda rng: 0, step=lambda s, a, rng: (min(s + 1, 4), a, False), actions=2, max_steps=200, **options
    )


@pytest.mark.parametrize("policy", [Timer, batched(Timer), Stuck, StuckUntilReset])
def test_a_table_refuses_memory_that_only_a_long_episode_or_a_stay_shows(policy):
    with refused("same answer"):
        mcdist.evaluate(corridor(states=5, compile=False), target=policy, episodes=2)


@pytest.mark.parametrize("policy", [Timer, TimerWithHelpers, StuckUntilReset])
def test_a_simulator_without_states_refuses_a_policy_that_reads_what_it_resets(policy):
    with refused("may remember"):
        mcdist.evaluate(corridor(compile=False), target=policy, episodes=2)


class Steady:
    def reset(self):
        self.log, self.calls = [], 0

    def __call__(self, seen):
        return 1


class CountingSteady(Steady):
    def __call__(self, seen):
        self.calls += 1
        self.log.append(seen)
        return 1

    def report(self):
        return self.calls


@pytest.mark.parametrize(("policy", "compiled"), [(Steady, True), (CountingSteady, False)])
def test_a_simulator_takes_a_policy_whose_reset_only_keeps_books(policy, compiled):
    assert mcdist.evaluate(corridor(compile=compiled), target=policy, episodes=2).value == 200


def test_doubly_robust_takes_a_reset_without_memory_on_a_table():
    options = {"behavior": "uniform", "estimators": ["doubly_robust"], "gamma": 0.9, "max_steps": 2, "episodes": 2000}
    cliff = envs.gym("CliffWalking-v1")
    got, plain = (mcdist.evaluate(cliff, target=policy, **options) for policy in (CountingSteady, lambda s: 1))
    assert got.estimates["doubly_robust"] == plain.estimates["doubly_robust"]
