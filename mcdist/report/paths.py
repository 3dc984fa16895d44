"""The picture of the table `paths`."""

from matplotlib import ticker
from matplotlib.figure import Figure

from mcdist.report.canvas import COLOURS, column, groups, panels, shortened
from mcdist.report.ranking import shown_targets
from mcdist.results.tasks import Evaluation

MOST_PANELS = 12
FEWEST_SHARE = 0.01  # of the episodes. Steps that fewer have reached are noise, and would squeeze the rest


def paths(result: Evaluation) -> Figure | None:
    if "paths" not in result.tables:
        return None
    by_name = groups(result.paths, "name")
    names = list(by_name)[:MOST_PANELS]
    targets = shown_targets(result, len(COLOURS)) if result.targets else [result.target]
    title = "The mean at each step, and the middle 90% of the episodes that are still going"
    if len(names) < len(by_name):
        title += f" (the first {len(names)} of {len(by_name)} series)"
    figure, axes = panels(title, len(names), height=4.0)
    for panel, name in zip(axes, names, strict=True):
        by_target = groups(by_name[name], "target")
        for target, colour in zip(targets, COLOURS, strict=False):
            if target not in by_target:
                continue
            episodes = column(by_target[target], "episodes")
            rows = by_target[target].filter(episodes >= FEWEST_SHARE * episodes.max())
            step = column(rows, "step")
            label = shortened(target) if len(targets) > 1 else None
            panel.fill_between(step, column(rows, "low"), column(rows, "high"), color=colour, alpha=0.15, linewidth=0)
            panel.plot(step, column(rows, "mean"), color=colour, label=label, marker="o" if len(step) < 12 else None)
        panel.set(title=shortened(name), xlabel="Step")
        panel.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True))
    return figure
