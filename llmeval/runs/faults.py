"""The ways in which a request can go wrong, by what the run does about each."""

from llmeval.errors import InputError


class Stop(InputError):
    """No later request would fare better, so the run ends now."""


class Failure(Exception):
    """This request failed. It is asked again when the run is resumed."""


class Transient(Failure):
    """Worth another try, after at least `wait` seconds."""

    def __init__(self, cause: str, overloaded: bool = False, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.overloaded, self.wait = overloaded, wait


class TimedOut(Transient):
    """No reply came in time. Each further try is as slow, so they are counted apart."""


class Crashed(Transient):
    """HTTP 500, which is how some servers reject a field."""


class Conflicting(Failure):
    """The server takes `temperature` or `top_p`, but not both."""


class Unsupported(Failure):
    """The server does not take one of the request's fields."""

    def __init__(self, cause: str, field: str) -> None:
        super().__init__(cause)
        self.field = field
