"""A chat-completions server on loopback, whose replies, faults apart, depend on the request alone."""

import asyncio
import hashlib
import json
import math
import random
import re
import socket
import struct
import threading

from aiohttp import web


def chance(*parts):
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:6]) / 2**48


def completion(content, finish="stop", model="served", logprobs=None, **message):
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": content, **message},
    }
    usage = {"prompt_tokens": 20, "completion_tokens": 10}
    return {"model": model, "choices": [choice | {"logprobs": logprobs}], "usage": usage}


def token(text, **top):
    offered = [{"token": name, "logprob": math.log(mass)} for name, mass in top.items()]
    return {"token": text, "logprob": math.log(top.get(text, 1)), "top_logprobs": offered}


def error(status, message, headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


def answer(body):
    """Adds the two numbers, rightly more often as model "new"; as a judge, gives a probability of yes."""
    prompt, model = body["messages"][-1]["content"], body["model"]
    total = sum(map(int, re.search(r"What is (\d+) \+ (\d+)", prompt).groups()))
    if "<response>" in prompt:
        right = f"is {total}." in prompt
        yes = (0.55 if right else 0.05) + 0.4 * chance(prompt)
        word = " yes" if right else " no"
        tokens = [token("Verdict"), token(":"), token(word, **{" yes": yes, " no": 1 - yes})]
        return completion(
            f"Verdict:{word}", model=model, logprobs=body.get("logprobs") and {"content": tokens}
        )
    right = chance(model, prompt, body.get("seed")) < {"old": 0.5, "big": 0.95}.get(model, 0.8)
    return completion(f"The answer is {total if right else total + 1}.", model=model)


def answer_or_decline(body):
    """Also every form of a missing answer, and of reasoning."""
    reply = answer(body)
    if body.get("logprobs"):
        return reply
    text, model = reply["choices"][0]["message"]["content"], body["model"]
    forms = [
        completion(None, "length", model, reasoning_content="Let me think"),
        completion(None, "content_filter", model),
        completion(None, "stop", model, refusal="I cannot help."),
        completion(text, "stop", model, reasoning="It might be 0."),
        completion(f"<think>The answer is 0.</think>{text}", "stop", model),
        completion(f"The answer is 0.</think>{text}", "stop", model),
    ]
    draw = int(chance("form", model, body["messages"]) * 24)
    return forms[draw] if draw < len(forms) else reply


async def _reset(request):
    request.transport.get_extra_info("socket").setsockopt(
        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
    )
    request.transport.abort()
    return web.Response()


def _raw(data, stall=False):
    async def send(request):
        request.transport.write(data)
        if stall:
            await asyncio.sleep(60)
        request.transport.close()
        return web.Response()

    return send


_HALF = b'HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{"choices": ['
FAULTS = {
    "429": lambda _: error(429, "Rate limit reached", {"Retry-After": "0.01"}, type="requests"),
    "500": lambda _: error(500, "Internal error"),
    "502 page": lambda _: web.Response(status=502, text="<html>Bad gateway</html>"),
    "503": lambda _: error(503, "server busy, please try again"),
    "html": lambda _: web.Response(text="<html>Sign in</html>", content_type="text/html"),
    "error body": lambda _: error(200, "Upstream failed"),
    "cut json": lambda _: web.Response(text='{"choices": [{"mess', content_type="application/json"),
    "empty body": lambda _: web.Response(),
    "no choices": lambda _: web.json_response({"choices": []}),
    "null choices": lambda _: web.json_response({"choices": None}),
    "null message": lambda _: web.json_response({"choices": [{"message": None, "finish_reason": "stop"}]}),
    "null content": lambda _: web.json_response(completion(None)),
    "aborted": lambda _: web.json_response(completion("The answer", "abort")),
    "reset": _reset,
    "closed": _raw(b""),
    "not http": _raw(b"garbage\r\n\r\n"),
    "half a body": _raw(_HALF),
    "stall": _raw(b"", stall=True),
    "stall in the body": _raw(_HALF, stall=True),
}


async def once(condition, reply):
    """The reply, held back until the condition holds."""
    while not condition():
        await asyncio.sleep(0.001)
    return reply


class MockServer:
    """`reply(body)` gives a completion or a response. A share `fault_rate` of requests meet a fault."""

    def __init__(self, reply=answer, latency=0.0, fault_rate=0.0):
        self.reply, self.latency, self.fault_rate = reply, latency, fault_rate
        self.bodies, self.headers, self.queries, self.faults = [], [], [], []
        self.in_flight = self.most_in_flight = 0
        self._stalled = []
        self._random = random.Random(0)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def repeats(self):
        return len(self.bodies) - len({json.dumps(body, sort_keys=True) for body in self.bodies})

    async def _start(self):
        app = web.Application()
        app.router.add_post("/{gateway:(?:\\w+/)?}v1/chat/completions", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        body = await request.json()
        self.bodies.append(body)
        self.headers.append(request.headers)
        self.queries.append(dict(request.query))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            # Whether a run gives up a request that stalls twice depends on the other replies' timing.
            if self._random.random() < self.fault_rate and body not in self._stalled:
                self.faults.append(list(FAULTS)[len(self.faults) % len(FAULTS)])
                if self.faults[-1].startswith("stall"):
                    self._stalled.append(body)
                reply = FAULTS[self.faults[-1]](request)
            else:
                reply = self.reply(body)
            reply = await reply if asyncio.iscoroutine(reply) else reply
            await asyncio.sleep(self.latency)
            return web.json_response(reply) if isinstance(reply, dict) else reply
        finally:
            self.in_flight -= 1
