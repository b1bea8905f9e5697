"""The endpoint client, the run store and the runner."""
