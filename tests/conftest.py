import gc
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from llmeval.cli.main import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")
# Garbage is collected after each test, so there is little need to look for it in between.
gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    """Begin with the longest tests, so that no worker is left with one of them at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_team.py", "test_notebooks.py"))


@pytest.fixture(autouse=True)
def asyncio_errors():
    """Fail the test in which asyncio reports a task that was left behind, or whose error nobody read.

    It reports them when they are collected as garbage. Freezing what is older than the test keeps that quick.
    """
    errors = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: errors.append(record.getMessage())
    logging.getLogger("asyncio").addHandler(handler)
    gc.collect()
    gc.freeze()
    yield errors
    gc.collect()
    logging.getLogger("asyncio").removeHandler(handler)
    assert not errors


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("LLMEVAL_DATA"):
        pytest.skip("LLMEVAL_DATA does not name the folder of real data")
    return Path(os.environ["LLMEVAL_DATA"])


@dataclass
class Finished:
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run `llmeval` with the given arguments, in this process."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Finished(stopped.value.code or 0, *capsys.readouterr())

    return call
