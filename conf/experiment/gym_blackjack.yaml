# @package _global_
# Monte Carlo control and Q-learning on Gymnasium's own Blackjack-v1
defaults:
  - override /env: gym
env:
  id: Blackjack-v1
task: control
method: epsilon_soft
baseline: q_learning
episodes: 5e5
