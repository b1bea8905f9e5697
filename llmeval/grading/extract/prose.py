"""Read the value that a sentence gives, among the other numbers in it.

Readers return None when there is no value, and UNDECIDED when the text declines to give just one.
"""

import re
from dataclasses import dataclass

from llmeval.grading.equivalence.latex import BRACES, TEXT, nested, normalize
from llmeval.grading.equivalence.measures import FUNCTION, MAGNITUDE, UNIT, split_unit
from llmeval.grading.equivalence.numerals import SPELLED

UNDECIDED = ""
HEDGE = r"(?:maybe|perhaps|possibly|alternatively|either|else|even|also|it (?:could|might|may)(?: also)? be)"
SPAN = (
    r"\$\$(?>(?:[^$]|(?<=\\)\$){1,500})\$\$|\\\[(?>(?:[^\\]|\\[^\[\]]){1,500})\\\]|\\\((?>(?:[^\\]"
    r"|\\[^()]){1,500})\\\)"
    rf"|(?<![\\\d])\$(?>(?:{TEXT}\{{[^{{}}]*+\}}|\\.|(?! (?:[a-z]{{3,}}|or|to|is|in|of|at"
    rf"|so)\b)[^$\n]){{1,300}})\$(?!\d)"
)
_GROUP = nested(r"(\[", r")\]", depth=4)
_ASIDE = (
    rf"(?<!\S)\((?=[^()]*?(?:=|(?<![\\a-z])(?!{FUNCTION})(?:[a-z]{{3}}|or\b)))(?>(?:[^()]++|{_GROUP})*)\)"
)
_ATOM = (
    r"\d{1,3}(?>(?: \d{3})+)(?![\d/])|\d++ (?=\d++/\d|\\d?frac|[¼-¾⅐-⅞])|\d++(?>(?:(?:[.,:]|\{,\}|,\\!"
    r"|\\,)\d++)*)|(?<![\w.])\.\d++"
    r"|\\begin\{\w+\}(?>(?:[^\\]|\\(?!end|begin))*)\\end\{\w+\}|\\(?:[dt]?frac|sqrt|sin|cos|tan|cot|sec|csc"
    r"|log|ln) "
    r"|(?<=[\d}a-z)]) (?=\\(?!(?:times|cdot|div|approx|pm|cup|leq?|geq?|q?quad|boxed)\b)[a-z])(?<![a-z]{2} )"
    r"|(?<=\}) (?=[b-z\d](?![a-z]))"
    r"|(?<=\)) (?=\([^()=]*[a-z])|(?<=\d) (?=[a-ln-z]\^|pi\b)"
    rf"|\\\{{(?>(?:[^{{}}\\]|\\[a-z]|{BRACES})*)\\\}}|(?:{TEXT}(?=\{{)|\\(?!cup)[a-zA-Z]++)|\\[$%]"
    rf"|{BRACES}|{_GROUP}|(?<![A-Za-z]){FUNCTION}"
    r"|(?<![A-Za-z'’])[A-Za-z](?![A-Za-z'’]|\.m\b)|(?<=\d)(?!st|nd|rd|th|" + UNIT + r")[a-z]{2}(?![a-z])"
    r"|[√∛π∞θ°%²³⁰¹⁴-⁹₀-₉¼-¾⅐-⅞]|[$€£¥₹](?=[-−]?[\d.])|_(?=[\d{])|!(?= ?[-+*/=])"
)
_OPERATOR = (
    r"[-+*/^=<>−–×÷·±≤≥≈∪∈]|[<>]=|\\(?:times|cdot|div|approx|pm|cup|leq?|geq?|in)\b|(?<= )[xU](?= [$\d(\[])"
)
_TERM = rf"(?:(?<![\w)])[-−–±]|(?<=[a-z] )[-−] (?=\$))?(?>(?:{_ATOM})+)"
_EXPRESSION = rf"{_TERM}(?>(?: {{0,2}}(?:{_OPERATOR}) {{0,2}}{_TERM})*)"
_SUFFIX = (
    rf"(?: {{0,3}}{MAGNITUDE})*(?: {{0,3}}(?:(?:square|cubic) )?(?:{UNIT}|m(?=[²³^]))(?:[²³]"
    rf"|\^\{{?[23]\}}?)?)?"
)
_VALUE = re.compile(
    rf"(?P<aside>{_ASIDE})|(?P<value>(?P<span>{SPAN})|(?:(?:negative|minus) (?=[$\d]))?{_EXPRESSION})"
    rf"(?P<suffix>{_SUFFIX})"
)
_SPELLED_VALUE = re.compile(rf"(?P<value>{SPELLED.pattern})(?P<suffix>{_SUFFIX})", re.IGNORECASE)
_BOLD = re.compile(r"(?<![\w)])(\*\*|__)(?=\S)[^\n]+?(?<=\S)\1")
_EMPHASIS = re.compile(r"(?<![\w)}])\*{1,3}(?=[^\s*])|(?<=[^\s*])\*{1,3}(?![\w(\\$*])|`|__|</?[a-z]{1,6}>")
_OPENING = re.compile(
    r"(?>(?:[\s:>#\"'“=≈~•✅👉➡️]|[-*] |Rs\.?|USD|INR"
    r"|(?i:about|approximately|roughly|exactly|just|simply|indeed|still|actually|therefore|thus|either"
    r"|equal to),?)*)"
)
_DENIED = re.compile(
    r"(?:\bnot|n't(?: be)?|not be|\bnever|instead of|rather than|\bn(?:either|or)|\b(?:[Ss]tep|[Cc]ase"
    r"|[Mm]ethod|[Pp]art)"
    r"|(?:^|\bis |\bbe )(?:(?:more|less|greater|fewer) than|at most)) {1,3}$"
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:after|in|for|over|per|on|each|every|all|the|these|those|his|her|their|its|from|with|within"
    r"|during|across"
    r"|among|into|out of|than|(?:jan|febr)uary|march|april|may|june|july|august"
    r"|(?:septem|octo|novem|decem)ber|day|week|month|year|first|last|next|remaining|other"
    r"|(?<!need )(?<!needs )(?<!has )(?<!have )(?<!had )(?<!able )(?<!going )to (?!be|get)[a-z]+"
    r"|buying|selling|at a \w+ of) {1,3}$",
    re.IGNORECASE,
)
_REASON = re.compile(
    r"(?:\b(?:because|since|when|if|assuming|given that|where|using)\b|, (?:as|with)\b)"
    r"(?>(?:[^,]|,(?! ))*)$"
)
# "3 bolts: 2 blue and 1 white" and "72 clips [1]." end in numbers that only explain.
_BREAKDOWN = re.compile(
    r"(\d\**(?: [a-z]+){1,4}): [*$]*\d[^=]* and [*$]*\d[^=]*$|(?<=[a-z])(?<! is)(?<! of) \[\d\]\.?$"
)
_GOES_ON = re.compile(r"[,;]|\b(?:so|which|then|thus|meaning|leaving|total|is|are|has|left)\b")
_ALTERNATIVE = re.compile(rf"(?: [a-z]+){{0,2}}?[ ,(]++(?:(?:but|and) {HEDGE}|or(?: {HEDGE})*|{HEDGE})[ ,]++")
_WORKING = re.compile(r"[A-Za-z/ ]{1,30}? (?:[-+*×x/÷]|\\times) ?\$?\d[^\n]*=")


