# @package _global_
# Example 5.4: one blackjack state, off-policy, 1e8 episodes
start: [13, 2, true]
target: stick_20
behavior: uniform
episodes: 1e8
