import asyncio
import dataclasses
import functools
import string

import openai
import pydantic
import pytest

from llmeval import InputError, Model, load_judge, run
from llmeval.runs.fingerprint import function_fingerprint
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

    judges = [short, value, load_judge("rubric", lambda messages: "Rating: 4")]
    for _ in range(2):
        table = run(sums(3), [seven, Model("other", function=nine)], judges, tmp_path)
    assert len(asked) == 3 + 6
    assert table["model"].tolist() == ["seven", "other"] * 3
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


SOURCE = """
import functools, re, pandas
PROMPT, CONFIG, calls, counts, total = "a", {"temperature": 0}, [], {"n": 0}, 0
def helper(): return "b"
def function(messages, style="c"):
    global total
    total += 1
    calls.append(PROMPT)
    counts["n"] += CONFIG["temperature"] + 1
    return f"{PROMPT} {helper()} {style} d"
class Client:
    def __init__(self): self.weights, self.used, self.log = "e", 0, []
    def innermost(self): return self.weights + "f" + Client.__name__
    def inner(self): return self.innermost()
    def __call__(self, messages):
        self.used += 1
        self.log.append(messages)
        return self.inner()
instance = Client()
method = Client().__call__
def uses_instance(messages): return instance(messages)
bound = functools.partial(function, style="g")
class Settings: system = "h"
pattern, table = re.compile("i"), pandas.DataFrame({"reply": ["j"]})
def looks_up(messages): return Settings.system, pattern.search(""), table.iloc[0]
"""


def defined(source=SOURCE):
    exec(source, names := {})
    return names


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("function", f'{letter}"', 'z"') for letter in "abcd"]
    + [("function", '"temperature": 0', '"temperature": 1'), ("bound", '"g"', '"z"')]
    + [("looks_up", f'"{letter}"', '"z"') for letter in "hij"]
    + [(name, f'"{letter}"', '"z"') for name in ("instance", "method", "uses_instance") for letter in "ef"],
)
def test_the_fingerprint_follows_what_a_function_reads_and_not_its_state(name, old, new):
    used = defined()[name]
    used([])
    assert function_fingerprint(used) == function_fingerprint(defined("\n\n" + SOURCE)[name])
    assert function_fingerprint(used) != function_fingerprint(defined(SOURCE.replace(old, new))[name])


def test_the_fingerprint_sees_through_a_decorator():
    cached = [functools.cache(defined(SOURCE.replace('"b"', text))["helper"]) for text in ("1", "2")]
    assert function_fingerprint(cached[0]) != function_fingerprint(cached[1])


PASSED_ON = """
import argparse, dataclasses, json, types
@dataclasses.dataclass
class Config: penalty: float
class Sampling:
    __slots__ = ("temperature",)
    def __init__(self, temperature): self.temperature = temperature
config, arguments, sampling = Config(101), argparse.Namespace(beams=102), Sampling(103)
def passes_on(messages): return json.dumps([config, arguments, sampling], default=str)
style, pipeline = 104, types.new_class("Pipeline")()
def sets_attribute(messages): pipeline.style = style
class Bot:
    @property
    def greeting(self): return 105
    def __call__(self, messages): return self.greeting
bot, prefix = Bot(), 106
def shorten(texts):
    prefix = 3
    return [text[:prefix] for text in texts]
def shares_a_name(messages): return shorten([prefix])
"""


@pytest.mark.parametrize(
    ("name", "old"),
    [("passes_on", it) for it in ("101", "102", "103")]
    + [("sets_attribute", "104"), ("bot", "105"), ("shares_a_name", "106")],
)
def test_the_fingerprint_follows_settings_that_are_passed_on(name, old):
    one, same, other = (
        function_fingerprint(defined(it)[name]) for it in (PASSED_ON, PASSED_ON, PASSED_ON.replace(old, "0"))
    )
    assert one == same != other


def test_the_fingerprint_ignores_settings_that_the_function_cannot_see():
    source = "import argparse\nargs = argparse.Namespace(beams=2, limit=10)\ndef f(_): return args.beams"
    one, other = (function_fingerprint(defined(source.replace("10", it))["f"]) for it in ("10", "99"))
    assert one == other


def test_a_function_on_an_openai_client_resumes_and_follows_its_url(serve, tmp_path):
    def asking(server):
        client = openai.OpenAI(base_url=server.url, api_key="mock")
        return lambda turns: (
            client.chat.completions.create(model="new", messages=turns).choices[0].message.content
        )

    first, second = serve(), serve()
    model = asking(first)
    for function in (model, model, asking(first), asking(second)):
        run(sums(2), function, out=tmp_path)
    assert (len(first.bodies), len(second.bodies)) == (2, 2)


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
    for _ in range(2):
        assert run(sums(2), bot, out=tmp_path)["label"].tolist() == [1, 0]
    assert bot.calls == 2


def test_a_template_or_a_pydantic_setting_is_part_of_a_function():
    class Settings(pydantic.BaseModel):
        system: str

    def fingerprint(template, system):
        prompt, settings = string.Template(template), Settings(system=system)
        return function_fingerprint(lambda _: (prompt.substitute(), settings.model_dump()))

    assert fingerprint("a", "x") == fingerprint("a", "x")
    assert len({fingerprint("a", "x"), fingerprint("b", "x"), fingerprint("a", "y")}) == 3
