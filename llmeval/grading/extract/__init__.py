"""Find the answer that a response commits to."""
