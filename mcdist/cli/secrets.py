"""Keeps the keys in URIs out of Hydra's files and off the screen."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import TextIO, cast

from mcdist.secrets import LOGIN, SECRET_PARAMETER, without_secrets


class Vault:
    """Hydra writes the command into its files and errors, so it is given ${secret:N} in place of each key."""

    def __init__(self) -> None:
        self.secrets: list[str] = []

    def hide(self, text: str) -> str:
        if "://" not in text:
            return text
        return SECRET_PARAMETER.sub(self._set_aside, LOGIN.sub(self._set_aside, text))

    def _set_aside(self, match: re.Match[str]) -> str:
        if "${" in match[0]:  # the user's own reference, such as ${oc.env:KEY}
            return match[0]
        self.secrets.append(match["secret"])
        before = match.string[match.start() : match.start("secret")]
        after = match.string[match.end("secret") : match.end()]
        return f"{before}${{secret:{len(self.secrets) - 1}}}{after}"

    def reveal(self, number: int) -> str:
        return self.secrets[number]


@contextlib.contextmanager
def _unless_closed(stream: TextIO) -> Iterator[None]:
    """Once a reader such as `head` has had enough, the rest is thrown away, and the run goes on."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Discreet:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with _unless_closed(self._stream):
            self._stream.write(without_secrets(text))
        return len(text)

    def flush(self) -> None:
        with _unless_closed(self._stream):
            self._stream.flush()

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


@contextlib.contextmanager
def discreet_output() -> Iterator[None]:
    """Leave keys out of all that is printed, be it by Hydra, a plugin or a warning."""
    out = cast(TextIO, _Discreet(sys.stdout))
    errors = cast(TextIO, _Discreet(sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        yield
    out.flush()
