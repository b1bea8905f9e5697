"""Who may ask what. Every request is checked here, before any route sees it."""

import hashlib
import hmac
import ipaddress
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, get_args
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from llmeval.errors import InputError

Role = Literal["owner", "rater", "ingest"]

TOKEN_VARIABLE = "LLMEVAL_TOKEN"
# Room for 10,000 rows with 3 kB of text each.
BODY_LIMIT = 32 * 2**20
# A shorter token of the user's own could be guessed.
_SHORTEST_TOKEN = 16
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Access:
    """The owner's token, from which the others follow, and the names under which the server may be asked.

    `remote` says that it listens beyond loopback.
    """

    token: str = field(default_factory=lambda: secrets.token_hex(24), repr=False)
    remote: bool = False
    hosts: Collection[str] = ()

    def __post_init__(self) -> None:
        if len(self.token) < _SHORTEST_TOKEN or not all("!" <= char <= "~" for char in self.token):
            raise InputError(
                f"{TOKEN_VARIABLE} must be {_SHORTEST_TOKEN} or more ASCII characters, without spaces. "
                "Make one with: openssl rand -hex 24"
            )

    def token_of(self, role: Role) -> str:
        if role == "owner":
            return self.token
        return hmac.new(self.token.encode(), role.encode(), hashlib.sha256).hexdigest()[:48]

    def knows(self, host: str) -> bool:
        """Another site can point a name of its own at this machine, but not an address."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name in ("localhost", *(allowed.lower() for allowed in self.hosts)):
                return True
            return ipaddress.ip_address(name).is_loopback or self.remote
        except ValueError:
            return False


class Guard:
    """Checks the Host, the Origin, the token and the size of the body, and leaves the role in the scope."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._tokens = {role: access.token_of(role).encode() for role in get_args(Role)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def sent(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        scope["role"] = self._role(headers, scope)
        if refusal := self._refusal(headers, scope):
            return await refusal(scope, receive, sent)
        body, more = bytearray(), True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > BODY_LIMIT:
                return await _too_large()(scope, receive, sent)
        unread = [{"type": "http.request", "body": bytes(body)}]

        async def received() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, received, sent)

    def _role(self, headers: Headers, scope: Scope) -> Role | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            token = QueryParams(scope["query_string"]).get("token", "")
        given = token.strip().encode(errors="replace")
        return next((role for role, own in self._tokens.items() if hmac.compare_digest(given, own)), None)

    def _refusal(self, headers: Headers, scope: Scope) -> JSONResponse | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self._access.knows(host):
            return _refused(403, "This server does not answer to that name. Start it with --allow-host NAME.")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            return _refused(403, "Pages of other sites may not call this server.")
        if scope["role"] is None and not scope["path"].startswith("/static/"):
            advice = "Use the address or the token that the server printed when it last started."
            return _refused(401, f"The token is missing or wrong. {advice}", {"www-authenticate": "Bearer"})
        return _too_large() if int(headers.get("content-length", 0)) > BODY_LIMIT else None


def _too_large() -> JSONResponse:
    return _refused(413, f"A request's body may hold {BODY_LIMIT // 2**20} MiB. Send smaller batches.")


def _refused(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail}, status, headers)
