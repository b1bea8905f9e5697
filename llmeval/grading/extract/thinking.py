"""Separate what a model says from what it thinks aloud."""

import re

_NAMES = r"(?:\w{1,12}:)?(?:think|thinking|thought|thoughts|reasoning|scratchpad)"
# A tag in backticks is being talked about, not used. "assistantfinal" is gpt-oss without its special tokens.
_TAG = re.compile(
    rf"(?=[<\[◁a])(?<!`)(?:(?P<open><{_NAMES}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|START_THINKING\|>"
    r"|<\|channel\|>analysis|<\|channel>thought)"
    rf"|</{_NAMES}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|END_THINKING\|>"
    r"|<\|channel\|>final<\|message\|>|<channel\|>|assistantfinal)",
    re.IGNORECASE,
)


def strip_thinking(text: str) -> str:
    """The text outside thinking blocks.

    A block that never closes runs to the end. A closing tag with no opening one ends a block that
    began in the prompt, so everything before it is thought.

    >>> strip_thinking("<think>Maybe 3.</think>It is 4.")
    'It is 4.'
    """
    said: list[str] = []
    position, thinking, end = 0, False, len(text.rstrip())
    for tag in _TAG.finditer(text):
        repeated_at_end = position > 0 and tag.end() == end
        if not thinking:
            if tag["open"] or repeated_at_end:
                said.append(text[position : tag.start()])
            else:
                said.clear()
        position, thinking = tag.end(), bool(tag["open"])
    if not thinking:
        said.append(text[position:])
    return "\n".join(filter(None, said)).strip()
