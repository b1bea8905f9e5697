"""Define and load tasks."""
