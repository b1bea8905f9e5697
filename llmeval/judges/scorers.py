"""The built-in functions of a row. Each can be a run's grader, a scorer or a judge, and calls no model."""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from llmeval.errors import InputError
from llmeval.grading.extract.thinking import strip_thinking
from llmeval.scores.formats.files import read_json
from llmeval.scores.transcripts import Call, read_call, structured, turns

# Scripts that put no spaces between words: Thai, Lao, Myanmar, Khmer, Japanese and Chinese. Korean joins
# endings to its nouns.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Python counts no vowel sign of an Indian script as a letter.
_INDIC = "\u0900-\u0963\u0971-\u0dff"
# A number with its sign and decimals; one unspaced character; a word; or a sign as in C++ and F#.
_WORD = re.compile(
    rf"(?:(?<![\w-])-)?\d+(?:[.,]\d+)*|[{_UNSPACED}]|(?:[^\W\d_{_UNSPACED}]|[{_INDIC}])+|(?<=[\w+])[+#]"
)
_ACCENTS = re.compile("[\u0300-\u036f]")
_THOUSANDS = re.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")

# What libraries record of a call beside its arguments.
_BESIDE_ARGUMENTS = (
    "name",
    "function",
    "type",
    "id",
    "call_id",
    "index",
    "description",
    "reasoning",
    "output",
)


def contains(response: str, reference: Any) -> bool:
    """Whether the response has the reference, or one of a list of accepted answers, as whole words.

    Letter case, accents, punctuation and a reference's leading "the" do not count.

    >>> contains("It was Beyonce.", ["Knowles", "Beyoncé"]), contains("About 4.5 metres.", "4")
    (True, False)
    """
    text = strip_thinking(response)
    said = f" {_words(text)} "
    # An answer such as "&" has no words.
    return any(f" {words} " in said if words else answer in text for answer, words in _answers(reference))


def share_contained(response: str, reference: Any) -> float:
    """The judge `contains`: 1 if `contains` holds, or else the share of the reference's words that are there.

    People often accept a part of a name, so this predicts their labels better than a yes or no.

    >>> share_contained("Bell", ["Alexander Bell", "Graham"])
    0.5
    """
    if contains(response, reference):
        return 1.0
    said = set(_words(strip_thinking(response)).split())
    wanted = [set(words.split()) for _, words in _answers(reference) if words]
    return max((len(words & said) / len(words) for words in wanted), default=0.0)


def regex(response: str, pattern: str) -> bool:
    """Whether the pattern, in the syntax of Python's `re`, is found anywhere in the response.

    >>> regex("See [2].", r"\\[\\d+\\]")
    True
    """
    return bool(re.search(pattern, strip_thinking(response)))


