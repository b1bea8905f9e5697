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
        ("Maybe 3. </think> It is 4.", "It is 4."),
        ("so it is three </think>\nfour", "four"),
        ("Sure. <think>3?</think> 4", "Sure. \n 4"),
        ("<think>No <think> here </think> so 4", "so 4"),
    ],
)
def test_what_is_said(text, said):
    assert strip_thinking(text) == said


@pytest.mark.parametrize(
    "text",
    [
        "My <reasoning> is simple: 9*2=18. The answer is 18.",
        "Models open with <think> and close with </think>. Then they answer.",
        'Strip the "<think>" tag, and the "</think>" one.',
        "It is 4. Remove any </think> tag from the output.",
        "Write it as <think>steps</think>Answer, like that.",
        "The tag is <think>",
    ],
)
def test_a_tag_that_is_only_mentioned_is_text(text):
    assert strip_thinking(text) == text
