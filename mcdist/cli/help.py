"""`mcdist --help`."""

import textwrap
from collections.abc import Iterator
from dataclasses import fields

import mcdist
from mcdist.api import KEYWORDS
from mcdist.cli.arguments import CONF, KEYS, choices
from mcdist.settings import describe
from mcdist.settings.groups import DEFAULTS, GROUPS

TEXT = """\
Monte Carlo rollouts for episodic reinforcement learning.

  mcdist experiment=blackjack_100m
  mcdist env=gym env.id=Taxi-v4 target=optimal behavior_epsilon=0.2 episodes=1e7
  mcdist data=visits.csv target=policy.csv columns.episode=patient 'return_range=[0,1]'
  mcdist -m task=control method=epsilon_soft,glie seed=0,1,2 out=sweep

Tasks (task=)
  evaluate  estimate the value of a policy, or compare several (the default)
  select    find the best of many policies
  control   learn a policy, on an env or from a log
  study     repeat an evaluation many times, to measure the estimators' errors
  solve     compute exact values from a transition table

Envs (env=), each with its own settings. For a log or saved episodes, give data=FILE|FOLDER|URI instead.
  blackjack (env.naturals=ignore|win), blackjack_cards, infinite_variance, self_loop, icu_sepsis,
  gym (env.id, env.kwargs.NAME, env.state_of, env.vector, env.num_envs, env.mask),
  table (env.path, env.starts), python (env.factory, and the same as gym)

Presets (experiment=)
{presets}

Settings, with their defaults. `mcdist task=NAME --help` explains those of one task.
{settings}

With -m, a setting may have several values with commas between them, and each combination is run.
To continue an interrupted run, give the same command with the same out.
The exit status is 1 after a mistake, and 3 if the check fail_if fails.
--cfg job prints the settings, and --hydra-help lists Hydra's own flags. The manual is in the repository's docs/."""


def _settings() -> Iterator[str]:
    defaults = {**DEFAULTS, "progress": True}
    for group in GROUPS:
        names = [spec.name for spec in fields(group) if spec.name in KEYS]
        words = [name if defaults[name] in (None, {}) else f"{name}={describe.spelt(defaults[name])}" for name in names]
        yield textwrap.fill("  ".join(words), 110, initial_indent=f"  {group.__doc__:14}", subsequent_indent=" " * 16)


def task_help(task: str) -> str:
    introduction, _, _ = str(getattr(mcdist, task).__doc__).partition("\n\n>>>")
    settings = describe.paragraphs([name for name in KEYWORDS[task] if name in KEYS], describe.command_example)
    return f"{introduction}\n\n{settings}".replace("`", "")


def help_text() -> str:
    about = {name: (CONF / "experiment" / f"{name}.yaml").read_text().splitlines()[1] for name in choices("experiment")}
    presets = [f"  {name:22}{line.removeprefix('# ')}" for name, line in about.items()]
    return TEXT.format(presets="\n".join(presets), settings="\n".join(_settings()))
