"""A result's details, as lines and tables that both the terminal and the page show."""

import functools
import textwrap
from collections.abc import Iterator, Mapping

from mcdist.errors import listing, printable
from mcdist.report import selection, words
from mcdist.report.judgement import has_many
from mcdist.report.pieces import ASSUMED, DIGITS, Heading, Pieces, Remark, TextTable
from mcdist.report.ranking import ranking
from mcdist.report.segments import segment_pieces
from mcdist.report.verdict import verdict
from mcdist.report.words import called, error_of, interval, level, number, rounded, subject, within, yardstick
from mcdist.results.base import Result
from mcdist.results.estimates import Comparison, Estimate, Learned, TargetValue
from mcdist.results.tasks import Control, Evaluation, Precision, Selection, Solution, Study

NEEDS_A_RANGE = "it needs the lowest and highest possible return. Give them as return_range=[low,high]."


@functools.singledispatch
def _pieces(result: Result) -> Pieces:
    """Each task registers its own."""
    raise NotImplementedError(result.task)


def _estimates(
    result: Result, estimates: Mapping[str, Estimate], heading: str = "estimator", whose: str = ""
) -> Pieces:
    rows = [[heading, "value", "stderr", f"{level(result)} interval (approximate)"]]
    for name, estimate in estimates.items():
        value = rounded(estimate.value, error_of(estimate.interval), DIGITS)
        if estimate.impossible:
            value += " (impossible)"
        stderr = "withheld" if estimate.withheld else rounded(estimate.stderr, estimate.stderr, DIGITS)
        rows.append([name, value, stderr, interval(estimate.interval, DIGITS)])
        if estimate.withheld:
            yield Remark(estimate.withheld, whose or name)
        elif estimate.assumes:
            yield Remark(estimate.assumes, whose or name, ASSUMED)
    yield rows


def _metrics(result: Result, estimates: Mapping[str, Estimate], heading: str, whose: str) -> Pieces:
    """A table of metrics. A reason to withhold names its metric and target, and an assumption only the target."""
    for piece in _estimates(result, estimates, heading):
        if not (isinstance(piece, Remark) and whose):
            yield piece
        elif piece.opening == ASSUMED:
            yield piece._replace(about=whose)
        else:
            yield piece._replace(about=f"{piece.about} of {whose}")


def _quantiles(result: Evaluation, target: TargetValue) -> Pieces:
    side = "beyond" if result.minimize else "up to"
    rows = [["quantile", "return", f"{level(result)} interval", f"mean {side} it (CVaR)"]]
    for share, found in target.quantiles.items():
        value = rounded(found.value, error_of(found.interval), DIGITS)
        rows.append([f"{share:g}", value, interval(found.interval, DIGITS), rounded(found.tail_mean, None, DIGITS)])
        if found.withheld:
            yield Remark(found.withheld, f"the quantile {share:g}")
    yield rows


def _weights(result: Evaluation, target: TargetValue) -> Pieces:
    unit = words.unit(result)
    worth = f"Effective {unit}s: {target.effective_episodes or 0:,.1f} of {result.episodes:,}."
    if target.share_with_weight is not None:
        worth += f" The target could have played {target.share_with_weight:.2%} of the {unit}s."
    yield worth
    mean = "beyond 1e308" if target.mean_weight is None else f"{target.mean_weight:.4g}"
    spread = f"The mean weight is {mean}."
    if target.largest_weight_share:
        spread += f" The heaviest {unit} has {100 * target.largest_weight_share:.3g}% of all the weight."
    yield spread


def _target(result: Evaluation, target: TargetValue, whose: str = "") -> Pieces:
    if target.guaranteed:
        yield f"Guaranteed {level(result)} interval: {interval(target.guaranteed, DIGITS)}"
    elif target.return_range is None and not (result.behavior_estimated or result.clusters):
        yield Remark(NEEDS_A_RANGE, "", "No guaranteed interval: ")
    if target.exact is not None:
        yield f"Exact value: {number(target.exact)}"
    yield from _estimates(result, target.estimates, whose=whose)
    if target.effective_episodes != result.episodes or target.mean_weight != 1:
        yield from _weights(result, target)
    if target.metrics:
        yield from _metrics(result, target.metrics, "metric", whose)
    if target.quantiles:
        yield from _quantiles(result, target)
    if target.unsupported_mass:
        mass = f"{target.unsupported_mass:.2%} of the target's probability"
        yield f"Unsupported mass: {mass} is on actions never logged in their state."
    if target.unsupported_rows:
        yield f"In {words.counted(target.unsupported_rows, 'row')}, it takes an action that the whole log lacks."


def _difference(result: Evaluation, name: str, target: Comparison) -> Pieces:
    gain = f"{'extra cost' if result.minimize else 'gain'} over {yardstick(result)}"
    if target.guaranteed_difference:
        yield f"Guaranteed {level(result)} interval for its {gain}: {interval(target.guaranteed_difference, DIGITS)}"
    yield from _estimates(result, target.difference, gain, called(name))
    if differences := {label: own.difference for label, own in target.metrics.items() if own.difference}:
        yield from _metrics(result, differences, f"metric, minus {yardstick(result)}", called(name))


