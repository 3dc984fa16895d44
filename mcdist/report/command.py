"""The settings that a run was given, and the command that gives them again."""

import inspect
import re
import shlex

from mcdist.envs import MAKERS
from mcdist.results.base import Result
from mcdist.settings.describe import flattened, spelt
from mcdist.settings.groups import DEFAULTS, MAY_DIFFER, UNLESS_SAVED, usual_lookahead


def given_settings(result: Result) -> dict[str, object]:
    """The settings that bear on the result and differ from their defaults, under their dotted names."""
    settings = result.settings
    defaults = {**DEFAULTS, **UNLESS_SAVED, **result.saved_with, "task": "evaluate"}
    if result.task != "control":
        defaults["visits"] = "first"
    elif "lookahead" in settings:
        defaults["lookahead"] = usual_lookahead(settings)
    chosen = {key: value for key, value in settings.items() if key not in MAY_DIFFER and value != defaults.get(key)}
    if env := chosen.pop("states_of", None):
        chosen["env"] = env
    return {key: value for key, value in flattened(chosen) if value is not None or not key.startswith("env.")}


def command_of(result: Result) -> str | None:
    """The command, or None if the run was given a Python object, of which the settings hold only a description."""
    words = [f"{key}={spelt(value)}" for key, value in given_settings(result).items()]
    env = result.settings.get("env", {})
    if list(env) == ["name"]:  # so it was an object, unless that name is all that a built-in env takes
        if env["name"] not in MAKERS or inspect.signature(MAKERS[env["name"]]).parameters:
            return None
    can_be_typed = all(re.match(r"[\w.]+=", word) and not re.search(r"<.*>|__main__:|:\w+\(", word) for word in words)
    return shlex.join(["mcdist", *words]) if can_be_typed else None
