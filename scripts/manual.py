"""Writes the tables of docs/settings.md from the settings themselves."""

import re
from dataclasses import fields
from pathlib import Path

from mcdist.api import KEYWORDS
from mcdist.settings import describe
from mcdist.settings.groups import DEFAULTS, GROUPS

PAGE = Path(__file__).parents[1] / "docs/settings.md"


def table(group):
    lines = ["| Setting | Default | Tasks | Meaning |", "|---|---|---|---|"]
    for spec in fields(group):
        default = "" if DEFAULTS[spec.name] in (None, {}) else f"`{describe.spelt(DEFAULTS[spec.name])}`"
        tasks = [task for task, keywords in KEYWORDS.items() if spec.name in keywords]
        others = [task for task in KEYWORDS if task not in tasks]
        listed = ", ".join(tasks) if len(others) > 1 else " but ".join(["all", *others])
        example = (
            describe.python_example(spec.name) if spec.name == "states_of" else describe.command_example(spec.name)
        )
        lines.append(f"| `{spec.name}` | {default} | {listed} | {spec.metadata['meaning']} `{example}` |")
    return "\n".join(lines)


def with_settings(page):
    """Each group's table stands straight under its heading."""
    for group in GROUPS:
        heading = f"## {group.__doc__}\n\n"
        before, found, after = page.partition(heading)
        assert found, heading
        page = before + heading + table(group) + "\n\n" + re.sub(r"^(\|.*\n)+\n", "", after)
    return page


if __name__ == "__main__":
    PAGE.write_text(with_settings(PAGE.read_text()))
