"""Bring the many ways of writing one answer, in LaTeX, Unicode or plain text, to one."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from llmeval.grading.equivalence.measures import FUNCTION
from llmeval.grading.equivalence.numerals import SPELLED, spelled_value


def nested(opening: str, closing: str, depth: int = 6) -> str:
    """A pattern for a bracketed group, which never backtracks. The arguments are character classes."""
    group = "(?!)"
    for _ in range(depth):
        group = rf"[{opening}](?>(?:[^{opening}{closing}]++|{group})*)[{closing}]"
    return group


BRACES = nested("{", "}")
_PARENS = nested("(", ")")
TEXT = r"\\(?:text(?:bf|it|rm|normal|sf|tt)?|mbox|mathrm|operatorname)\s*"
_SYMBOLS = str.maketrans(
    dict.fromkeys("−–‐‑", "-")
    | dict.fromkeys("×·⋅∙", "*")
    | dict.fromkeys("€£¥₹`\u200b", "")
    | {"÷": "/", "⁄": "/", "√": r"\sqrt ", "∛": r"\sqrt[3]", "π": r"\pi ", "∞": r"\infty ", "θ": r"\theta "}
    | {"±": r"\pm ", "∪": r"\cup ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "∈": r"\in ", "≈": r"\approx "}
    | {"∅": r"\emptyset ", "ℝ": r"\mathbb{R}", "⟨": "(", "⟩": ")", "~": " ", "«": "", "»": "", "¢": " cents"}
)
_WRAPPER = re.compile(
    rf"(?:\\(?:boxed|fbox|mathbf|mathit|mathsf|boldsymbol|bm|underline|(?:text)?color\{{\w+\}})"
    rf"|({TEXT}))\s*({BRACES})"
)
_ARGUMENT = rf" ?({BRACES}|\\[a-zA-Z]++|[^\s{{}}\\])"


def _braced(argument: str) -> str:
    return f"{{{argument[1:-1] if argument[0] in '{(' and len(argument) > 1 else argument}}}"


def _unwrapped(match: re.Match[str]) -> str:
    inner = _WRAPPER.sub(_unwrapped, match[2][1:-1])
    if match[1] and re.fullmatch(r" *\([a-z]{3}[a-z .]*\) *", inner):
        inner = inner.strip(" ()")
    if match[1] and re.fullmatch(r" *(?:[A-Za-z][A-Za-z ./]*) *", inner) and inner not in ("i", "e"):
        is_syntax = re.fullmatch(rf" *(?:and|or|{FUNCTION}) *", inner)
        return f" {inner} " if is_syntax else f"«{inner.strip()}»"
    return inner


_Rule = tuple[str, str | Callable[[re.Match[str]], str]]
_SPELLING: list[_Rule] = [
    (r"\\\\ ?\[[\d.]+ ?(?:pt|mm|cm|em|ex)\]|\\\\(?=\\[,;! ])|\\cr\b", r"\\\\ "),
    (r"\\\\(?=[a-zA-Z]{2})(?<!\\\\\\\\)(?!.*matrix)", r"\\"),
    (r"(?<=\d)(?:\{,\}|,\\! ?|\\,|\\ )(?=\d{3}(?!\d))", ""),
    (r"(?<!\\)\\[()\[\]]|\\?\$|\bRs\b\.?|\b(?:USD|INR)(?= ?\d)", ""),
    (r"\\(?:left|right|[bB]igg?[lr]?)(?![a-zA-Z])\.?|\\(?:display|text)style|\\rm\b|\\bf\b|(?<!\\)\\!", ""),
    (r"\\(?:[lL]arge|LARGE|[hH]uge|small)(?![a-zA-Z])|\\(?:[hv]space|[hv]?phantom)\{[^{}]*\}", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad|\\(?:thin|en)space", " "),
    (r"\^ ?(?:\\circ|\{ ?\\circ ?\})|\\degree", "°"),
    (r"\\[dtc](frac|binom)", r"\\\1"),
    (r"^ ?\\frac\{(\d+)°\}\{(\d+)\} ?$", r"\\frac{\1}{\2}°"),
    (r"\\equiv|≡", "="),
    (r"(?<=1)st\b|(?<=2)nd\b|(?<=3)rd\b|(?<=\d)th\b", ""),
    (r"\\([lg]e|ne)q(?:slant)?", r"\\\1"),
    (r"([<>])=", lambda match: r"\le " if match[1] == "<" else r"\ge "),
    (r"\\lt\b", "<"),
    (r"\\gt\b", ">"),
    (r"\\%", "%"),
    (r"\\(?:begin|end)\{(?:aligned|align\*?|gathered)\}|&(?= ?=)", ""),
    (rf"\^\{{?(?:{TEXT}\{{)?(?:st|nd|rd|th)\}}+|\((?:=|\\approx)[^()]*\)$", ""),
    (r"^\((\w+)\)_", r"\1_"),
    (r"\\langle", "("),
    (r"\\rangle", ")"),
    (r"\\(?:cdot|times)(?![a-z])|(?<=\d) x (?=\d)", "*"),
    (r"\\div\b", "/"),
    (r"\\varnothing|\\\{ ?\\\}", r"\\emptyset"),
    (r"\+/-", r"\\pm "),
    (r"^[*_ ]++|(?<![*_])[*_]++(?=[. ]*$)", ""),
    (r"\*\*", "^"),
]
_SYNTAX: list[_Rule] = [
    (r"(?i)^(?:final )?answer: ?", ""),
    (r"(?i)^(?:about|approximately|approx\.|roughly|around|exactly|\\approx|=) ?", ""),
    (r"(?i)^(?:negative|minus) ", "-"),
    (r"(?<![\\A-Za-z])inf(?:inity|ty)?\b|«infinity»", r"\\infty "),
    (r"(?<=[(\[,]) ?\+(?=\\infty)", ""),
    (r"(?<=[)\]]) ?U ?(?=[(\[])", r"\\cup "),
    (rf"(?<![\\A-Za-z«])(?!sec ?$)({FUNCTION})", r"\\\1"),
    (r"(?<=\d):00(?= ?«?(?i:[ap]\.?m)\b)|(?<=[\d})]) ?«(?:when|at)» ?[a-z] ?=[^,]*$", ""),
    (r"(?<=\S),? ?\(?(?:\\forall|∀|«?for all»?) ?[a-z](?: ?\\in ?\\mathbb\{R\})?\)?\.?$", ""),
    (r"\\cbrt", r"\\sqrt[3]"),
    (r"(\\sqrt\[[3579]\])\{-(\d+)\}", r"(-\1{\2})"),
    (r"^(\d+) «?to»? (\d+)$", r"\1:\2"),
    (rf"(\\sqrt(?>(?:\[\d+\])?)) ?({_PARENS}|\d++(?:\.\d+)?|\\pi|[a-zA-Z])", lambda m: m[1] + _braced(m[2])),
    (rf"\^ ?({_PARENS}|-?\d++(?:\.\d+)?|[a-zA-Z])", lambda match: f"^{_braced(match[1])}"),
    (r"_(\d++|[a-zA-Z])", r"_{\1}"),
    (r"_\{?«(\w+)»\}?", r"_{\1}"),
    (r"^\\\{ ?[a-z] ?(?:\\mid|[|:]) ?(.*)\\\}$", r"\1"),
    (rf"\\frac{_ARGUMENT}{_ARGUMENT}", lambda match: rf"\frac{_braced(match[1])}{_braced(match[2])}"),
    (r"\\(overline|bar) ?(\d)", r"\\\1{\2}"),
    (r" ?([-+*/=^<>:]) ?", r"\1"),
    (r"(?<=[(\[{]) | (?=[)\]},])|(?<![., ])[., ]++$", ""),
]
_SPELLING_RULES, _SYNTAX_RULES = (
    [(re.compile(pattern), replacement) for pattern, replacement in rules] for rules in (_SPELLING, _SYNTAX)
)
_GROUPED = re.compile(r"(?<![\d.,])(?:[1-9]\d{0,2}(?>(?:,\d{3})+)|[1-9]\d?(?:,\d\d)+,\d{3})(?!\d|,\d)")
_SPACED = re.compile(r"(?<![\d.])[1-9]\d{0,2}(?>(?: \d{3})+)(?![\d/])")


def _ungrouped(match: re.Match[str]) -> str:
    before = match.string[: match.start()]
    in_brackets = sum(map(before.count, ("(", "[", r"\{"))) > sum(map(before.count, (")", "]", r"\}")))
    # (12,102) is a pair, unless the commas that separate have a space after them.
    return match[0] if in_brackets and ", " not in match.string else match[0].replace(",", "")


@lru_cache(maxsize=4096)
def normalize(answer: str) -> str:
    r"""One spelling for an answer. Words from \text come out in «».

    >>> normalize(r"\$1{,}250.00"), normalize("2√3"), normalize(r"\dfrac 12 \text{ cm}")
    ('1250.00', '2\\sqrt{3}', '\\frac{1}{2} «cm»')
    """
    if answer.isascii() and answer.isdigit():
        return answer
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", r"^{\g<0>}", answer)
    text = re.sub("[₀-₉]+", r"_{\g<0>}", re.sub("[¼-¾⅐-⅞]", r" \g<0>", text)).replace("º", "°")
    text = " ".join(
        unicodedata.normalize("NFKC", text.replace("ℝ", r"\mathbb{R}")).translate(_SYMBOLS).split()
    )
    for pattern, replacement in _SPELLING_RULES:
        text = pattern.sub(replacement, text)
    text = " ".join(_WRAPPER.sub(_unwrapped, text).split())
    for pattern, replacement in _SYNTAX_RULES:
        text = pattern.sub(replacement, text)
    text = _SPACED.sub(lambda match: match[0].replace(" ", ""), _GROUPED.sub(_ungrouped, text))
    if words := SPELLED.match(bare := text.strip("«»")):
        text = f"{spelled_value(words[0])}{bare[words.end() :]}"
    return " ".join(text.split())


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split at each match of the pattern `separator` that no bracket encloses."""
    parts, start, depth = [], 0, 0
    for match in re.finditer(rf"(?P<open>[(\[{{]|\\begin)|(?P<close>[)\]}}]|\\end)|{separator}", text):
        if match.lastgroup:
            depth += 1 if match["open"] else -1
        elif depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]
