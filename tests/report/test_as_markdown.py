import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from llmeval.report.as_markdown import as_markdown, inline
from llmeval.report.elements import Bullets, Document, Grid, Paragraph, Quotation, Section

PIECES = [*"\\`*_[]()<>&|~$#!-+=.1a \n通", "```", "&amp;", "<b>", "<!--", "---", "1. "]
MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])


def tokens_of(text):
    blocks = [
        Paragraph(text),
        Bullets([text]),
        Grid(["a", "b"], [[text, "z"]]),
        Quotation("t", "s", [("R", text)]),
    ]
    return MARKDOWN.parse(as_markdown(Document("T", "today", Section(text, blocks), [])))


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip))
@example("a\\|b")
def test_any_text_shows_as_written_and_leaves_the_layout_alone(text):
    tokens, plain = tokens_of(text), tokens_of("plain")
    assert [token.type for token in tokens] == [token.type for token in plain]
    for token, twin in zip(tokens, plain, strict=True):
        if twin.type == "fence":
            assert token.content == f"{text}\n"
        elif twin.content == "plain":
            assert {child.type for child in token.children} <= {"text", "code_inline"}
            assert "".join(child.content for child in token.children) == " ".join(text.split())


@pytest.mark.parametrize("word", ["@all", "#12", "GH-12", "$x$", ":tada:", "https://a.test", "www.a.test"])
def test_what_github_would_act_on_is_set_as_code(word):
    assert inline(f"see {word}") == f"see `{word}`"


def test_a_long_table_says_what_it_leaves_out():
    page = Document("T", "today", Section("D", [Grid(["n"], [[str(n)] for n in range(130)])]), [])
    assert "other 30 rows" in as_markdown(page)
