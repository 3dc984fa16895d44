# @package _global_
# How often intervals hold as the target moves away from the expert
defaults:
  - override /env: icu_sepsis
task: study
behavior: expert
target: optimal
blend: [0, 0.1, 0.25, 0.5, 1]
use_model: false
return_range: [0, 1]
runs: 1000
episodes: 1e4
checkpoints: [100, 300, 1000, 3000, 10000]
