"""Comparisons between runs: their statistics, and the papers' tables."""
