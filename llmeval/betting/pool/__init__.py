"""Buy values from a finite pool until the answer is known. docs/stopping.md has the method."""
