"""The shift tests, on tables and on streams."""
