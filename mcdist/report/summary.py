"""A result in words, for the terminal and the page."""

import textwrap
from collections.abc import Iterator
from typing import Any

from mcdist.errors import printable

Document = dict[str, Any]


def number(value: float | None, missing: str = "none") -> str:
    if value is None:
        return missing
    if value == 0 or 1e-2 <= abs(value) < 1e12:
        return f"{value:.6f}" if abs(value) < 1e3 else f"{value:.3f}"
    return f"{value:.6g}"


def interval(bounds: list[float] | None) -> str:
    return "withheld" if bounds is None else f"[{number(bounds[0])}, {number(bounds[1])}]"


def share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def table(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()


def wrapped(text: str) -> Iterator[str]:
    yield from textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent="    ")


def subject(document: Document) -> str:
    settings = document["settings"]
    env = settings.get("env") or {}
    return str(settings.get("data") or env.get("id") or env.get("factory") or env.get("path") or env["name"])


def _estimates(estimates: Document, heading: str = "estimator") -> Iterator[str]:
    rows = [
        [name, number(e["value"]), number(e["stderr"], "withheld"), interval(e["interval"])]
        for name, e in estimates.items()
    ]
    yield from table([[heading, "value", "stderr", "95% interval (approximate)"], *rows])
    for key, lead in (("withheld", "No error bar for {}: "), ("assumes", "The interval of {} assumes: ")):
        for text in dict.fromkeys(e[key] for e in estimates.values() if e[key]):
            yield from wrapped(lead.format(", ".join(n for n, e in estimates.items() if e[key] == text)) + text)


def _target(part: Document, document: Document) -> Iterator[str]:
    if part["guaranteed"]:
        yield f"  Guaranteed 95% interval: {interval(part['guaranteed'])}"
    elif not document["behavior_estimated"]:
        yield "  No guaranteed interval: give return_range=[low,high], the bounds on a return, for one."
    if part["exact"] is not None:
        yield f"  Exact value: {number(part['exact'])}"
    yield from _estimates(part["estimates"])
    if part["effective_episodes"] != document["episodes"] or part["mean_weight"] != 1:
        largest = part["largest_weight_share"]
        yield (
            f"  Effective episodes {part['effective_episodes'] or 0:,.1f}; "
            f"mean weight {number(part['mean_weight'], 'beyond 1e308')}"
            + (f"; the largest weight is {100 * largest:.3g}% of all" if largest else "")
        )
    if part["unsupported_mass"]:
        yield (
            f"  Unsupported mass: {part['unsupported_mass']:.2%} of the target's probability is on actions never "
            "logged in their state."
        )
    if "difference" in part:
        if part["guaranteed_difference"]:
            yield f"  Guaranteed 95% interval for its gain over the behavior: {interval(part['guaranteed_difference'])}"
        yield from _estimates(part["difference"], "gain over the behavior")


def _evaluate(document: Document) -> Iterator[str]:
    limit, discounted = document["max_steps"], document.get("horizon")
    cut = 0 if discounted else document["truncated"]
    horizon = f"{limit:,}-step value" if limit else "Value up to the cut" if cut else "Value"
    yield f"{subject(document)}: {document['episodes']:,} episodes, {document['steps']:,} steps"
    if discounted and document["truncated"]:
        yield f"Episodes that go on are stopped, as the discount leaves nothing after {discounted:,} steps."
    if cut:
        yield (
            f"{cut:,} episodes ({document['truncated_share']:.2%}) were cut, not ended: "
            "this is the value up to the cut."
        )
    if behavior := document.get("behavior"):
        yield f"The behavior's own value: {number(behavior['value'])}, {interval(behavior['interval'])}"
    for name, part in (document.get("targets") or {document["target"]: document}).items():
        yield f"\n{horizon} of {name}"
        yield from _target(part, document)
    if precision := document.get("precision"):
        goal, width = document["settings"]["precision"], precision["half_width"]
        if precision["reached"]:
            yield f"\nStopped at a half-width of {width:.3g}, below precision={goal:g}."
        else:
            now = "no interval can be given yet" if width is None else f"the half-width is {width:.3g}"
            yield f"\nprecision={goal:g} was not reached: {now}. Raise episodes."


