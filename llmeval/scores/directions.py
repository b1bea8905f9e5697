"""What a metric's name says of whether more of it is better."""

import re

# The name under which the share of failed requests is a metric.
FAILURE_RATE = "failed"
# What a run measures of every response. Nobody wants more of these.
RESOURCES = ("cost", "latency", "tokens", "prompt_tokens", "completion_tokens")
# A name with such a word may point either way, as latency_ms and tokens_per_second do. Forgetting its
# direction must not turn a verdict on its head.
_MAYBE_HARM = re.compile(
    r"(?<![a-z])(cost|price|usd|latency|ttft|time|duration|second|ms|token|error|failure|loss|toxic(ity)?"
    r"|unsafe|harm(ful)?|hallucinat(ed|ion)|refus(ed|al))s?(?![a-z])"
)


def direction_by_name(metric: str) -> bool | None:
    """Whether more of a metric of this name is better, or None if the name could mean either.

    >>> [direction_by_name(name) for name in ("accuracy", "Cost", "latency_ms")]
    [True, False, None]
    """
    if metric.casefold() in (FAILURE_RATE, *RESOURCES):
        return False
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", metric).casefold()
    return None if _MAYBE_HARM.search(words) else True