def json_schema(response: str, schema: Any) -> bool:
    """Whether the whole response is JSON that the schema accepts. Nothing is fetched for a `$ref`.

    >>> json_schema('{"a": 1}', {"required": ["a"]}), json_schema('Here: {"a": 1}', {})
    (True, False)
    """
    validator = _validator(structured(schema))
    try:
        document = json.loads(strip_thinking(response), parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return False
    return bool(validator.is_valid(document))


def tool_calls(messages: Any, expected_calls: Any, *, exact: bool = False) -> bool:
    """Whether the model made each expected call, in any order. An empty list expects no call at all.

    An expected call is a tool's name, or an object with its `name` and some of its `arguments`. A null
    argument must be null or left out. With `exact`, the model must have made those calls and no others, in
    that order.

    >>> made = [{"role": "assistant", "tool_calls": [{"name": "refund", "args": {"order": 7, "all": True}}]}]
    >>> tool_calls(made, [{"name": "refund", "arguments": {"order": 7}}]), tool_calls(made, "lookup")
    (True, False)
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import.

    made = [call for turn in turns(messages) or () for call in turn.calls]
    expected = _expected(expected_calls)
    if exact or not expected:
        return len(made) == len(expected) and all(map(_fulfils, made, expected))
    fits = np.array([[_fulfils(call, wanted) for call in made] for wanted in expected], int)
    # One call cannot stand for two expected ones.
    return bool(fits[linear_sum_assignment(fits, maximize=True)].sum() == len(expected))


BUILT_IN: dict[str, Callable[..., bool]] = {
    function.__name__: function for function in (contains, regex, json_schema, tool_calls)
}


def built_in(name: str) -> Callable[..., bool] | None:
    """The function for a name such as `contains`, `regex:PATTERN` or `json_schema:FILE`; None for others.

    Without the part after the colon, the pattern or the schema comes from the item's column of that name.
    """
    name, colon, argument = name.partition(":")
    if name not in BUILT_IN or not colon:
        return BUILT_IN.get(name)
    if name == "regex":
        try:
            re.compile(argument)
        except re.error as error:
            raise InputError(f"Cannot read the pattern {argument!r}: {error}. Correct it.") from None
        return partial(regex, pattern=argument)
    if name == "json_schema":
        return partial(json_schema, schema=_read_schema(Path(argument).expanduser()))
    if (name, argument) == ("tool_calls", "exact"):
        return partial(tool_calls, exact=True)
    remedy = "tool_calls, or tool_calls:exact" if name == "tool_calls" else name
    raise InputError(f"There is no scorer {name}:{argument}. Write {remedy}.")


def _answers(reference: Any) -> list[tuple[str, str]]:
    """Each accepted answer, with the words by which it is looked for."""
    given = structured(reference)
    answers = [str(answer).strip() for answer in (given if isinstance(given, list) else [reference])]
    if reference is None or not any(answers):
        raise ValueError("the item has no reference")
    return [(answer, _words(answer).removeprefix("the ")) for answer in answers if answer]


def _words(text: str) -> str:
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold().replace("−", "-")))
    words = _WORD.findall(unicodedata.normalize("NFC", plain))
    return " ".join(map(_plain_number, words))


def _plain_number(word: str) -> str:
    """A number without its separators of thousands and its final zeros; any other word as it is."""
    if _THOUSANDS.fullmatch(word):
        word = word.replace(",", "")
    return word.rstrip("0").removesuffix(".") if re.fullmatch(r"-?\d+\.(\d{1,2}|0+)", word) else word


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def _validator(schema: Any) -> Any:
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    if not isinstance(schema, Mapping):
        raise ValueError("the schema is not a JSON object")
    kind = validator_for(schema)
    try:
        kind.check_schema(dict(schema))
    except SchemaError as error:
        raise ValueError(f"the schema is not valid at {error.json_path}: {error.message}") from None
    # With no registry given, jsonschema would fetch a remote reference.
    return kind(schema, registry=Registry())


def _read_schema(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Name the schema's file, as in json_schema:order.json.")
    schema, _ = read_json(path)
    try:
        _validator(schema)
    except ValueError as error:
        raise InputError(f"{path}: {error}. Correct it.") from None
    return schema


def _expected(cell: Any) -> list[Call]:
    given = structured(cell)
    if given is None or (isinstance(given, str) and not given.strip()):
        raise ValueError("the item has no expected_calls; write [] to expect none")
    if isinstance(given, str) and not given.lstrip().startswith(("[", "{")):
        given = given.replace(",", " ").replace(";", " ").split()
    elif isinstance(given, str):
        raise ValueError("expected_calls is not valid JSON")
    return list(map(_expected_call, given if isinstance(given, list) else [given]))


def _expected_call(given: Any) -> Call:
    call = Call(given, {}) if isinstance(given, str) else read_call(given)
    if not call.name:
        raise ValueError("an expected call has no name")
    if isinstance(given, dict) and not call.arguments:
        # Arguments under a key that is not read would let any call of that tool pass.
        fields = given | (given["function"] if isinstance(given.get("function"), dict) else {})
        for key, value in fields.items():
            if key not in _BESIDE_ARGUMENTS and structured(value) not in (None, "", {}, []):
                raise ValueError(f"an expected call has {key!r}; put its arguments under 'arguments'")
    return call


def _fulfils(call: Call, expected: Call) -> bool:
    if call.name != expected.name or not expected.arguments:
        return call.name == expected.name
    if not isinstance(call.arguments, dict) or not isinstance(expected.arguments, dict):
        return bool(call.arguments == expected.arguments)
    return all(call.arguments.get(key) == value for key, value in expected.arguments.items())