@dataclass(frozen=True)
class Value:
    text: str
    start: int
    end: int
    bold: bool


def unmarked(text: str) -> str:
    """Text with its markdown blanked out, so that positions stay as they were."""
    return _EMPHASIS.sub(lambda match: " " * len(match[0]), text)


def opening_value(text: str) -> str | None:
    """The value, or the list of values, with which a text begins."""
    if whole := re.fullmatch(r" *(\d{1,300})\.?\s*", text):
        return whole[1]
    plain = unmarked(text)
    start = _skip(_OPENING, plain)
    values = _values(text, spelled=bool(SPELLED.match(plain, start)))
    if not values or values[0].start > start:
        return None
    if _WORKING.match(plain, values[0].end):
        return None
    return _with_neighbours(plain, values, 0)


def concluding_value(sentence: str, spelled: bool = False) -> str | None:
    """The value that a sentence is about: a bold one, else the last that is no time, price or reason."""
    sentence = _BREAKDOWN.sub(r"\1", sentence, count=1)
    plain = unmarked(sentence)
    values = _values(sentence) or [
        value for value in _values(sentence, spelled) if value.text.lower() != "one"
    ]
    before = {value: plain[max(0, value.start - 30) : value.start] for value in values}
    kept = [value for value in values if not _DENIED.search(before[value])]
    if not kept:
        return None
    results = [value for value in kept if "=" in value.text or before[value].rstrip(" $").endswith("=")]

    def rank(value: Value) -> tuple[bool, bool, bool, bool, int]:
        after = plain[value.end : value.end + 30]
        clause = re.split(r"\b(?:so|leaving|then)\b", plain[max(0, value.start - 100) : value.start])[-1]
        is_reason = _REASON.search(clause)
        is_subject = re.match(r" +(?:is|are) (?:the|our)\b", after)
        is_circumstance = _CIRCUMSTANCE.search(before[value]) or re.match(
            r"-[a-z]|st\b|nd\b|rd\b|th\b| +each\b| +(?:more|fewer|less) than\b", after
        )
        # What a sentence computes outranks the numbers that describe it: "= $12 for 5 apples and 5 pears".
        describes = (
            results
            and results[-1].end <= value.start
            and not _GOES_ON.search(plain, results[-1].end, value.start)
        )
        if value in results:
            return value.bold, not is_reason, False, True, value.start
        return (
            value.bold,
            not is_reason,
            bool(is_subject and not is_circumstance),
            not (is_circumstance or describes),
            value.start,
        )

    return _with_neighbours(plain, values, values.index(max(kept, key=rank)))


