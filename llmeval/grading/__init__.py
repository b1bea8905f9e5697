"""Decide whether a response is right."""
