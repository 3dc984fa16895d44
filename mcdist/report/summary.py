"""A result in words, for the terminal and the page."""

import functools
import textwrap
from collections.abc import Iterator

from mcdist.errors import printable
from mcdist.results import Control, Estimate, Evaluation, Learned, Result, Solution, Study, TargetValue


def number(value: float | None, missing: str = "none") -> str:
    if value is None:
        return missing
    if value == 0 or 1e-2 <= abs(value) < 1e12:
        return f"{value:.6f}" if abs(value) < 1e3 else f"{value:.3f}"
    return f"{value:.6g}"


def interval(bounds: list[float] | None) -> str:
    return "withheld" if bounds is None else f"[{number(bounds[0])}, {number(bounds[1])}]"


def level(result: Result) -> str:
    return f"{100 * result.confidence:g}%"


def subject(result: Result) -> str:
    env = result.settings.get("env") or {}
    return str(result.settings.get("data") or env.get("id") or env.get("factory") or env.get("path") or env["name"])


def _table(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()


def _wrapped(text: str) -> Iterator[str]:
    yield from textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent="    ")


def _within(max_steps: int | None) -> str:
    return f" within {max_steps:,} steps" if max_steps else ""


def _estimates(result: Result, estimates: dict[str, Estimate], heading: str = "estimator") -> Iterator[str]:
    rows = [
        [name, number(e.value), number(e.stderr, "withheld"), interval(e.interval)] for name, e in estimates.items()
    ]
    yield from _table([[heading, "value", "stderr", f"{level(result)} interval (approximate)"], *rows])
    names_by_remark: dict[tuple[str, str], list[str]] = {}
    for name, estimate in estimates.items():
        if estimate.withheld:
            names_by_remark.setdefault(("No error bar for {}: ", estimate.withheld), []).append(name)
        elif estimate.assumes:
            names_by_remark.setdefault(("The interval of {} assumes: ", estimate.assumes), []).append(name)
    for (opening, remark), names in names_by_remark.items():
        yield from _wrapped(opening.format(", ".join(names)) + remark)


def _target(result: Evaluation, target: TargetValue) -> Iterator[str]:
    if target.guaranteed:
        yield f"  Guaranteed {level(result)} interval: {interval(target.guaranteed)}"
    elif target.return_range is None and not result.behavior_estimated:
        yield "  No guaranteed interval: give return_range=[low,high], the bounds on a return, for one."
    if target.exact is not None:
        yield f"  Exact value: {number(target.exact)}"
    yield from _estimates(result, target.estimates)
    if target.effective_episodes != result.episodes or target.mean_weight != 1:
        effective, mean = target.effective_episodes or 0, number(target.mean_weight, "beyond 1e308")
        share = target.largest_weight_share
        largest = f"; the largest weight is {100 * share:.3g}% of all" if share else ""
        yield f"  Effective episodes {effective:,.1f}; mean weight {mean}{largest}"
    if target.quantiles:
        yield from _quantiles(result, target)
    if target.unsupported_mass:
        yield (
            f"  Unsupported mass: {target.unsupported_mass:.2%} of the target's probability is on actions never "
            "logged in their state."
        )


def _quantiles(result: Evaluation, target: TargetValue) -> Iterator[str]:
    rows = [["quantile", "return", f"{level(result)} interval", "mean up to it (CVaR)"]]
    for share, found in target.quantiles.items():
        rows.append([f"{share:g}", number(found.value), interval(found.interval), number(found.tail_mean)])
    yield from _table(rows)
    for why in dict.fromkeys(found.withheld for found in target.quantiles.values() if found.withheld):
        yield from _wrapped(f"No interval for a quantile: {why}")


@functools.singledispatch
def _lines(result: Result) -> Iterator[str]:
    raise NotImplementedError


@_lines.register
def _evaluation(result: Evaluation) -> Iterator[str]:
    each = " for each target, on the same random numbers" if result.targets and not result.behavior else ""
    yield f"{subject(result)}: {result.episodes:,} episodes{each}, {result.steps:,} steps"
    what = f"{result.max_steps:,}-step value" if result.max_steps else "Value"
    if result.truncated and result.horizon:
        yield f"Episodes that go on are stopped, as the discount leaves nothing after {result.horizon:,} steps."
    elif result.truncated:
        what = what if result.max_steps else "Value up to the cut"
        cut = f"{result.truncated:,} episodes ({result.truncated_share:.2%})"
        yield f"{cut} were cut, not ended: this is the value up to the cut."
    if result.behavior:
        yield f"The behavior's own value: {number(result.behavior['value'])}, {interval(result.behavior['interval'])}"
    lead = f": {number(result.value)} ({result.lead()['estimator']})" if result.interval else ""
    if not result.targets:
        yield f"\n{what} of {result.target}{lead}"
        yield from _target(result, result)
    for name, target in result.targets.items():
        yield f"\n{what} of {name}{lead if name == result.target else ''}"
        yield from _target(result, target)
        if name == result.compare_to:
            continue
        gain_over = f"gain over {result.compare_to or 'the behavior'}"
        if target.guaranteed_difference:
            gain = interval(target.guaranteed_difference)
            yield f"  Guaranteed {level(result)} interval for its {gain_over}: {gain}"
        yield from _estimates(result, target.difference, gain_over)
    if result.precision:
        goal, width = result.settings["precision"], result.precision["half_width"]
        if result.precision["reached"]:
            yield f"\nStopped at a half-width of {width:.3g}, below precision={goal:g}."
        else:
            now = "no interval can be given yet" if width is None else f"the half-width is {width:.3g}"
            yield f"\nprecision={goal:g} was not reached: {now}. Raise episodes."


