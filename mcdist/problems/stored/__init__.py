"""Episodes that are already made: those that mcdist saved, and logs. One source serves them all."""