def _size_of_run(result: Evaluation) -> str:
    if words.unit(result) == "row":
        return words.counted(result.episodes, "row")
    whom = "scenario" if result.settings.get("scenarios") else "target"
    each = f" for each {whom}" if result.targets and not result.behavior else ""
    if each and not result.seed_doubts:
        each += ", on the same random numbers"
    return f"{result.episodes:,} episodes{each}, {result.steps:,} steps"


def _pairing(result: Evaluation) -> Pieces:
    gains = sorted(target.pairing_gain for target in result.compared.values() if target.pairing_gain)
    if gains:
        times = " to ".join(dict.fromkeys(map(words.roughly, (gains[0], gains[-1]))))
        yield f"Pairing: separate runs would need {times} times the episodes to measure a difference as precisely."


def _precision(goal: float, precision: Precision) -> str:
    width = precision["half_width"]
    if precision["reached"]:
        return f"Stopped at a half-width of {width:.3g}, below precision={goal:g}."
    now = "no interval can be given yet" if width is None else f"the half-width is {width:.3g}"
    return f"precision={goal:g} was not reached: {now}. Raise episodes."


@_pieces.register
def _evaluation(result: Evaluation) -> Pieces:
    yield Heading(f"{subject(result)}: {_size_of_run(result)}")
    what = f"{result.max_steps:,}-step value" if result.max_steps else "Value"
    if result.truncated and result.horizon:
        yield f"Episodes that go on are stopped, as the discount leaves nothing after {result.horizon:,} steps."
    elif result.truncated and not (result.max_steps or result.passes_cuts):
        what = "Value up to the cut"
    if behavior := result.behavior_estimate:
        value = rounded(behavior.value, error_of(behavior.interval), DIGITS)
        yield f"Value of {words.behavior_name(result)}: {value}, {interval(behavior.interval, DIGITS)}"
    if result.precision:
        yield _precision(result.settings["precision"], result.precision)
    yield from _pairing(result)
    if has_many(result):
        yield from ranking(result, what)
    elif result.targets:
        for name, target in result.targets.items():
            yield Heading(f"{what} of {called(name)}")
            yield from _target(result, target, called(name))
            if name != result.compare_to:
                yield from _difference(result, name, target)
    else:
        yield Heading(f"{what} of {called(result.target)}")
        yield from _target(result, result)
    yield from segment_pieces(result)


@_pieces.register
def _selection(result: Selection) -> Pieces:
    if result.best is not None:
        yield Heading(f"{subject(result)}: {called(result.best)}, on {result.fresh_episodes:,} fresh episodes")
        if result.guaranteed:
            yield f"Guaranteed {level(result)} interval: {interval(result.guaranteed, DIGITS)}"
        if result.exact is not None:
            yield f"Exact value: {number(result.exact)}"
        own = {"cost" if result.minimize else "return": result.leading_estimate(result.estimates)}
        yield from _estimates(result, own, "mean")
    if result.metrics:
        yield from _metrics(result, result.metrics, "metric", "")
    yield from selection.race(result)


@_pieces.register
def _study(result: Study) -> Pieces:
    formats = {"mean": ".6g", "bias": ".4g", "variance": ".4g", "mse": ".4g"}
    formats |= dict.fromkeys(("withheld_share", "given_and_wrong", "guaranteed_coverage"), ".1%")
    headings = ["mean", "bias", "variance", "mse", "withheld", "given and wrong", "guaranteed holds"]
    yield Heading(f"{subject(result)}: {result.run_count:,} runs of {result.episodes:,} episodes")
    for name, truth in result.truths.items():
        yield Heading(f"{called(name)}, whose true value is {number(truth, 'unknown')}; at the last checkpoint:")
        rows = [["estimator", "visits", *headings]]
        for row in result.final:
            if row.get("target", name) == name:
                cells = ["" if row.get(key) is None else format(row[key], style) for key, style in formats.items()]
                rows.append([row["estimator"], row["visits"], *cells])
        yield rows


def _optimum(solved: Learned | Solution) -> Pieces:
    best, by_state = number(solved.optimal), number(solved.optimal_policy_value)
    if solved.optimal_policy_value is None or best == by_state:
        yield f"The optimal policy: {best}"
    else:
        yield f"The best possible, for a policy that knows how many steps are left: {best}"
        yield f"The policy named optimal, which goes by the state alone: {by_state}"


def _policy_heading(learned: Learned) -> Heading:
    if learned.method == "safe":
        return Heading("The policy that method=safe returns")
    policy = "policy" if learned.planned_states else "greedy policy"
    planning = ", with lookahead" if learned.lookahead else ""
    return Heading(f"The {policy} of {learned.method}{planning}")


