"""A Gymnasium env, played through its own step()."""
