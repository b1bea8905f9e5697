"""One attempt at a request to an OpenAI-compatible server."""

import asyncio
import json
import logging
import ssl
import time
from dataclasses import replace
from functools import cache
from typing import Any

import aiohttp
import httpx2
import openai

from llmeval.judges.protocol import Reply
from llmeval.runs.address import Address, Redactor
from llmeval.runs.faults import Conflicting, Crashed, Failure, Stop, TimedOut, Transient, Unsupported
from llmeval.runs.model import TOP_LOGPROBS, Model, Request
from llmeval.runs.wire import read_reply

# Seconds. Connecting takes no model time, so it needs less patience than a reply.
_TIMEOUTS = {"timeout": {"connect": 30}}
# Seconds. Servers on uvicorn close an idle connection after five, so ours goes first.
_KEEP_ALIVE = 4
_MEGABYTE = 2**20
# A million tokens of text take a quarter of this, and 100,000 with their log-probabilities half of that.
_MOST_BYTES, _MOST_BYTES_WITH_LOGPROBS = 16 * _MEGABYTE, 128 * _MEGABYTE
# For all of a model's replies that are still arriving, however many are in flight.
_MOST_BYTES_HELD = 512 * _MEGABYTE

Fields = dict[str, Any]


class Endpoint:
    def __init__(self, model: Model) -> None:
        address = model.address
        authorization = address.authorization(model.api_key_env)
        self._fields = model.body
        self._asked = set(self._fields)
        self._timeout = model.timeout
        self._hide = Redactor(address, authorization, self._fields)
        self._reached = self._takes_logprobs = False
        self._chose_temperature = model.chose_temperature
        self._held = 0
        self._http = openai.DefaultAioHttpClient(
            verify=_certificates(),
            follow_redirects=False,
            limits=httpx2.Limits(max_connections=0, keepalive_expiry=_KEEP_ALIVE),
        )
        # With a placeholder for the key, or the client would read one from the environment.
        client = openai.AsyncOpenAI(api_key="unused", base_url=address.url, http_client=self._http)
        self._url = client.base_url.join("chat/completions").copy_merge_params(address.query)
        if address.query or address.private_segments:
            logging.getLogger("httpx2").addFilter(_hide_address)
        self._headers = _headers(client, address.is_default, authorization)

    async def send(self, request: Request) -> Reply:
        """The server's reply.

        A field that it rejects is left out or renamed, in later requests too if that helps.
        """
        fields = known = self._fields
        while True:
            try:
                reply = await self._ask(request, fields)
            except Unsupported as fault:
                fields = _without(fields, fault.field)
                continue
            except Conflicting as fault:
                if self._chose_temperature:
                    raise Stop(
                        f"the server takes temperature or top_p, not both ({fault}). Remove one"
                    ) from None
                fields = _without(fields, "temperature")
                continue
            except Crashed:
                if not fields.get("logprobs") or self._takes_logprobs:
                    raise
                reply, fields = await self._retry_without_logprobs(request, fields)
            self._takes_logprobs |= bool(fields.get("logprobs"))
            if fields is not known:
                self._fields = fields
            dropped = sorted(self._asked - fields.keys() - {"max_tokens", "top_logprobs"})
            return replace(reply, dropped=dropped) if dropped else reply

    async def close(self) -> None:
        await self._http.aclose()

    async def _retry_without_logprobs(self, request: Request, fields: Fields) -> tuple[Reply, Fields]:
        """The reply and the fields that got it, after the server crashed on a request for log-probabilities.

        SGLang can crash on them. A second try with them tells that from a passing fault.
        """
        plain = _without(fields, "logprobs")
        reply = await self._ask(request, plain)
        try:
            return await self._ask(request, fields), fields
        except Crashed:
            if self._takes_logprobs:
                raise
            return reply, plain

    async def _ask(self, request: Request, fields: Fields) -> Reply:
        body: Fields = {**request.inputs, **fields, "messages": request.messages}
        if isinstance(body.get("seed"), int):
            body["seed"] += request.sample
        # The client's own call works out the URL and headers anew each time, which takes most of a
        # request's CPU. Its types would also hide a malformed reply.
        post = httpx2.Request(
            "POST", self._url, headers=self._headers, content=json.dumps(body).encode(), extensions=_TIMEOUTS
        )
        limit = _MOST_BYTES_WITH_LOGPROBS if body.get("logprobs") else _MOST_BYTES
        started = time.perf_counter()
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._http.send(post, stream=True)
                self._reached = True
                content = await self._receive(response, limit)
        except TimeoutError:
            raise TimedOut(f"no reply in {self._timeout:g} s", overloaded=True) from None
        except (httpx2.HTTPError, aiohttp.ClientError, OSError) as error:
            raise self._connection_fault(error) from None
        latency = time.perf_counter() - started
        reply = read_reply(response.status_code, response.headers, content, body, self._hide)
        return replace(reply, latency=latency)

    async def _receive(self, response: httpx2.Response, limit: int) -> bytes:
        pieces, size = [], 0
        try:
            async for piece in response.aiter_bytes():
                pieces.append(piece)
                size += len(piece)
                self._held += len(piece)
                if size > limit or (self._held > _MOST_BYTES_HELD and size > _MEGABYTE):
                    raise Failure(f"the reply did not end within {min(size, limit) // _MEGABYTE} MB")
            return b"".join(pieces)
        finally:
            self._held -= size
            # The fault's traceback would keep them alive.
            pieces.clear()
            await response.aclose()

    def _connection_fault(self, error: BaseException) -> Exception:
        # The transport reports every broken connection as a timeout; the cause is further down.
        while error.__cause__ is not None and not isinstance(error, aiohttp.ClientError):
            error = error.__cause__
        cause = self._hide.error(f"{type(error).__name__}: {error}")
        unreachable = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        if unreachable and not self._reached and not isinstance(error.__cause__, ConnectionResetError):
            return Stop(f"the server cannot be reached ({cause}). Check the base URL, and that it is running")
        return Transient(cause)


def _without(fields: Fields, rejected: str) -> Fields:
    if rejected == "top_logprobs" and isinstance(fields[rejected], int) and fields[rejected] > TOP_LOGPROBS:
        return fields | {rejected: TOP_LOGPROBS}
    gone = ("logprobs", "top_logprobs") if "logprobs" in rejected else (rejected,)
    rest = {name: value for name, value in fields.items() if name not in gone}
    return {"max_completion_tokens": fields[rejected], **rest} if rejected == "max_tokens" else rest


def _hide_address(record: logging.LogRecord) -> bool:
    """A logging filter that hides the path and query of each URL, since they may hold a key."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            Address(str(arg)).public if isinstance(arg, httpx2.URL) else arg for arg in record.args
        )
    return True


@cache
def _certificates() -> ssl.SSLContext:
    """The SSL context, which is made once, since that takes longer than all else in making a client."""
    return httpx2.create_ssl_context()


def _headers(client: openai.AsyncOpenAI, is_default: bool, authorization: str | None) -> httpx2.Headers:
    """A request's headers.

    Those from the environment, such as the organisation, go only to the default address.
    """
    headers = httpx2.Headers({"Content-Type": "application/json", "Accept": "application/json"})
    headers.update({"Accept-Encoding": "gzip", "User-Agent": client.user_agent})
    for name, value in client.default_headers.items() if is_default else ():
        if isinstance(value, str) and not name.startswith("X-Stainless"):
            headers[name] = value
    if authorization:
        headers["Authorization"] = authorization
    return headers
