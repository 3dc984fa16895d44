"""The estimators, a file for each family. `kinds.py` lists them.

terms/        what each episode or visit adds to an estimate
tallies/      what workers add those terms to, and the learner merges
intervals/    the errors and intervals that a tally gives
diagnostics/  the tests of a log's probabilities, overlap and independence
"""
