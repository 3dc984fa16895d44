"""The picture of the return's distribution."""

import numpy as np
from matplotlib.figure import Figure

from mcdist.report.canvas import COLOURS, column, groups, panels, shortened
from mcdist.report.words import level, subject
from mcdist.results.tasks import Evaluation

TAIL = 0.002  # left out of the axis at each end, so that a few extreme returns do not flatten the rest


def returns(result: Evaluation) -> Figure | None:
    if "returns" not in result.tables or not len(result.returns):
        return None
    figure, (panel,) = panels(1)
    ends = []
    for place, (name, rows) in enumerate(groups(result.returns, "target").items()):
        value, cumulative, colour = column(rows, "value"), column(rows, "cumulative"), COLOURS[place % len(COLOURS)]
        label = shortened(name or result.target)
        panel.step(np.append(value[0], value), np.append(0, cumulative), where="post", color=colour, label=label)
        ends += value[np.searchsorted(cumulative, [TAIL, 1 - TAIL])].tolist()
        for share, found in result.targets.get(name, result).quantiles.items():
            panel.plot(found.value, share, "o", color=colour)
            panel.plot(found.interval or [], [share] * len(found.interval or []), "|-", color=colour, markersize=10)
            ends += found.interval or [found.value]
    if margin := 0.05 * (max(ends) - min(ends)):
        panel.set_xlim(min(ends) - margin, max(ends) + margin)
    figure.suptitle(f"The return on {shortened(subject(result), 24)}, with quantiles and {level(result)} intervals")
    panel.set(xlabel="Return of an episode", ylabel="Share of episodes with at most that")
    return figure
