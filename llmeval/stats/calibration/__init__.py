"""Turn judges' scores into predictions of the label."""
