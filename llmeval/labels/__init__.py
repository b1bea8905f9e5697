"""Sheets on which people label responses, and how their labels reach a score table."""
