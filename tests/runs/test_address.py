from base64 import b64encode

import pytest

from llmeval import InputError, Model, run
from tests.runs.fixtures import sums
from tests.runs.mock_server import answer, completion, error

KEY = "tk_9fQ2xLm47ZpR81vWc3Nd"


def everything_kept(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir()).decode("latin-1")


def test_openai_credentials_go_to_the_default_endpoint_only(serve, tmp_path, monkeypatch):
    default, other = serve(), serve()
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {KEY}\nauthorization: Bearer {KEY}")
    run(sums(1), [Model("a"), Model("b", default.url + "/"), Model("c", other.url)], out=tmp_path)
    assert [headers.getall("Authorization") for headers in default.headers] == [[f"Bearer {KEY}"]] * 2
    assert KEY not in str(other.headers)
    assert "Authorization" not in other.headers[0]
    with pytest.raises(InputError, match="never sent"):
        run(sums(2), Model("c", other.url, api_key_env="OPENAI_API_KEY"), out=tmp_path)
    assert len(other.bodies) == 1


def test_each_model_has_its_own_key_and_a_new_key_keeps_the_replies(serve, tmp_path, monkeypatch):
    _, server = serve(), serve()
    for key in (KEY, "rotated"):
        monkeypatch.setenv("MY_KEY", key + "\n")
        run(sums(1), Model("a", server.url, api_key_env="MY_KEY"), out=tmp_path)
    assert [headers["Authorization"] for headers in server.headers] == [f"Bearer {KEY}"]


@pytest.mark.parametrize("place", ["variable", "login", "query", "body"])
def test_a_key_is_never_kept_or_shown(serve, tmp_path, monkeypatch, caplog, place):
    def echo(body):
        told = f"{KEY}, {KEY[:12]}..., {KEY[:5]}****{KEY[-4:]}, {server.headers[-1].get('Authorization')}"
        turn = len(server.bodies)
        return completion(f"Key {KEY}") if turn == 1 else answer(body) if turn == 2 else error(status, told)

    server, status = serve(echo), 400
    caplog.set_level("DEBUG")
    monkeypatch.setenv("MY_KEY", KEY)
    model = {
        "variable": Model("a", server.url, api_key_env="MY_KEY"),
        "login": Model("a", server.url.replace("//", f"//me:{KEY}@")),
        "query": Model("a", f"{server.url}?api-key={KEY}"),
        "body": Model("a", server.url, extra_body={"auth": {"api_key": KEY}}),
    }[place]
    table = run(sums(3), model, out=tmp_path)
    status = 401
    with pytest.raises(InputError) as stopped:
        run(sums(4), model, out=tmp_path)
    encoded = b64encode(f"me:{KEY}".encode()).decode()
    sent = f"{server.headers[0]} {server.queries[0]} {server.bodies[0]}"
    assert KEY in sent or encoded in sent
    shown = f"{stopped.value} {caplog.text} {model!r} {table.to_csv()} {everything_kept(tmp_path)}"
    assert "[hidden]" in str(stopped.value)
    assert not [piece for piece in (KEY[:8], KEY[-4:], encoded[:12]) if piece in shown]


def test_a_missing_key_is_named_unless_it_is_the_key_itself(serve, tmp_path):
    server = serve()
    with pytest.raises(InputError, match="NO_SUCH_KEY is not set"):
        run(
            sums(1), [Model("a", server.url), Model("b", server.url, api_key_env="NO_SUCH_KEY")], out=tmp_path
        )
    with pytest.raises(InputError) as refused:
        run(sums(1), Model("a", server.url, api_key_env=KEY), out=tmp_path)
    assert KEY not in str(refused.value)
    assert not server.bodies


@pytest.mark.parametrize(
    "url", ["", "127.0.0.1:1/v1", f"ftp://me:{KEY}@127.0.0.1", f"http://me:12/{KEY}@127.0.0.1"]
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(InputError, match="base URL is not valid") as refused:
        Model("a", url)
    assert KEY not in str(refused.value)


@pytest.mark.parametrize("place", ["private_token", "x-portkey-token", "passphrase", "path"])
def test_only_what_is_known_to_be_harmless_is_recorded(serve, tmp_path, caplog, place):
    server = serve(lambda body: answer(body) if len(server.bodies) == 1 else error(400, f"Bad {KEY}"))
    caplog.set_level("DEBUG")
    url = server.url.replace("/v1", f"/{KEY}/v1") if place == "path" else server.url
    extra = {"top_k": 2, "reasoning_effort": "low"} | ({} if place == "path" else {"config": {place: KEY}})
    model = Model("a", url, extra_body=extra)
    assert run(sums(2), model, out=tmp_path)["label"].count() == 1
    assert KEY not in f"{caplog.text} {model!r} {everything_kept(tmp_path)}"
    assert model.settings().items() >= {"top_k": 2, "reasoning_effort": "low"}.items()