def _learning(learned: Learned) -> Pieces:
    """How learning ended, and what a transition table says of the policy."""
    if learned.planned_states:
        yield f"States where lookahead chose another action than Q would: {learned.planned_states:,}"
    if learned.never_ends:
        yield "It never ends some of its episodes" + (": they are cut at the limit." if learned.max_steps else ".")
    if learned.exact is not None:
        yield f"Exact value{within(learned.max_steps)}: {number(learned.exact)}"
    if learned.optimal is not None:
        yield from _optimum(learned)
    if learned.suboptimal_states is not None:
        yield f"States where it does worse than the policy named optimal: {learned.suboptimal_states:,}"
    if learned.settled:
        yield "It has settled: it hardly changed towards the end."
    elif learned.settled is not None:
        yield "It has not settled, so more episodes may improve it."


def _judged(result: Control, learned: Learned) -> Pieces:
    if not learned.fresh_episodes:
        yield str(learned.estimates["weighted"].withheld)
        return
    if result.is_from_data:
        yield f"Its value, from the {words.counted_units(result, learned.fresh_episodes)} that were kept back:"
    else:
        yield f"Its value, from {learned.fresh_episodes:,} fresh episodes:"
    yield from _estimates(result, learned.estimates)
    if learned.guaranteed:
        yield f"Guaranteed {level(result)} interval: {interval(learned.guaranteed, DIGITS)}"


@_pieces.register
def _control(result: Control) -> Pieces:
    learned_from = words.counted_units(result, result.episodes)
    yield Heading(f"{subject(result)}: learned from {learned_from}, in {words.counted(result.rounds, 'round')}")
    for learned in result.methods():
        yield _policy_heading(learned)
        yield from _learning(learned)
        yield from _judged(result, learned)


def _episodes(needed: float | None) -> str:
    if needed is None:
        return "no interval"
    return f"{needed:,}" if needed < 1e15 else f"{needed:.3g}"


@_pieces.register
def _solution(result: Solution) -> Pieces:
    yield Heading(f"{subject(result)}: exact values{within(result.max_steps)}")
    yield f"{called(result.target)}: {number(result.exact, 'no value, as it never ends')}"
    if result.epsilon:
        yield f"Among the policies that explore by ε = {result.epsilon:g}:"
    yield from _optimum(result)
    if not result.episodes_needed:
        return
    rows = [["estimator", "variance per episode", f"episodes for ±{result.episodes_needed['precision']:g}"]]
    for name, variance in result.variance.items():
        unknown = "infinite" if name in result.infinite_variance else "beyond 1e308"
        rows.append([name, number(variance, unknown), _episodes(result.episodes_needed[name])])
    yield rows
    if result.tail_index:
        meaning = ", so their variance is infinite." if result.tail_index <= 2 and not result.max_steps else ""
        yield f"Tail index of the weights without a limit: {result.tail_index:.3f}{meaning}"


def _took(result: Result) -> str:
    executor = result.executor
    text = f"Took {result.seconds:.2f} s"
    if result.task != "solve":
        kind = "Ray actor" if executor["kind"] == "ray" else "thread"
        text += f" on {words.counted(executor['workers'], kind)}"
    events = {"resumed": executor["resumed"], "retried": executor["retried"]}
    return ", ".join([text, *(f"{shards:,} shards {event}" for event, shards in events.items() if shards)]) + "."


def details(result: Result) -> tuple[list[str | TextTable], list[str]]:
    """The headings, lines and tables; and then the remarks and notes that go below them."""
    pieces: list[str | TextTable] = []
    remarks: dict[tuple[str, str], list[str]] = {}
    for piece in _pieces(result):
        if isinstance(piece, Remark):
            remarks.setdefault((piece.opening, piece.text), []).append(piece.about)
        else:
            pieces.append(piece)
    said = " ".join(verdict(result))
    below = []
    for (opening, text), subjects in remarks.items():
        remark = words.in_units(result, text)
        if called(remark) not in said:
            below.append(opening.format(listing(list(dict.fromkeys(subjects)))) + remark)
    saved = [f"Episodes are in {result.saved}"] if result.saved else []
    return pieces, [*below, *result.notes, _took(result), *saved]


def _as_text(piece: str | TextTable) -> Iterator[str]:
    if isinstance(piece, list):
        widths = [max(map(len, column)) for column in zip(*piece, strict=True)]
        for first, *rest in piece:
            yield "  " + "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
    else:
        yield f"\n{piece}" if isinstance(piece, Heading) else f"  {piece}"


def _wrapped(paragraphs: list[str]) -> Iterator[str]:
    for text in paragraphs:
        yield from textwrap.wrap(text, 110, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def summarise(result: Result) -> str:
    pieces, below = details(result)
    lines = [line for piece in pieces for line in _as_text(piece)]
    return printable("\n".join([*_wrapped(verdict(result)), *lines, "", *_wrapped(below)]))
