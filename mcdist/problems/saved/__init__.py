"""Episodes that mcdist saved under one behavior table."""
