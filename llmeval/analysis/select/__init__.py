"""Draw the next rows to label."""
