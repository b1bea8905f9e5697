"""The labeling page and the HTTP service of an experiment."""
