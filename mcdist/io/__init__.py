"""Paths and URIs, users' tables, and users' modules."""
