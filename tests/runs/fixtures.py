"""Fixtures of the tests that run models."""

import json
import os
from contextlib import ExitStack

import pytest

from llmeval.runs import calls
from llmeval.tasks.task import Item, Task
from tests.runs.mock_server import MockServer


def sums(count, labeled=None):
    references = (str(2 * at + 7) if labeled is None or at < labeled else None for at in range(count))
    items = (Item(str(at), f"What is {at} + {at + 7}?", reference) for at, reference in enumerate(references))
    return Task("sums", "test", tuple(items), "number")


def write_sums(path, count):
    """The same items in the layout of GSM8K."""
    rows = ({"question": item.question, "answer": f"#### {item.reference}"} for item in sums(count).items)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def serve(monkeypatch):
    """Starts mock servers. The first is the default endpoint too, so no request leaves the machine."""
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(calls, "FIRST_PAUSE", 0.001)
    with ExitStack() as servers:

        def start(*arguments, **options):
            server = servers.enter_context(MockServer(*arguments, **options))
            monkeypatch.setenv("OPENAI_BASE_URL", os.environ.get("OPENAI_BASE_URL", server.url))
            return server

        yield start
