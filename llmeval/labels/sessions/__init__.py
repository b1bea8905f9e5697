"""What the labeling page draws, and how its ratings count. The page and `read_scores` both count this way."""
