"""Task loading and grading."""
