"""Calibrators, estimators and intervals, on arrays."""
