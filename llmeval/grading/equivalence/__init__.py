"""Decide whether two answers have one value."""
