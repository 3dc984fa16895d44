"""The command line as people type it, rewritten as Hydra needs it."""

import itertools
import math
import re
from decimal import Decimal
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from mcdist.cli.secrets import Vault
from mcdist.errors import McdistError, unknown
from mcdist.io.locations import is_uri
from mcdist.settings.checks import MOST_CANDIDATES
from mcdist.settings.describe import unknown_setting
from mcdist.settings.groups import SETTINGS

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
KEYS = ["task", "experiment", "env", "data", *(name for name in SETTINGS if name != "states_of")]
_FLAGS_WITH_VALUES = "--cfg -c --package -p --config-path -cp --config-name -cn --config-dir -cd --info -i".split()
_TEXT = re.compile(
    r"data|targets?(\..*)?|behavior|compare_to|subject_to\..*|start|out|save|address|(env\.)?columns\..*|env\.(id|path|starts|factory|state_of)"
)
_NAME_LISTS = ("targets", "columns.state", "columns.next_state")
_FUNCTION = re.compile(r"(choice|glob|range|interval|tag|sort|shuffle)\(")  # Hydra's, for sweeps
# These reach the user's code unchecked:
_KEYWORDS = re.compile(r"(env\.kwargs|target_kwargs|behavior_kwargs|grid|scenarios)(\..*)?")
_PIECE = re.compile(r"""'[^']*'|"[^"]*"|(?<=[{,]) *\w+:|[^,()\[\]{}]+""")  # quoted text, a dict's key, or a value
_NUMBER = r" *(-?\d+(?:\.\d+)?) *"
_RANGE = re.compile(rf"range\({_NUMBER},{_NUMBER}(?:,{_NUMBER})?\)")
_LIKE = "with no spaces round the =, such as task=control or data=log.csv. See mcdist --help."
_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def choices(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def quoted(text: str) -> str:
    return str(QuotedString(text, Quote.single).with_quotes())


def _as_text(key: str, value: str, sweeping: bool) -> str:
    """Paths and labels may hold anything, and 007 must not become 7."""
    if value == "null" or value[:1] in ("'", '"', "{") or _FUNCTION.match(value):
        return value
    lists_texts = key in _NAME_LISTS or key.startswith("subject_to.")
    if value.startswith("[") and (lists_texts or key in ("start", "target", "behavior")):
        flat = lists_texts and not re.search(r"""['"\[\]]""", value[1:-1])
        return f"[{','.join(quoted(item.strip()) for item in value[1:-1].split(','))}]" if flat else value
    items = value.split(",") if sweeping and key not in ("out", "save") else [value]
    return ",".join("null" if item == "null" else quoted(item) for item in items)


def _with_booleans(value: str) -> str:
    """To Hydra, no and off are text, which is true. Read them as YAML does; in quotes they stay text."""
    return _PIECE.sub(lambda piece: _BOOLEANS.get(piece[0].strip().lower(), piece[0]), value)


def _listed(word: str, first: str, stop: str, step: str) -> str:
    """In a grid, range() lists the values of one run. It is not Hydra's sweep over them."""
    begin, size = Decimal(first), Decimal(step)
    count = math.ceil((Decimal(stop) - begin) / size) if size else 0
    if not 0 < count <= MOST_CANDIDATES:
        raise McdistError(f"{word} must give from 1 to {MOST_CANDIDATES:,} values.")
    return f"[{','.join(format(begin + place * size, 'f') for place in range(count))}]"


def _top(key: str) -> str:
    """The setting that a dotted key belongs to."""
    return re.split(r"[./@]", key)[0]


def _check_choice(group: str, name: str) -> None:
    if name in (*choices(group), "null"):
        return
    if group == "env" and re.search(r"-v\d+$", name):
        raise McdistError(f"Write env=gym env.id={name}.")
    if group == "env" and ":" in name:
        raise McdistError(f"Write env=python env.factory={name}.")
    raise unknown(group, name, choices(group))


class Arguments:
    def __init__(self, argv: list[str]) -> None:
        self.flags: list[str] = []
        self.overrides: list[str] = []
        self.typed: dict[str, str] = {}  # each key's value, as it was typed
        self.vault = Vault()  # the keys that `overrides` refer to
        settings: list[str] = []
        for before, word in itertools.pairwise(["", *argv]):
            is_flag = word.startswith("-") or (before in _FLAGS_WITH_VALUES and "=" not in word)
            if word.startswith("--") and re.split("[.=]", word[2:])[0].replace("-", "_") in KEYS:
                raise McdistError(f"Write {word} without dashes, as setting=value, {_LIKE}")
            (self.flags if is_flag else settings).append(word)
        self.sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"}.intersection(argv))
        for word in settings:
            self._add(word)
        self.launching = self.sweeping and self.uses("launcher")  # the jobs then run in other processes

    def uses(self, plugin: str) -> bool:
        return self.typed.get(f"hydra/{plugin}", "basic") != "basic"

    def _add(self, word: str) -> None:
        if word.startswith("~"):
            self.overrides.append(self.vault.hide(word))
            return
        prefixed, equals, value = word.partition("=")
        key = prefixed.lstrip("+")
        if not equals or not value or is_uri(word):
            raise McdistError(f"{word!r} should be setting=value, {_LIKE}")
        self._check_names(key, value)
        self.typed[key] = value
        value = self._for_hydra(word, key, self.vault.hide(value))
        if _top(key) != "hydra":  # whether a key is new to the config is not the user's worry
            prefixed = f"++{key}" if "." in key else key
        self.overrides.append(f"{prefixed}={value}")

    def _check_names(self, key: str, value: str) -> None:
        """Refuse an unknown setting, env or preset, for which Hydra's own message would be long."""
        if _top(key) not in ("hydra", *KEYS):
            raise unknown_setting(key, KEYS)
        has_own_configs = any(flag.startswith(("--config", "-cd", "-cp")) for flag in self.flags)
        if key in ("env", "experiment") and not has_own_configs and "(" not in value:
            for name in value.split(","):
                _check_choice(key, name)

    def _for_hydra(self, word: str, key: str, value: str) -> str:
        """The value, written so that Hydra reads it as the user meant it."""
        if _TEXT.fullmatch(key) or is_uri(value):
            return _as_text(key, value, self.sweeping)
        if _top(key) == "grid" and (numbers := _RANGE.fullmatch(value)):
            self.typed[key] = _listed(word, *numbers.groups("1"))
            return self.typed[key]
        if not self.sweeping and _FUNCTION.match(value):
            raise McdistError(f"{word} is for a sweep. Add -m.")
        if not self.sweeping and "," in value and value[0] not in "[{'\"":
            raise McdistError(f"{word} has several values. Write {key}=[{value}] for a list, or add -m for a sweep.")
        return _with_booleans(value) if _KEYWORDS.fullmatch(key) else value
