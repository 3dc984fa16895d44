"""An episode's luck follows from its seed, or the verdict says that it does not."""

import functools
import itertools
import random
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv
from helpers import answer, near, refused, saved_rows
from hypothesis import given
from hypothesis import strategies as st
from test_vector_envs import first_action, rows_of

import mcdist
from mcdist import batched, envs
from mcdist.core.generators import global_generators, same_state

MODULES_RNG = np.random.default_rng(0)
TWINS = {"one": lambda seen: 0, "other": lambda seen: 0}


class Noisy(gymnasium.Env):
    """Five steps, each paying what `draw` gives."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 9, (1,))

    def __init__(self, draw=None, build=None, start=None):
        self.draw, self.start = draw, start
        if build:
            build(self)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        if self.start:
            self.start(self, seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), float(self.draw(self, action)), self.steps == 5, False, {}


def noisy(*how, **options):
    return envs.python(functools.partial(Noisy, *how), **options)


def rare_faults():
    rng = np.random.default_rng(0)
    while True:
        yield rng.random() < 1e-6


def holding(name, make):
    return lambda env, *seed: setattr(env, name, make(*seed))


@pytest.fixture(autouse=True)
def stand_in_for_torch(monkeypatch):
    generator, torch = random.Random(0), types.ModuleType("torch")
    torch.manual_seed, torch.rand = generator.seed, generator.random
    torch.get_rng_state = lambda: np.array(generator.getstate()[1])
    torch.set_rng_state = lambda state: generator.setstate((3, tuple(state.tolist()), None))
    monkeypatch.setitem(sys.modules, "torch", torch)


def hosts_states():
    return {name: generator.get_state() for name, generator in global_generators().items()}


GLOBAL = {
    "np.random": (lambda env, action: np.random.normal(), lambda env: np.random.seed(0)),
    "random": (lambda env, action: random.gauss(0, 1), lambda env: random.seed(0)),
    "torch": (lambda env, action: sys.modules["torch"].rand(),),
    "seldom": (lambda env, action: np.random.rand() if env.np_random.random() < 0.01 else 0,),
    "at reset": (lambda env, action: env.luck, None, holding("luck", lambda seed: np.random.rand())),
}
PRIVATE = {
    "Generator": (lambda env, action: env.rng.normal(), holding("rng", lambda: np.random.default_rng(0))),
    "RandomState": (lambda env, action: env.rng.normal(), holding("rng", np.random.RandomState)),
    "nested": (lambda env, action: env.parts[0]["rng"].random(), holding("parts", lambda: [{"rng": random.Random(1)}])),
    "a method": (lambda env, action: env.normal(), holding("normal", lambda: np.random.default_rng(0).normal)),
    "bits": (lambda env, action: np.random.Generator(env.bits).normal(), holding("bits", np.random.PCG64)),
    "a module's": (lambda env, action: MODULES_RNG.normal(),),
    "a space's": (lambda env, action: env.noise.sample()[0], holding("noise", lambda: spaces.Box(0, 1))),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The seed of reset")
@pytest.mark.parametrize("name", [*GLOBAL, *PRIVATE])
def test_the_seed_decides_each_episode_however_it_is_played(name):
    how, before = (GLOBAL | PRIVATE)[name], hosts_states()

    def rewards(env, **settings):
        return rows_of(env, **{"episodes": 90, "target": lambda seen: 0} | settings)["reward"]

    alone = rewards(noisy(*how))
    assert alone == rewards(noisy(*how), shard_size=7) != rewards(noisy(*how), seed=1)
    assert alone == rewards(noisy(*how, num_envs=16), target=first_action)
    assert same_state(before, hosts_states())
    assert alone == rewards(Noisy(*how)) == rewards(envs.gym(Noisy(*how), vector="sync"), target=first_action)
    result = mcdist.evaluate(noisy(*how), targets=TWINS, episodes=90)
    assert result.targets["other"].difference["weighted"].value == 0
    assert ("seed" in result.verdict) == (name in PRIVATE) != ("same random numbers" in repr(result))


def test_generators_of_one_episode_do_not_repeat_each_other():
    def draw(env, action):
        return len({np.random.rand(), random.random(), sys.modules["torch"].rand(), env.rng.rand()})

    assert mcdist.evaluate(Noisy(draw, None, holding("rng", np.random.RandomState)), episodes=20).value == 20


def test_copies_do_not_share_a_rare_event():
    breakdown = (lambda env, action: env.rng.random() < 0.004, holding("rng", lambda: np.random.default_rng(3)))
    result = mcdist.evaluate(noisy(*breakdown), target=first_action, episodes=10_000)
    assert near(result.estimates["weighted"], 0.02) and not result.notes


@given(st.integers(0, 2**63 - 1))
def test_an_env_that_seeds_a_global_generator_itself_plays_as_it_does_by_hand(seed):
    env, seeds = Noisy(lambda env, action: np.random.normal()), []
    env.start = lambda env, seed: (np.random.seed(seed), seeds.append(seed))
    rewards = rows_of(env, episodes=3, seed=seed)["reward"].to_pylist()
    assert rewards == [x for seed in seeds[-3:] for x in np.random.RandomState(seed).normal(size=5)]


def test_the_host_keeps_its_state_through_errors_control_and_studies():
    def failing(env, action):
        raise KeyError(np.random.rand())

    before, discrete = hosts_states(), noisy(*GLOBAL["np.random"], state_of=lambda seen: int(seen[0]))
    with refused("KeyError"):
        mcdist.evaluate(noisy(failing))
    assert answer(mcdist.control(discrete, episodes=120)) == answer(mcdist.control(discrete, episodes=120))
    assert len(set(mcdist.study(discrete, runs=3, episodes=5, checkpoints=[5]).runs["value"].to_pylist())) >= 3
    assert same_state(before, hosts_states())


def test_runs_on_several_threads_take_turns():
    def run(seed):
        slow = Noisy(lambda env, action: time.sleep(0) or np.random.normal())
        return mcdist.evaluate(slow, episodes=300, shard_size=20, seed=seed).value

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(3))) == list(map(run, range(3)))


@pytest.mark.parametrize(
    "start",
    [
        lambda env, seed: gymnasium.Env.reset(env, seed=42),
        lambda env, seed: np.random.seed(42),
        holding("rng", lambda seed: np.random.default_rng(42)),
    ],
)
def test_a_seed_that_is_written_into_reset_is_named(start):
    result = mcdist.evaluate(Noisy(lambda env, action: action, None, start), targets=TWINS, episodes=30)
    assert "ignores the seed" in result.verdict and "same random numbers" not in repr(result)
    with pytest.warns(UserWarning, match="ignores the seed") as caught:
        mcdist.rollouts(Noisy(lambda env, action: action, None, start), episodes=3)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "how",
    [
        (lambda env, action: np.random.default_rng().normal(),),
        (lambda env, action: env.rng.random() < 1e-9, None, holding("rng", lambda seed: np.random.default_rng())),
        (lambda env, action: next(env.days), holding("days", itertools.count)),
        (lambda env, action: next(env.faults), holding("faults", rare_faults)),
    ],
)
@pytest.mark.parametrize("target", [TWINS["one"], first_action])
def test_episodes_that_the_seed_does_not_decide_are_named_and_stay_so_when_saved(how, target):
    result = mcdist.evaluate(noisy(*how), target=target, episodes=30, save="saved")
    assert "The seed does not decide" in result.verdict and mcdist.evaluate("saved").seed_doubts == result.seed_doubts


@pytest.mark.parametrize(
    "how",
    [
        (lambda env, action: env.pay, holding("pay", lambda: np.random.rand())),
        (lambda env, action: env.pay, holding("pay", lambda: np.random.default_rng().random())),
        (lambda env, action: 0, holding("traps", lambda: np.random.rand(3))),  # which no episode shows
        (lambda env, action: 0, lambda env: setattr(env, "goal", int(env.np_random.integers(10**9)))),
    ],
)
@pytest.mark.parametrize("target", [TWINS["one"], first_action])
def test_a_problem_that_is_drawn_when_the_env_is_built_is_named(how, target):
    result = mcdist.evaluate(noisy(*how), targets=[target, "uniform"], episodes=30)
    assert "draws its problem when it is built" in result.verdict and "same random numbers" not in repr(result)
    assert result.targets["uniform"].difference["weighted"].value == pytest.approx(0)
    assert not mcdist.evaluate(Noisy(*how), episodes=30).seed_doubts  # one that the user built is the problem


def test_a_problem_that_is_drawn_from_a_global_generator_follows_the_runs_seed():
    env = noisy(lambda env, action: env.pay, holding("pay", np.random.rand))
    first, again, other = (mcdist.evaluate(env, episodes=5, seed=seed).value for seed in (0, 0, 1))
    assert first == again != other


class Forecast(Noisy):
    def __init__(self, heeds_seed):
        super().__init__(lambda env, action: env.storms[env.steps])
        self.heeds_seed = heeds_seed

    def reset(self, seed=None, options=None):
        self.storms = np.random.default_rng(seed if self.heeds_seed else 0).normal(size=9)
        return super().reset(seed=seed)


@pytest.mark.parametrize("heeds_seed", [False, True])
def test_a_seed_that_is_written_into_a_generator_that_reset_does_not_keep(heeds_seed):
    assert ("ignores the seed" in mcdist.evaluate(Forecast(heeds_seed), episodes=9).verdict) != heeds_seed


class Bookkeeper(Noisy):
    """It is sound, though it holds generators, a clock, a log and a cache."""

    def __init__(self):
        super().__init__(lambda env, action: env.rng.normal() + env.layout[env.steps], None, Bookkeeper.begin)
        self.layout, self.began, self.log = np.random.default_rng(7).random(9), time.time(), []
        self.rng, self.unused = np.random.default_rng(), random.Random()
        self.run_id, self.buffer = random.getrandbits(30), np.empty(99)
        self.reset()

    def begin(self, seed):
        self.rng = np.random.default_rng(seed)
        self.log.append(time.perf_counter())


@pytest.mark.parametrize("target", [TWINS["one"], first_action])
def test_a_sound_env_raises_no_doubt(target):
    recorded = envs.python(lambda: gymnasium.wrappers.RecordEpisodeStatistics(Bookkeeper()))
    for env in (envs.python(Bookkeeper), recorded, noisy(lambda env, action: action)):
        result = mcdist.evaluate(env, targets=[target, "uniform"], episodes=20)
        assert not (result.seed_doubts or result.notes) and "same random numbers" in repr(result)


def paying_the_action():
    return noisy(lambda env, action: action + np.random.rand())


@pytest.mark.parametrize(
    "policy",
    [
        lambda seen: np.random.randint(2),
        lambda seen: int(sys.modules["torch"].rand() < 0.5),
        batched(lambda seen: np.random.randint(2, size=len(seen))),
        batched(lambda seen: [random.randrange(2) for _ in seen]),
    ],
)
def test_a_policy_that_draws_from_a_global_generator_runs_on_policy(policy):
    before, run = hosts_states(), functools.partial(mcdist.evaluate, paying_the_action(), target=policy, episodes=400)
    result = run(save="saved")
    assert near(result.estimates["weighted"], 5) and not result.seed_doubts and same_state(before, hosts_states())
    assert result.value == run().value != run(seed=1).value
    with refused("needs probabilities"):
        mcdist.evaluate("saved", target="uniform")
    with refused("draws from a global generator"):
        run(behavior="uniform")


def test_drawn_actions_are_not_saved_as_certain_where_states_say_all():
    result = mcdist.evaluate(envs.gym("Blackjack-v1"), target=lambda s: np.random.randint(2), episodes=50, save="saved")
    assert "behavior_prob" not in saved_rows("saved").column_names and "vary at random" in result.verdict


@pytest.mark.parametrize("takes_rng", [False, True])
def test_continuous_actions_may_come_from_a_policys_own_generator(takes_rng):
    def run(**settings):
        space, noise = spaces.Box(-1, 1, (1,)), np.random.default_rng()
        policy = (lambda seen, rng: noise.normal(size=1)) if takes_rng else (lambda seen: space.sample())
        return mcdist.evaluate(envs.gym("Pendulum-v1"), target=policy, episodes=20, max_steps=5, **settings).value

    assert run() == pytest.approx(run(shard_size=3)) and run() != run(seed=1)


def test_a_random_lake_is_named_though_its_table_is_sampled():
    drawn, usual = (mcdist.evaluate(envs.gym("FrozenLake-v1", map_name=name), episodes=9) for name in (None, "8x8"))
    assert "draws its problem when it is built" in drawn.verdict and not usual.seed_doubts


def test_a_toy_text_env_is_stepped_for_a_policy_that_draws_globally():
    def nearly_down(state):
        return np.random.randint(4) if np.random.rand() < 0.5 else 1

    lake = envs.gym("FrozenLake-v1")
    exact = mcdist.solve(lake, target=lambda state: 1, target_epsilon=0.5).exact
    assert near(mcdist.evaluate(lake, target=nearly_down, episodes=3000).estimates["weighted"], exact)
    with refused("draws from a global generator"):
        mcdist.solve(lake, target=nearly_down)


def test_a_policy_that_draws_globally_only_in_a_rare_state():
    def breaks_a_tie(state):
        return np.random.choice([0, 1] if state[0] == 4 else [state[0] < 17])

    run = functools.partial(mcdist.evaluate, envs.gym("Blackjack-v1"), target=breaks_a_tie, episodes=3000)
    assert run().value == pytest.approx(run(shard_size=100).value)


class Weak(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.force_mag = 1


class Pole(CartPoleEnv):
    pass


class Hasty(CartPoleVectorEnv):
    def __init__(self, num_envs):
        super().__init__(num_envs, max_episode_steps=60)


def played(single, vector, sure=0.5, limit=None, **settings):
    name = f"Pole{len(gymnasium.registry)}-v0"
    gymnasium.register(name, single, vector_entry_point=vector, max_episode_steps=limit)
    leaning = batched(lambda seen: np.where((seen @ [0.1, 0.3, 3, 1] > 0)[:, None], [1 - sure, sure], [sure, 1 - sure]))
    result = mcdist.evaluate(envs.gym(name), target=leaning, **{"episodes": 16} | settings)
    return result.value, "native" in result.versions["stream"]


def test_a_vector_form_is_taken_only_if_it_is_known_or_shown_to_be_the_same_game():
    assert played(CartPoleEnv, CartPoleVectorEnv, sure=1, max_steps=700) == (700, True)
    assert played(Pole, CartPoleVectorEnv, limit=500)[1] and not played(Weak, CartPoleVectorEnv, limit=500)[1]
    assert played(Pole, Hasty, sure=1, max_steps=100) == (100, False)


def test_a_vector_forms_own_limit_that_only_a_rare_episode_meets():
    class Late(CartPoleVectorEnv):
        def __init__(self, num_envs):
            super().__init__(num_envs, max_episode_steps=130)

    with refused("cut an episode after 130 steps"):
        played(Pole, Late, episodes=20_000)


def old_gym_class(name, *bases):
    return type(name, bases, {"__module__": "gym.core"})


def test_an_env_of_the_old_gym_is_named(monkeypatch):
    class FourValues(Noisy):
        def step(self, action):
            return np.zeros(1), 0.0, True, {}

    class NoSeed(Noisy):
        def reset(self):
            return np.zeros(1)

    class NoInfo(Noisy):
        def reset(self, seed=None):
            return np.zeros(2)

    old = old_gym_class("Env")()
    old.unwrapped, old.spec, old.action_space = old, None, old_gym_class("Discrete")()
    gymnasium.register("OldClass-v0", type(old))
    monkeypatch.setitem(sys.modules, "gym.envs.registration", types.SimpleNamespace(registry={"OnlyOld-v0": None}))
    for env in (
        old,
        FourValues(),
        NoSeed(),
        gymnasium.wrappers.ClipReward(NoSeed(), 0, 1),
        NoInfo(),
        *({"name": "gym", "id": f"{x}-v0"} for x in ("OldClass", "OnlyOld")),
    ):
        with refused("old gym package.*shimmy"):
            mcdist.evaluate(env, episodes=5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["np.random", "seldom", "Generator", "a module's"])
def test_actors_meet_the_luck_of_one_process(name):
    for target in (lambda seen: np.random.randint(2), first_action):
        run = functools.partial(
            mcdist.evaluate, noisy(*(GLOBAL | PRIVATE)[name]), target=target, episodes=400, shard_size=50
        )
        assert answer(run(executor="ray", workers=2)) == answer(run(executor="local"))


@pytest.mark.slow
def test_an_env_that_draws_its_problem_does_not_go_to_actors():
    with refused("draws its problem.*executor=local"):
        mcdist.evaluate(noisy(lambda env, action: 0, holding("trap", np.random.rand)), episodes=50, executor="ray")


def idle_with(make):
    return Noisy(lambda env, action: 0, holding("held", make))


@pytest.mark.parametrize("make", [random.SystemRandom, lambda: [random.Random(seed) for seed in range(300)]])
def test_generators_that_cannot_all_be_seeded_are_a_doubt(make):
    assert "does not decide" in mcdist.evaluate(idle_with(make), episodes=5).verdict


def test_many_spaces_are_no_doubt():
    env = idle_with(lambda: spaces.Tuple([spaces.Discrete(2) for _ in range(300)]))
    assert not mcdist.evaluate(env, episodes=5).seed_doubts


def test_a_generator_in_an_array_of_objects_is_seeded():
    def value(seed):
        env = idle_with(lambda: np.array([random.Random(0)], object))
        env.draw = lambda env, action: env.held[0].random()
        return mcdist.evaluate(env, episodes=5, seed=seed).value

    assert value(0) == value(0) != value(1)


class SeedInAHelper(Noisy):
    def reset(self, seed=None, options=None):
        self.deal()
        return super().reset(seed=seed)

    def deal(self):
        self.noise = np.random.default_rng(0).normal(size=6)


def test_a_seed_written_into_a_helper_of_reset():
    env = SeedInAHelper(lambda env, action: env.noise[env.steps])
    assert "ignores the seed" in mcdist.evaluate(env, episodes=20).verdict


class Colourful(Noisy):
    def __init__(self):
        super().__init__(lambda env, action: env.np_random.normal())
        self.colour = np.random.rand(3)

    def render(self):
        return self.colour


def test_drawing_what_only_render_shows_is_no_doubt():
    assert not mcdist.evaluate(envs.python(Colourful), episodes=20).seed_doubts
