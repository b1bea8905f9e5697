"""Decide whether two answers have one value.

Lists, tuples, intervals, matrices, units and plain numbers are compared here. Only what is left, a
pair of expressions, equations or inequalities, goes to the symbolic check.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from llmeval.grading.equivalence.latex import normalize, split_outside_brackets
from llmeval.grading.equivalence.measures import split_unit
from llmeval.grading.equivalence.numerals import exact_value, rounding_error
from llmeval.grading.equivalence.regions import HOLES, INEQUALITY, as_intervals, ascending

# Characters. Real answers are far shorter, and the bound keeps every pattern's work small.
MAX_ANSWER = 1000
# Lists in tuples in matrices nest a few levels; deeper text only costs time.
_MAX_DEPTH = 12
# Each ± doubles the members of a list.
_MAX_SIGNS = 3
_LIST = r"[,;] ?(?:(?:and|or)\b)?|\b(?:and|or)\b"
_NAME = re.compile(
    r"(?:\\?[A-Za-z]+|«[^«»]*»)(?:_\{\w+\})?(?:\^\{-1\})?(?:\([a-z]\))?|\([a-z](?:, ?[a-z])+\)"
)
_MATRIX = re.compile(r"[(\[]?\\begin\{(?:[pb]?matrix|array\}\{[lcr]+)\}((?:(?!\\begin).)*)\\end\{\w+\}[)\]]?")
_WORD = re.compile(r"«[^«»]*»|[A-Za-z]{3}[A-Za-z ]*|[A-Z]{2}")
_LETTERED = re.compile(r"[(«]([A-E])(?:\)|\.») ?(?<=[ »])(.+)")
_SYNONYMS = {
    r"\mathbb{R}": r"(-\infty,\infty)",
    "all real numbers": r"(-\infty,\infty)",
    "no solution": r"\emptyset",
    "no solutions": r"\emptyset",
}


def members(text: str) -> list[str]:
    """The distinct members of a normalized list or set, with each ± written out. One for anything else."""
    if text.isdecimal():
        return [text]
    text = re.sub(r"^[a-z] ?\\in ?(?=\\\{)", "", text)
    if text.startswith(r"\{") and text.endswith(r"\}") and _is_one_group(text):
        text = text[2:-2]
    parts = []
    for part in filter(None, split_outside_brackets(text, _LIST)):
        plus, *rest = re.split(r" ?\\pm(?![a-z]) ?", part)
        if len(rest) > _MAX_SIGNS:
            plus, rest = part, []
        variants = [plus]
        for tail in rest:
            variants = [f"{head}{sign}{tail}".lstrip("+") for head in variants for sign in "+-"]
        parts += variants
    return list(dict.fromkeys(parts)) or [text]


def sides(text: str) -> list[str]:
    """The sides of a chain of equations, less any approximation at its end."""
    exact, *approximations = split_outside_brackets(text, r"\\approx")
    if approximations and _NAME.fullmatch(exact):
        exact = f"{exact}={approximations[0]}"
    return split_outside_brackets(exact, r"=|\\in(?![a-z])")


def _is_one_group(text: str) -> bool:
    depth = 0
    for bracket in re.finditer(r"[(\[{]|([)\]}])", text):
        depth += -1 if bracket[1] else 1
        if depth == 0:
            return bracket.end() == len(text)
    return False


def _sequence(text: str) -> tuple[str, list[str]] | None:
    """The brackets and entries of a tuple, an interval or a matrix, whose entries are its rows."""
    if matrix := _MATRIX.fullmatch(text):
        rows = [row.strip().replace("&", ",") for row in matrix[1].split("\\\\") if row.strip()]
        rows = split_outside_brackets(rows[0], ",") if len(rows) == 1 else rows
        return "matrix", [f"({row})" if "," in row else row for row in rows]
    if text.startswith(("(", "[", "{")) and _is_one_group(text):
        return text[0] + text[-1], split_outside_brackets(text[1:-1], ",")
    return None


def _squashed(text: str) -> str:
    return re.sub(r"[«»]|(?<!\d) | (?!\d)", "", text)


@dataclass(frozen=True)
class Equivalence:
    """`symbolic(answer, reference, tolerance)` compares two expressions that differ as text."""

    symbolic: Callable[[str, str, float], bool]

    def equal(self, answer: str, reference: str) -> bool:
        """Whether `answer` gives the value of `reference`. It may say more: "a + b = 7" for "7"."""
        if answer == reference:
            return True
        if max(len(answer), len(reference)) > MAX_ANSWER:
            return False
        if answer.isdecimal() and reference.isdecimal():
            return int(answer) == int(reference)
        return self._equal(normalize(answer), normalize(reference), 0)

    def _equal(self, answer: str, reference: str, depth: int) -> bool:
        answer, reference = (
            _SYNONYMS.get(text.strip("«»").replace("No ", "no ").replace("All ", "all "), text)
            for text in (answer, reference)
        )
        if _squashed(answer) == _squashed(reference):
            return True
        if not answer or not reference or depth > _MAX_DEPTH:
            return False
        depth += 1
        if lettered := _LETTERED.fullmatch(answer):
            return any(self._equal(part, reference, depth) for part in lettered.groups())
        if any(
            INEQUALITY.search(text) or HOLES.fullmatch(text) or re.search(r"R\}.", text)
            for text in (answer, reference)
        ):
            return self._equal_regions(answer, reference, depth)

        given, wanted = members(answer), members(reference)
        if len(given) > 1 or len(wanted) > 1:
            # A tuple may come without its brackets, and then its order counts.
            if len(wanted) == 1 and (entries := _sequence(reference)) and entries[0] in ("()", "matrix"):
                listed = split_outside_brackets(answer, _LIST)
                if self._pairwise(listed, entries[1], depth):
                    return True
            return self._same_members(given, wanted, depth)
        answer, reference = given[0], wanted[0]

        given, wanted = sides(answer), sides(reference)
        if len(given) > 1 and len(wanted) > 1:
            if _squashed(given[0]) == _squashed(wanted[0]) or {given[0], wanted[0]} == {"y", "f(x)"}:
                return self._equal(given[-1], wanted[-1], depth)
            return self.symbolic(f"{given[0]}={given[-1]}", f"{wanted[0]}={wanted[-1]}", 0)
        if len(wanted) > 1 and not _NAME.fullmatch(wanted[0]):
            return False
        if (given[-1], wanted[-1]) != (answer, reference):
            return self._equal(given[-1], wanted[-1], depth)
        return self._equal_structures(answer, reference, depth)

    def _equal_regions(self, answer: str, reference: str, depth: int) -> bool:
        first, second = as_intervals(answer), as_intervals(reference)
        if first or second:
            return self._equal(first or answer, second or reference, depth)
        given, wanted = (split_outside_brackets(text, _LIST) for text in (answer, reference))
        if len(given) > 1 or len(wanted) > 1:
            same_kind = (" or " in answer) == (" or " in reference)
            return same_kind and self._same_members(given, wanted, depth)
        if _squashed("".join(ascending(answer))) == _squashed("".join(ascending(reference))):
            return True
        return all(map(INEQUALITY.search, (answer, reference))) and self.symbolic(answer, reference, 0)

    def _equal_structures(self, answer: str, reference: str, depth: int) -> bool:
        given, wanted = (split_outside_brackets(text, r"\\cup") for text in (answer, reference))
        if len(given) > 1 or len(wanted) > 1:
            return self._same_members(given, wanted, depth)
        first, second = _sequence(answer), _sequence(reference)
        if first and len(first[1]) == 1:
            return self._equal(first[1][0], reference, depth)
        if second and len(second[1]) == 1:
            return self._equal(answer, second[1][0], depth)
        if first and second:
            may_be_intervals = len(first[1]) == 2 and "matrix" not in (first[0], second[0])
            if may_be_intervals and first[0] != second[0]:
                return False
            given, wanted = first[1], second[1]
            if "matrix" in (first[0], second[0]):  # Rows may be written as lists.
                given, wanted = (
                    [re.sub(r"^\[(.*)\]$", r"(\1)", row) for row in rows] for rows in (given, wanted)
                )
            return self._pairwise(given, wanted, depth)
        if first or second:
            return "matrix" in (reference if first else answer) and self.symbolic(answer, reference, 0)
        return self._equal_quantities(answer, reference)

    def _equal_quantities(self, answer: str, reference: str) -> bool:
        (answer, unit), (reference, wanted_unit) = split_unit(answer), split_unit(reference)
        if unit != wanted_unit:
            if (unit and wanted_unit) or {unit, wanted_unit} & {"am", "pm"}:
                return False
            if wanted_unit == "%" and self._equal_values(answer, _hundredth(reference)):
                return True
            if unit == "%":
                # 35% answers a question about a percentage, whose reference is 35. ½% is not ½.
                value = exact_value(reference)
                if value is None or 0 < abs(value) < 1 or not self._equal_values(answer, reference):
                    return self._equal_values(_hundredth(answer), reference)
        return self._equal_values(answer, reference)

    def _equal_values(self, answer: str, reference: str) -> bool:
        if _squashed(answer) == _squashed(reference):
            return True
        if ":" in answer and ":" in reference:  # Ratios and times look alike, and 4:30 is not 2:15.
            return answer.lstrip("0") == reference.lstrip("0")
        answer, reference = answer.replace(":", "/"), reference.replace(":", "/")
        tolerance = max(rounding_error(answer), rounding_error(reference))
        first, second = exact_value(answer), exact_value(reference)
        if first is not None and second is not None:
            if "." in answer and "." in reference:
                tolerance = min(tolerance, 1e-14 * float(min(abs(second), Fraction(10**6))))
            return abs(first - second) <= tolerance
        if any(_WORD.fullmatch(text) or "«" in text for text in (answer, reference)):
            return plain_words(answer) == plain_words(reference) and not re.search(
                r"[-\\]", answer + reference
            )
        answer, reference = (re.sub(r"([\d.]+)°", r"(\1*\\pi/180)", text) for text in (answer, reference))
        # math-verify would read "2 3" as a mixed number, and 5% as 5.
        is_readable = not re.search(r"%|\d \d", f"{answer},{reference}")
        return is_readable and self.symbolic(answer, reference, tolerance)

    def _pairwise(self, given: Sequence[str], wanted: Sequence[str], depth: int) -> bool:
        return len(given) == len(wanted) and all(
            self._equal(a, b, depth) for a, b in zip(given, wanted, strict=True)
        )

    def _same_members(self, given: Sequence[str], wanted: Sequence[str], depth: int) -> bool:
        return all(any(self._equal(a, b, depth) for a in given) for b in wanted) and all(
            any(self._equal(a, b, depth) for b in wanted) for a in given
        )


def _hundredth(text: str) -> str:
    value = exact_value(text)
    return f"({text})/100" if value is None else str(value / 100)


def plain_words(text: str) -> str:
    """Text without its letter case, punctuation and leading article."""
    words = re.findall(r"(?<!\w)-?\d+(?:[./]\d+)*|[^\W_]+[+#]*", re.sub(r"\\text\w*", "", text).casefold())
    return " ".join(words[1:] if len(words) > 1 and words[0] in ("a", "an", "the") else words) or text.strip()
