"""Turn a question or a response into HTML that is easy to read, and that can neither run nor fetch anything.

HTML, links and images stay as they were typed, so a rater sees all that the model wrote.
"""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from html import escape, unescape
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, table
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

# Longer texts, formulas and pieces of code are shown as typed, since formatting would hold up the page.
LONGEST_TEXT, _LONGEST_FORMULA, _LONGEST_CODE = 30_000, 2_000, 10_000
# A piece of a long text ends with a line or a word, if it can.
_PIECE = re.compile(r".{1,10000}\Z|.{5000,10000}\n|.{5000,10000} |.{10000}", re.DOTALL)
_DISPLAYED = (
    rf"\$\$(?P<dollars>.{{1,{_LONGEST_FORMULA}}}?)\$\$|\\\[(?P<brackets>.{{1,{_LONGEST_FORMULA}}}?)\\\]"
    rf"|(?P<environment>\\begin\{{(?P<name>[a-z]+\*?)\}}.{{1,{_LONGEST_FORMULA}}}?\\end\{{(?P=name)\}})"
)
# As in Pandoc, dollar signs hug their formula, and no digit follows: "$5 or $6" is about money.
_IN_LINE = (
    rf"\\\((?P<parentheses>.{{1,{_LONGEST_FORMULA}}}?)\\\)"
    rf"|\$(?!\s)(?P<dollar>(?:\\.|[^$\\\n]){{1,{_LONGEST_FORMULA}}})(?<![\s=(])\$(?!\d)"
    r"|(?P<boxed>\\boxed\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\})"
)
_BLOCK, _FORMULA = re.compile(_DISPLAYED, re.DOTALL), re.compile(f"{_DISPLAYED}|{_IN_LINE}", re.DOTALL)
# Markdown would take the signs of 2*3*4 and __init__ for emphasis, and drop them.
_NO_EMPHASIS = re.compile(r"(?<=[\w)\]%])\*{1,2}(?=[\w(\[$])|__[a-z]\w{0,40}__", re.ASCII)
_CELL_BORDER = re.compile(r"(?<!\\)\|")
# A macro can expand without end, and a phantom or a comment can hide a part of the answer.
_LEFT_AS_TYPED = re.compile(r"\\(?:(?:re)?new[a-z]+|def\b|Declare|[hv]?phantom|href)|(?<!\\)%")
_MATHML_TAGS = frozenset(
    {"math", "menclose", "mfrac", "mi", "mn", "mo", "mover", "mroot", "mspace", "msqrt", "mstyle", "msub"}
    | {"msubsup", "msup", "mtable", "mtd", "mtext", "mtr", "munder", "munderover"}
)
_MATHML_ATTRIBUTES = frozenset(
    {"accent", "columnalign", "display", "displaystyle", "fence", "form", "linethickness", "mathvariant"}
    | {"notation", "stretchy", "width"}
)
# References and extracted answers come without delimiters: one line, with a command, and without words.
_BARE_FORMULA = re.compile(r"(?=.*\\[a-z]{2})(?!.*(?<![\\{A-Za-z])[A-Za-z]{3})(?!.*(?:\$|\\[(\[])).{1,300}")
_ROLE_LINE = re.compile(r"(?:\A|\n\n)\[(system|developer|user|assistant|tool)\]\n")


class FormattedTurn(NamedTuple):
    """One message of a chat. Any other text is one turn without a role."""

    role: str
    html: Markup


def turns_of(text: str) -> list[FormattedTurn]:
    """The formatted messages of a chat, given as JSON or as a run's table writes it.

    >>> [(role, str(html)) for role, html in turns_of('[{"role": "user", "content": "*Hi* <b>"}]')]
    [('user', '<p><em>Hi</em> &lt;b&gt;</p>\\n')]
    """
    if len(text) <= _LONGEST_FORMULA and _BARE_FORMULA.fullmatch(text.strip()):
        return [FormattedTurn("", Markup(f"<p>{_formula(text, text, False)}</p>"))]
    messages = _json_messages(text)
    if not messages and len(parts := _ROLE_LINE.split(text)) > 1 and not parts[0]:
        messages = list(zip(parts[1::2], parts[2::2], strict=True))
    shown = formatted if len(text) <= LONGEST_TEXT else as_typed
    return [FormattedTurn(role, shown(said)) for role, said in messages or [("", text)]]


def formatted(text: str) -> Markup:
    return Markup(_MARKDOWN.render(text))


def as_typed(text: str) -> Markup:
    """A long text comes in pieces, of which the browser lays out only those in sight."""
    pieces = _PIECE.findall(text)
    kind = "typed piece" if len(pieces) > 1 else "typed"
    return Markup("".join(f'<div class="{kind}">{escape(piece)}</div>' for piece in pieces))


def as_code(text: str, language: str) -> Markup:
    return Markup(_highlighted(text, language, "")) or as_typed(text)


def _json_messages(text: str) -> list[tuple[str, str]]:
    try:
        found = json.loads(text) if text.lstrip().startswith("[") else []
    except (ValueError, RecursionError):
        return []
    if not all(isinstance(message, dict) and isinstance(message.get("role"), str) for message in found):
        return []
    return [(message.pop("role"), _said(message)) for message in found]


