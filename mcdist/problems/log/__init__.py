"""Logged episodes: read and checked once, put in order, and then served like any other source."""
