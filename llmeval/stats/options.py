"""The choices that define a fixed-sample analysis."""

ALTERNATIVES = ("two-sided", "greater", "less")
