"""Writes the tables of docs/settings.md from the settings, and docs/api.md from the signatures and docstrings."""

import ast
import inspect
import itertools
import re
import textwrap
from dataclasses import fields
from pathlib import Path

import mcdist
from mcdist import envs
from mcdist.api import KEYWORDS
from mcdist.errors import joined
from mcdist.results.estimates import Comparison, Quantile
from mcdist.settings import describe
from mcdist.settings.groups import DEFAULTS, GROUPS

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- scripts/manual.py writes the rest of this page. -->\n"
METHODS = ["verdict", "value", "interval", "rows", "to_pandas", "to_dict", "plot", "document"]  # of every result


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
        lines.append(f"| `{spec.name}` | {default} | {listed} | {spec.metadata['meaning']} Example: `{example}` |")
    return "\n".join(lines)


def with_settings(page):
    """Each group's table stands straight under its heading."""
    for group in GROUPS:
        heading = f"## {group.__doc__}\n\n"
        before, found, after = page.partition(heading)
        assert found, heading
        page = before + heading + table(group) + "\n\n" + re.sub(r"^(\|.*\n)+\n", "", after)
    return page


def signature(name, thing):
    """Without the types, which each version of Python spells in its own way."""
    parameters = inspect.signature(thing).parameters.values()
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in parameters if one.name != "self"])
    lines = textwrap.wrap(f"{name}{bare}".replace("<factory>", "{}"), 110, subsequent_indent="    ")
    return "\n".join(["```text", *lines, "```"])


def prose(thing):
    """Its docstring as Markdown."""
    text = inspect.cleandoc(inspect.unwrap(thing).__doc__ or "")
    text = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text)
    text = re.sub(r"(?m)^    (\w+): ", r"- `\1`: ", text)
    return re.sub(r"(?m)^Attributes:\n", "", text).replace("\n        ", "\n  ")


def one_line(text):
    return " ".join(text.split())


def field_docstrings(kind):
    """The text that stands below each field in the class's own source."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    for statement, below in itertools.pairwise(definition.body):
        if isinstance(statement, ast.AnnAssign) and isinstance(below, ast.Expr):
            yield statement.target.id, one_line(below.value.value)


def attributes(kind, beside=object):
    """A row for each field and table, but for those that `kind` shares with the class `beside`."""
    rows = {}
    for parent in reversed(kind.__mro__[:-1]):
        if parent not in beside.__mro__:
            rows |= dict(field_docstrings(parent))
            for name in re.findall(r"(?m)^    (\w+) = table\(", inspect.getsource(parent)):
                rows[name] = f"A [table](results.md#tables). {getattr(kind, name).__doc__}"
    return [f"| `{name}` | {meaning} |" for name, meaning in rows.items()]


def result_section(name, kind, beside=object, more=()):
    rows = ["| Attribute | Meaning |", "|---|---|", *more, *attributes(kind, beside)]
    pictures = [f"`{one}`" for one in getattr(kind, "pictures", ())]
    plots = [f"`plot` can draw {joined(pictures)}."] if pictures else []
    return [f"### {name}", prose(kind), "\n".join(rows), *plots]


def section(name, thing):
    return [f"### mcdist.{name}", signature(name, thing), prose(thing)]


def reference():
    parts = ["## Tasks"]
    for name in [*KEYWORDS, "load"]:
        parts += section(name, getattr(mcdist, name))
    members = {name: getattr(mcdist.Result, name) for name in METHODS}
    methods = [f"| `{name}{'()' * callable(one)}` | {one_line(one.__doc__)} |" for name, one in members.items()]
    parts += ["## Results", *result_section("mcdist.Result", mcdist.Result, more=methods)]
    for name in ("Evaluation", "Selection", "Study", "Control", "Solution"):
        parts += result_section(f"mcdist.{name}", getattr(mcdist, name), mcdist.Result)
    parts += result_section("mcdist.Estimate", mcdist.Estimate)
    parts += [*result_section("Comparison", Comparison, mcdist.Evaluation), *result_section("Quantile", Quantile)]
    parts += ["## Problems and policies", *section("Simulator", mcdist.Simulator)]
    parts += ["### mcdist.Random", prose(mcdist.Random), "[Simulators](simulators.md#random-draws) lists them."]
    parts += ["### mcdist.Model", signature("Model.build", mcdist.Model.build), prose(mcdist.Model.build)]
    for name in ("batched", "greedy", "agent"):
        parts += section(name, getattr(mcdist, name))
    parts += ["### mcdist.envs", prose(envs)]
    for name in [*envs.MAKERS, "arrays"]:
        parts += [signature(f"envs.{name}", getattr(envs, name)), prose(getattr(envs, name))]
    classes = {"Estimators": ["Estimator", "Batch"], "Errors": ["McdistError", "UserCodeError", "CheckFailed"]}
    for heading, names in classes.items():
        parts.append(f"## {heading}")
        for name in names:
            parts += [f"### mcdist.{name}", prose(getattr(mcdist, name))]
    return "\n\n".join(filter(None, parts))


def with_reference(page):
    return f"{page.partition(MARK)[0]}{MARK}\n{reference()}\n"


if __name__ == "__main__":
    for name, rewrite in {"settings.md": with_settings, "api.md": with_reference}.items():
        (DOCS / name).write_text(rewrite((DOCS / name).read_text()))
