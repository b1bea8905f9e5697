"""E-processes and confidence sequences, on arrays."""
