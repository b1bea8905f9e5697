"""Sheets on which people label responses, and the way of their labels into a score table."""
