# @package _global_
# Bias and error of first and every visits on the self-loop
defaults:
  - override /env: self_loop
task: study
estimators: [ordinary]
visits: both
runs: 100000
episodes: 100
checkpoints: [1, 3, 10, 30, 100]
