"""The JSON API of an experiment."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from llmeval.errors import InputError
from llmeval.online.status import NextStep
from llmeval.text import plain
from llmeval.web.app import Comment, RaterName, for_roles
from llmeval.web.experiment_work import RequestWork
from llmeval.web.ingest import Ingest

# One call holds the store while it works, so these keep it to a second or two.
MOST_ROWS, MOST_REQUESTS = 50_000, 1_000


class TrafficRow(BaseModel):
    """One response as it was served. Further fields are kept: `judge_*` scores, `latency`, or any JSON."""

    model_config = ConfigDict(extra="allow")

    item: str | int = Field(description="The request's id. With `model` and `task`, it names the row.")
    model: str
    task: str | None = None
    judge: float | None = Field(None, description="A judge's score.")
    user_id: str | int | None = Field(None, description="Give it on every row if users are the unit.")
    candidate_share: float | None = Field(None, description="During a ramp-up, the split then in force.")
    status: str | None = Field(None, description='"failed" for a request that got no response.')
    prompt: Any = Field(None, description="Text, or a list of messages with `role` and `content`.")
    reference: Any = None
    response: Any = Field(None, description="By default, the assistant's last words in `messages`.")
    messages: Any = Field(None, description="The transcript: a list of chat messages, with any tool calls.")
    context: Any = Field(None, description="What was retrieved: a passage or a list. `contexts` works too.")


class Added(BaseModel):
    received: int
    added: int = Field(description="The rows that were not stored already.")


class Assignment(BaseModel):
    model: str


class OpenRequest(BaseModel):
    id: int
    step: int = Field(description="Requests with the same step should go to one rater.")
    texts: dict[str, Any] = Field(description="The row's prompt, reference, response, messages and context.")


class Label(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    id: int = Field(ge=1, description="The request's.")
    label: float | None = Field(description="null is a skip, which counts at its worst until it is labeled.")
    rater: RaterName
    comment: Comment = ""


class Stored(BaseModel):
    received: int


class CandidateStatus(BaseModel):
    """It has every field of `llmeval ab status --json`. An infinite or unknown number is null."""

    model_config = ConfigDict(extra="allow")

    baseline: str
    candidate: str
    next_step: NextStep
    advice: str = Field(description="The next step, with its reason where the verdict does not give that.")
    verdict: Literal["better", "not worse", "worse", "inconclusive"]
    decision: str
    estimate: float | None
    low: float | None
    high: float | None


def api_of(work: RequestWork) -> APIRouter:
    api, test, ingest = APIRouter(prefix="/api"), work.test, Ingest(work.ledger)
    # The experiment checks the fields itself, and much faster than a model for each row would.
    parse = TypeAdapter(Annotated[list[dict[str, Any]], Field(max_length=MOST_ROWS)]).validate_json
    row = TrafficRow.model_json_schema()
    row["properties"]["model"]["enum"] = list(test.design.arms)
    for role, name in test.design.columns.items():
        if role != "label" and name not in row["properties"]:
            about = {"title": name, "description": f"The project's {role}_column."}
            row["properties"][name] = row["properties"].pop(role, {}) | about
            row["required"] = [name if field == role else field for field in row["required"]]
    content = {"application/json": {"schema": {"type": "array", "items": row, "maxItems": MOST_ROWS}}}

    @api.post(
        "/rows", openapi_extra={"requestBody": {"required": True, "content": content}}, **for_roles("ingest")
    )
    async def add_rows(request: Request) -> Added:
        """Add rows in the order served, all or none. 200 means on disk, and a repeat is harmless."""
        try:
            rows = parse(await request.body())
        except ValidationError as error:
            raise RequestValidationError(error.errors(include_input=False)) from None
        return Added(received=len(rows), added=await ingest.add(rows))

    @api.get("/assignment", **for_roles("ingest"))
    async def assign(
        user: Annotated[str, Query(min_length=1)],
        candidate_share: Annotated[
            float | None, Query(gt=0, lt=1, description="During a ramp-up, the split now in force.")
        ] = None,
    ) -> Assignment:
        """The model for a user of split traffic. It is the same every time, for the same share."""
        return Assignment(model=test.assign(user, candidate_share))

    @api.post("/requests", **for_roles("rater"))
    def fetch_requests(
        n: Annotated[int, Query(ge=1, le=MOST_REQUESTS)] = 20, rater: Annotated[str, Query()] = ""
    ) -> list[OpenRequest]:
        """The first `n` open requests that `rater` has not skipped. More are drawn only if fewer are open."""
        requests = work.open_requests(rater, n)
        return [OpenRequest(id=request.id, step=request.step, texts=request.texts) for request in requests]

    @api.post("/labels", **for_roles("rater"))
    def add_labels(labels: Annotated[list[Label], Field(max_length=MOST_REQUESTS)]) -> Stored:
        """Store labels, all or none. A rater's later label replaces the earlier; raters are averaged."""
        with work.ledger.store.writing():
            for number, given in enumerate(labels, 1):
                field = "label"
                try:
                    if given.label is not None:
                        work.criteria[0].check(given.label)
                    field = "id"
                    if given.label is None:
                        test.skip(given.id, given.rater, comment=given.comment)
                    else:
                        test.rate(given.id, given.label, given.rater, comment=given.comment)
                except InputError as error:
                    error.args = (f"Row {number}, field {field!r}: {error} Nothing was stored.",)
                    raise
        return Stored(received=len(labels))

    @api.get("/status", **for_roles())
    def read_status() -> list[CandidateStatus]:
        """Where each candidate stands. Looking costs nothing, however often you do."""
        return [
            CandidateStatus(**plain(status) | {"decision": status.decision, "advice": status.advice})
            for status in work.statuses()
        ]

    return api
