"""The answer, in plain words: a sentence or two for each policy, and then what it rests on."""

import functools
import math
import re
from collections.abc import Iterator

from mcdist.errors import joined
from mcdist.report import selection, words
from mcdist.report.judgement import FEW, judgement, spoken_of
from mcdist.report.words import called, counted, error_of, interval, level, number, rounded, within
from mcdist.results.base import Result, where_to_find
from mcdist.results.estimates import Estimate, Estimated, TargetValue, unseen_share
from mcdist.results.tasks import Control, Evaluation, Selection, Solution, Study

OWN_SCORE = "episode.r"  # the metric in which Gymnasium and Stable-Baselines3 record the return before any wrapper
FEW_EPISODES, LONG = 50, 1000  # episodes, and steps in each


@functools.singledispatch
def _answer(result: Result) -> list[str]:
    """Each task registers its own."""
    raise NotImplementedError(result.task)


def _worth(result: Result, name: str, policy: Estimated, episodes: int, horizon: str = "") -> str:
    """One policy's value. `horizon` follows the number."""
    estimator = result.leading(policy.estimates)
    estimate = policy.estimates[estimator]
    unit = words.unit(result)
    verb = "costs" if result.minimize else "is worth"
    guaranteed = None if estimate.passes_cuts else policy.guaranteed
    if estimator not in result.settings.get("estimators", [estimator]):  # the user's own, which may measure anything
        verb = f"gets, by {estimator},"
        guaranteed = None
    if estimate.interval and estimate.value is not None and not estimate.impossible:
        return f"{name} {verb} {words.with_interval(result, estimate.value, estimate.interval)}{horizon}."
    between = ""
    if guaranteed:
        low, high = (rounded(end, error_of(guaranteed)) for end in guaranteed)
        between = f"{verb} between {low} and {high}{horizon}, with {level(result)} confidence"
    if estimate.sample_stderr == 0:
        scored = f"{'cost' if result.minimize else 'scored'} {rounded(estimate.value, 0)}"
        limit = f"It {between}" if between else words.may_have_missed(unseen_share(episodes, result.confidence))
        return f"{name} {scored} in all {episodes:,} {unit}s. {limit}."
    if between:
        return f"{name} {between}. The {unit}s support no narrower interval."
    if estimate.impossible:
        return f"The estimate of {name} is impossible, as it lies outside the range of the returns. Use weighted."
    if estimate.value is None:
        return f"There is no estimate of {name}."
    if estimate.sample_stderr is not None:
        mean = rounded(estimate.value, estimate.sample_stderr)
        return f"{name} averaged {mean} in {episodes:,} {unit}s, with no error bar."
    return f"{name} is estimated at {rounded(estimate.value)}, with no error bar: do not rely on that number."


def _with_any_interval(result: Result, value: float, estimate: Estimate) -> str:
    if estimate.interval:
        return words.with_interval(result, value, estimate.interval)
    return f"{rounded(value, estimate.sample_stderr)} (with no error bar)"


def _metrics(result: Evaluation | Selection) -> Iterator[str]:
    """A sentence on the first few metrics, if the user named them."""
    if not (result.settings.get("metrics") or result.settings.get("subject_to")):
        return
    parts = []
    for name, metric in list(result.metrics.items())[:FEW]:
        if metric.value is not None:
            parts.append(f"{name} is {_with_any_interval(result, metric.value, metric)}")
    if parts:
        yield f"Its {joined(parts)}."


def _own_scores(result: Evaluation) -> Iterator[str]:
    """A sentence on the env's own score, which is the figure that papers give, if wrappers clip or scale rewards."""
    shown = [*spoken_of(result), *filter(None, [result.compare_to])]
    policies: dict[str, TargetValue] = {name: result.targets[name] for name in shown} or {result.target: result}
    scores = []
    differs = False
    for name, policy in policies.items():
        score = policy.metrics.get(OWN_SCORE)
        value = result.leading_estimate(policy.estimates).value
        if score is None or score.value is None or value is None:
            continue
        differs |= not math.isclose(score.value, value, rel_tol=1e-5, abs_tol=1e-5)  # monitors round it
        scores.append(f"{name} gets {_with_any_interval(result, score.value, score)}")
    if differs:
        yield f"That is by the rewards that the env gave. By its own score, {OWN_SCORE}, {joined(scores)}."


def _advice(result: Evaluation, leads: list[Estimate]) -> Iterator[str]:
    """The means of a few long runs may be nearly Gaussian, but nothing in them can show that."""
    is_settled = bool(result.compared) and all(each.verdict != "undecided" for each in result.compared.values())
    length = result.steps / result.episodes / max(len(result.targets), 1)
    are_few_and_long = result.episodes < FEW_EPISODES and length >= LONG and not result.is_from_data
    if are_few_and_long and not is_settled and any(estimate.sample_stderr for estimate in leads):
        yield (
            "If these are stretches of a process that never ends, such as a queue, play more and shorter ones: "
            "lower max_steps, and leave out each one's start with warmup."
        )


def _reasons_given(result: Evaluation) -> dict[str, list[str]]:
    """Why the estimates that the verdict speaks of have no interval, with the targets that each reason is about."""
    if not result.compared:
        lead = result.leading_estimate(result.estimates)
        return {lead.withheld: [result.target]} if lead.withheld and lead.sample_stderr != 0 else {}
    reasons: dict[str, list[str]] = {}
    for name, target in spoken_of(result).items():
        gain = result.leading_estimate(target.difference)
        if gain.withheld and gain.sample_stderr is None:  # else the sample has had its own say
            reasons.setdefault(gain.withheld, []).append(name)
    return reasons


