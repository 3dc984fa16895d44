# @package _global_
# Blackjack values after 1e4 and 5e5 hands, beside the exact ones
env:
  naturals: win
target: stick_20
values: states
episodes: 5e5
checkpoints: [1e4]
