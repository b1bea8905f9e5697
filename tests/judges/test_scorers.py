import json
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmeval import InputError
from llmeval.judges.scorers import built_in, contains, json_schema, tool_calls


@pytest.mark.parametrize(
    ("response", "reference", "found"),
    [
        ("It is PARIS.", "Paris", True),
        ("A comparison", "Paris", False),
        ("Zürich's lake", "Zurich", True),
        ("Beatles", "The Beatles", True),
        ("C major", "A major", False),
        ("1,200.00 dollars", "1200", True),
        ("1,200 dollars", 200, False),
        ("It is -4.", "4", False),
        ("From 1914-1918", "1918", True),
        ("2.50", 2.5, True),
        ("It is written in C.", "C++", False),
        ("It is written in C++.", "c++", True),
        ("首都は東京です", "東京", True),
        ("दिल्ली", "दल", False),
        ("The sign is &.", "&", True),
        ("Yes.", "&", False),
        ("<think>Paris?</think> Lyon.", "Paris", False),
        ("Lyon", '["Paris", "Lyon"]', True),
        ("Nice", ["Paris", ""], False),
    ],
)
def test_contains(response, reference, found):
    assert contains(response, reference) is found


@pytest.mark.parametrize("reference", [None, "", " ", []])
def test_contains_gives_no_verdict_without_a_reference(reference):
    with pytest.raises(ValueError, match="no reference"):
        contains("Anything.", reference)


def calling(*calls):
    listed = [{"function": {"name": name, "arguments": json.dumps(arguments)}} for name, arguments in calls]
    return [{"role": "assistant", "content": None, "tool_calls": listed}]


CALLS = st.lists(
    st.tuples(st.sampled_from("ab"), st.dictionaries(st.sampled_from("xy"), st.integers(0, 1))), max_size=4
)


@given(CALLS, CALLS.filter(len))
def test_tool_calls_equals_trying_every_assignment(made, expected):
    def fulfils(call, wanted):
        return call[0] == wanted[0] and wanted[1].items() <= call[1].items()

    possible = any(all(map(fulfils, some, expected)) for some in permutations(made, len(expected)))
    wanted = [{"name": name, "arguments": arguments} for name, arguments in expected]
    assert tool_calls(calling(*made), wanted) is possible
    assert tool_calls(json.dumps(calling(*made)), json.dumps(wanted)) is possible


def test_tool_calls_by_name_in_order_and_none():
    made, exact = calling(("find", {}), ("refund", {})), built_in("tool_calls:exact")
    assert tool_calls(made, "refund, find")
    assert (exact(made, "find; refund"), exact(made, "refund; find"), exact(made, "find")) == (
        True,
        False,
        False,
    )
    assert (tool_calls(made, []), tool_calls([{"role": "assistant", "content": "No."}], "[]")) == (
        False,
        True,
    )
    for unreadable in (None, "", '[{"name": ', [{"tool": "find"}]):
        with pytest.raises(ValueError, match="expected"):
            tool_calls(made, unreadable)


def test_a_schema_from_a_file(tmp_path):
    (path := tmp_path / "order.json").write_text('{"type": "object", "required": ["id"]}')
    valid = built_in(f"json_schema:{path}")
    assert [valid(text) for text in ('{"id": 1}', "{}", '{"id": NaN}', "[" * 10**5)] == [True] + [False] * 3
    path.write_text('{"type": "thing"}')
    with pytest.raises(InputError, match=r"order\.json: the schema is not valid at \$\.type"):
        built_in(f"json_schema:{path}")


def test_a_reference_to_another_schema_is_not_fetched(tmp_path):
    (other := tmp_path / "other.json").write_text("{}")
    with pytest.raises(Exception, match="Unresolvable"):
        json_schema("{}", {"$ref": other.as_uri()})


def test_names_with_arguments():
    assert built_in("regex:^a:b$")("a:b")
    assert built_in("package.module:function") is None
    for name in ("regex:(", "contains:Paris", "json_schema:absent.json"):
        with pytest.raises(InputError):
            built_in(name)
