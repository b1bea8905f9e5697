"""A decision from a list of checks."""
