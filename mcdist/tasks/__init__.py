"""One module for each task: its recipe, and its learner."""
