"""The label-shift and concept-shift tests of arXiv 2605.28533, on arrays."""
