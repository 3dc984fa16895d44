"""Sums that workers fill and the learner merges. Merging the parts gives what the whole would."""
