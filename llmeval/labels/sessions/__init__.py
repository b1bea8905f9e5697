"""What the labeling page draws from a table, and how its ratings become that table's labels."""