def _skip(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.match(text)
    return match.end() if match else 0


def _values(text: str, spelled: bool = False) -> list[Value]:
    plain = unmarked(text)
    bold = [match.span() for match in _BOLD.finditer(text)]
    values = []
    for match in (_SPELLED_VALUE if spelled else _VALUE).finditer(plain):
        value = match["value"]
        if not value:
            continue
        is_named = plain.endswith(("is ", "is: "), 0, match.start()) and not plain[match.end() :].strip(" .")
        if spelled or _has_value(value, match["span"] is not None) or (is_named and match["span"]):
            is_bold = any(start <= match.start() < end for start, end in bold)
            value = re.sub(
                r"^\[([^\[\],]*)\]$|^\[\[(.*)\]\]$", lambda inner: inner[inner.lastindex or 0], value
            )
            values.append(Value(" ".join((value + match["suffix"]).split()), *match.span(), is_bold))
    return values


def _has_value(text: str, is_span: bool) -> bool:
    if is_span:
        return not re.fullmatch(r"[\s$]*(?:\\[(\[])?\s*[a-zA-Z](?:\([a-z]\))?\s*(?:\\[)\]])?[\s$]*", text)
    return bool(
        re.search(
            r"[\dπ∞¼-¾⅐-⅞²³]|\\(?:pi|infty|theta|emptyset|sin|cos|tan|cot|sec|csc|frac|sqrt|mathbb)"
            r"|\\text\w*\{\w|\bpi\b|[a-z] ?[-+=^] ?[a-z]",
            text,
        )
    )


def _joins(plain: str, left: Value, right: Value) -> bool:
    """Whether two neighbouring values are members of one list, or alternative answers."""
    gap = plain[left.end : right.start]
    units = {split_unit(normalize(value.text))[1] for value in (left, right)}
    if _ALTERNATIVE.fullmatch(gap):
        # "3 hours or 180 minutes" and "0.5 or 50%" each say one thing twice.
        return len(units) == 1 or ("" in units and not units & {"%", "cent"})
    if gap.startswith(" if ") and re.fullmatch(r"[^.\n]*(?: or| and|;|, otherwise) +", gap):
        return bool(re.match(r"(?: [a-z]+)? (?:if|otherwise)\b", plain[right.end :])) or "otherwise" in gap
    if re.match(r" (?:more|fewer|less) than\b", plain[right.end :]):
        return False
    if gap.strip() == "to":
        return not re.search(r"\bfrom +$", plain[: left.start])
    if re.fullmatch(r" *\n\s*(?:[-•*] +)?", gap):
        return bool(re.match(r"[ .]*(?:\n|$)", plain[right.end :])) and "=" not in left.text + right.text
    if re.match(r"\d.*=", right.text):  # The next step of the working.
        return False
    if re.fullmatch(r" *(?:[,;] *)?(?:and +)?", gap):
        is_circumstance = re.search(
            r"\b(?:In|By|After|On|For|At|Since|[Dd]ay|[Ww]eek|[Yy]ear) $", plain[: left.start]
        )
        return not is_circumstance and (
            bool(gap.strip()) or "" not in units or (left.text + right.text).isdigit()
        )
    return False


def _with_neighbours(plain: str, values: list[Value], index: int) -> str:
    first = last = index
    while first > 0 and _joins(plain, values[first - 1], values[first]):
        first -= 1
    while last + 1 < len(values) and _joins(plain, values[last], values[last + 1]):
        last += 1
    if first == index > 0 and _ALTERNATIVE.fullmatch(plain, values[index - 1].end, values[index].start):
        first = last = index - 1
    rest = plain[values[last].end :]
    if re.match(r"[+*^][A-Za-z]| (?:\w+ )?or (?:more|less|fewer|so)\b| *\?", rest):
        return UNDECIDED
    texts = [value.text for value in values[first : last + 1]]
    if rest.startswith(" and a half") and texts[-1].isdigit():
        texts[-1] += ".5"
    aside = re.match(r"(?: +[a-z]+){0,2} +\((or [^()]*)\)", rest)
    if aside and (others := _values(aside[1])):
        offset = values[last].end + aside.start(1)
        alternative = Value(others[0].text, offset + others[0].start, offset + others[0].end, False)
        if _joins(plain, values[last], alternative):
            texts.append(alternative.text)
    return ", ".join(texts)