def _reasons(result: Evaluation) -> Iterator[str]:
    for reason, names in _reasons_given(result).items():
        whose = f"For {joined(names)}: " if len(result.compared) > 1 else ""
        yield whose + words.in_units(result, reason)


def _grounds(result: Evaluation, leads: list[Estimate]) -> Iterator[str]:
    if result.behavior_estimated:
        yield (
            "The behavior's probabilities are estimated, so this rests on there being no confounding: "
            "nothing outside the log may have swayed both the action and the outcome."
        )
    elif result.is_from_data and any(estimate.interval for estimate in leads):
        yield "This rests on the log being true to how the actions were chosen."
    if result.truncated and not (result.horizon or result.passes_cuts or result.all_reach_the_limit):
        limit = f"{result.max_steps:,} steps" if result.max_steps else "the cut"
        stopped = f"{100 * result.truncated_share:.3g}% of {words.unit(result)}s"
        yield f"These are values up to {limit}, where {stopped} were stopped."
    for assumption in dict.fromkeys(filter(None, (estimate.rests_on for estimate in leads))):
        yield words.in_units(result, assumption)


@_answer.register
def _evaluation(result: Evaluation) -> list[str]:
    if result.compared:
        lines = list(judgement(result))
        leads = [result.leading_estimate(target.difference) for target in result.compared.values()]
    else:
        has_horizon = result.all_reach_the_limit and not result.horizon
        horizon = f" over {counted(result.max_steps or 0, 'step')}" if has_horizon else ""
        lines = [_worth(result, result.target, result, result.episodes, horizon)]
        lines += _metrics(result)
        leads = [result.leading_estimate(result.estimates)]
    return [*lines, *_own_scores(result), *_reasons(result), *_advice(result, leads), *_grounds(result, leads)]


@_answer.register
def _selection(result: Selection) -> list[str]:
    lines = list(selection.standing(result))
    if result.best is not None:
        lines.append(_worth(result, "On fresh episodes, it", result, result.fresh_episodes))
        lines += _metrics(result)
    return [*lines, *selection.grounds(result)]


def _safely_improved(result: Control) -> list[str]:
    (gain,) = result.difference.values()
    kept_back = f"on the {words.counted_units(result, result.fresh_episodes)} kept back"
    if not (result.changed_states and gain.value and gain.interval):
        spread = f"{level(result)} interval for the difference {interval(gain.interval)}"
        why = gain.withheld or f"The best candidate has the {spread}."
        return [f"Keep current practice, which is the policy returned: no gain shows {kept_back}.", why]
    size = words.with_interval(result, abs(gain.value), sorted(map(abs, gain.interval)))
    return [
        f"The learned policy is better than current practice, by {size} {kept_back}.",
        f"It differs in {counted(result.changed_states, 'state')}. They are listed in {where_to_find('changes')}.",
        str(gain.assumes),
    ]


@_answer.register
def _control(result: Control) -> list[str]:
    if result.method == "safe":
        return _safely_improved(result)
    if result.exact is None:
        return [_worth(result, "The learned policy", result, result.fresh_episodes), *_planning(result)]
    best = "" if result.optimal is None else f"; the best possible is {result.optimal + 0.0:.6g}"
    worth = f"The learned policy's exact value{within(result.max_steps)} is {result.exact + 0.0:.6g}{best}."
    return [worth, *_planning(result)]


def _planning(result: Control) -> Iterator[str]:
    if result.planned_states:
        yield (
            f"In {counted(result.planned_states, 'state')}, its action comes from planning on counted transitions "
            "(lookahead), and not from the largest Q. Set lookahead=false to go by Q alone."
        )


@_answer.register
def _solution(result: Solution) -> list[str]:
    if result.exact is None:
        return [f"{result.target} never ends, so it has no value."]
    which = f"with epsilon={result.epsilon:g}" if result.epsilon else "possible"
    best = "" if result.optimal is None else f"; the best {which} is {number(result.optimal)}"
    return [f"The exact value of {result.target}{within(result.max_steps)} is {number(result.exact)}{best}."]


@_answer.register
def _study(result: Study) -> list[str]:
    judged = [row for row in result.final if row["mse"] is not None]
    if not judged:
        return ["The true value is unknown, so only the spread of the runs is shown."]
    best = min(judged, key=lambda row: row["mse"])
    whose = f" for {best['target']}" if len(result.truths) > 1 else ""
    wrong = max(row["given_and_wrong"] for row in judged)
    any_given = any(row["withheld_share"] < 1 for row in judged)
    return [
        f"After {result.episodes:,} episodes, {best['estimator']} ({best['visits']} visits){whose} has the smallest "
        f"mean squared error, {best['mse']:.3g}.",
        f"An interval was given and wrong in at most {wrong:.1%} of runs." if any_given else "No run had an error bar.",
    ]


def verdict(result: Result) -> list[str]:
    lines = [re.sub("^the (?=policy|given )", "The ", called(line)) for line in _answer(result)]
    return [*lines, *result.seed_doubts, *map(called, result.caveats)]
