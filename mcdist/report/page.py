"""report.html: one file with the verdict, the pictures, the tables, the settings and the command."""

import base64
import html
from collections.abc import Iterable, Mapping

from mcdist.report.command import command_of, given_settings
from mcdist.report.judgement import has_many
from mcdist.report.pieces import Heading, TextTable
from mcdist.report.summary import details
from mcdist.report.verdict import verdict
from mcdist.report.words import subject
from mcdist.results.base import Result
from mcdist.results.tasks import Evaluation
from mcdist.settings.describe import spelt

# All under one class, so that a notebook's own styles are left alone.
STYLE = """
.mcdist { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 1rem auto; overflow-wrap: anywhere; }
.mcdist h1 { font-size: 1.1rem; font-weight: normal; opacity: .7; }
.mcdist h2 { font-size: 1.05rem; margin: 1.6rem 0 .3rem; }
.mcdist p { margin: .3rem 0; }
.mcdist .verdict { font-size: 1.2rem; border-left: 4px solid #0072B2; padding: .2rem 0 .2rem 1rem; margin: 1rem 0; }
.mcdist .notes { font-size: .9rem; opacity: .8; margin-top: 1.5rem; }
.mcdist img { max-width: 100%; display: block; margin: 1.2rem 0; }
.mcdist .scroll { overflow-x: auto; margin: .5rem 0; }
.mcdist table { border-collapse: collapse; font-size: .9em; font-variant-numeric: tabular-nums; white-space: nowrap; }
.mcdist td, .mcdist th { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #8884; }
.mcdist th { white-space: normal; overflow-wrap: normal; }
.mcdist td:first-child, .mcdist th:first-child { text-align: left; padding-left: 0; }
.mcdist pre { background: #8882; padding: .8rem; white-space: pre-wrap; font-size: 14px; }
"""


def _tagged(tag: str, *texts: str) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


def as_html(piece: str | TextTable) -> str:
    if isinstance(piece, str):
        return _tagged("h2" if isinstance(piece, Heading) else "p", piece)
    cells = "".join(f"<tr>{_tagged('td', *row)}</tr>\n" for row in piece[1:])
    return f'<div class="scroll"><table>\n<tr>{_tagged("th", *piece[0])}</tr>\n{cells}</table></div>'


def image(name: str, png: bytes) -> str:
    return f'<img alt="{name} plot" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def _content(result: Result, drawn: Mapping[str, bytes]) -> list[str]:
    pieces, below = details(result)
    images = [image(name, png) for name, png in drawn.items()]
    has_ranking = isinstance(result, Evaluation) and has_many(result)  # which belongs near the top
    above = 1 if has_ranking else len(images)
    return [
        f'<div class="verdict">{_tagged("p", *verdict(result))}</div>',
        *images[:above],
        *map(as_html, pieces),
        *images[above:],
        f'<div class="notes">{_tagged("p", *below)}</div>',
    ]


def _styled(parts: Iterable[str]) -> str:
    return "\n".join([f'<style>{STYLE}</style>\n<div class="mcdist">', *parts, "</div>"])


def for_notebook(result: Result, drawn: Mapping[str, bytes]) -> str:
    return _styled(_content(result, drawn))


def document(title: str, parts: Iterable[str]) -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
{_tagged("title", title)}
<body style="margin: 0 1rem">
{_styled([_tagged("h1", title), *parts])}
</html>
"""


def whole(result: Result, drawn: Mapping[str, bytes]) -> str:
    command = command_of(result)
    in_python = f"Call mcdist.{result.task} on the same Python objects, with these settings."
    versions = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    reproducing = [
        _tagged("h2", "To reproduce it"),
        f"<pre>{_tagged('code', command)}</pre>" if command else as_html(in_python),
        as_html([["setting", "value"], *([key, spelt(value)] for key, value in given_settings(result).items())]),
        f'<div class="notes">{_tagged("p", versions)}</div>',
    ]
    return document(f"mcdist {result.task}: {subject(result)}", [*_content(result, drawn), *reproducing])
