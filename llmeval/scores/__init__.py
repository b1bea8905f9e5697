"""The score table: its schema, its files and other harnesses' logs."""
