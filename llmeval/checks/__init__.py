"""The one way from rows to a verdict: a `Check`, which `evaluate` turns into an `Effect`."""
