# `settings` holds every setting at its default; `mcdist --cfg job` prints them.
defaults:
  - settings
  - env: blackjack
  - _self_
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null # result.json records the settings
  job:
    chdir: false
