"""Tell clearly different expressions apart in floating point, so that most wrong answers need no SymPy."""

import cmath
import re

_TOKEN = re.compile(r"\d+\.?\d*|\.\d+|\\[a-z]+|\S")
_CONSTANTS = {r"\pi": cmath.pi, "e": cmath.e, "i": 1j}
_CLOSING = {"(": ")", "{": "}"}
# Readers differ on mixed numbers inside a sum, on 1/2x, on f(x) and on 1e5.
_AMBIGUOUS = re.compile(r"\d ?\\frac|/-?(?:[\d.]++|[^\d.])[^-+*/)}]|[A-Za-z] ?\(|\d[eE]|[EI]|\{d")


def clearly_differ(first: str, second: str) -> bool:
    """Whether two normalized expressions differ by far more than rounding could explain.

    False says nothing: the two may be close, or use more than arithmetic, roots and variables.
    """
    if _AMBIGUOUS.search(first) or _AMBIGUOUS.search(second):
        return False
    try:
        a, b = _Evaluation(first), _Evaluation(second)
    except (ArithmeticError, IndexError, RecursionError, ValueError):
        return False
    return abs(a.value - b.value) > 1e-4 * max(a.largest, b.largest, 1)


class _Evaluation:
    """An expression's value, with a fixed number for each variable, and the largest step on the way."""

    def __init__(self, text: str) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]
        self.largest = 0.0
        self.value = self._sum("")

    def _noted(self, value: complex) -> complex:
        self.largest = max(self.largest, abs(value))
        return value

    def _sum(self, closing: str) -> complex:
        total = 0j if self._tokens[-1] in ("+", "-") else self._product()
        while (sign := self._tokens.pop()) in ("+", "-"):
            total += self._product() * (1 if sign == "+" else -1)
        if sign != closing:
            raise ValueError(sign)
        return self._noted(total)

    def _product(self) -> complex:
        value = self._power()
        while (token := self._tokens[-1]) not in ("+", "-", ")", "}", ""):
            if token in ("*", "/"):
                self._tokens.pop()
            value = self._noted(value / self._power() if token == "/" else value * self._power())
        return value

    def _power(self) -> complex:
        value = self._atom()
        if self._tokens[-1] == "^":
            self._tokens.pop()
            value = _raised(value, self._atom())
        return self._noted(value)

    def _atom(self) -> complex:
        token = self._tokens.pop()
        if token in _CLOSING:
            return self._sum(_CLOSING[token])
        if token == r"\frac":
            return self._atom() / self._atom()
        if token == r"\sqrt":
            return _raised(self._atom(), 0.5)
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        return 1 + ord(token.lower()) ** 0.5 % 1 if len(token) == 1 and token.isalpha() else float(token)


def _raised(base: complex, exponent: complex) -> complex:
    if (base.imag or base.real < 0) and (exponent.imag or exponent.real % 1):
        raise ValueError("the root depends on the branch")
    return base**exponent
