"""What the tasks that estimate share: from the settings to questions, and from the tallies to estimates."""
