"""One attempt at a request to an OpenAI-compatible server."""

import asyncio
import json
import os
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
from llmeval.runs.model import Model, Request
from llmeval.runs.wire import read_reply

_CONNECT_SECONDS = 30


class Endpoint:
    def __init__(self, model: Model) -> None:
        address = model.address
        authorization = address.authorization(model.api_key_env)
        self._body = model.body
        self._timeout = model.timeout
        self._hide = Redactor(address, authorization, self._body)
        self._dropped: list[str] = []
        self._reached = False
        headers: dict[str, Any] = {} if address.is_default else dict.fromkeys(_ambient_headers(), openai.omit)
        if (
            authorization
            or "authorization" not in map(str.lower, _ambient_headers())
            or not address.is_default
        ):
            headers["Authorization"] = authorization or openai.omit
        self._options: openai.RequestOptions = {"headers": headers | {"Content-Type": "application/json"}}
        self._client = openai.AsyncOpenAI(
            # Placeholders, or the client would read keys from the environment.
            api_key="unused",
            admin_api_key="unused",
            base_url=address.public,
            default_query=address.query,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            http_client=openai.DefaultAioHttpClient(
                verify=_certificates(),
                follow_redirects=False,
                limits=httpx2.Limits(max_connections=0, keepalive_expiry=4),
            ),
        )

    async def send(self, request: Request) -> Reply:
        """Leaves out, or renames, each field that the server turns out not to take."""
        while True:
            body: dict[str, Any] = {**self._body, "messages": request.messages}
            dropped = tuple(self._dropped)
            if isinstance(body.get("seed"), int):
                body["seed"] += request.sample
            response = await self._post(body)
            try:
                reply = read_reply(response.status_code, response.headers, response.content, body, self._hide)
            except Unsupported as fault:
                self._adapt(fault.field)
            else:
                return replace(reply, dropped=dropped) if dropped else reply

    async def close(self) -> None:
        await self._client.close()

    async def _post(self, body: dict[str, Any]) -> httpx2.Response:
        # The typed call costs several times the CPU, and hides a malformed reply behind its types.
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._client.post(
                    "/chat/completions",
                    cast_to=httpx2.Response,
                    content=json.dumps(body).encode(),
                    options=self._options,
                )
        except openai.APIStatusError as error:
            response = error.response
        except TimeoutError:
            raise Transient(f"no reply in {self._timeout:g} s", overloaded=True) from None
        except (openai.APIError, httpx2.HTTPError, aiohttp.ClientError, OSError) as error:
            raise self._connection_fault(error) from None
        self._reached = True
        return response

    def _connection_fault(self, error: BaseException) -> Exception:
        # The client reports every broken connection as a timeout; the cause is further down.
        while error.__cause__ is not None and not isinstance(error, aiohttp.ClientError):
            error = error.__cause__
        cause = self._hide.error(f"{type(error).__name__}: {error}")
        unreachable = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        if unreachable and not self._reached and not isinstance(error.__cause__, ConnectionResetError):
            return Stop(f"the server cannot be reached ({cause}). Check the base URL, and that it is running")
        return Transient(cause)

    def _adapt(self, field: str) -> None:
        if field not in self._body:
            return
        value = self._body.pop(field)
        if field == "max_tokens":
            self._body.setdefault("max_completion_tokens", value)
        elif "logprobs" in field:
            self._body.pop("logprobs", None)
            self._body.pop("top_logprobs", None)
            self._dropped.append("logprobs")
        else:
            self._dropped.append(field)


@cache
def _certificates() -> ssl.SSLContext:
    """Loaded once, since that takes longer than all else in making a client."""
    return httpx2.create_ssl_context()


def _ambient_headers() -> list[str]:
    """The headers that the client takes from the environment. They are meant for its default endpoint."""
    custom = (line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n"))
    return ["OpenAI-Organization", "OpenAI-Project", *(name.strip() for name, colon, _ in custom if colon)]