def _said(message: dict[str, Any]) -> str:
    """A message's text, followed by whatever else it holds, such as calls of tools."""
    content = message.pop("content", None)
    parts = [
        part["text"] if isinstance(part, dict) and part.get("type") == "text" and "text" in part else part
        for part in (content if isinstance(content, list) else [content])
    ]
    parts.append({name: value for name, value in message.items() if value is not None})
    return "\n\n".join(
        part if isinstance(part, str) else f"```json\n{json.dumps(part, indent=2, ensure_ascii=False)}\n```"
        for part in parts
        if part not in (None, {})
    )


@lru_cache(4096)
def _formula(typed: str, latex: str, displayed: bool) -> str:
    try:
        if not _LEFT_AS_TYPED.search(latex):
            # Without a table of its own, the converter shows the ampersands of this one.
            latex = re.sub(r"\\(begin|end)\{(?:aligned|align|eqnarray\*?)\}", r"\\\1{align*}", latex)
            return _written(convert_to_element(latex, display="block" if displayed else "inline"))
    except Exception:  # The converter's errors have no common base, and models write any LaTeX.
        pass
    return f"<code>{escape(typed)}</code>"


def _written(element: Element) -> str:
    """The converter's own writer would pass on any HTML in a formula's text."""
    if element.tag == "mfrac" and len(element) != 2:
        raise ValueError("A browser would hide that this fraction is broken.")
    tag = element.tag if element.tag in _MATHML_TAGS else "mrow"
    kept = (f' {name}="{escape(value)}"' for name, value in element.items() if name in _MATHML_ATTRIBUTES)
    inside = escape(unescape(element.text or "")) + "".join(map(_written, element))
    return f"<{tag}{''.join(kept)}>{inside}</{tag}>"


def _mathml(found: re.Match[str]) -> str:
    kind = next(name for name, text in found.groupdict().items() if text)
    return _formula(found[0], found[kind], kind in _BLOCK.groupindex)


def _inline_math(state: StateInline, silent: bool) -> bool:
    if signs := _NO_EMPHASIS.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else signs[0]
        state.pos = signs.end()
        return True
    if not (found := _FORMULA.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("html_inline", "", 0).content = _mathml(found)
    state.pos = found.end()
    return True


def _block_math(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """A formula on lines of its own, which may look like a list or a heading to Markdown."""
    found = _BLOCK.match(state.src, state.bMarks[line] + state.tShift[line], state.eMarks[end - 1])
    last = line + found[0].count("\n") if found else line
    if not found or state.src[found.end() : state.eMarks[last]].strip() or "\n>" in found[0]:
        return False
    if not silent:
        state.push("html_block", "", 0).content = _mathml(found)
        state.line = last + 1
    return True


def _whole_table(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Markdown drops the cells that a row has beyond the header's, so such a table is shown as typed."""
    first = len(state.tokens)
    if not (found := table(state, line, end, silent)) or silent:
        return found
    columns = sum(token.type == "th_open" for token in state.tokens[first:])
    typed = state.getLines(line, state.line, state.blkIndent, False)
    rows = (text.strip().removeprefix("|").removesuffix("|") for text in typed.split("\n"))
    if any(len(_CELL_BORDER.split(row)) > columns for row in rows):
        del state.tokens[first:]
        state.push("html_block", "", 0).content = f"<pre>{escape(typed)}</pre>"
    return True


def _list_item(_renderer: object, tokens: Sequence[Token], at: int, *_: object) -> str:
    """A browser would number the items afresh, and so mend a model's miscount."""
    return f'<li value="{int(tokens[at].info)}">' if tokens[at].info else "<li>"


def _highlighted(code: str, language: str, _attributes: str) -> str:
    """An empty result leaves the escaping to the Markdown library."""
    try:
        lexer = get_lexer_by_name(language, stripnl=False) if language else None
    except ClassNotFound:
        return ""
    return highlight(code, lexer, HtmlFormatter(nowrap=True)) if lexer and len(code) <= _LONGEST_CODE else ""


_MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True, "highlight": _highlighted})
_MARKDOWN.enable("table").disable(["link", "image", "autolink", "reference", "entity", "code", "lheading"])
_MARKDOWN.inline.ruler.before("escape", "math", _inline_math)
_MARKDOWN.block.ruler.before("fence", "math", _block_math, {"alt": ["paragraph", "list"]})
_MARKDOWN.block.ruler.at("table", _whole_table, {"alt": ["paragraph", "reference"]})
_MARKDOWN.add_render_rule("bullet_list_open", lambda *_: '<ul dir="auto">')
_MARKDOWN.add_render_rule("ordered_list_open", lambda *_: '<ol dir="auto">')
_MARKDOWN.add_render_rule("list_item_open", _list_item)
_MARKDOWN.add_render_rule("th_open", lambda *_: "<th>")  # Its own has a style, which the page forbids.
_MARKDOWN.add_render_rule("td_open", lambda *_: "<td>")
