"""Runs in processes of their own, which are stopped. benchmarks/runner_faults.py does it at full length."""

import math
import multiprocessing
import os
import random
import signal
import time

import pandas as pd
import pytest

from llmeval import InputError, Model, load_judge, run
from tests.runs.fixtures import sums
from tests.runs.mock_server import answer, once

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
IN_FLIGHT = 4


def whole_run(url, folder):
    old, new, judge = (Model(name, url, concurrency=IN_FLIGHT) for name in ("old", "new", "judge"))
    return run(sums(150), [old, new], load_judge("correctness", judge), folder)


def child(url, folder):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        whole_run(url, folder)
    except KeyboardInterrupt:
        os._exit(130)


def start(server, folder, requests):
    """A run that has sent so many requests. It gets little further before `release`, however late that is."""
    # One process loads the libraries, and each run is a fork of it.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["llmeval.runs.run", "llmeval.runs.endpoint", "pytest", "aiohttp.web"])
    process, goal = context.Process(target=child, args=(server.url, folder)), len(server.bodies) + requests
    server.most = goal + IN_FLIGHT
    server.reply = lambda body: once(lambda: len(server.bodies) < server.most, answer(body))
    process.start()
    while len(server.bodies) < goal:
        assert process.is_alive()
        time.sleep(0.001)
    return process


def release(server):
    server.most = math.inf


@pytest.mark.parametrize(("name", "stops", "status"), [("SIGKILL", 20, -9), ("SIGINT", 2, 130)])
def test_resumes_to_the_same_table(serve, tmp_path, name, stops, status):
    server, moments = serve(latency=0.01), random.Random(0)
    for _ in range(stops):
        process = start(server, tmp_path, moments.randrange(1, 16))
        os.kill(process.pid, getattr(signal, name))
        release(server)
        process.join()
        assert process.exitcode == status
    table = whole_run(server.url, tmp_path)
    assert server.repeats <= stops * IN_FLIGHT
    clean = whole_run(serve().url, tmp_path / "clean")
    pd.testing.assert_frame_equal(table.drop(columns="latency"), clean.drop(columns="latency"))


def test_a_second_process_is_turned_away(serve, tmp_path):
    server = serve()
    process = start(server, tmp_path, 1)
    with pytest.raises(InputError, match="Another run is using"):
        whole_run(server.url, tmp_path)
    release(server)
    process.join()
    assert (process.exitcode, server.repeats) == (0, 0)
    assert len(pd.read_parquet(tmp_path / "scores.parquet")) == 300
