"""The live experiment and its store."""
