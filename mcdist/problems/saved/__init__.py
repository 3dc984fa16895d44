"""Episodes that mcdist saved under one behavior table, or with their observations."""
