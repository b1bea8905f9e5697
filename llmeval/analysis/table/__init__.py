"""Prepare a score table for analysis."""
