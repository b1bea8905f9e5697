"""Compare two models of a table with a test that may be repeated."""
