"""A problem given by its rules, which mcdist compiles."""
