"""The labeling page in headless Chromium, used by keyboard alone."""

import time

import pytest

import llmeval
from tests.web.serving import CHROMIUM, Browser, Server, Tab, ratings_beside, responses

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no chromium on the PATH")
MARKUP = "<img src=/fetched onerror=alert(1)> ![a](/fetched) $\\text{<b>x</b>}$"


def answer(tab):
    """Returns the response's first line."""
    response = tab.text(".response .formatted").split("\n")[0]
    tab.press("1" if response.startswith("right") else "0", "4")
    return response


def test_two_raters_lose_and_double_nothing_when_the_server_is_killed(tmp_path):
    path, table = tmp_path / "scores.parquet", responses(500, (0.5, 0.5))
    table["response"] += f"\n\n{MARKUP}\n\n```\n{'wide' * 99}\n```"
    table.to_parquet(path)
    options = ("--budget", 25, "--criterion", "fluency:1-5", "--ask", "Is it right?")
    with Browser(tmp_path / "profile") as browser, Server("label", path, *options) as server:
        tabs = desktop, phone = Tab(browser, server.address), Tab(browser, server.address, 360, 700)
        assert desktop.sign_in("one") != phone.sign_in("two")
        assert phone.value("document.documentElement.scrollWidth") == 360
        assert MARKUP.split(" $")[0] in desktop.text()
        assert not {"old", "new", "judge"} & set(desktop.text().split())

        first = desktop.settled()
        desktop.press("1", "4", repeat=True)
        assert desktop.settled() == first
        desktop.press("c", *"sure 1", "Enter", "0", "u", "1", "1")
        assert desktop.settled() != first
        before = time.time()
        desktop.press("u")
        assert desktop.settled() == first
        for when, pressed in ((before, None), (time.time() + 1, "1Yes")):  # The first is a double click's.
            desktop.click(".choices button", when)
            assert (
                desktop.value("document.querySelector('#answers [aria-pressed=true]')?.textContent")
                == pressed
            )
        desktop.press("u")

        given = []
        for turn in range(40):  # After the restart, the items need not fall evenly to the two.
            for tab in [own for own in tabs if own.settled()]:
                if turn == 12 and tab is phone:  # The other rating is on its way just then.
                    server.kill()
                given.append(answer(tab))
            if turn == 12:
                phone.until("document.getElementById('notice').innerText.includes('not saved yet')")
                server.arguments = ["label", str(path)]
                server.start()
                assert phone.settled()
                assert phone.text(".title") == "Is it right?"
        for tab in tabs:
            tab.until("document.body.innerText.includes('All done')")
        status = Tab(browser, server.address.replace("/?", "/status?")).text()

    ratings = ratings_beside(path).query("criterion == 'label'")
    assert len(given) == len(set(given)) == len(ratings) == ratings["view"].nunique() == 50
    assert ratings["comment"].tolist().count("sure 1") == 1
    labeled = llmeval.read_scores(path).dropna(subset="label")
    assert sorted(labeled["response"].str.split("\n").str[0]) == sorted(given)
    assert labeled["label"].tolist() == labeled["response"].str.startswith("right").tolist()
    assert set(labeled["fluency"]) == {4}
    assert f"{llmeval.compare(path).low:+.4f}" in status

    events = [(event["method"], event["params"]) for event in browser.events]
    asked = {params["request"]["url"] for method, params in events if method == "Network.requestWillBeSent"}
    assert all(url.startswith(f"http://127.0.0.1:{server.port}/") and "fetched" not in url for url in asked)
    assert "Runtime.exceptionThrown" not in dict(events)
    assert not [
        params
        for method, params in events
        if method == "Log.entryAdded" and params["entry"]["source"] != "network"
    ]
