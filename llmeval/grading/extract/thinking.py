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
# A model starts to think between sentences, so a tag in the middle of one is a word of it.
_MID_SENTENCE = re.compile(r"""(?:[^\W\d],? | ["'“‘(*]|\*\*)\Z""")
_GOES_ON = re.compile(r""" [a-z]|[.,;:?!"'”’)]|\*+ """)
# Characters between the two tags of an example.
_LINE = 200


def strip_thinking(text: str) -> str:
    """The text outside thinking blocks.

    A block that never closes runs to the end. A closing tag with no opening one ends a block that
    began in the prompt, so everything before it is thought. A tag that a sentence only mentions is text.

    >>> strip_thinking("<think>Maybe 3.</think>It is 4.")
    'It is 4.'
    """
    said: list[str] = []
    position, thinking, end = 0, False, len(text.rstrip())
    mentioned_until = 0
    for tag in _TAG.finditer(text):
        if not thinking and tag.start() < mentioned_until and not tag["open"]:
            mentioned_until = 0
            continue
        if not thinking and _is_mentioned(tag):
            if tag["open"]:
                # Its closing tag on the same line belongs to the mention.
                mentioned_until = tag.end() + len(text[tag.end() : tag.end() + _LINE].partition("\n")[0])
            continue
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


def _is_mentioned(tag: re.Match[str]) -> bool:
    if not _MID_SENTENCE.search(tag.string, max(0, tag.start() - len("a, ")), tag.start()):
        return False
    return bool(tag["open"] or _GOES_ON.match(tag.string, tag.end()))
