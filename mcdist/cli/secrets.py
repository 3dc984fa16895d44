"""Keeps the keys in URIs out of Hydra's files and off the screen."""

import contextlib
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


class _Discreet:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(without_secrets(text))
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


@contextlib.contextmanager
def discreet_output() -> Iterator[None]:
    """Whoever prints, be it Hydra, a plugin or a warning."""
    out = cast(TextIO, _Discreet(sys.stdout))
    errors = cast(TextIO, _Discreet(sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        yield
