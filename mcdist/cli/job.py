"""One composed config, run through the public API."""

import functools
import sys
import traceback
from dataclasses import dataclass
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

import mcdist
from mcdist.cli.sweep import Outcome
from mcdist.errors import McdistError, printable, unknown
from mcdist.io.locations import extend, without_secrets
from mcdist.settings import Settings

TASKS = ("evaluate", "study", "control", "solve")


@functools.cache
def _announce_compiling() -> None:
    from numba.core import event

    class Announcer(event.Listener):
        said = False

        def on_start(self, _: Any) -> None:
            if not self.said:
                self.said = True
                print(
                    "Compiling kernels. Built-in ones are kept, so that takes a few seconds only once.", file=sys.stderr
                )

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Announcer())


def _setting(config: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        config = (config or {}).get(key)
    return config


def explain(error: Exception) -> str:
    if isinstance(error, McdistError):
        return printable(str(error))
    if isinstance(error, OSError):
        return f"A file could not be read or written: {error}"
    if isinstance(error, MemoryError):
        return "Out of memory."
    return "".join(traceback.format_exception(error))


@dataclass
class Runner:
    """`out` is used where the config has none. It may travel to Hydra's Ray launcher."""

    out: str
    error: Exception | None = None

    def __call__(self, config: Any) -> Outcome | None:
        hydra = HydraConfig.get()
        if hydra.mode != RunMode.MULTIRUN:
            try:
                self._run(config, None)
            except Exception as error:  # raised again outside Hydra, which would add lines of its own
                self.error = error
            return None
        keys = [text.partition("=")[0].lstrip("+~") for text in hydra.overrides.task]
        choices, whole = hydra.runtime.choices, OmegaConf.to_container(config, resolve=True)
        values = {key: choices[key] if key in choices else _setting(whole, key) for key in keys}
        print(f"\nJob {hydra.job.num}: {without_secrets(' '.join(text.lstrip('+') for text in hydra.overrides.task))}")
        try:
            return Outcome(hydra.job.num, values, self._run(config, hydra.job.num), None)
        except Exception as error:  # a failing job must not lose the others
            print(f"mcdist: job {hydra.job.num} failed: {explain(error)}", file=sys.stderr)
            return Outcome(hydra.job.num, values, None, explain(error))

    def _run(self, config: Any, number: int | None) -> dict[str, Any]:
        options: Any = OmegaConf.to_container(config, resolve=True)
        task, env, data = options.pop("task"), options.pop("env"), options.pop("data")
        if task not in TASKS:
            raise unknown("task", task, TASKS)
        options["out"] = options["out"] or self.out
        if data is not None and env != {"name": "blackjack", "naturals": "ignore"}:
            options["states_of"] = env
        for name in ("out", "save") if number is not None else ():
            options[name] = options[name] and extend(str(options[name]), str(number))
        for name in options.keys() - Settings.__dataclass_fields__.keys():
            raise unknown("setting", name, Settings.__dataclass_fields__)
        if Settings(**options).progress:  # a mistake shows here, before the slow imports
            _announce_compiling()
        result = getattr(mcdist, task)(env if data is None else str(data), **options)
        print(f"{result}\nResults are in {result.out}")
        return dict(result.document)
