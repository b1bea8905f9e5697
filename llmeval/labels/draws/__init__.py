"""Random choices of rows to label. Each belongs to those rows and not to a file, and any number can stand."""

from llmeval.labels.draws.question import for_question

__all__ = ["for_question"]
