"""All use of Hydra's private parts. pyproject.toml bounds Hydra's version for their sake."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from hydra import version
from hydra._internal.utils import _run_hydra, get_args_parser
from hydra.core.plugins import Plugins


class _Launcher:
    """Passes on the jobs of any sweeper, and shows `on_return` what they return, in this process."""

    def __init__(self, launcher: Any, on_return: Callable[[Any], Any]) -> None:
        self.launcher, self.on_return = launcher, on_return

    def launch(self, *args: Any, **kwargs: Any) -> Any:
        jobs = self.launcher.launch(*args, **kwargs)
        for job in jobs:
            job.return_value = self.on_return(job.return_value)
        return jobs


@contextlib.contextmanager
def _watching_returns(on_return: Callable[[Any], Any]) -> Iterator[None]:
    plugins: Any = Plugins.instance()
    instantiate = plugins.instantiate_launcher
    plugins.instantiate_launcher = lambda *args, **kwargs: _Launcher(instantiate(*args, **kwargs), on_return)
    try:
        yield
    finally:
        del plugins.instantiate_launcher


def _parser() -> argparse.ArgumentParser:
    """Hydra makes one flag's help only when that is shown, which argparse refuses from Python 3.14."""
    from unittest.mock import patch

    with patch.object(argparse.ArgumentParser, "_check_help", lambda *_: None, create=True):
        return get_args_parser()


def run_hydra(words: list[str], conf: str, run: Callable[[Any], Any], on_return: Callable[[Any], Any]) -> None:
    """As `hydra.main`, on these words. In a sweep, the sweeper gets `on_return` of each job's return value."""

    def job(config: Any) -> Any:  # Hydra wants a function, to name the job after its module
        return run(config)

    os.environ["HYDRA_FULL_ERROR"] = "1"  # else Hydra prints errors in its own way, and exits
    version.setbase("1.3")
    parser = _parser()
    parser.prog = "mcdist"
    with _watching_returns(on_return):
        _run_hydra(parser.parse_args(words), parser, job, conf, "config")
