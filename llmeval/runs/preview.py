"""Count the requests that a run would send, without sending any."""

from collections import Counter

import pandas as pd

from llmeval.judges.protocol import Case, Messages, Reply
from llmeval.runs.job import Job
from llmeval.runs.model import Model, Request
from llmeval.runs.store import RunStore


def preview(job: Job, store: RunStore) -> pd.DataFrame:
    """A row per model: the `requests` to send, the replies `stored`, and its `first_prompt`.

    A judge's count is an upper bound, since responses that turn out equal are judged once.
    """
    new: Counter[Model] = Counter()
    stored: Counter[Model] = Counter()
    first: dict[Model, Messages] = {}
    seen = set()
    store.expect(job.asked)

    def look_up(request: Request) -> Reply | None:
        reply = store.get(request)
        reply = None if reply is None or reply.status == "failed" else reply
        first.setdefault(request.model, request.messages)
        if request.key not in seen:
            seen.add(request.key)
            (new if reply is None else stored)[request.model] += 1
        return reply

    for position, item in job.items.items():
        responses = [job.response(row) for row in job.given.get(position, ()) if row.status != "failed"]
        for request in job.generations(item):
            name, reply = request.model.label, look_up(request)
            if name in job.names:
                pending = f"[{name}'s response {request.sample} to item {item.id}]"
                # Until the response is known, a function's context is not either.
                unknown = Reply(pending, extras={"context": pending} if request.model.function else {})
                responses.append(job.response(job.live_row(position, request, reply or unknown)))
        for column in job.judges:
            for request in column.requests(Case(job.question(item), responses, str.__eq__)):
                look_up(request)
    roles = dict.fromkeys(job.models, "model") | dict.fromkeys(job.references, "reference")
    roles |= {column.model: f"judge {column.judge.name}" for column in job.judges if column.model}
    rows = [
        (model.label, role, new[model], stored[model], first.get(model, [])) for model, role in roles.items()
    ]
    return pd.DataFrame(rows, columns=["model", "role", "requests", "stored", "first_prompt"])
