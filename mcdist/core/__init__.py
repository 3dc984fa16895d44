"""States, actions, models and blocks of episodes."""
