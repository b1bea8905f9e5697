"""Judge adapters."""
