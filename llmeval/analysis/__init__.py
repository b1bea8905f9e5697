"""Answers drawn from a score table."""
