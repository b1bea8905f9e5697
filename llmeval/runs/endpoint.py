"""One attempt at a request to an OpenAI-compatible server."""

import asyncio
import json
import logging
import ssl
from dataclasses import replace
from functools import cache
from typing import Any

import aiohttp
import httpx2
import openai

from llmeval.judges.protocol import Reply
from llmeval.runs.address import Redactor
from llmeval.runs.faults import Stop, Transient, Unsupported
from llmeval.runs.model import TOP_LOGPROBS, Model, Request
from llmeval.runs.wire import read_reply

# Seconds. Connecting takes no model time, so it needs less patience than a reply.
_TIMEOUTS = {"timeout": {"connect": 30}}
# Seconds. Servers on uvicorn close an idle connection after five, so ours goes first.
_KEEP_ALIVE = 4


class Endpoint:
    def __init__(self, model: Model) -> None:
        address = model.address
        authorization = address.authorization(model.api_key_env)
        self._fields = model.body
        self._asked = set(self._fields)
        self._timeout = model.timeout
        self._hide = Redactor(address, authorization, self._fields)
        self._reached = False
        self._http = openai.DefaultAioHttpClient(
            verify=_certificates(),
            follow_redirects=False,
            limits=httpx2.Limits(max_connections=0, keepalive_expiry=_KEEP_ALIVE),
        )
        # With a placeholder for the key, or the client would read one from the environment.
        client = openai.AsyncOpenAI(api_key="unused", base_url=address.public, http_client=self._http)
        self._url = client.base_url.join("chat/completions").copy_merge_params(address.query)
        if address.query:
            logging.getLogger("httpx2").addFilter(_hide_query)
        self._headers = _headers(client, address.is_default, authorization)

    async def send(self, request: Request) -> Reply:
        """Leaves out or renames each field that the server rejects, and remembers that once it has helped."""
        fields = known = self._fields
        while True:
            body: dict[str, Any] = {**fields, "messages": request.messages}
            if isinstance(body.get("seed"), int):
                body["seed"] += request.sample
            response = await self._post(body)
            try:
                reply = read_reply(response.status_code, response.headers, response.content, body, self._hide)
            except Unsupported as fault:
                fields = _without(fields, fault.field)
                continue
            if fields is not known:
                self._fields = fields
            dropped = sorted(self._asked - fields.keys() - {"max_tokens", "top_logprobs"})
            return replace(reply, dropped=dropped) if dropped else reply

    async def close(self) -> None:
        await self._http.aclose()

    async def _post(self, body: dict[str, Any]) -> httpx2.Response:
        # The client's own call works out the URL and headers anew each time, which takes most of a
        # request's CPU. Its types would also hide a malformed reply.
        content = json.dumps(body).encode()
        request = httpx2.Request(
            "POST", self._url, headers=self._headers, content=content, extensions=_TIMEOUTS
        )
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._http.send(request)
        except TimeoutError:
            raise Transient(f"no reply in {self._timeout:g} s", overloaded=True) from None
        except (httpx2.HTTPError, aiohttp.ClientError, OSError) as error:
            raise self._connection_fault(error) from None
        self._reached = True
        return response

    def _connection_fault(self, error: BaseException) -> Exception:
        # The transport reports every broken connection as a timeout; the cause is further down.
        while error.__cause__ is not None and not isinstance(error, aiohttp.ClientError):
            error = error.__cause__
        cause = self._hide.error(f"{type(error).__name__}: {error}")
        unreachable = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        if unreachable and not self._reached and not isinstance(error.__cause__, ConnectionResetError):
            return Stop(f"the server cannot be reached ({cause}). Check the base URL, and that it is running")
        return Transient(cause)


def _without(fields: dict[str, Any], rejected: str) -> dict[str, Any]:
    if rejected == "top_logprobs" and isinstance(fields[rejected], int) and fields[rejected] > TOP_LOGPROBS:
        return fields | {rejected: TOP_LOGPROBS}
    gone = ("logprobs", "top_logprobs") if "logprobs" in rejected else (rejected,)
    rest = {name: value for name, value in fields.items() if name not in gone}
    return {"max_completion_tokens": fields[rejected], **rest} if rejected == "max_tokens" else rest


def _hide_query(record: logging.LogRecord) -> bool:
    """The transport logs each URL, whose query may hold a key."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            it.copy_with(query=None) if isinstance(it, httpx2.URL) else it for it in record.args
        )
    return True


@cache
def _certificates() -> ssl.SSLContext:
    """Loaded once, since that takes longer than all else in making a client."""
    return httpx2.create_ssl_context()


def _headers(client: openai.AsyncOpenAI, is_default: bool, authorization: str | None) -> httpx2.Headers:
    """What the client takes from the environment, such as the organisation, is for its default endpoint."""
    headers = httpx2.Headers({"Content-Type": "application/json", "Accept": "application/json"})
    headers.update({"Accept-Encoding": "gzip", "User-Agent": client.user_agent})
    for name, value in client.default_headers.items() if is_default else ():
        if isinstance(value, str) and not name.startswith("X-Stainless"):
            headers[name] = value
    if authorization:
        headers["Authorization"] = authorization
    return headers
