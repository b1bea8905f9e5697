"""How many labels a width or a power needs."""
