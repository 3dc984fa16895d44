"""The answer, in plain words: a sentence or two for each policy, and then what it rests on."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from mcdist.report.words import about, called, counted, error_of, interval, level, number, rounded, within, yardstick
from mcdist.results.base import Result
from mcdist.results.estimates import Comparison, Estimate, Estimated
from mcdist.results.tasks import Control, Evaluation, Solution, Study


def _worth(result: Result, name: str, policy: Estimated) -> str:
    estimator = result.leading(policy.estimates)
    estimate, verb = policy.estimates[estimator], "costs" if result.minimize else "is worth"
    if estimator not in result.settings.get("estimators", [estimator]):  # the user's own, which may measure anything
        verb = f"gets, by {estimator},"
    if estimate.interval and not estimate.impossible:
        value = rounded(estimate.value, estimate.stderr)
        return f"{name} {verb} {value} ({level(result)} interval {interval(estimate.interval)})."
    if policy.guaranteed and not estimate.passes_cuts:
        low, high = (rounded(end, error_of(policy.guaranteed)) for end in policy.guaranteed)
        return f"{name} {verb} between {low} and {high}, with {level(result)} confidence. The episodes say no more."
    if estimate.impossible:
        return f"The estimate of {name} is impossible, as it lies outside the range of the returns. Use weighted."
    if estimate.value is None:
        return f"The episodes say nothing of {name}."
    return f"{name} is estimated at {rounded(estimate.value)}, with no error bar: do not rely on that number."


def _compared(result: Evaluation, name: str, target: Comparison) -> str:
    other, gain = yardstick(result), result.best(target.difference)
    sure = None if gain.passes_cuts else target.guaranteed_difference
    gain = Estimate() if gain.impossible else gain
    bounds = gain.interval or sure
    if bounds is None:
        return f"{name} against {other} is undecided: the difference has no error bar."
    if list(bounds) == [0, 0]:
        return f"{name} does not differ from {other}."
    spread = f"{level(result)} interval for the difference {interval(bounds)}"
    if target.verdict in ("better", "worse") and gain.interval and gain.value:
        return f"{name} is {target.verdict} than {other}, by {rounded(abs(gain.value), gain.stderr)} ({spread})."
    if target.verdict in ("better", "worse"):
        least = rounded(min(map(abs, bounds)), error_of(bounds))
        return f"{name} is {target.verdict} than {other}, by at least {least} ({spread})."
    text = f"{name} against {other} is undecided ({spread})."
    if target.episodes_needed:
        more = about(target.episodes_needed)
        text += f" If the difference is as it now seems, about {more} more episodes would settle it."
    return text


def _grounds(result: Evaluation, leads: list[Estimate]) -> Iterator[str]:
    if result.behavior_estimated:
        yield (
            "The behavior's probabilities are estimated, so this rests on there being no confounding: "
            "nothing outside the log may have swayed both the action and the outcome."
        )
    elif "data" in result.settings and any(estimate.interval for estimate in leads):
        yield "This rests on the log being true to how the actions were chosen."
    if result.truncated and not (result.horizon or result.passes_cuts):
        limit = f"{result.max_steps:,} steps" if result.max_steps else "the cut"
        yield f"These are values up to {limit}, where {100 * result.truncated_share:.3g}% of episodes were stopped."
    yield from dict.fromkeys(filter(None, (estimate.rests_on for estimate in leads)))


def _evaluation(result: Evaluation) -> list[str]:
    compared = {name: target for name, target in result.targets.items() if name != result.compare_to}
    lines = [_compared(result, name, target) for name, target in compared.items()]
    leads = [result.best(target.difference) for target in compared.values()] or [result.best(result.estimates)]
    return [*(lines or [_worth(result, result.target, result)]), *_grounds(result, leads)]


def _safely_improved(result: Control) -> list[str]:
    (gain,), kept_back = result.difference.values(), f"on the {result.fresh_episodes:,} episodes kept back"
    spread = f"{level(result)} interval for the difference {interval(gain.interval)}"
    if not (result.changed_states and gain.value):
        why = gain.withheld or f"The best candidate has the {spread}."
        return [f"Keep current practice, which is the policy returned: no gain shows {kept_back}.", why]
    states = counted(result.changed_states, "state")
    by = rounded(abs(gain.value), gain.stderr)
    return [
        f"The learned policy is better than current practice, by {by} {kept_back} ({spread}).",
        f"It differs in {states}, which the table changes lists.",
        str(gain.rests_on),
    ]


def _control(result: Control) -> list[str]:
    if result.difference:
        return _safely_improved(result)
    if result.exact is None:
        return [_worth(result, "The learned policy", result), *_planning(result)]
    best = "" if result.optimal is None else f"; the best possible is {result.optimal + 0.0:.6g}"
    worth = f"The learned policy's exact value{within(result.max_steps)} is {result.exact + 0.0:.6g}{best}."
    return [worth, *_planning(result)]


def _planning(result: Control) -> Iterator[str]:
    if result.planned_states:
        yield (
            f"In {counted(result.planned_states, 'state')}, its action comes from planning on counted transitions "
            "(lookahead), and not from the largest Q. Set lookahead=false to go by Q alone."
        )


def _solution(result: Solution) -> list[str]:
    if result.exact is None:
        return [f"{result.target} never ends, so it has no value."]
    which = f"with epsilon={result.epsilon:g}" if result.epsilon else "possible"
    best = "" if result.optimal is None else f"; the best {which} is {number(result.optimal)}"
    return [f"The exact value of {result.target}{within(result.max_steps)} is {number(result.exact)}{best}."]


def _study(result: Study) -> list[str]:
    judged = [row for row in result.final if row["mse"] is not None]
    if not judged:
        return ["The true value is unknown, so only the spread of the runs is shown."]
    best, wrong = min(judged, key=lambda row: row["mse"]), max(row["given_and_wrong"] for row in judged)
    any_given = any(row["withheld_share"] < 1 for row in judged)
    return [
        f"After {result.episodes:,} episodes, {best['estimator']} ({best['visits']} visits) has the smallest mean "
        f"squared error, {best['mse']:.3g}.",
        f"An interval was given and wrong in at most {wrong:.1%} of runs." if any_given else "No run had an error bar.",
    ]


def verdict(result: Result) -> list[str]:
    by_task: dict[str, Callable[[Any], list[str]]]
    by_task = {"evaluate": _evaluation, "study": _study, "control": _control, "solve": _solution}
    lines = [re.sub("^the policy", "The policy", called(line)) for line in by_task[result.task](result)]
    return [*lines, *result.seed_doubts, *map(called, result.caveats)]
