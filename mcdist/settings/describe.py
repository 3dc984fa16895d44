"""Settings in words, for `help()`, `--help` and the manual."""

import json
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from mcdist.errors import McdistError, unknown
from mcdist.settings.groups import SETTINGS

OTHER_WORDS = {"policy": "target", "policies": "targets", "discount": "gamma", "horizon": "max_steps", "log": "data"}


def unknown_setting(name: str, known: Collection[str]) -> McdistError:
    if OTHER_WORDS.get(name) in known:
        return McdistError(f"Unknown setting {name!r}. Did you mean {OTHER_WORDS[name]}?")
    return unknown("setting", name, known)


def spelt(value: Any) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelt, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings, under their dotted names."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield "env" if prefix + key == "env.name" else prefix + key, value


def command_example(name: str) -> str:
    example = {name: SETTINGS[name].metadata["example"]}
    words = [f"{key}={spelt(value)}" for key, value in flattened(example)]
    return " ".join(f"'{word}'" if "<" in word or ">" in word else word for word in words)  # or a shell would redirect


def python_example(name: str) -> str:
    return f"{name}={SETTINGS[name].metadata['example']!r}"


def paragraphs(names: Iterable[str], example_of: Callable[[str], str]) -> str:
    """Each setting's name, and under it its meaning and an example."""
    lines = []
    for name in names:
        meaning = textwrap.wrap(
            SETTINGS[name].metadata["meaning"], 100, initial_indent="    ", subsequent_indent="    "
        )
        lines += [name, *meaning, f"    Example: {example_of(name)}"]
    return "\n".join(lines)
