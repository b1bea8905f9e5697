"""`llmeval ab serve`, in a process of its own on loopback."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import pytest

import llmeval
from llmeval.online.ledger import Ledger
from llmeval.online.store import ExperimentStore
from llmeval.web.access import BODY_LIMIT, Access
from llmeval.web.experiment_work import RequestDesk, RequestWork
from tests.web.serving import TOKEN, Client, Server, responses

ROW = {"item": "first", "model": "old", "judge": 0.5}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "ab.db"
    llmeval.ABTest("old", "new", items_per_label=2, path=path).close()
    with Server("ab", "serve", path) as running:
        running.path = path
        Client(running.port).ok("/api/rows", [ROW])
        yield running


def test_the_first_line_is_the_address_and_the_page_has_a_strict_policy(server):
    assert server.address == f"http://127.0.0.1:{server.port}/?token={TOKEN}"
    client = Client(server.port, None)
    assert TOKEN not in client.ok(f"/?token={Access(TOKEN).token_of('rater')}")
    assert "default-src 'none'; script-src 'self';" in client.reply.getheader("content-security-policy")
    assert "/api/rows" in client.ok(f"/openapi.json?token={TOKEN}")["paths"]


@pytest.mark.parametrize(
    ("path", "body", "allowed"),
    [
        ("/", None, "rater"),
        ("/page/next", {"rater": "a"}, "rater"),
        ("/api/requests", b"", "rater"),
        ("/api/labels", [], "rater"),
        ("/api/rows", [], "ingest"),
        ("/api/status", None, None),
        ("/status", None, None),
        ("/page/standing", None, None),
    ],
)
def test_each_token_opens_only_its_own_doors(server, path, body, allowed):
    found = {
        role: Client(server.port, role).call(path, body)[0] for role in (None, "rater", "ingest", "owner")
    }
    assert found == {"rater": 403, "ingest": 403, allowed: 200, None: 401, "owner": 200}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.invalid"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "http://other.invalid"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Authorization": "Bearer é"}, 401),
        ({"Content-Length": str(BODY_LIMIT + 1)}, 413),
    ],
    ids=str,
)
def test_host_origin_and_size_are_checked(server, headers, status):
    assert Client(server.port).call("/api/rows", [], **headers)[0] == status


def test_a_body_of_unstated_length_is_limited_too(server):
    client = Client(server.port)
    client.connection.request("POST", "/api/rows", iter([b" " * (BODY_LIMIT + 1)]), client.headers)
    assert client.connection.getresponse().status == 413


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("rows", [ROW | {"item": "x"}, ROW | {"judge": "high"}], 422, "Row 2, field 'judge'"),
        ("rows", [ROW | {"item": "x"}, ROW | {"model": "other"}], 422, "Row 2, field 'model'"),
        ("rows", [ROW | {"item": "x"}, ROW | {"judge": 0.1}], 422, "Row 2, field 'judge'"),
        ("rows", [ROW | {"item": "x", "judge": score} for score in (0, 0, 1)], 422, "Row 3, field 'judge'"),
        ("rows", [ROW, 3], 422, "Row 2"),
        ("rows", ROW, 422, "array"),
        ("rows", b"[" * 100_000, 400, "not JSON"),
        ("rows", b'[{"item": "\\ud800", "model": "old"}]', 400, "not JSON"),
        ("labels", [{"id": 1, "label": 2, "rater": "a"}], 422, "Row 1, field 'label'"),
        ("labels", [{"id": 10**30, "label": 1, "rater": "a"}], 422, "Row 1, field 'id'"),
        ("labels", [{"id": 1, "label": 1}], 422, "Row 1, field 'rater'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named_and_nothing_is_stored(server, path, body, status, message):
    found, reply = Client(server.port).call(f"/api/{path}", body)
    assert (found, message in reply["detail"]) == (status, True), reply
    assert llmeval.ABTest.open(server.path).table(every_row=True)["item"].isin(["x"]).sum() == 0


def test_a_retried_chat_counts_once(server):
    row = ROW | {"item": "chat", "prompt": [{"role": "user", "content": "Hi"}], "latency": 0.1}
    client = Client(server.port, "ingest")
    assert [client.ok("/api/rows", [sent])["added"] for sent in (row, row | {"latency": 0.2})] == [1, 0]
    assert client.call("/api/rows", [row | {"prompt": [{}]}])[0] == 422


def test_from_rows_to_a_verdict(server):
    client, rows = Client(server.port), responses(300, (0.0, 1.0)).sort_values("item").to_dict("records")
    assert [client.ok("/api/rows", rows)["added"] for _ in range(2)] == [600, 0]
    requests = client.ok("/api/requests?n=60", b"")
    assert client.ok("/api/requests?n=60", b"") == requests
    labels = [
        {"id": request["id"], "label": int("right" in request["texts"]["response"]), "rater": "a"}
        for request in requests
    ]
    assert client.call("/api/labels", [*labels, labels[0] | {"id": 10**6}])[0] == 422
    assert client.ok("/api/status")[0]["n_labeled"] == 0
    client.ok("/api/labels", labels)
    (status,) = client.ok("/api/status")
    assert (status["next_step"], status["n_labeled"]) == ("ship", 30)
    assert status["low"] == llmeval.ABTest.open(server.path).status().low
    assert client.ok("/page/next", {"rater": "b"})["ending"] == "reached"


def test_a_second_server_is_refused(server, cli):
    assert "is being served already" in cli("label", server.path).err


def test_every_acknowledged_row_outlives_a_kill(server):
    acknowledged, enough = [], threading.Event()

    def post(number):
        client = Client(server.port, "ingest")
        with suppress(OSError, HTTPException):
            for count in itertools.count():
                # One client's bad rows share commits with the others' good ones.
                rows = [ROW | {"item": f"k{number}-{count}"}]
                if number == 0:
                    rows.append(ROW | {"judge": 0.1})
                if client.call("/api/rows", rows)[0] == 200:
                    acknowledged.append(rows[0]["item"])
                if len(acknowledged) > 200:
                    enough.set()

    with ThreadPoolExecutor(8) as clients:
        clients.map(post, range(8))
        enough.wait(60)
        server.kill()
    items = llmeval.ABTest.open(server.path).table(every_row=True)["item"]
    assert items.isin(acknowledged).sum() == len(acknowledged) > 200
    assert not items.str.startswith("k0-").any()


def test_split_traffic_is_ramped_up_and_its_faults_are_named(tmp_path):
    llmeval.ABTest("old", "new", paired=False, candidate_share=0.5, path=tmp_path / "ab.db").close()
    with Server("ab", "serve", tmp_path / "ab.db") as server:
        client = Client(server.port)
        found = [client.ok(f"/api/assignment?user=u&candidate_share={share}") for share in (1e-9, 1 - 1e-9)]
        assert found == [{"model": "old"}, {"model": "new"}]
        rows = responses(900).sample(frac=1, random_state=0).assign(item=range(1800))
        client.ok("/api/rows", rows.query("model == 'old' or item % 2 == 0").to_dict("records"))
        requests = client.ok("/api/requests", b"")
        client.ok("/api/labels", [{"id": request["id"], "label": 1, "rater": "a"} for request in requests])
        assert "<h1>Check the traffic</h1>" in client.ok("/status")
        assert "rows are missing" in client.ok("/api/status")[0]["advice"]


def test_the_page_asks_once_for_equal_responses_and_passes_a_skip_on(tmp_path):
    test = llmeval.ABTest("old", "new", items_per_label=1, path=tmp_path / "ab.db")
    test.add(responses(5).assign(response="the same"))
    desk = RequestDesk(RequestWork(Ledger(ExperimentStore.open(tmp_path / "ab.db")), budget=3))
    skipped = desk.offer("one")
    offer = desk.rate("one", skipped.view, None)
    desk.rate("one", offer.view, [0.0])
    assert test.status().n_labeled == 1
    assert desk.undo("one", offer.view).view == offer.view
    assert test.status().n_labeled == 0
    last = desk.rate("one", desk.rate("one", offer.view, [1.0]).view, [1.0])
    assert (last.view, last.progress.ending) == (None, None)
    assert desk.offer("two").view == skipped.view
    assert desk.rate("two", skipped.view, [1.0]).progress.ending == "budget"
    assert test.status().n_labeled == 3


def test_posted_rows_are_read_by_the_projects_column_names(tmp_path):
    (tmp_path / "llmeval.toml").write_text('item_column = "request"\ncluster_column = "org"')
    llmeval.ABTest("old", "new", path=tmp_path / "ab.db").close()
    rows = [{"request": n, "model": model, "org": n % 4} for n in range(20) for model in ("old", "new")]
    with Server("ab", "serve", tmp_path / "ab.db") as running:
        assert running.port and running.address.startswith(f"http://127.0.0.1:{running.port}/")
        client = Client(running.port)
        assert client.ok("/api/rows", rows)["added"] == 40
        assert client.ok("/api/status")[0]["unit"] == "cluster"
        body = client.ok("/openapi.json")["paths"]["/api/rows"]["post"]["requestBody"]
        assert body["content"]["application/json"]["schema"]["items"]["required"] == ["request", "model"]
