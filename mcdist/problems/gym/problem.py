"""A Gymnasium env as a problem."""

import contextlib
import inspect
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcdist.core.model import Process
from mcdist.core.space import make_space
from mcdist.envs.gym_actions import CombinedActions
from mcdist.envs.gym_env import GymEnv
from mcdist.envs.toy_text import GymTable
from mcdist.errors import McdistError, UserCodeError
from mcdist.exact.answers import Exact
from mcdist.policies.agents import AgentPolicy
from mcdist.policies.array import ArrayPolicy
from mcdist.policies.base import NOT_NUMBERED, UNIFORM, Policy
from mcdist.policies.batched import unmarked
from mcdist.policies.function import FunctionPolicy, loaded
from mcdist.policies.group import PolicyGroup
from mcdist.policies.memory import has_reset
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem
from mcdist.problems.env import EnvProblem
from mcdist.problems.gym.acting import ArrayActing
from mcdist.problems.gym.checks import BUILT, SeedChecks
from mcdist.problems.gym.copies import Copies
from mcdist.problems.gym.forms import FORMS, Native, NativeAlone, Sync, VectorForm, is_known_twin
from mcdist.problems.gym.players import Player
from mcdist.problems.gym.replay import nearly, replays
from mcdist.problems.gym.run import GymRun
from mcdist.problems.gym.seeding import SeededEnvs
from mcdist.problems.gym.source import GymSource
from mcdist.problems.gym.stream import env_seeds
from mcdist.problems.gym.vector_player import VectorPlayer, choose_player
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements
from mcdist.problems.table.problem import TableProblem
from mcdist.settings.checked import Settings
from mcdist.settings.groups import DEFAULT_EPISODES, STEPPED_EPISODES, ProblemSettings
from mcdist.store.manifest import Origin

DRAWS = "The policy's answers vary at random. If they are not meant to, see to dropout with model.eval()."
WHICH_FORM = (
    "A batched policy plays {env} in the env's own vector form when it is evaluated alone, and on ordinary envs when "
    "it is compared, and their episodes differ. Set env.vector=native for the first, or env.vector=sync for the second."
)
SAME_BLOCKS = (
    "These episodes depend on those that are played beside them. They are a run's own only if that had the same "
    "episodes and shard_size, no precision, and no other target that played its own episodes."
)
SHOWN_STEPS = 4096  # roughly, on which a vector form must agree with its env


def _needs_steps(given: object) -> bool:
    """Whether a policy is plainly one without a table. A class is not built to find out."""
    given = unmarked(loaded(given))
    return has_reset(given) or (callable(given) and not inspect.isclass(given) and FunctionPolicy(given, {}).draws)


def _is_stepped_on_request(settings: ProblemSettings) -> bool:
    """Whether a setting speaks of the calls of reset() and step() in each episode."""
    return settings.seeds is not None or settings.episode_timeout is not None


def _estimates_by_table(settings: Settings) -> bool:
    return any(name in settings.estimates.estimators for name in ("doubly_robust", "model_based"))


def _must_be_stepped(settings: Settings) -> bool:
    """Whether a toy-text env is to run through its step(), and not as its table."""
    if settings.task == "solve" or settings.problem.start is not None:
        return False
    if _is_stepped_on_request(settings.problem):
        return True
    return not _estimates_by_table(settings) and any(map(_needs_steps, settings.policies.given()))


def _table_of(problem: Problem) -> GymTable | None:
    """The table of a toy-text env, if that is what the problem samples."""
    return problem.model if isinstance(problem, TableProblem) and isinstance(problem.model, GymTable) else None


def doubts_of_table(problem: Problem) -> list[str]:
    """A caveat if the problem is the table of a toy-text env that was drawn at random."""
    table = _table_of(problem)
    return [BUILT.format(env=table.name)] if table and table.is_drawn else []


