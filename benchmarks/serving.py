"""The labeling page and the HTTP service: python benchmarks/serving.py page | ingest | loop [RUNS]"""

import itertools
import json
import logging
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPException
from pathlib import Path

import numpy as np
import pandas as pd
from common import monte_carlo_error
from stopping import paired_math

import llmeval
from llmeval.scores.columns import Layout
from llmeval.web.desk import Desk
from llmeval.web.sessions import open_session

sys.path.append(str(Path(__file__).parent.parent))
from tests.web.serving import Browser, Client, Server, Tab, responses

WORKING = (
    "\n\nSince $a^2 + b^2 = {0}$, the **area** is \\(\\frac{{{0}}}{{2}}\\), as the figure suggests." * 10
)
# From a key's event to the frame that shows the next view.
TIMER = """
window.waits = [];
addEventListener("keydown", event => window.pressed = event.timeStamp, true);
new MutationObserver(() => requestAnimationFrame(() => waits.push(performance.now() - pressed)))
  .observe(document.getElementById("view"), { childList: true })
"""
SERVER_WAITS = """
performance.getEntriesByName(location.origin + "/page/rate").map(x => x.responseStart - x.requestStart)
"""


def spread(milliseconds):
    median, high, most = np.quantile(milliseconds, [0.5, 0.95, 1])
    return f"median {median:.0f} ms, 95% within {high:.0f} ms, slowest {most:.0f} ms of {len(milliseconds)}"


def page(folder):
    table = responses(50_000, (0.5, 0.5))
    table["response"] += [WORKING.format(number) for number in range(len(table))]
    table.to_parquet(folder / "scores.parquet")
    start = time.perf_counter()
    with Server("label", folder / "scores.parquet") as server:
        print(f"{len(table):,} rows: started in {time.perf_counter() - start:.1f} s")
        with Browser(folder / "profile") as browser:
            tabs = {name: Tab(browser, server.address) for name in ("one", "two")}
            for name, tab in tabs.items():
                tab.sign_in(name)
                tab.value(TIMER)

            def timed(tab, key):
                count = tab.value("waits.length")
                tab.press(key)
                time.sleep(0.1)
                return tab.until(f"waits[{count}]")

            turns = itertools.islice(itertools.cycle(tabs.values()), 150)
            print(
                "Next view:",
                spread([timed(tab, str(int("right" in tab.text(".response")))) for tab in turns]),
            )
            print(
                "  The server's part:",
                spread([ms for tab in tabs.values() for ms in tab.value(SERVER_WAITS)]),
            )
            print("Undo:", spread([timed(tabs["one"], "u") for _ in range(10)]))
    start = time.perf_counter()
    llmeval.compare(folder / "scores.parquet")
    print(f"compare on the table: {time.perf_counter() - start:.1f} s")


def traffic(name, items):
    return [
        {"item": f"{name}-{item}", "model": model, "judge": item % 97 / 97, "latency": 0.3}
        | {"prompt": f"Question {item}?", "response": f"{model} says {item}. " + "More words. " * 15}
        for item in range(items)
        for model in ("old", "new")
    ]


def ingest(folder, seconds=8):
    """Each load ends with kill -9, while its clients and both raters are still at work."""
    for clients, size in ((2, 2_000), (16, 1)):
        path, acknowledged, waits = folder / f"{size}.db", [], []
        test = llmeval.ABTest("old", "new", path=path)
        test.add(traffic("first", 5_000))
        test.close()
        rows = traffic("NAME", max(size // 2, 1))
        bodies = [json.dumps(rows[at : at + size]).encode() for at in range(0, len(rows), size)]

        def post(number, bodies=bodies, acknowledged=acknowledged):
            client = Client(server.port, "ingest")
            with suppress(OSError, HTTPException):
                for count in itertools.count():
                    for body in bodies:
                        client.ok("/api/rows", body.replace(b"NAME", f"{number}.{count}".encode()))
                        acknowledged.append((f"{number}.{count}", body))

        def label(rater, waits=waits):
            client = Client(server.port, "rater")
            with suppress(OSError, HTTPException):
                offer = client.ok("/page/next", {"rater": rater})
                while True:
                    time.sleep(0.5)
                    start = time.perf_counter()
                    offer = client.ok("/page/rate", {"rater": rater, "view": offer["view"], "values": [1.0]})
                    waits.append(1000 * (time.perf_counter() - start))

        with Server("ab", "serve", path) as server, ThreadPoolExecutor(clients + 2) as pool:
            Client(server.port).ok("/api/status")
            running = [
                *(pool.submit(post, number) for number in range(clients)),
                *(pool.submit(label, rater) for rater in "ab"),
            ]
            time.sleep(seconds)
            count = len(acknowledged)
            server.kill()
        for job in running:
            job.result()
        with closing(sqlite3.connect(path)) as db:
            stored = pd.Series(db.execute("SELECT item, model FROM rows").fetchall())
            (n_ratings,) = db.execute("SELECT count(*) FROM labels").fetchone()
        parsed = {body: json.loads(body) for body in bodies}
        sent = {
            (row["item"].replace("NAME", name), int(row["model"] == "new"))
            for name, body in acknowledged
            for row in parsed[body]
        }
        print(f"{clients} clients, {size:,} rows a post: {count * size / seconds:,.0f} rows a second")
        print(f"  A rating meanwhile: {spread(waits)}; {n_ratings} on disk")
        lost, doubled = len(sent - set(stored)), stored.duplicated().sum()
        print(f"  Of {len(sent):,} acknowledged rows: {lost} lost, {doubled} doubled")


def loop_once(path, gap, seed, items=12_500):
    """The items of stopping.py's `page_runs`, through a file, the page's queue and then `compare`."""
    random, real = np.random.default_rng(seed), paired_math()
    drawn = real[random.integers(len(real), size=items)]
    swapped = random.random(items) < (1 - gap / np.diff(real[:, 0]).mean()) / 2
    labels, scores = np.where(swapped[:, None, None], drawn[..., ::-1], drawn).transpose(1, 0, 2)
    rows = {"item": np.arange(items).repeat(2), "model": ["old", "new"] * items, "judge": scores.ravel()}
    path.parent.mkdir()  # Runs in one project would share their ratings.
    pd.DataFrame(rows | {"response": np.arange(2 * items).astype(str)}).to_parquet(path)
    desk = Desk(open_session([path], Layout({}), {"budget": 260, "seed": seed}).work)
    offer = desk.offer("one")
    while offer.view:
        offer = desk.rate("one", offer.view, [labels.ravel()[int(offer.texts["response"])]])
    on_page, later = desk.work.session.pool.answer.verdict or "inconclusive", llmeval.compare(path).verdict
    return later == "better", offer.progress.done, on_page == later


def loop(folder, runs=100):
    logging.disable()
    for gap in (0.05, 0.0):
        found = [loop_once(folder / f"{gap}-{seed}" / "scores.parquet", gap, seed) for seed in range(runs)]
        wins, items, agree = np.array(found).T
        print(
            f"Gap {gap}: better in {wins.mean():.3f} ± {monte_carlo_error(wins.mean(), runs):.3f}, after "
            f"{items.mean():.0f} ± {items.std() / runs**0.5:.0f} items; "
            f"compare agrees in {agree.sum()} of {runs}",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        {"page": page, "ingest": ingest, "loop": loop}[sys.argv[1]](Path(temporary), *map(int, sys.argv[2:]))
