"""The application: the labeling page with its calls, and the owner's status page."""

import math
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pydantic import BaseModel, ConfigDict, StringConstraints

from llmeval import __version__
from llmeval.errors import InputError
from llmeval.text import decimal_style, printable
from llmeval.web.access import BODY_LIMIT, Access, Guard, Role
from llmeval.web.buttons import Wording, choices_for
from llmeval.web.desk import Desk, Offer
from llmeval.web.panels import panels_of
from llmeval.web.rendering import as_typed, turns_of

RaterName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80, pattern=r"^[^\x00-\x1f\x7f]*$")
]
Comment = Annotated[str, StringConstraints(max_length=10_000)]

_FOLDER = Path(__file__).parent
# The status page may take this share of the server's time, so that watching it does not slow the raters.
_STATUS_SHARE = 0.1
_PAGES = Environment(
    loader=FileSystemLoader(_FOLDER / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_PAGES.globals |= {"turns_of": turns_of, "as_typed": as_typed, "panels_of": panels_of}
_PAGES.globals |= {"choices_for": choices_for, "decimal_style": decimal_style}
_PAGES.tests["finite"] = math.isfinite


class Problem(BaseModel):
    detail: str


_PROBLEMS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "This token, host name or origin may not do that.",
    413: f"The body is larger than {BODY_LIMIT // 2**20} MiB.",
    422: "Bad input. Nothing was stored, and the message names the row, from 1, and the field.",
    503: "The store cannot be written just now. Send the same again later.",
}


def for_roles(*roles: Role) -> dict[str, Any]:
    """The keywords of a route that is open to these roles, and to the owner."""

    async def check(request: Request) -> None:
        if request.scope["role"] not in ("owner", *roles):
            raise HTTPException(403, f"This needs the {' or the '.join([*roles, 'owner'])} token.")

    return {
        "dependencies": [Depends(check), Depends(HTTPBearer(auto_error=False))],
        "responses": {code: {"model": Problem, "description": text} for code, text in _PROBLEMS.items()},
    }


class _Rater(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    rater: RaterName


class _Undoing(_Rater):
    view: str


class _Answer(_Undoing):
    values: list[float] | None
    comment: Comment = ""


@dataclass(frozen=True)
class Site:
    """`results` are what the owner sees."""

    name: str
    desk: Desk
    results: Callable[[], Sequence[object]]
    wording: Wording


class _Throttled:
    """A page that is made again only after it has been shown for much longer than it took to make."""

    def __init__(self, make: Callable[[], str]) -> None:
        self._make, self._lock, self._page, self._until = make, threading.Lock(), "", -math.inf

    def __call__(self) -> str:
        with self._lock:
            if (start := time.monotonic()) >= self._until:
                self._page = self._make()
                self._until = start + (time.monotonic() - start) / _STATUS_SHARE
            return self._page


def _pages(site: Site, access: Access, on_end: Callable[[], None]) -> APIRouter:
    pages, desk = APIRouter(include_in_schema=False), site.desk
    view = _PAGES.get_template("view.html.jinja")

    def shown(offer: Offer) -> dict[str, Any]:
        html = view.render(offer=offer, criteria=desk.work.criteria, wording=site.wording)
        return {"view": offer.view, "last": offer.last, "html": html, **vars(offer.progress)}

    # The first view would otherwise wait for the libraries to load their tables.
    turns_of("$x$\n```python\nx\n```")

    @pages.get("/", **for_roles("rater"))
    async def labeling_page(request: Request) -> HTMLResponse:
        owner = access.token if request.scope["role"] == "owner" else None
        return HTMLResponse(_PAGES.get_template("label.html.jinja").render(owner_token=owner))

    @pages.post("/page/next", **for_roles("rater"))
    def next_view(asking: _Rater) -> dict[str, Any]:
        return shown(desk.offer(asking.rater))

    @pages.post("/page/rate", **for_roles("rater"))
    def rate(answer: _Answer) -> dict[str, Any]:
        offer = desk.rate(answer.rater, answer.view, answer.values, answer.comment.strip())
        if offer.progress.ending and offer.view is None:
            threading.Thread(target=on_end, daemon=True).start()
        return shown(offer)

    @pages.post("/page/undo", **for_roles("rater"))
    def undo(asking: _Undoing) -> dict[str, Any]:
        return shown(desk.undo(asking.rater, asking.view))

    @pages.post("/page/leave", **for_roles("rater"))
    def leave(asking: _Rater) -> None:
        desk.leave(asking.rater)

    @_Throttled
    def standing() -> str:
        with desk.lock:
            progress, active = desk.work.progress(), desk.active_raters()
        page = _PAGES.get_template("standing.html.jinja")
        return page.render(results=site.results(), progress=progress, active=active)

    @pages.get("/status", **for_roles())
    def status_page(request: Request) -> HTMLResponse:
        link = request.url.replace(path="/", query=f"token={access.token_of('rater')}")
        page = _PAGES.get_template("status.html.jinja")
        return HTMLResponse(
            page.render(name=site.name, standing=standing(), link=link, owner_token=access.token)
        )

    @pages.get("/page/standing", **for_roles())
    def current_standing() -> HTMLResponse:
        return HTMLResponse(standing())

    return pages


async def _bad_input(_: Request, error: Exception) -> JSONResponse:
    # A full disk is no fault of the caller's, who must not drop the rows.
    of_the_store = isinstance(error, OSError) or isinstance(error.__context__, sqlite3.Error | OSError)
    return JSONResponse({"detail": printable(error)}, 503 if of_the_store else 422)


async def _invalid(_: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, RequestValidationError)
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return JSONResponse({"detail": f"The body is not JSON: {printable(first['ctx']['error'])}."}, 400)
    place = [step for step in first["loc"] if step not in ("body", "query")]
    where = (
        ", ".join(f"row {step + 1}" if isinstance(step, int) else f"field {step!r}" for step in place)
        or "the body"
    )
    return JSONResponse({"detail": printable(f"{where[0].upper()}{where[1:]}: {first['msg']}.")}, 422)


def application(site: Site, access: Access, on_end: Callable[[], None], api: APIRouter | None) -> Guard:
    """`on_end` is called after an answer that ends the work."""
    app = FastAPI(
        title="llmeval experiment",
        version=__version__,
        description="Send a token as `Authorization: Bearer TOKEN`. The ingest token adds rows and assigns "
        "users, the rater token fetches requests and posts labels, and the owner's does everything.",
        openapi_url="/openapi.json" if api else None,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # Addresses hold tokens.
        exception_handlers={InputError: _bad_input, OSError: _bad_input, RequestValidationError: _invalid},
    )
    if api:
        app.include_router(api)
    app.include_router(_pages(site, access, on_end))
    app.mount("/static", StaticFiles(directory=_FOLDER / "static"))
    return Guard(app, access)
