"""What is kept on disk: saved episodes, and a run's folder."""
