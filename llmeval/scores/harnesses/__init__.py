"""Import the logs of other evaluation harnesses."""
