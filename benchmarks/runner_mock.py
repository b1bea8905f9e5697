"""A chat-completions server with a fixed latency, cheap enough not to slow the client that it measures."""

import asyncio
import json
import re
import threading
import time

WORKING = "We take the first amount, add the second one, and check the sum once more. " * 8


class SteadyServer:
    def __init__(self, latency):
        self.latency, self.arrivals = latency, []
        self._loop = asyncio.new_event_loop()
        listening = self._loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=4096)
        self.url = (
            f"http://127.0.0.1:{self._loop.run_until_complete(listening).sockets[0].getsockname()[1]}/v1"
        )
        threading.Thread(target=self._loop.run_forever, daemon=True).start()


class _Connection(asyncio.Protocol):
    def __init__(self, server):
        self.server, self.received = server, b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        head, complete, body = self.received.partition(b"\r\n\r\n")
        if not complete or len(body) < int(re.search(rb"(?i)content-length: *(\d+)", head)[1]):
            return
        self.received = b""
        self.server.arrivals.append(time.perf_counter())
        first, second = map(int, re.search(rb"has (\d+) apples and buys (\d+)", body).groups())
        total = first + second + (first % 4 == 0)
        message = {"role": "assistant", "content": f"{WORKING}\nThe answer is {total}."}
        completion = {"id": "1", "object": "chat.completion", "created": 0, "model": "mock"}
        completion["choices"] = [{"index": 0, "finish_reason": "stop", "message": message}]
        completion["usage"] = {"prompt_tokens": 60, "completion_tokens": 140, "total_tokens": 200}
        content = json.dumps(completion).encode()
        reply = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(
            content
        )
        asyncio.get_running_loop().call_later(self.server.latency, self.transport.write, reply + content)
