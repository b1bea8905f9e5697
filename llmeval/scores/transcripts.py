"""What a response holds beside its final text: a transcript with tool calls, and retrieved context.

A table keeps both as text, so that every file format can hold them: `messages` is a JSON list of chat
messages, and a context is one passage or a JSON list of them. The functions here take such a cell, or the
list itself.
"""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

MESSAGES = "messages"
# The names of Ragas, DeepEval and others. If a table has several, the first holds what the model was given.
CONTEXT_NAMES = (
    *("retrieved_contexts", "retrieved_context", "retrieval_context", "retrieved_documents"),
    *("retrieved_docs", "contexts", "context"),
)
# The columns that belong to a response wherever a table has them. Raters see them with it.
ATTACHED = (MESSAGES, *CONTEXT_NAMES)

Message = dict[str, Any]

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool", "developer": "system"}
_ARGUMENTS = ("arguments", "args", "kwargs", "input", "input_parameters", "parameters")
_TEXT_PARTS = ("text", "input_text", "output_text")
# A model's reasoning is no part of what it said or did, and judges are not shown it either.
_REASONING_PARTS = ("reasoning", "thinking", "redacted_thinking")
# A text in quotes or a closing bracket, with the gap before the next value; or what NumPy puts around a list.
# A quote need not close, or the search would start again at each later one.
_NUMPY_SPELLING = re.compile(
    r"""(?P<value>'(?:[^'\\]+|\\.)*'?|"(?:[^"\\]+|\\.)*"?|[]}])(?P<gap>\s+(?=['"{[]))?|array|,\s*dtype=\w+""",
    re.DOTALL,
)


class Call(NamedTuple):
    """A call of a tool. `arguments` is the model's own text if that is not valid JSON."""

    name: str
    arguments: Any


class Turn(NamedTuple):
    """A message as people read it. `tool` names the tool whose result it is."""

    role: str
    text: str
    calls: tuple[Call, ...] = ()
    tool: str = ""


def attached_columns(names: Iterable[Any]) -> list[str]:
    """Those of a cleaned table's columns that hold transcripts or contexts, in a fixed order."""
    present = set(names)
    return [name for name in ATTACHED if name in present]


def context_column(names: Iterable[Any]) -> str | None:
    return next((name for name in attached_columns(names) if name != MESSAGES), None)


def chat_messages(cell: Any) -> list[Message] | None:
    """A transcript in the form of OpenAI's chat completions, or None if the cell holds none.

    It may be given in that form, or in that of OpenAI's Responses, Anthropic, Inspect or LangChain.

    >>> chat_messages([{"type": "human", "content": [{"type": "text", "text": "Hello."}]}])
    [{'role': 'user', 'content': 'Hello.'}]
    """
    entries = _entries(cell)
    return [message for entry in entries for message in _as_chat(entry)] if entries else None


def turns(cell: Any) -> list[Turn] | None:
    """A transcript without the ids of its calls, which differ in every run; None if the cell holds none."""
    if (messages := chat_messages(cell)) is None:
        return None
    found, tools = [], {}
    for message in messages:
        calls = []
        for call in message.get("tool_calls", ()):
            calls.append(read_call(call))
            tools[call["id"]] = calls[-1].name
        tool = message.get("name") or tools.get(message.get("tool_call_id"), "")
        role = message["role"]
        found.append(Turn(role, message["content"], tuple(calls), tool if role == "tool" else ""))
    return found


def read_call(call: Any) -> Call:
    """The name and arguments of a call, in any library's form."""
    function = _call(_fields(call))["function"]
    return Call(function["name"], _json_or_text(function["arguments"]))


def final_text(cell: Any) -> str | None:
    """The last thing that the assistant said, which is empty if it only called tools."""
    text = None
    for message in (message for entry in reversed(_entries(cell)) for message in _as_chat(entry)):
        if message["role"] == "assistant" and (text := message["content"]):
            break
    return text


def passages(cell: Any) -> list[str]:
    """A context's passages, without the empty ones.

    >>> passages('["Paris is in France.", ""]'), passages("One passage."), passages(None)
    (['Paris is in France.'], ['One passage.'], [])
    """
    given = structured(cell)
    listed = given if isinstance(given, list) else [cell]
    return [text for text in map(_as_text, listed) if text.strip()]


def readable(column: str, cell: Any) -> str:
    """A transcript or a context as plain text, for a sheet, a terminal or a judge's prompt.

    The lines of each turn are indented below its heading, so no text can pass for another speaker's turn.

    >>> call = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    >>> print(readable("messages", [{"role": "assistant", "tool_calls": [call]}]))
    Assistant calls weather:
      {"city": "Oslo"}
    """
    if column == MESSAGES and (transcript := turns(cell)) is not None:
        sections = [section for turn in transcript for section in _sections(turn)]
    elif len(texts := passages(cell)) > 1:
        sections = [(f"Passage {number}", text) for number, text in enumerate(texts, 1)]
    else:
        return "".join(texts)
    return "\n\n".join(
        "\n".join([f"{' '.join(heading.split())}:", *(f"  {line}" for line in text.splitlines())])
        for heading, text in sections
    )


def comparable_text(column: str, cell: Any) -> str:
    """A text that is equal for two cells if they read the same, however each was stored. Empty for none.

    The hashes of views are made from it, so it must not change.
    """
    if column == MESSAGES and (transcript := turns(cell)) is not None:
        content: list[Any] = [
            (role, _tidy(text), [(name, _unpadded(given)) for name, given in calls], tool)
            for role, text, calls, tool in transcript
        ]
    else:
        content = [
            _unpadded(_json_or_text(text)) if text[0] == "{" else _tidy(text) for text in passages(cell)
        ]
    return json.dumps(content, sort_keys=True) if content else ""


