"""Turn what a chat-completions server sends into a reply, or into the fault that it is."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from llmeval.judges.protocol import Reply, Status, Token, characters
from llmeval.runs.address import Redactor
from llmeval.runs.faults import Conflicting, Crashed, Failure, Stop, Transient, Unsupported
from llmeval.scores.transcripts import MESSAGES, chat_messages
from llmeval.tasks.cells import plain

# Keeps the token budget working where nobody reports usage.
CHARACTERS_PER_TOKEN = 4
# Seconds. A server that asks for a longer pause has a daily or hourly limit, which the user should see.
_LONGEST_WAIT = 600
# Characters of a server's error: enough for its message, and not for a whole error page.
_LONGEST_CAUSE = 300
# A chance of two in a billion changes no score, and some servers pad their lists with -9999.
_LEAST_LOGPROB = -20
_ADAPTABLE = ("max_tokens", "top_logprobs", "logprobs", "temperature", "top_p", "stop")
_UNSUPPORTED = re.compile(
    r"unsupported|not support|n't support|not (allowed|permitted|available|enabled)"
    r"|deprecated|only (be set to )?1\b|unrecognized|unknown (name|field|param)",
    re.IGNORECASE,
)
_NO_QUOTA = re.compile(r"insufficient_quota|credit balance|insufficient (credits|balance)", re.IGNORECASE)
_BAD_KEY = re.compile(r"(invalid|incorrect)[ _]api[ _]key|api[ _]key.{0,12}(valid|expired)", re.IGNORECASE)
_NO_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|not a valid) model|\bmodel\b.{0,120}(not found|not exist)",
    re.IGNORECASE,
)
_FILTERED = re.compile(
    r"content[ _]?(filter|policy|management policy)|prohibited_content"
    r"|\b(prompt|input|content|message|request)s?\b.{0,20}flagged",
    re.IGNORECASE,
)
_OUTPUT_LIMIT = re.compile(
    r"not (be )?finish.{0,80}limit was reached|output limit was reached", re.IGNORECASE
)
_NOT_BOTH = re.compile(r"(?=.*temperature)(?=.*top_p).*\b(both|together|only one)\b", re.IGNORECASE)
_DAILY_QUOTA = re.compile(r"quotaId\W+\w*PerDay")
_STATUS: dict[str, Status] = {
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "truncated"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation", "sensitive"), "refused"),
    **dict.fromkeys(("prohibited_content", "blocklist", "spii"), "refused"),
}
_BROKEN_OFF = ("error", "abort", "cancelled", "network_error", "insufficient_system_resource")


def read_reply(
    status: int, headers: Mapping[str, str], content: bytes, sent: Mapping[str, Any], hide: Redactor
) -> Reply:
    """The reply in an HTTP response to the body `sent`; anything else raises a fault."""
    text = content.decode(errors="replace")
    body = _parsed(text)
    if status == 200 and isinstance(body, dict) and not body.get("error"):
        try:
            return _completion(body, sent, hide)
        except (LookupError, TypeError, AttributeError, ValueError):
            pass
    error = _error_fields(body, text)
    if status == 200 and isinstance(error.get("code"), int):
        status = error["code"]
    # OpenRouter's own message is generic, and it passes on the provider's.
    if isinstance(error.get("metadata"), dict) and (raw := error["metadata"].get("raw")):
        error |= _error_fields(_parsed(raw) if isinstance(raw, str) else raw, str(raw))
    kind = " ".join(str(error[name]) for name in ("type", "code") if error.get(name))
    message = " ".join(str(error["message"])[: 10 * _LONGEST_CAUSE].split())
    told, cause = f"{kind} {message}", storable(hide.error(message)[:_LONGEST_CAUSE])
    # A 403 comes from a gate in front of the model, so it says nothing of what the model would answer.
    if status == 400 and _FILTERED.search(told):
        return Reply("", "refused")
    if status == 400 and _OUTPUT_LIMIT.search(told):
        limit = sent.get("max_completion_tokens") or sent.get("max_tokens")
        asked, given = _count(None, "", characters(sent["messages"])), limit if isinstance(limit, int) else 0
        return Reply("", "truncated", prompt_tokens=asked, completion_tokens=given)
    if status in (400, 422) and {"temperature", "top_p"} <= sent.keys() and _NOT_BOTH.match(message):
        raise Conflicting(f"HTTP {status}: {cause}")
    if status in (400, 403, 422) and (field := _rejected_field(error, message, sent)):
        raise Unsupported(f"HTTP {status}: {cause}", field)
    if status == 429 and _DAILY_QUOTA.search(str(error)):
        raise Stop(f"the day's quota is spent (HTTP {status}: {cause}). Wait until it is renewed")
    raise _fault(status, headers, told, cause)


def _fault(status: int, headers: Mapping[str, str], told: str, message: str) -> Exception:
    cause = f"HTTP {status}: {message}"
    if status == 402 or _NO_QUOTA.search(told):
        return Stop(f"the quota is spent ({cause}). Add credit")
    if status == 401 or (status < 429 and _BAD_KEY.search(told)):
        return Stop(f"the key was refused ({cause}). Check it, and that --api-key-env names its variable")
    if status in (404, 405) or (status < 429 and _NO_MODEL.search(told)):
        return Stop(
            f"no such model or address ({cause}). Check the name, and the base URL's ending, often /v1"
        )
    if 300 <= status < 400:
        return Stop(f"the server redirects (HTTP {status}). Give its final address as the base URL")
    if status == 200:
        return Transient(f"no completion in the reply: {message}")
    if status in (408, 409, 425, 429) or status >= 500:
        wait = _retry_after(headers)
        if wait > _LONGEST_WAIT:
            return Stop(f"the server asks for a pause of {wait / 60:,.0f} minutes ({cause}). Wait that long")
        return (Crashed if status == 500 else Transient)(
            cause, overloaded=status in (429, 503, 529), wait=wait
        )
    return Failure(cause)


def _completion(body: dict[str, Any], sent: Mapping[str, Any], hide: Redactor) -> Reply:
    choice = body["choices"][0]
    # Gemini adds the cause, as in "content_filter: RECITATION".
    message, finish = choice.get("message"), str(choice.get("finish_reason")).lower().partition(":")[0]
    status = _STATUS.get(finish, "ok")
    if message is None and status != "ok":
        message = {}
    text, reasoning = message.get("content"), message.get("reasoning") or message.get("reasoning_content")
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    if message.get("refusal"):
        status, text = "refused", text or message["refusal"]
    calls = message.get("tool_calls") or message.get("function_call")
    unexplained = text is None and status == "ok" and not reasoning and not calls
    if unexplained or finish in _BROKEN_OFF:
        raise ValueError
    extras = {}
    if calls:
        turn = plain({"role": "assistant", "content": text, "tool_calls": calls}, hide.reply)
        extras[MESSAGES] = json.dumps(chat_messages([turn]), ensure_ascii=False)
    usage = body.get("usage")
    asked = _count(usage, "prompt_tokens", characters(sent["messages"]))
    given = _count(usage, "completion_tokens", len(text or "") + len(reasoning or "") + len(str(calls or "")))
    # xAI and Gemini bill reasoning that only the total shows.
    given = max(given, _count(usage, "total_tokens", 0) - asked)
    served_by, fingerprint = (
        hide.reply(storable(str(body[name]))) if body.get(name) else None
        for name in ("model", "system_fingerprint")
    )
    return Reply(
        hide.reply(storable(text or "")),
        status,
        reasoning=hide.reply(storable(reasoning)) if isinstance(reasoning, str) else None,
        logprobs=_tokens(choice.get("logprobs"), hide),
        served_by=served_by,
        fingerprint=fingerprint,
        prompt_tokens=asked,
        completion_tokens=given,
        extras=extras,
    )


def _count(usage: Any, name: str, length: int) -> int:
    """The tokens that the server reports; an estimate where it reports none, or nonsense."""
    count = usage.get(name) if isinstance(usage, dict) else None
    credible = isinstance(count, int | float) and 0 < count < 2**31
    return int(count or 0) if credible else length // CHARACTERS_PER_TOKEN


def _tokens(logprobs: Any, hide: Redactor) -> list[Token] | None:
    """Each token with its alternatives' log-probabilities; None if they are malformed or spell a key."""
    tokens = []
    try:
        for entry in logprobs["content"]:
            top: dict[str, float] = {}
            offered = entry.get("top_logprobs") or []
            if offered and all(option["token"] != entry["token"] for option in offered):
                offered = [*offered, entry]
            for option in offered:
                if option["logprob"] is not None and option["logprob"] > _LEAST_LOGPROB:
                    # Different tokens can share a spelling.
                    mass = math.exp(min(option["logprob"], 0)) + math.exp(top.get(option["token"], -math.inf))
                    top[str(option["token"])] = round(math.log(mass), 9)
            tokens.append((str(entry["token"]), top))
    except (LookupError, TypeError, AttributeError):
        return None
    joined = "".join(token for token, _ in tokens)
    return tokens if tokens and hide.reply(joined) == joined else None


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _error_fields(body: Any, text: str) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else {}
    fields = error if isinstance(error, dict) else {"message": error}
    return fields | {"message": fields.get("message") or text or "an empty body"}


def _rejected_field(error: Mapping[str, Any], message: str, sent: Mapping[str, Any]) -> str | None:
    named = [
        field
        for field in _ADAPTABLE
        if field in sent
        and (error.get("param") == field or re.search(rf"\b{field}\b", message, re.IGNORECASE))
    ]
    # Whatever a server has against log-probabilities, the judge can do without them.
    if named and ("logprobs" in named[0] or _UNSUPPORTED.search(f"{error.get('code')} {message}")):
        return named[0]
    return None


def _retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0


def storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which neither SQLite nor Parquet can hold."""
    return text.encode(errors="replace").decode()
