"""Tell a model's own steps from those that were already in the chat that it was given."""

from llmeval.scores.transcripts import Message, turns


def without_earlier_turns(transcript: list[Message], asked: list[Message]) -> list[Message]:
    """The transcript from the user's last turn in the chat that was `asked`, or from after its tool calls.

    What the assistant did earlier in that chat, or in a worked example, is no part of the response. An agent
    may add a system message, shorten the history or reword the last turn, and its steps are still found.

    >>> asked = [{"role": role, "content": text} for role, text in
    ...          [("user", "Hi."), ("assistant", "Yes?"), ("user", "Bye.")]]
    >>> whole = [*asked, {"role": "assistant", "content": "Farewell."}]
    >>> [turn["content"] for turn in without_earlier_turns(whole, asked)]
    ['Bye.', 'Farewell.']
    """
    given, made = _spoken(asked), _spoken(transcript)
    if not any(role == "assistant" for _, (role, *_) in given):
        return transcript
    before, said = [turn for _, turn in given], [turn for _, turn in made]
    last = max((at for at, turn in enumerate(before) if turn[0] == "user"), default=0)
    if last and said[:last] == before[:last]:
        start = last
    elif same := [at for at, turn in enumerate(said) if turn == before[last]]:
        start = same[: before.count(before[last])][-1]
    else:
        start = 0
    steps = before[last + 1 :]
    if steps and said[start + 1 :][: len(steps)] == steps and said[start][0] == "user":
        start += 1 + len(steps)
    return transcript if not start else transcript[made[start][0] :] if start < len(made) else []


def _spoken(chat: list[Message]) -> list[tuple[int, tuple[str, str, object]]]:
    """The role, the text and the calls of each turn but the system's, after its place in the chat."""
    placed = enumerate(turns(chat) or ())
    return [(at, (turn.role, turn.text.strip(), turn.calls)) for at, turn in placed if turn.role != "system"]
