"""Tests of whether a log can answer: overlap, balance, and dependence between its episodes."""