class GymProblem(EnvProblem):
    """A Gymnasium env that runs through its own reset() and step()."""

    runs_user_code = True

    def __init__(self, env: GymEnv, settings: Settings) -> None:
        super().__init__(settings.problem)
        self.env = env
        self.name = env.name
        self.own_limit = env.max_steps
        self.copies = Copies(env, settings.problem.seed, settings.problem.episode_timeout)
        self.checks = SeedChecks(self.copies)
        self.estimates_by_table = _estimates_by_table(settings)
        self.run = GymRun(
            seed=settings.problem.seed,
            given_seeds=settings.problem.seeds or (),
            checks=self.checks,
            is_kept=settings.output.save is not None or settings.task == "rollouts",
            replays=settings.problem.only is not None,
            can_be_replayed=settings.task in ("evaluate", "rollouts"),
        )
        is_evaluating = settings.task in ("evaluate", "select")
        self.keeps_usual_episodes = not is_evaluating or settings.estimates.precision is not None
        self._check_seeds()

    @classmethod
    def recognise(cls, given: object, settings: Settings) -> Problem | None:
        env = given.stepped if isinstance(given, GymTable) and _must_be_stepped(settings) else given
        return cls(env, settings) if isinstance(env, GymEnv) else None

    @classmethod
    def instead_of(cls, problem: Problem, settings: Settings) -> Problem | None:
        """A toy-text env through its step(), for a policy that turns out to have no table."""
        table = _table_of(problem)
        if table is None or table.stepped is None or settings.task == "solve":
            return None
        stepped = cls(table.stepped, settings)
        stepped.about, stepped.began = problem.about, problem.began
        return stepped

    def _check_seeds(self) -> None:
        seeds, episodes = self.settings.seeds, self.settings.episodes
        if _is_stepped_on_request(self.settings) and self.env.options.vector not in ("auto", "sync"):
            raise McdistError("seeds and episode_timeout need an env for each episode. Use env.vector=sync.")
        if seeds and episodes and episodes > len(seeds):
            raise McdistError(f"There are {len(seeds):,} seeds, too few for {episodes:,} episodes. Leave out episodes.")

    @property
    def episodes(self) -> int:
        usual = DEFAULT_EPISODES if self.keeps_usual_episodes else STEPPED_EPISODES
        return self.settings.episodes or len(self.settings.seeds or ()) or usual

    def yardstick(self) -> tuple[Process, list[str] | None] | None:
        if self.env.yardstick is None:
            return None
        model, labels = self.env.yardstick
        assert model.starts is not None
        return Process(model, model.starts, self.max_steps), labels

    def _refuse_what_it_lacks(self, needs: Requirements) -> None:
        if self.settings.start is not None:
            raise McdistError(
                f"{self.name} runs through its own reset(), which chooses the start. "
                "Leave out start and exploring starts."
            )
        if needs.values != "start" and not self.env.has_states:
            raise McdistError(
                f"The observations of {self.name} are not discrete. For a table of values, or for control, "
                "give env.state_of=module:function."
            )
        if needs.values == "actions" and not self.env.with_numbered_actions.numbered:
            raise McdistError(
                f"The actions of {self.name} are in a Box, and not Discrete, MultiDiscrete or MultiBinary, which "
                "control and values=actions need."
            )

    def _env_for(self, group: PolicyGroup, needs: Requirements) -> GymEnv:
        """The env with the masks and actions that the run needs. Actions with parts stay arrays where they can."""
        env = self.env.with_masks if group.mask_takers else self.env
        is_off_policy = len(group.policies) > 1
        has_tables = needs.values == "actions" or self.estimates_by_table
        is_listed = not all(map(ArrayActing.can_play, group.parts))
        is_scaled_to_masks = env.options.mask and group.mask_takers < len(group.parts)
        return env.with_numbered_actions if is_off_policy or has_tables or is_listed or is_scaled_to_masks else env

    def _check_fit(self, group: PolicyGroup) -> None:
        """Refuse an agent that does not know the env's actions, or an array without a row for each observation."""
        for part in group.parts:
            if isinstance(part, AgentPolicy):
                part.check_actions(self.env.action_space)
            if not (isinstance(part, ArrayPolicy) and part.needs_state):
                continue
            if self.env.state_count is None:
                raise McdistError(NOT_NUMBERED)
            part.table(make_space(self.env.state_count, self.env.with_numbered_actions.actions))

    def _source(
        self, behavior: Policy, targets: Sequence[Policy | None], limit: int | None, needs: Requirements
    ) -> GymSource:
        self._refuse_what_it_lacks(needs)
        group = PolicyGroup([behavior, *filter(None, targets)])
        self._check_fit(group)
        env = self._env_for(group, needs)
        if env.options.vector != "envpool":
            self.checks.look_inside(limit, [*(self.settings.seeds or ())[:2], *env_seeds(self.settings.seed, 0, 2)])

        def player_of(form: type[VectorForm]) -> Player:
            return choose_player(env, self.copies, group, limit, form, needs.paired)

        def source_of(player: Player) -> GymSource:
            own = replace(needs, observations=self._keeps_observations(player, behavior, needs))
            source = GymSource(env, player, self.run, behavior, targets, own)
            source.measure()
            return source

        player = player_of(FORMS.get(env.options.vector, Sync))
        if not self._may_try_its_vector_form(env, player, group, needs):
            return source_of(player)
        native = player_of(Native)
        if is_known_twin(env) or self._shows_the_same_game(source_of(player), native):
            if self.run.replays:
                raise McdistError(WHICH_FORM.format(env=self.name))
            return source_of(native)
        return source_of(player_of(Sync))

    def _keeps_observations(self, player: Player, behavior: Policy, needs: Requirements) -> bool:
        """Whether saved episodes need them, as their states do not show all that the behavior saw."""
        env = self.env
        if not env.has_arrays:
            return False
        sees_only_states = env.states_are_observations and not PolicyGroup([behavior]).remembers
        states_show_all = sees_only_states and not isinstance(player, VectorPlayer)
        return needs.observations or (self.run.is_kept and not states_show_all)

    def _may_try_its_vector_form(self, env: GymEnv, player: Player, group: PolicyGroup, needs: Requirements) -> bool:
        options = env.options
        if options.vector != "auto" or needs.paired or not group.is_batched:
            return False
        if _is_stepped_on_request(self.settings) or (options.mask and env.has_mask_method):
            return False
        has_all_its_slots = player.slots > 1 or options.num_envs == 1
        return has_all_its_slots and Native.takes_the_same_keywords(self.env, player.max_steps)

    def _shows_the_same_game(self, ordinary: GymSource, native: Player) -> bool:
        """Whether the vector form, from the same seeds and actions, plays the episodes that the env itself does."""
        if self.checks.sentences():
            return False
        episodes = ordinary.record(int(np.clip(SHOWN_STEPS / ordinary.length, 4, 256)))
        limit = native.max_steps

        def replay(_: SeededEnvs) -> bool:
            with contextlib.closing(NativeAlone(native.env, limit)) as alone:
                return all(replays(alone, episode, nearly, cut_at=limit) for episode in episodes)

        native.expects_no_cuts = not any(each.steps[-1].stopped and len(each.steps) != limit for each in episodes)
        try:
            return self.copies.play(replay, 0, limit, 0)
        except UserCodeError:
            return False

    def _origin(self, source: GymSource) -> Origin:
        actions = None
        if source.needs.observations and not isinstance(source.env.numbered, CombinedActions):
            start = int(self.env.action_space.start) if source.env.numbered else 0
            actions = [start, start + len(source.actions)]
        return Origin(
            max_steps=source.player.max_steps,
            observed_actions=actions,
            behavior_remembers=PolicyGroup([source.behavior]).remembers,
            seed_doubts=self.checks.sentences(),
        )

    def sampling(self, policies: Policies, needs: Requirements) -> Sampling:
        behavior = policies.behavior
        limit, horizon = self.sampling_limit(needs)
        targets = policies.for_source(lambda target: None if target is behavior else target)
        had_chances = policies.have_chances
        source = self._source(behavior, targets, limit, needs)
        caveats = []
        if had_chances and not policies.have_chances:  # its first episodes showed that it draws
            source = self._source(behavior, targets, limit, needs)  # such a policy is played and saved in another way
            caveats.append(DRAWS)
        caveats += source.caveats
        if self.run.replays and source.follows_blocks:
            warnings.warn(SAME_BLOCKS, stacklevel=6)
        return Sampling(
            source,
            dict.fromkeys(policies.targets, Exact()),
            self._origin(source),
            horizon,
            notes=list(source.notes),
            caveats=caveats,
            usual_metrics=source.outputs.usual,
            outputs=source.outputs.known,
            reset_seeds=source.reset_seeds if source.player.form is Sync else None,
        )

    def learning(self, off_policy: bool) -> Sampling:
        source = self._learning_source(UNIFORM, UNIFORM if off_policy else None)
        return Sampling(source, {}, self._origin(source))

    def learning_from(self, behavior: Policy) -> Sampling:
        group = PolicyGroup([behavior])
        if group.draws:
            raise McdistError("Control needs a behavior that gives the chances of the actions, and takes no rng.")
        self._check_fit(group)
        chooses_its_player = group.is_batched or (group.resets and not self.env.options.is_plain)
        source = self._learning_source(behavior if chooses_its_player else UNIFORM, UNIFORM)
        source.kept_behavior = behavior
        return Sampling(source, {}, self._origin(source))

    def _learning_source(self, behavior: Policy, target: Policy | None) -> GymSource:
        needs = Requirements(values="actions", by_visit=True, states=True)
        return self._source(behavior, [target], self.max_steps, needs)

    def close(self) -> None:
        self.copies.close()
