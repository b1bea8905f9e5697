import pandas as pd
import pytest

import llmeval
from tests.runs.fixtures import sums
from tests.runs.mock_server import answer, error

inspect_ai = pytest.importorskip("inspect_ai", reason="Inspect is not installed: pip install '.[inspect]'.")

SIZE = 150


def reply(body):
    completion = answer(body)
    completion["usage"]["total_tokens"] = 30
    return completion | {"id": "1", "object": "chat.completion", "created": 0}


def evaluate(task, server, models, folder, **options):
    names = [f"openai-api/mock/{name}" for name in models]
    return inspect_ai.eval(
        task,
        model=names,
        model_base_url=server.url,
        log_dir=str(folder),
        display="none",
        max_connections=4,
        **options,
    )


@pytest.fixture
def task(monkeypatch, tmp_path):
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import match

    monkeypatch.setenv("MOCK_API_KEY", "none")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))

    def build():
        samples = [Sample(input=item.question, target=item.reference) for item in sums(SIZE).items]
        return inspect_ai.Task(dataset=samples, scorer=match(numeric=True), name="sums")

    return build


def test_two_models_each_stop_with_a_table_that_agrees(serve, task, tmp_path):
    server, baseline = serve(reply), "openai-api/mock/old"
    evaluate(task(), server, ["old"], tmp_path / "earlier")
    stopping = llmeval.stop_early(
        task(), "verdict", tmp_path, baseline=baseline, history=tmp_path / "earlier", seed=0
    )
    for log in evaluate(stopping, server, ["new", "big"], tmp_path / "logs"):
        found = log.results.early_stopping.metadata
        result = llmeval.compare(found["table"])
        assert (result.candidate, result.verdict, found["verdict"]) == (log.eval.model, "better", "better")
        assert result.low == pytest.approx(found["low"])
        asked = [body for body in server.bodies if log.eval.model.endswith(body["model"])]
        assert len(asked) == SIZE - len(log.results.early_stopping.early_stops) < 0.75 * SIZE
        with pytest.raises(llmeval.InputError, match="stopped early"):
            llmeval.estimate(log.location)


def test_a_sample_that_ends_in_an_error_counts_as_missing(serve, task, tmp_path):
    server = serve(lambda body: error(400, "Bad request") if len(server.bodies) == 2 else reply(body))
    stopping = llmeval.stop_early(task(), "width", tmp_path, width=0.22, seed=0)
    [log] = evaluate(stopping, server, ["new"], tmp_path / "logs", fail_on_error=False)
    found = log.results.early_stopping.metadata
    assert len(server.bodies) < SIZE
    assert pd.read_parquet(found["table"])["status"].value_counts()["failed"] == 1
    assert llmeval.estimate(found["table"])["low"][0] == pytest.approx(found["low"])
