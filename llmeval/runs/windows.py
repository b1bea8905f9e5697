"""Notice a server that cuts long prompts without saying so, as Ollama does."""

from collections.abc import Sequence

from llmeval.judges.protocol import characters
from llmeval.runs.model import Request

# Tokens. Context windows are multiples of this.
_STEP = 1024
# No tokenizer averages so many characters a token, so a server that reports fewer did not read it all.
MOST_CHARACTERS_PER_TOKEN = 8
# Two prompts may have the largest count by chance, but hardly if their lengths differ by a tenth.
_UNLIKE = 1.1
# Nor so many of different lengths, at a round number.
_TOO_MANY = 3


def fills_a_window(prompt_tokens: int) -> bool:
    """Whether a count could be a whole context window, or one with room for the reply's first token."""
    return prompt_tokens > 0 and (prompt_tokens + 1) % _STEP <= 1


def were_cut(requests: Sequence[Request], prompt_tokens: int) -> bool:
    """Whether requests that share a model's largest count, one that fills a window, were cut to it."""
    lengths = {characters(request.messages) for request in requests}
    longest = max(lengths, default=0)
    is_stuck = len(lengths) >= _TOO_MANY or longest > _UNLIKE * min(lengths, default=0)
    return is_stuck or longest > MOST_CHARACTERS_PER_TOKEN * prompt_tokens
