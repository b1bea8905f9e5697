"""How many labels a question needs."""
