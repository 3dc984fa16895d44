"""The `mcdist` command."""
