"""Buy values from a finite pool until the answer is known. See docs/internals/stopping.md."""
