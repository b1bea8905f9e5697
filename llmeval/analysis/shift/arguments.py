"""Check what users hand to a shift test."""

from collections.abc import Sized

import numpy as np
from numpy.typing import ArrayLike

from llmeval.arrays import Floats, Ints
from llmeval.errors import InputError

_ROUNDING = 1e-3  # Probabilities typed to three decimals may miss a sum of 1 by this much.


def as_numbers(name: str, values: ArrayLike, dimensions: int = 1) -> Floats:
    shape = "a flat list of numbers" if dimensions == 1 else "rows of numbers, equal in length"
    try:
        numbers = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {shape}.") from None
    if numbers.ndim != dimensions:
        raise InputError(f"{name} must be {shape}, not an array of shape {numbers.shape}.")
    return numbers


def as_codes(name: str, values: ArrayLike, count: int = 2) -> Ints:
    """Whole numbers in range(count): by default, labels."""
    numbers = as_numbers(name, values)
    codes = np.fmin(np.fmax(numbers, 0), count - 1).astype(np.int64)
    wrong = codes != numbers
    if wrong.any():
        at = int(wrong.argmax())
        allowed = "0 or 1" if count == 2 else f"a whole number from 0 to {count - 1}"
        raise InputError(f"{name} holds {numbers[at]:g} at position {at}. Each must be {allowed}.")
    return codes


def as_law(name: str, values: ArrayLike, dimensions: int = 1) -> Floats:
    """Probabilities that sum to 1 along the last axis, allowing for rounding."""
    law = as_numbers(name, values, dimensions)
    sums = law.sum(axis=-1, keepdims=True)
    if not ((law >= 0).all() and np.allclose(sums, 1, rtol=0, atol=_ROUNDING)):
        rows = "Each row of " if dimensions == 2 else ""
        raise InputError(f"{rows}{name} must hold probabilities that sum to 1, not {law.tolist()}.")
    return np.asarray(law / sums)


def as_fractions(name: str, values: ArrayLike) -> Floats:
    numbers = as_numbers(name, values)
    if not (numbers.size and ((numbers > 0) & (numbers < 1)).all()):
        raise InputError(f"{name} must hold numbers strictly between 0 and 1, not {numbers.tolist()}.")
    return numbers


def require_same_length(y: Sized, x: Sized) -> None:
    if len(y) != len(x):
        raise InputError(
            f"y has {len(y)} rows and x has {len(x)}. Give one x for each label, and the rest as x_unlabeled."
        )
