# @package _global_
# The optimal blackjack policy, by exploring starts
task: control
method: exploring_starts
focus: true
episodes: 1e8
