"""The sentences that compare an evaluation's targets: one for each of a few, or a few lines for many."""

from collections import Counter
from collections.abc import Iterator

from mcdist.errors import joined, listing
from mcdist.report import words
from mcdist.report.words import about, called, counted, interval, level, rounded, yardstick
from mcdist.results.estimates import Comparison, Estimate, Interval
from mcdist.results.tasks import Evaluation

FEW = 3  # comparisons, up to which each gets its own sentence and tables
MOST_NAMED = 5


def has_many(result: Evaluation) -> bool:
    return len(result.compared) > FEW


def _names(names: list[str]) -> str:
    return listing([called(name) for name in names], MOST_NAMED)


def _sizes(bounds: Interval) -> Interval:
    """An interval that lies to one side of 0, without its sign."""
    return sorted(map(abs, bounds))


def _size_of_gain(result: Evaluation, target: Comparison, gain: Estimate) -> str:
    """By how much a target is better or worse, with the grounds for that number."""
    relative = f", or {words.percent(abs(target.relative_difference))}" if target.relative_difference else ""
    if target.verdict_basis == "sample":
        size = rounded(abs(gain.value or 0), gain.sample_stderr)
        how_often = "in each of" if gain.sample_stderr == 0 else "on average in"
        return f"{size}{relative}, {how_often} {result.episodes:,} paired episodes"
    if gain.interval and gain.value and not gain.impossible:
        return words.with_interval(result, abs(gain.value), _sizes(gain.interval)) + relative
    bounds = _sizes(target.guaranteed_difference or [0, 0])
    return f"at least {words.with_interval(result, bounds[0], bounds)}"


def _shown_bounds(target: Comparison, gain: Estimate) -> Interval | None:
    if target.verdict_basis == "guaranteed":
        return target.guaranteed_difference
    return None if gain.impossible else gain.interval


def _what_was_seen(result: Evaluation, target: Comparison, gain: Estimate) -> str:
    """The end of a sentence that finds no winner."""
    if bounds := _shown_bounds(target, gain):
        return f" ({level(result)} interval for the difference {interval(bounds)})."
    if gain.sample_stderr is None:
        return ": the difference has no error bar."
    episodes = f"{result.episodes:,} paired episodes"
    if gain.value == gain.sample_stderr == 0:
        return f": their returns were equal in all {episodes}."
    return f": the difference averaged {rounded(gain.value, gain.sample_stderr)} in {episodes}."


def _unseen_outcome(result: Evaluation, name: str, target: Comparison) -> str:
    """What a verdict from the sample alone may have missed."""
    rarity = words.may_have_missed(target.unseen_share or 1)
    if not target.cost_to_reverse:
        return f"{rarity}."
    cost = words.roughly(target.cost_to_reverse)
    if target.verdict == "same":
        return f"{rarity}; it would have to set them {cost} apart to undo this."
    winner = name if target.verdict == "better" else yardstick(result)
    return f"{rarity}; it would have to cost {winner} {cost} to undo this."


def _comparison(result: Evaluation, name: str, target: Comparison) -> str:
    other = yardstick(result)
    gain = result.leading_estimate(target.difference)
    margin = f"the margin of {result.margin:g}"
    if target.verdict in ("better", "worse"):
        beyond = f" That is more than {margin}." if result.margin else ""
        text = f"{name} is {target.verdict} than {other}, by {_size_of_gain(result, target, gain)}.{beyond}"
    elif target.verdict == "same":
        text = f"{name} is the same as {other}, within {margin}{_what_was_seen(result, target, gain)}"
    elif _shown_bounds(target, gain) == [0, 0]:
        text = f"{name} does not differ from {other}."
    elif gain.value == gain.sample_stderr == 0:
        text = f"{name} and {other} did alike{_what_was_seen(result, target, gain)}"
    else:
        at_margin = f" at {margin}" if result.margin else ""
        text = f"{name} against {other} is undecided{at_margin}{_what_was_seen(result, target, gain)}"
    if target.unseen_share:
        text += f" {_unseen_outcome(result, name, target)}"
    if target.episodes_needed:
        more = f"{about(target.episodes_needed)} more {words.plural(words.unit(result), target.episodes_needed)}"
        text += f" If the difference is as it now seems, about {more} would settle it."
    return text


def _standing(result: Evaluation) -> str:
    """Which target leads, and which others could still be the best."""
    count = len(result.targets)
    if result.best is None:
        return "No target can be called the best."
    lead = result.leading_estimate(result.targets[result.best].estimates)
    if lead.interval and lead.value is not None:
        value = f", at {words.with_interval(result, lead.value, lead.interval)}"
    elif lead.sample_stderr is not None:
        value = f", at {rounded(lead.value, lead.sample_stderr)}"
    else:
        value = ""
    rivals = [name for name in result.contenders if name != result.best]
    if not rivals:
        return f"{result.best} is the best of the {count:,} targets{value}."
    others = "Any of the others" if 1 < len(rivals) == count - 1 else _names(rivals)
    ties = sum(result.leading_estimate(result.targets[name].estimates).value == lead.value for name in rivals)
    level_with = f", level with {counted(ties, 'other')}" if ties else ""
    return f"{result.best} leads the {count:,} targets{value}{level_with}. {others} could still be the best."


def _totals(result: Evaluation) -> str:
    counts = Counter[str](target.verdict or "undecided" for target in result.compared.values())
    wordings = {"better": "better", "worse": "worse", "same": "the same", "undecided": "undecided"}
    parts = [words.counted_as(counts[verdict], wording) for verdict, wording in wordings.items() if counts[verdict]]
    margin = f", at the margin of {result.margin:g}" if result.margin else ""
    return f"Against {yardstick(result)}{margin}, {joined(parts)}."


def spoken_of(result: Evaluation) -> dict[str, Comparison]:
    """The targets that get a sentence of their own. Of many, that is the first in rank."""
    if not has_many(result):
        return result.compared
    first = next(name for name in result.ranked() if name != result.compare_to)
    return {first: result.targets[first]}


def _unseen_by_others(result: Evaluation) -> Iterator[str]:
    """Among many targets, the caveat of the verdicts that get no sentence."""
    spoken = spoken_of(result)
    others = [target for name, target in result.compared.items() if name not in spoken and target.cost_to_reverse]
    if others:
        least = words.roughly(min(target.cost_to_reverse or 0 for target in others))
        rarity = words.may_have_missed(others[0].unseen_share or 1)
        is_said = any(target.unseen_share for target in spoken.values())
        outcome = "Such an outcome" if is_said else f"{rarity}; it"
        yield f"{outcome} would have to cost {least} to undo another of these."


def judgement(result: Evaluation) -> Iterator[str]:
    sentences = [_comparison(result, name, target) for name, target in spoken_of(result).items()]
    has_standing = len(result.compared) > 1 and bool(result.contenders)
    standing = [_standing(result)] if has_standing else []
    if has_many(result):
        yield from [*standing, *sentences, " ".join([_totals(result), *_unseen_by_others(result)])]
    else:
        yield from [*sentences, *standing]
    if result.failed:
        yield f"The check fail_if={result.settings['fail_if']} fails for {_names(result.failed)}."
