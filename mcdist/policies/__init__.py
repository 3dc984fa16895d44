"""Policies: one class for each form that users give them in."""