def _study(document: Document) -> Iterator[str]:
    yield f"{subject(document)}: {document['runs']:,} runs of {document['episodes']:,} episodes"
    for name, truth in document["truths"].items():
        yield f"\n{name}, whose true value is {number(truth, 'unknown')}; at the last checkpoint:"
        rows = [
            [
                row["estimator"],
                row["visits"],
                *(("" if row[k] is None else f"{row[k]:.4g}") for k in ("bias", "variance", "mse")),
                *(share(row[k]) for k in ("withheld_share", "given_and_wrong", "guaranteed_coverage")),
            ]
            for row in document["final"]
            if row.get("target", name) == name
        ]
        yield from table(
            [
                ["estimator", "visits", "bias", "variance", "mse", "withheld", "given and wrong", "guaranteed holds"],
                *rows,
            ]
        )


def _optimum(part: Document) -> Iterator[str]:
    best, by_state = number(part["optimal"]), number(part.get("optimal_policy_value", part["optimal"]))
    if best == by_state:
        yield f"  The optimal policy: {best}"
    else:
        yield f"  The best possible, heeding the steps that are left: {best}"
        yield f"  The policy optimal, a table by state: {by_state}"


def _control(document: Document) -> Iterator[str]:
    yield f"{subject(document)}: {document['episodes']:,} episodes in {document['rounds']:,} rounds"
    for part in filter(None, (document, document.get("baseline"))):
        limit = f" within {part['max_steps']:,} steps" if part["max_steps"] else ""
        yield f"\nThe greedy policy of {part['method']}"
        if part["never_ends"]:
            yield "  It never ends some of its episodes" + (": they are cut at the limit." if limit else ".")
        if part["exact"] is not None:
            yield f"  Exact value{limit}: {number(part['exact'])}"
        if part["optimal"] is not None:
            yield from _optimum(part)
        if part["suboptimal_states"] is not None:
            yield f"  States where the greedy policy is not optimal, ties aside: {part['suboptimal_states']:,}"
        if not part["fresh_episodes"]:
            yield from wrapped(part["estimates"]["weighted"]["withheld"])
            continue
        guaranteed = f", guaranteed 95% interval {interval(part['guaranteed'])}" if part["guaranteed"] else ""
        yield f"  On {part['fresh_episodes']:,} fresh episodes{guaranteed}:"
        yield from _estimates(part["estimates"])


def _episodes(needed: int | None) -> str:
    if needed is None:
        return "no interval"
    return f"{needed:,}" if needed < 1e15 else f"{needed:.3g}"


def _solve(document: Document) -> Iterator[str]:
    limit = f" within {document['max_steps']:,} steps" if document["max_steps"] else ""
    yield f"{subject(document)}: exact values{limit}\n"
    yield f"  {document['target']}: {number(document['exact'], 'no value, as it never ends')}"
    yield from _optimum(document)
    if needed := document.get("episodes_needed"):
        rows = [
            [
                name,
                number(x, "infinite" if name in document["infinite_variance"] else "beyond 1e308"),
                _episodes(needed[name]),
            ]
            for name, x in document["variance"].items()
        ]
        yield ""
        yield from table([["estimator", "variance per episode", f"episodes for ±{needed['precision']:g}"], *rows])
        if index := document["tail_index"]:
            verdict = ", so their variance is infinite." if index <= 2 and not limit else ""
            yield f"  Tail index of the weights without a limit: {index:.3f}{verdict}"


def summarise(document: Document) -> str:
    tasks = {"evaluate": _evaluate, "study": _study, "control": _control, "solve": _solve}
    lines = [*tasks[document["task"]](document), "", *document["notes"]]
    executor = document["executor"]
    kind = "Ray actor" if executor["kind"] == "ray" else "thread"
    how = f" on {executor['workers']} {kind}{'s' * (executor['workers'] > 1)}" if document["task"] != "solve" else ""
    events = "".join(f", {executor[key]:,} shards {key}" for key in ("resumed", "retried") if executor[key])
    lines.append(f"Took {document['seconds']:.2f} s{how}{events}.")
    if document["saved"]:
        lines.append(f"Episodes are in {document['saved']}")
    return printable("\n".join(lines))
