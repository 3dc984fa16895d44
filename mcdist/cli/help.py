"""`mcdist --help`."""

from mcdist.cli.arguments import CONF, choices

TEXT = """\
Monte Carlo rollouts for episodic reinforcement learning.

  mcdist experiment=blackjack_100m
  mcdist env=gym env.id=Taxi-v4 target=optimal behavior_epsilon=0.2 episodes=1e7
  mcdist data=visits.csv target=policy.csv columns.episode=patient return_range=[0,1]
  mcdist -m task=control method=epsilon_soft,glie seed=0,1,2 out=sweep

Tasks (task=)
  evaluate  estimate a policy's value (the default)    study  many runs: bias, error, coverage
  control   learn a policy from episodes               solve  exact values and variances

Envs (env=), or data=FILE|FOLDER|URI for saved episodes or a log
  blackjack (env.naturals=ignore|win), blackjack_cards, infinite_variance, self_loop, icu_sepsis,
  gym (env.id, env.kwargs.NAME, env.state_of), table (env.path, env.starts), python (env.factory)

Presets (experiment=)
{presets}

Settings, with their defaults
  target, behavior    uniform, optimal, a name such as stick_20, a file, or module:function
  targets, blend      several targets in one pass: a list, or shares of target mixed into behavior
  target_epsilon=0, behavior_epsilon=0      the share of uniform mixed in
  start               a state such as [13,2,true], uniform, or exploring
  gamma=1  max_steps=auto  episodes=1e6  seed=0  columns.NAME=NAME
  estimators=[ordinary,weighted]    also per_decision, weighted_per_decision, discounting_aware,
                                    weighted_discounting_aware, doubly_robust (q_hat=fitted)
  values=start|states|actions  visits=first|every|both  step_size
  return_range=[low,high]           for a guaranteed interval; use_model=false ignores the table
  precision                         stop once the interval's half-width is below this
  runs=100  checkpoints  truth      a study's size and yardstick
  method=epsilon_soft               also exploring_starts (focus=false), glie (glie_c=0.9), off_policy,
                                    q_learning; with epsilon=0.1, round_size, baseline=METHOD
  executor=auto|local|ray  workers  address  shard_size
  save=FOLDER  save_format=arrow|parquet
  out=FOLDER  report=true  overwrite=false  progress=true

-m sweeps over comma-separated values. The same command with the same out resumes a run.
--cfg job prints the settings; --hydra-help lists Hydra's own flags. The manual is in docs/."""


def help_text() -> str:
    about = {name: (CONF / "experiment" / f"{name}.yaml").read_text().splitlines()[1] for name in choices("experiment")}
    return TEXT.format(presets="\n".join(f"  {name:22}{line.removeprefix('# ')}" for name, line in about.items()))
