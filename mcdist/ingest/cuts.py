"""Where the episodes of a log without ids start. If no flag marks a cut, the steps or the states may show it."""

import numpy as np

from mcdist.ingest.checksums import BLANK
from mcdist.ingest.chunks import Chunk, shifted
from mcdist.ingest.parse import Parser

MOST_HIDDEN = 0.01  # cuts that a batch of rows may be expected to hide


def openings(batch: Chunk, previous: Chunk | None, parser: Parser) -> np.ndarray:
    """Which rows start an episode."""
    opens = shifted("last", batch, previous)
    opens[0] |= previous is None
    if "first" in batch:
        opens |= batch["first"]
    if parser.unnamed.infers_cuts(parser.headers):
        for name, lowest in (("step", 1), ("time", 0)):
            if name in batch:
                return opens | ((batch[name] <= lowest) & (batch[name] < shifted(name, batch, previous)))
        if "seen" in batch:
            return _with_jumps(opens, batch, previous, parser)
    return opens


def _with_jumps(opens: np.ndarray, batch: Chunk, previous: Chunk | None, parser: Parser) -> np.ndarray:
    """Add the openings after a cut. An episode was cut where its next state is not the state of the next row."""
    seen, expected = batch["seen"], shifted("next_seen", batch, previous)
    jumps = (seen != expected) & (expected != BLANK) & ~opens
    if not jumps.any():
        return opens
    opens = opens | jumps
    next_state = parser.unnamed.headers[parser.unnamed.seen[0][1]]
    if (twice := jumps[1:] & opens[:-1]).any():
        row, why = twice.argmax() + 1, "Rows may be missing or out of order, or be those of several envs."
    elif _hidden_cuts(seen[~opens], seen[jumps]) > MOST_HIDDEN:
        row, why = jumps.argmax(), "That looks like a cut. But episodes also pass their start, so others may not show."
    else:
        return opens
    advice = "Add a column episode, or flags of cuts. If there are no cuts, set columns.truncated=null."
    why = f"it is not the {next_state} of the row before. {why} {advice}"
    raise parser.error(int(batch["place"][row]), parser.unnamed.seen[0][0], why)


def _hidden_cuts(passed: np.ndarray, starts: np.ndarray) -> float:
    """How many more cuts to expect, at which the next episode happened to start in the very state that was reached."""
    starts = np.sort(starts)
    matches = starts.searchsorted(passed, "right") - starts.searchsorted(passed)
    return float(matches.sum() / max(len(passed), 1))
