"""Where requests go, which key goes with them, and how credentials stay out of all that is kept or shown."""

import os
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from llmeval.errors import InputError

_OPENAI_KEY = "OPENAI_API_KEY"
_OPENAI_URL = "https://api.openai.com/v1"
_HIDDEN = "[hidden]"
_SECRET_NAME = re.compile(
    r"(?:^|[_-])(?:key|apikey|secret|password|sig|signature|code|auth|authorization|credentials?)$"
    r"|(?:^|(?:api|access|auth|bearer|session|hf)[_-]?)token$|api_?key$",
    re.IGNORECASE,
)
_SECRET_ENDING = re.compile(r"(?:token|key|secret)$", re.IGNORECASE)
_KEY_SHAPE = re.compile(r"(?=.*\d)[\w.+/=-]+")
# A credential can go by any name, so text is recorded only under these fields, and in these parts of a path.
_HARMLESS_FIELDS = frozenset(
    ("model", "stop", "reasoning_effort", "effort", "verbosity", "service_tier", "type", "tool_choice")
)
_HARMLESS_SEGMENT = re.compile(r"|v\d{1,2}(?:alpha|beta)?|api|openai|deployments|inference|compat|engines")
# Servers echo a key with its middle starred out.
_STARRED_KEY = re.compile(r"(?<![\w-])[\w-]{2,40}\*{3,}[\w-]*|\bsk-[\w.-]{6,}")
# Characters. A shorter piece of a key also occurs in ordinary words by chance.
_LEAST_PIECE = 8
# A shorter key, such as "ollama" or "EMPTY", is a placeholder and a word that a reply may use.
_LEAST_IN_REPLIES = 12


class Address:
    """A base URL, taken apart. `url` lacks the login and the query, and `public` is safe to show."""

    def __init__(self, url: str | None) -> None:
        try:
            parts = urlsplit((url or _default_url()).strip())
            port = parts.port
        except (ValueError, AttributeError):
            parts, port = urlsplit(""), None
        stray = re.search(r"[^\w.:-]", parts.hostname or "") or re.search(r"[@\s]", parts.path)
        if parts.scheme not in ("http", "https") or not parts.hostname or url == "" or stray:
            # The text is not repeated, because it may hold a password.
            raise InputError("The base URL is not valid. Write it like http://localhost:8000/v1.")
        host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        if port not in (None, {"http": 80, "https": 443}[parts.scheme]):
            host += f":{port}"
        segments = parts.path.rstrip("/").removesuffix("/chat/completions").split("/")
        self.private_segments = [part for part in segments if not _HARMLESS_SEGMENT.fullmatch(part)]
        shown = (_HIDDEN if part in self.private_segments else part for part in segments)
        self.url, self.public = (f"{parts.scheme}://{host}{'/'.join(path)}" for path in (segments, shown))
        self.query = dict(parse_qsl(parts.query))
        self.login = (unquote(parts.username or ""), unquote(parts.password or ""))

    @property
    def identity(self) -> str:
        """What selects the server; a rotated credential leaves it the same."""
        query = {name: _HIDDEN if _SECRET_NAME.search(name) else value for name, value in self.query.items()}
        return f"{self.url}?{sorted(query.items())}"

    @property
    def is_default(self) -> bool:
        """Whether the `openai` client would come here by itself."""
        return self.url == Address(None).url

    def authorization(self, variable: str | None) -> str | None:
        """The header's value: from the named variable, else the URL's login, else OPENAI_API_KEY."""
        if variable == _OPENAI_KEY and not self.is_default:
            raise InputError(
                f"{_OPENAI_KEY} is never sent to {self.public}. Put that server's key in another variable, "
                "or set OPENAI_BASE_URL to its address."
            )
        if variable is None and any(self.login):
            return f"Basic {b64encode(':'.join(self.login).encode()).decode()}"
        if variable is None and not self.is_default:
            return None
        key = os.environ.get(variable or _OPENAI_KEY, "").strip()
        if not key and variable is not None:
            # A key given in place of a variable's name must not be printed.
            name = variable if re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)*", variable) else "named for the key"
            raise InputError(f"The environment variable {name} is not set. Export the key under that name.")
        if not key and self.url == _OPENAI_URL:
            raise InputError(f"Set {_OPENAI_KEY}, or give the base URL of another server.")
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"The key for {self.public} holds a line break or a non-ASCII character.")
        return f"Bearer {key}" if key else None


class Redactor:
    """Removes an endpoint's credentials from text."""

    def __init__(self, address: Address, authorization: str | None, body: Mapping[str, Any]) -> None:
        found = [(authorization or "").partition(" ")[2], address.login[1] or address.login[0]]
        # A tool's parameter may be named "code" or "key", and its description is no secret.
        texts = list(_texts_in({"query": address.query, "body": {**body, "tools": None}}))
        found += [text for names, text in texts if _is_secret(names, text)]
        spellings = {spelling for secret in found if secret for spelling in (secret, quote(secret, safe=""))}
        self._in_replies = [secret for secret in spellings if len(secret) >= _LEAST_IN_REPLIES]
        # What only might be a key is hidden in errors alone, since a reply may rightly repeat it.
        unknown = [text for names, text in texts if names[-1] not in _HARMLESS_FIELDS]
        words = (word for text in unknown + address.private_segments for word in text.split()[-1:])
        spellings |= {word for word in words if len(word) >= _LEAST_PIECE}
        self._in_errors = sorted(spellings, key=len, reverse=True)

    def reply(self, text: str) -> str:
        for secret in self._in_replies:
            text = text.replace(secret, _HIDDEN)
        return text

    def error(self, text: str) -> str:
        """The error's text without credentials, or any word that holds part of one: servers shorten keys."""
        pieces = set(_pieces(self._in_errors))
        text = re.sub(
            r"[^\s\"',]+", lambda word: _HIDDEN if pieces & set(_pieces([word[0]])) else word[0], text
        )
        for secret in self._in_errors:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", _HIDDEN, text)
            # A long value is shown cut short, which may leave less than a piece of the key.
            for length in range(_LEAST_PIECE - 1, 1, -1):
                text = text.replace(f"{secret[:length]}...", f"{_HIDDEN}...")
        return _STARRED_KEY.sub(_HIDDEN, text)


def ambient_redactor() -> Redactor:
    """A redactor of the keys in the environment, for a user's function, whose own keys are unknown."""
    names = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")
    keys = [value for name, value in os.environ.items() if names.search(name) and len(value) >= _LEAST_PIECE]
    return Redactor(Address(_OPENAI_URL), None, {"key": keys})


def masked(value: Any, name: str = "") -> Any:
    """Settings with only what is known to be harmless: numbers, switches, and the text of a few fields."""
    if _SECRET_NAME.search(name):
        return _HIDDEN
    if isinstance(value, Mapping):
        return {key: masked(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item, name) for item in value]
    return _HIDDEN if isinstance(value, str) and name not in _HARMLESS_FIELDS else value


def _texts_in(value: Any, names: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each text in nested settings, after the names that lead to it."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts_in(item, (*names, str(name)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item, names)
    elif isinstance(value, str):
        yield names, value


def _is_secret(names: tuple[str, ...], text: str) -> bool:
    # The shape tells a private_token from an eos_token.
    by_shape = _SECRET_ENDING.search(names[-1]) and _KEY_SHAPE.fullmatch(text)
    return bool(by_shape) or any(map(_SECRET_NAME.search, names))


def _pieces(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        yield from (text[start : start + _LEAST_PIECE] for start in range(len(text) - _LEAST_PIECE + 1))


def _default_url() -> str:
    return os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL
