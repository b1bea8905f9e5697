import json
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmeval.web.rendering import turns_of

ACTIVE_TAGS = {"a", "img", "script", "style", "iframe", "svg", "form", "input", "link", "meta", "template"}
PIECES = [
    *("$", "$$", r"\(", r"\)", r"\[", r"\]", r"\text{", r"\href{x}{", r"\style{a:b}{", r"\mbox{", "}", "\n"),
    *("<script>", "<img src=x onerror=y>", "</math>", "&lt;", "![a](b)", "[a](b)", "<http://a.b>", '"'),
    *("```", "```html\n", '```a"b\n', "|a|\n|:-|\n", r"\hspace{", r"\color{", r"\begin{array}", "> ", "x"),
]


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed("".join(turn.html for turn in turns_of(text)))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_text_can_run_fetch_or_restyle(text):
    for parsed in map(Parsed, (text, f"${text}$", f"$$\\text{{{text}}}$$")):
        assert not parsed.tags & ACTIVE_TAGS
        assert not [
            name for name in parsed.attributes if name in ("style", "href", "src", "id") or name[:2] == "on"
        ]


@pytest.mark.parametrize(
    "text",
    [
        "It costs $5 or $6, so $11.",
        r"Open C:\users\me now",
        "2*3*4 and x**2 + y**2",
        "Define __init__ and __post_init__.",
        "| event | chance |\n|-|-|\n| P(A|B) | <0.3 |",
        r"It is $\frac{1}$",
        "<think>Hm</think> &amp; <!-- hidden -->",
        "[1]: http://example.invalid and ![a](b)",
        r"$1\phantom{0}$ and $5% 6$ and $\def\a{\a\a}\a$ and $\frac{$",
        "*a* " * 10_000,
    ],
    ids=lambda text: text[:20],
)
def test_what_formatting_would_hide_stays_as_typed(text):
    assert Parsed(text).text.strip() == text.strip()


@pytest.mark.parametrize(
    ("text", "tag"),
    [
        (r"so $\frac12$.", "mfrac"),
        (r"-\frac{\sqrt{3}}{2}", "mfrac"),
        (r"so \(x^2\)", "msup"),
        ("a\n\\[\n1\n- \\sqrt2\n\\]\nb", "msqrt"),
        (r"\boxed{\frac{1}{2}}", "menclose"),
        (r"\begin{align*} a &= b \\ &= c \end{align*}", "mtable"),
        ("```python\nif x: pass\n```", "span"),
        ("|a|b|\n|-|-:|\n|1|2|", "table"),
    ],
)
def test_formulas_code_and_tables_are_formatted(text, tag):
    assert tag in Parsed(text).tags


def test_chats_are_shown_turn_by_turn():
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "look_up"}]}
    turns = turns_of(json.dumps([{"role": "user", "content": [{"type": "text", "text": "Hi"}]}, call]))
    assert [turn.role for turn in turns] == ["user", "assistant"]
    assert "look_up" in turns[1].html
    assert [turn.role for turn in turns_of("[system]\nBe brief.\n\n[user]\nHi")] == ["system", "user"]
    assert [turn.role for turn in turns_of("[1, 2]")] == [""]


def test_a_list_keeps_the_numbers_that_the_model_wrote():
    assert '<li value="9">' in turns_of("1. one\n9. nine")[0].html
