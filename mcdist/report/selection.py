"""What is said of a race: its winner, how sure that is, and the first rows of its ranking."""

from collections import Counter
from collections.abc import Iterator

import pyarrow.compute as pc

from mcdist.errors import joined, listing
from mcdist.report import words
from mcdist.report.pieces import Heading, Pieces
from mcdist.report.words import called, counted, level, number, rounded
from mcdist.results.base import where_to_find
from mcdist.results.estimates import unseen_share
from mcdist.results.record import Row
from mcdist.results.tasks import Selection

MOST_ROWS, MOST_NAMED = 15, 3
FATES = {
    "beaten": "were shown to be worse",
    "close": "cannot be better by more than the tolerance",
    "infeasible": "break a constraint",
    "contender": "were still in the race",
}


def _names(names: list[str]) -> str:
    """The names of a grid's points have commas of their own."""
    return listing([f"({name})" if ", " in name else called(name) for name in names], MOST_NAMED)


def _constraints(result: Selection) -> str:
    bounds = result.settings.get("subject_to") or {}
    return joined([f"{name}{bound}" for name, own in bounds.items() for bound in own]) if bounds else ""


def _most_played(result: Selection) -> str:
    return f"{pc.max(result.ranking['episodes']).as_py():,} episodes"


def _without_a_winner(result: Selection) -> str:
    none = f"None of the {result.candidates:,} candidates"
    if result.decided:
        return f"{none} meets {_constraints(result)}, with {level(result)} confidence."
    return (
        f"{none} seems to meet {_constraints(result)}, but after {_most_played(result)} "
        f"{_names(result.contenders)} still might. Raise episodes, or loosen the bounds."
    )


def _undecided(result: Selection) -> Iterator[str]:
    rivals = result.contenders[1:]
    if result.did_alike:
        yield f"Nothing tells the {result.candidates:,} candidates apart: they did alike in {_most_played(result)}."
        return
    yield f"{result.best} leads the {result.candidates:,} candidates, but {_most_played(result)} did not decide it."
    if rivals:
        yield (
            f"{_names(rivals)} could still be better by more than {result.tolerance or 0:.3g}. "
            "Raise episodes or tolerance."
        )
    if not result.shown_feasible:
        yield f"It seems to meet {_constraints(result)}, but that has not been shown. Raise episodes, or loosen that."


def standing(result: Selection) -> Iterator[str]:
    if result.best is None:
        yield _without_a_winner(result)
    elif result.decided:
        claim = f"is within {result.tolerance:.3g} of the best" if result.tolerance else "is the best"
        if constraints := _constraints(result):
            claim = f"meets {constraints}, and {claim} that does, among {result.candidates:,} candidates"
        else:
            claim += f" of the {result.candidates:,} candidates"
        yield f"Choose {result.best}. With {level(result)} confidence, it {claim}."
    else:
        yield from _undecided(result)


def grounds(result: Selection) -> Iterator[str]:
    if result.best is not None and result.decided and not result.ranges_known:
        rarity = words.may_have_missed(unseen_share(pc.min(result.ranking["episodes"]).as_py(), result.confidence))
        yield f"{rarity} for the candidates that left first. The race assumes that it is no larger than those seen."
    if result.truncated and result.truncated < result.episodes and not result.horizon:
        stopped = f"{100 * result.truncated / result.episodes:.3g}% of episodes"
        yield f"These are values up to {result.max_steps or 0:,} steps, where {stopped} were stopped."


def _cells(result: Selection, row: Row) -> list[str]:
    cells = [called(row["target"]), row["status"], f"{row['episodes']:,}", rounded(row["value"], row["stderr"])]
    cells.append(rounded(row["stderr"], row["stderr"]))
    if "exact" in row:
        cells.append(number(row["exact"]))
    return cells + [rounded(row[column], None, 3) for column in result.ranked_metrics.values()]


def race(result: Selection) -> Pieces:
    table = result.ranking
    fates = Counter(table["status"].to_pylist())
    yield Heading(f"The race: {result.episodes:,} episodes in {counted(result.rounds, 'round')}")
    for status, meaning in FATES.items():
        if fates[status]:
            yield f"Candidates that {meaning} ({status}): {fates[status]:,}"
    longest = sorted(table["episodes"].to_pylist())[-2]
    saving = longest * result.candidates / (result.episodes + result.fresh_episodes)
    if saving >= 2:
        yield f"Playing them all as long as the last two would have taken {words.about(saving)} times the episodes."
    headings = ["candidate", "status", "episodes", "cost" if result.minimize else "value", "stderr"]
    if "exact" in table.column_names:
        headings.append("exact")
    yield [[*headings, *result.ranked_metrics], *(_cells(result, row) for row in table[:MOST_ROWS].to_pylist())]
    if len(table) > MOST_ROWS:
        yield f"The other {len(table) - MOST_ROWS:,} are in {where_to_find('ranking')}."
    yield "The race goes by paired differences, which are more precise than these standard errors suggest."
