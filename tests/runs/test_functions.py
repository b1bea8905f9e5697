import asyncio
import dataclasses
import re

import pytest

from llmeval import InputError, Model, grade, load_judge, load_task, run
from tests.runs.fixtures import sums


def test_functions_are_models_and_judges_and_resume(tmp_path):
    asked = []

    def seven(messages):
        asked.append(messages)
        return "7"

    async def nine(messages):
        await asyncio.sleep(0)
        return "9"

    def short(question, response):
        asked.append(question)
        return None if "2 +" in question else response == "7"

    async def value(question, response):
        return int(response)

    judges = [load_judge(short, version="1"), value, load_judge("rubric", lambda messages: "Rating: 4")]
    for _ in range(2):
        table = run(sums(3), [Model("seven", function=seven, version="1"), nine], judges, tmp_path)
    assert len(asked) == 3 + 6
    assert table["model"].tolist() == ["seven", "nine"] * 3
    assert table["label"].tolist() == [1, 0, 0, 1, 0, 0]
    assert table["judge_short"].fillna(-1).tolist() == [1, 0, 1, 0, -1, -1]
    assert table["judge_value"].tolist() == [7, 9] * 3
    assert set(table["judge_rubric"]) == {4}


def test_an_edited_function_is_asked_again_unless_its_version_is_pinned(tmp_path):
    for text in ("7", "9"):
        models = [Model(name, function=lambda _, text=text: text, version=name[1:]) for name in ("a", "b1")]
        table = run(sums(1), models, lambda _, response, text=text: int(text), tmp_path)
    assert table[["response", "judge_lambda"]].to_numpy().tolist() == [["9", 9], ["7", 9]]


def test_an_exception_is_a_failed_request(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "abcdef0123456789")

    def flaky(messages):
        if "1 +" in messages[0]["content"]:
            raise RuntimeError("denied for abcdef0123456789")
        return "7"

    assert run(sums(2), flaky, out=tmp_path)["error"].tolist()[1] == "RuntimeError: denied for [hidden]"
    with pytest.raises(InputError, match="returned NoneType"):
        run(sums(2), lambda messages: None, out=tmp_path)


def test_without_a_version_a_function_is_called_afresh_and_the_note_resumes_it(tmp_path, caplog):
    calls = []

    def model(messages):
        calls.append("model")
        return "7"

    def judge(question, response):
        calls.append("judge")
        return 1

    for _ in range(2):
        caplog.clear()
        run(sums(2), model, judge, tmp_path)
    assert (calls.count("model"), calls.count("judge")) == (4, 4)
    noted = dict(re.findall(r"(\w+) has no version.*?version='(.*?)'", caplog.text))
    caplog.clear()
    resumed = Model("model", function=model, version=noted["model"])
    run(sums(3), resumed, load_judge(judge, version=noted["judge"]), tmp_path)
    assert (calls.count("model"), calls.count("judge")) == (5, 5)
    assert "no version" not in caplog.text


def test_a_new_version_asks_again_and_the_old_one_keeps_its_replies(tmp_path):
    def response(text, version):
        return run(sums(1), Model("m", function=lambda _: text, version=version), out=tmp_path)["response"][0]

    assert [response("a", "1"), response("b", "2"), response("c", "1")] == ["a", "b", "a"]


def test_two_functions_of_one_name_do_not_share_replies(tmp_path):
    judges = [load_judge("rubric", lambda _, n=n: f"Rating: {n}", name=f"r{n}") for n in (2, 4)]
    table = run(sums(1), lambda _: "7", judges, tmp_path)
    assert (table["judge_r2"][0], table["judge_r4"][0]) == (2, 4)


def test_added_labels_stay_when_a_function_is_called_afresh_and_says_the_same(tmp_path):
    task = sums(3, labeled=0)
    run(task, lambda _: "7", out=tmp_path).assign(label=[1.0, 0, 1]).to_parquet(tmp_path / "scores.parquet")
    assert run(task, lambda _: "7", out=tmp_path)["label"].tolist() == [1, 0, 1]


def test_only_a_judge_function_takes_a_version():
    with pytest.raises(InputError, match="judge's Model"):
        load_judge("rubric", str, version="1")


@pytest.mark.parametrize("call", [run, Model, load_judge, load_task, grade])
def test_a_misspelt_keyword_names_what_was_called(call):
    with pytest.raises(TypeError, match=rf"^{call.__name__}\b.*'versoin'"):
        call("gsm8k", versoin="1")


def test_a_name_that_cannot_be_stored_is_refused():
    with pytest.raises(InputError, match="unprintable"):
        Model("new\udcff", function=str)


def test_a_dataclass_is_a_model(tmp_path):
    @dataclasses.dataclass
    class Bot:
        reply: str
        calls: int = 0

        def __call__(self, messages):
            self.calls += 1
            return self.reply

    bot = Bot("7")
    assert run(sums(2), bot, out=tmp_path)["label"].tolist() == [1, 0]
    assert bot.calls == 2