def structured(cell: Any) -> Any:
    """The list or object that a cell holds or spells, in JSON or as pandas writes it; else the cell."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        for parse in (json.loads, _as_pandas_wrote):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return parse(cell.strip())
    if hasattr(cell, "tolist"):
        return cell.tolist()
    return list(cell) if isinstance(cell, tuple) else cell


def _as_pandas_wrote(text: str) -> Any:
    """The value of a Python list, or of a NumPy array, which has no commas. Nothing in the text is run."""

    def as_python(found: re.Match[str]) -> str:
        return f"{found['value']}{',' if found['gap'] else ''}" if found["value"] else ""

    return ast.literal_eval(_NUMPY_SPELLING.sub(as_python, text))


def _unpadded(value: Any) -> Any:
    """Without what Parquet adds to objects: nulls for the keys of other rows, and decimals beside those."""
    if isinstance(value, dict):
        return {key: _unpadded(own) for key, own in value.items() if own is not None}
    if isinstance(value, list):
        return list(map(_unpadded, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def as_json(value: Any) -> Any:
    """What stands in JSON for an array, a library's message or any other object."""
    return value.tolist() if hasattr(value, "tolist") else dict(_fields(value)) or str(value)


def _entries(cell: Any) -> list[Mapping[str, Any]]:
    """A transcript's messages as they were given, or none if the cell holds something else."""
    given = structured(cell)
    entries = [_fields(entry) for entry in given] if isinstance(given, list) else []
    return entries if all(entry.get("role") or entry.get("type") for entry in entries) else []


def _sections(turn: Turn) -> Iterator[tuple[str, str]]:
    speaker = turn.role.capitalize()
    if turn.role == "tool":
        yield f"Result of {turn.tool or 'a tool'}", turn.text
    elif turn.text or not turn.calls:
        yield speaker, turn.text
    for call in turn.calls:
        yield f"{speaker} calls {call.name}", _as_text(call.arguments)


def _tidy(text: str) -> str:
    return text.strip().replace("\r\n", "\n")


def _fields(entry: Any) -> Mapping[str, Any]:
    """The fields of a message, a part or a call. The libraries' own classes are pydantic models."""
    if isinstance(entry, dict):
        return entry
    return entry.model_dump() if hasattr(entry, "model_dump") else {}


def _as_chat(entry: Mapping[str, Any]) -> Iterator[Message]:
    kind = entry.get("type")
    if not entry.get("role") and kind in _REASONING_PARTS:
        return
    if kind == "function_call":
        yield {"role": "assistant", "content": "", "tool_calls": [_call(entry)]}
        return
    if kind == "function_call_output":
        yield _result(entry.get("call_id"), entry.get("output"))
        return
    if isinstance(entry.get("data"), dict):  # As LangChain's messages_to_dict wraps it.
        entry = entry["data"]
    role = str(entry.get("role") or kind).lower()
    role = _ROLES.get(role, role)
    if role == "tool":
        error = _fields(entry.get("error")).get("message")
        name = entry.get("name") or entry.get("function")
        yield _result(entry.get("tool_call_id"), entry.get("content") or error, name)
        return
    parts = _listed(entry.get("content", entry.get("parts", entry.get("text"))))
    kinds = [_fields(part).get("type") for part in parts]
    for part in (_fields(part) for part, kind in zip(parts, kinds, strict=True) if kind == "tool_result"):
        yield _result(part.get("tool_use_id"), part.get("content"))
    # LangChain lists a call both among the parts and beside them.
    calls = _listed(entry.get("tool_calls")) or _listed(entry.get("function_call"))
    calls = calls or [part for part, kind in zip(parts, kinds, strict=True) if kind == "tool_use"]
    said = [part for part, kind in zip(parts, kinds, strict=True) if kind not in ("tool_use", "tool_result")]
    message: Message = {"role": role, "content": _content(said) or _as_text(entry.get("refusal"))}
    if calls:
        message["tool_calls"] = [_call(_fields(call)) for call in calls]
    if said or calls or not parts:
        yield message


def _call(call: Mapping[str, Any]) -> Message:
    inner = _fields(call.get("function")) or call
    name = inner.get("name") or call.get("function")
    arguments: Any = next(filter(None, map(inner.get, _ARGUMENTS)), {})
    function = {"name": _as_text(name), "arguments": _as_text(arguments)}
    return {"id": _as_text(call.get("call_id") or call.get("id")), "type": "function", "function": function}


def _result(call_id: Any, content: Any, name: Any = None) -> Message:
    parts = [] if isinstance(content, str) else _listed(content)
    in_parts = parts and all(_fields(part).get("type") in _TEXT_PARTS for part in parts)
    text = _content(parts) if in_parts else _as_text(content)
    result = {"role": "tool", "tool_call_id": _as_text(call_id), "content": text}
    return result | {"name": _as_text(name)} if name else result


def _content(parts: list[Any]) -> str:
    """The text of a message's parts. One of an unknown kind, such as an image, is kept as JSON."""
    texts = []
    for part in parts:
        fields = _fields(part)
        if fields.get("type", "text") in _TEXT_PARTS and isinstance(fields.get("text"), str):
            texts.append(fields["text"])
        elif fields.get("type") not in _REASONING_PARTS:
            texts.append(_as_text(part))
    return "\n".join(texts)


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and value != value):
        return ""
    return json.dumps(value, ensure_ascii=False, default=as_json)


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
