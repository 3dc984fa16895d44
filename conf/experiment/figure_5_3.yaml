# @package _global_
# The error of ordinary and weighted importance sampling
task: study
start: [13, 2, true]
target: stick_20
behavior: uniform
runs: 10000
episodes: 1e4
