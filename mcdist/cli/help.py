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
  evaluate  estimate a policy's value (the default)    study  many runs: bias, error, coverage
  control   learn a policy from episodes               solve  exact values and variances
  select    find the best of many policies, in a race

Envs (env=), or data=FILE|FOLDER|URI for saved episodes or a log
  blackjack (env.naturals=ignore|win), blackjack_cards, infinite_variance, self_loop, icu_sepsis,
  gym (env.id, env.kwargs.NAME, env.state_of, env.vector, env.num_envs, env.mask),
  table (env.path, env.starts), python (env.factory, and the same as gym)

Presets (experiment=)
{presets}

Settings, with their defaults. `mcdist task=NAME --help` explains those of one task.
{settings}

-m sweeps over comma-separated values. The same command with the same out resumes a run.
The exit status is 1 for a mistake, and 3 where the check fail_if fails.
--cfg job prints the settings; --hydra-help lists Hydra's own flags. The manual is in docs/."""


def _settings() -> Iterator[str]:
    defaults = {**DEFAULTS, "progress": True}
    for group in GROUPS:
        names = [spec.name for spec in fields(group) if spec.name in KEYS]
        words = [name if defaults[name] in (None, {}) else f"{name}={describe.spelt(defaults[name])}" for name in names]
        yield textwrap.fill("  ".join(words), 110, initial_indent=f"  {group.__doc__:14}", subsequent_indent=" " * 16)


def task_help(task: str) -> str:
    summary = str(getattr(mcdist, task).__doc__).splitlines()[0]
    settings = describe.paragraphs([name for name in KEYWORDS[task] if name in KEYS], describe.command_example)
    return f"{summary}\n\n{settings.replace('`', '')}"


def help_text() -> str:
    about = {name: (CONF / "experiment" / f"{name}.yaml").read_text().splitlines()[1] for name in choices("experiment")}
    presets = [f"  {name:22}{line.removeprefix('# ')}" for name, line in about.items()]
    return TEXT.format(presets="\n".join(presets), settings="\n".join(_settings()))
