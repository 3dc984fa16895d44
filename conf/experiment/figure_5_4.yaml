# @package _global_
# Ten runs with infinite variance, to 1e8 episodes each
defaults:
  - override /env: infinite_variance
task: study
target: left
behavior: uniform
runs: 10
episodes: 1e8
