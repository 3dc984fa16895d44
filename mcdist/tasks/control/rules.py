"""From the settings to each learner's rule: the book's, or one that adapts to the problem."""

from typing import NamedTuple

from mcdist.settings.checked import Settings
from mcdist.settings.groups import DEFAULT_EPSILON, asks_for_the_book
from mcdist.tasks.control.improve import FORGETTING, METHODS, Q_FORGETTING, UpdateRule
from mcdist.tasks.control.state import StoredLearner
from mcdist.tasks.control.training import Training

SCOUTED = 10  # the first tenth of the episodes
EARLIER_RULES = (
    "An earlier version began this run, and it went on under those rules: where states recur, it forgot old returns, "
    "explored after exploring starts, and looked ahead. Choose another out for a run under the present ones."
)


class ChosenRules(NamedTuple):
    by_learner: list[UpdateRule]
    are_earlier: bool = False  # and differ from those that the settings now ask for


def choose_rules(
    training: Training, methods: list[str], settings: Settings, restored: list[StoredLearner] | None
) -> ChosenRules:
    """A checkpoint from before `lookahead` was a setting keeps its rules, as its averages cannot be made again."""
    present = [_rule(training, method, settings) for method in methods]
    is_earlier_checkpoint = restored is not None and restored[0].get("earlier_rules", True)
    if not is_earlier_checkpoint:
        return ChosenRules(present)
    earlier = [_adapting(training, method, settings) for method in methods]
    return ChosenRules(earlier, are_earlier=earlier != present)


def _rule(training: Training, method: str, settings: Settings) -> UpdateRule:
    control = settings.control
    rule = _adapting(training, method, settings)
    if not control.lookahead:
        rule = rule._replace(looks_ahead=False, scouted=0)
    if not asks_for_the_book(settings.record):
        return rule
    if method == "q_learning":  # even the book's must forget the targets that came from an old Q
        return rule
    if method == "exploring_starts" and control.epsilon is None and control.final_epsilon is None:
        rule = rule._replace(epsilon=0.0)
    return rule._replace(forgetting=0.0)


def _adapting(training: Training, method: str, settings: Settings) -> UpdateRule:
    """The rule that adapts to the problem: where states recur, it forgets, explores and looks ahead."""
    control, estimates = settings.control, settings.estimates
    epsilon = DEFAULT_EPSILON if control.epsilon is None else control.epsilon
    final_epsilon = epsilon if control.final_epsilon is None else control.final_epsilon
    keeps_behavior = method == "off_policy" and training.behavior is not None
    has_own_rounds = not asks_for_the_book(settings.record)
    return UpdateRule(
        method=METHODS.index(method),
        epsilon=epsilon,
        epsilon_slope=(final_epsilon - epsilon) / training.episodes,
        glie_c=control.glie_c,
        glie_power=control.glie_power,
        keeps_behavior=keeps_behavior,
        step_size=estimates.step_size or 0.0,
        forgetting=Q_FORGETTING if method == "q_learning" else FORGETTING,
        gamma=settings.problem.gamma,
        max_steps=training.limit or 0,
        # Under a step limit, first visits would favour the greedy action: it comes soonest, with more steps left.
        every_visit=estimates.visits != "first",
        weighs=method in ("off_policy", "q_learning"),
        evens_rounds=has_own_rounds and method == "off_policy",
        looks_ahead=True,
        scouted=training.episodes // SCOUTED if has_own_rounds and not keeps_behavior else 0,
        sign=settings.problem.sign,
    )
