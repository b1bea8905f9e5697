"""The one exception that bad input raises."""

import math
from collections.abc import Collection
from numbers import Integral


class InputError(ValueError):
    """The input cannot be used. The message names the cause and the remedy."""


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} cannot be {value!r}. Choose one of: {', '.join(choices)}.")


def require_fraction(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, not {value}.")


def require_alpha(alpha: float) -> None:
    require_fraction("alpha", alpha)
    if alpha > 0.5:
        raise InputError(f"alpha is the error rate, 0.05 for 95% confidence; {alpha} is too large.")


def require_whole(name: str, value: object, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)
