import re
from functools import partial

import pytest

from llmeval.judges.fingerprint import function_version


def closure(limit):
    def brief(response):
        return len(response) < limit

    return brief


def default(limit):
    return lambda response, most=limit: len(response) < most


def avoids(response, words=(), keyword="", api_key="", url=""):
    return not any(word in response for word in words)


class Matches:
    def __init__(self, pattern):
        self.pattern, self.calls, self.seen = re.compile(pattern), 0, []

    def __call__(self, response):
        self.calls += 1
        self.seen.append(response)
        return bool(self.pattern.search(response))


LIMIT = 10


def by_constant(response):
    return len(response) < LIMIT


@pytest.mark.parametrize(
    "make",
    [
        closure,
        default,
        lambda n: partial(avoids, words=["sorry", str(n)]),
        lambda n: partial(avoids, keyword=str(n)),
        lambda n: Matches(str(n)),
        lambda n: Matches(str(n)).__call__,
    ],
)
def test_a_setting_is_part_of_the_version(make):
    first, again, other = (function_version(make(n), None) for n in (1, 1, 2))
    assert first == again != other


def test_so_is_a_modules_constant(monkeypatch):
    before = function_version(by_constant, None)
    monkeypatch.setitem(by_constant.__globals__, "LIMIT", 20)
    assert function_version(by_constant, None) != before


def test_counters_keys_and_addresses_are_not():
    used = Matches("a")
    used("A response.")
    assert function_version(used, None) == function_version(Matches("a"), None)
    here, there = (partial(avoids, api_key=name, url=f"http://{name}/v1") for name in "ab")
    assert function_version(here, None) == function_version(there, None)