@_lines.register
def _study(result: Study) -> Iterator[str]:
    formats = {"mean": ".6g", "bias": ".4g", "variance": ".4g", "mse": ".4g"}
    formats |= dict.fromkeys(("withheld_share", "given_and_wrong", "guaranteed_coverage"), ".1%")
    headings = ["mean", "bias", "variance", "mse", "withheld", "given and wrong", "guaranteed holds"]
    yield f"{subject(result)}: {result.run_count:,} runs of {result.episodes:,} episodes"
    for name, truth in result.truths.items():
        yield f"\n{name}, whose true value is {number(truth, 'unknown')}; at the last checkpoint:"
        rows = [["estimator", "visits", *headings]]
        for row in result.final:
            if row.get("target", name) == name:
                cells = ["" if row.get(key) is None else format(row[key], style) for key, style in formats.items()]
                rows.append([row["estimator"], row["visits"], *cells])
        yield from _table(rows)


def _optimum(solved: Learned | Solution) -> Iterator[str]:
    best, by_state = number(solved.optimal), number(solved.optimal_policy_value)
    if solved.optimal_policy_value is None or best == by_state:
        yield f"  The optimal policy: {best}"
    else:
        yield f"  The best possible, heeding the steps that are left: {best}"
        yield f"  The policy optimal, a table by state: {by_state}"


@_lines.register
def _control(result: Control) -> Iterator[str]:
    yield f"{subject(result)}: {result.episodes:,} episodes in {result.rounds:,} rounds"
    for learned in result.methods():
        yield f"\nThe greedy policy of {learned.method}"
        if learned.never_ends:
            yield "  It never ends some of its episodes" + (
                ": they are cut at the limit." if learned.max_steps else "."
            )
        if learned.exact is not None:
            yield f"  Exact value{_within(learned.max_steps)}: {number(learned.exact)}"
        if learned.optimal is not None:
            yield from _optimum(learned)
        if learned.suboptimal_states is not None:
            yield f"  States where the greedy policy is not optimal, ties aside: {learned.suboptimal_states:,}"
        if learned.fresh_episodes:
            bounds = (
                f", guaranteed {level(result)} interval {interval(learned.guaranteed)}" if learned.guaranteed else ""
            )
            yield f"  On {learned.fresh_episodes:,} fresh episodes{bounds}:"
            yield from _estimates(result, learned.estimates)
        else:
            yield from _wrapped(str(learned.estimates["weighted"].withheld))


def _episodes(needed: float | None) -> str:
    if needed is None:
        return "no interval"
    return f"{needed:,}" if needed < 1e15 else f"{needed:.3g}"


@_lines.register
def _solution(result: Solution) -> Iterator[str]:
    yield f"{subject(result)}: exact values{_within(result.max_steps)}\n"
    yield f"  {result.target}: {number(result.exact, 'no value, as it never ends')}"
    yield from _optimum(result)
    if not result.episodes_needed:
        return
    rows = [["estimator", "variance per episode", f"episodes for ±{result.episodes_needed['precision']:g}"]]
    for name, variance in result.variance.items():
        unknown, needed = (
            "infinite" if name in result.infinite_variance else "beyond 1e308",
            result.episodes_needed[name],
        )
        rows.append([name, number(variance, unknown), _episodes(needed)])
    yield ""
    yield from _table(rows)
    if result.tail_index:
        verdict = ", so their variance is infinite." if result.tail_index <= 2 and not result.max_steps else ""
        yield f"  Tail index of the weights without a limit: {result.tail_index:.3f}{verdict}"


def _took(result: Result) -> str:
    executor, text = result.executor, f"Took {result.seconds:.2f} s"
    if result.task != "solve":
        kind = "Ray actor" if executor["kind"] == "ray" else "thread"
        text += f" on {executor['workers']} {kind}{'s' if executor['workers'] > 1 else ''}"
    for event, shards in (("resumed", executor["resumed"]), ("retried", executor["retried"])):
        if shards:
            text += f", {shards:,} shards {event}"
    return text + "."


def summarise(result: Result) -> str:
    lines = [*_lines(result), "", *result.notes, _took(result)]
    if result.saved:
        lines.append(f"Episodes are in {result.saved}")
    return printable("\n".join(lines))
