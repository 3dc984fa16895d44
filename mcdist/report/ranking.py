"""The table of many targets, with the best first. It stands in for the tables of each."""

from mcdist.report import words
from mcdist.report.pieces import ASSUMED, HeadedCells, Heading, Pieces, Remark, TextTable
from mcdist.report.words import called, error_of, interval, level, number, rounded, yardstick
from mcdist.results.estimates import Estimate
from mcdist.results.tasks import Evaluation

MOST_ROWS = 50
MOST_REMARKS = 3


def shown_targets(result: Evaluation, most: int) -> list[str]:
    """The first targets in rank, and always the one that they are compared with."""
    names = result.ranked()[:most]
    if result.compare_to in (None, *names):
        return names
    return [*names[:-1], str(result.compare_to)]


def _value(estimate: Estimate) -> str:
    if estimate.impossible:
        return "impossible"
    return rounded(estimate.value, error_of(estimate.interval) if estimate.interval else estimate.sample_stderr)


def _with_error(estimate: Estimate) -> str:
    """The value, with the longer reach of its interval."""
    if estimate.interval is None or estimate.value is None:
        return _value(estimate)
    reach = max(abs(end - estimate.value) for end in estimate.interval)
    return f"{_value(estimate)} ± {rounded(reach, error_of(estimate.interval))}"


def _interval(estimate: Estimate) -> str:
    return interval(estimate.interval) if estimate.interval else ""


def _cells(result: Evaluation, name: str) -> HeadedCells:
    """A target's row, as the heading and text of each cell."""
    target = result.targets[name]
    own = result.leading_estimate(target.estimates)
    relative = target.relative_difference
    gain = result.leading_estimate(target.difference)
    against = [
        (f"minus {yardstick(result)}", _value(gain)),
        (f"{level(result)} interval", _interval(gain)),
        ("relative", "" if relative is None else words.percent(relative, sign="+")),
        ("verdict", target.verdict or ""),
    ]
    if name == result.compare_to:
        against = [(heading, "") for heading, _ in against]
    standing = "could be" if name in result.contenders else ""
    if name == result.best:
        standing = "yes" if result.contenders == [name] else "leads"
    is_weighted = target.effective_episodes not in (None, result.episodes)
    return [
        ("target", called(name)),
        ("best", standing),
        ("cost" if result.minimize else "value", _value(own)),
        (f"{level(result)} interval", _interval(own)),
        *against,
        ("guaranteed value", interval(target.guaranteed) if target.guaranteed and not own.interval else ""),
        ("exact", number(target.exact, "")),
        (f"effective {words.unit(result)}s", f"{target.effective_episodes:,.0f}" if is_weighted else ""),
    ]


def _further_cells(result: Evaluation, name: str) -> HeadedCells:
    """A target's row of metrics and quantiles."""
    target = result.targets[name]
    cells = [("target", called(name)), *((label, _with_error(metric)) for label, metric in target.metrics.items())]
    for share, quantile in target.quantiles.items():
        cells.append((f"quantile {share:g}", rounded(quantile.value, error_of(quantile.interval))))
    return cells


def _remarks(result: Evaluation, names: list[str]) -> Pieces:
    """Reasons differ by their figures, so only the first few are given."""
    reasons: dict[str, list[str]] = {}
    for name in names:
        target = result.targets[name]
        for estimate in map(result.leading_estimate, (target.estimates, target.difference)):
            if estimate.withheld:
                reasons.setdefault(estimate.withheld, []).append(name)
                break
            if estimate.assumes:
                yield Remark(estimate.assumes, "the targets", ASSUMED)
    for reason, whose in list(reasons.items())[:MOST_REMARKS]:
        yield from (Remark(reason, called(name)) for name in whose)
    if len(reasons) > MOST_REMARKS:
        yield Remark("For the other blank intervals, the reason is under withheld in result.json.", "", "")


def _table(rows: list[HeadedCells]) -> TextTable:
    """The rows under their headings, without the columns that are blank in every row."""
    columns = [column for column in zip(*rows, strict=True) if any(text for _, text in column)]
    headings = [column[0][0] for column in columns]
    return [headings, *([text for _, text in row] for row in zip(*columns, strict=True))]


def ranking(result: Evaluation, what: str) -> Pieces:
    """`what` names the figure that the targets are sorted by."""
    names = shown_targets(result, MOST_ROWS)
    yield Heading(f"{what} of each target, with the best first")
    yield _table([_cells(result, name) for name in names])
    if result.metrics or result.quantiles:
        yield Heading("Further figures, in the same order")
        yield _table([_further_cells(result, name) for name in names])
    if left_out := len(result.targets) - len(names):
        yield f"The other {left_out:,} are in result.json, and in to_pandas()."
    yield from _remarks(result, names)
