"""One leaderboard: of mean labels, or of ratings from battles."""
