import pytest

from llmeval.grading.extract.thinking import strip_thinking


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("No tags, and 1 < 2.", "No tags, and 1 < 2."),
        ("<think>a</think>b", "b"),
        ("a<THINK>b</THINK>c<thinking>d</thinking>e", "a\nc\ne"),
        ("a</think>b", "b"),
        ("a</think>", ""),
        ("a<think>b", "a"),
        ("<think>It wrote </think> yes.</think>no", "no"),
        ("<think>a</think>b</think>", "b"),
        ("<seed:think>a</seed:think>b", "b"),
        ("◁think▷a◁/think▷b", "b"),
        ("I use no `<think>` tag.", "I use no `<think>` tag."),
    ],
)
def test_what_is_said(text, said):
    assert strip_thinking(text) == said
