"""Serve the application for a table or an experiment, until it is interrupted."""

import gc
import ipaddress
import os
import signal
import socket
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

import uvicorn
from fastapi import APIRouter

from llmeval.analysis.select.for_page import UNREACHABLE_WIDTH
from llmeval.errors import InputError
from llmeval.guard import holding
from llmeval.labels.draws.store import serving
from llmeval.online.ledger import Ledger
from llmeval.online.question import settle_question
from llmeval.online.store import ExperimentStore
from llmeval.scores.columns import Layout
from llmeval.text import counted, printable
from llmeval.web.access import TOKEN_VARIABLE, Access
from llmeval.web.api import api_of
from llmeval.web.app import Site, application
from llmeval.web.buttons import Wording
from llmeval.web.desk import Desk
from llmeval.web.experiment_work import RequestDesk, RequestWork
from llmeval.web.sessions import Page, open_session

# Requests that are under way get this long to finish when the server is stopped.
_GRACE_SECONDS = 5


class Team(Protocol):
    """What the raters are asked, and the share of items that two of them rate."""

    @property
    def ask(self) -> str | None: ...

    @property
    def twice(self) -> float | None: ...


@dataclass(frozen=True)
class Listener:
    """A socket that accepts connections from now on, and who may use it."""

    socket: socket.socket
    access: Access
    address: str

    def link(self, path: str, token: str) -> str:
        return f"{self.address}{path}?token={quote(token, safe='')}"


@contextmanager
def listening(host: str, port: int, allowed_hosts: Collection[str]) -> Iterator[Listener]:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        opened = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from None
    with opened:
        # Otherwise each reply's second packet waits 40 ms for the first one's acknowledgement.
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound, port = ipaddress.ip_address(opened.getsockname()[0]), opened.getsockname()[1]
        name = socket.gethostname() if bound.is_unspecified else host
        token: dict[str, Any] = {"token": given} if (given := os.environ.get(TOKEN_VARIABLE)) else {}
        access = Access(**token, remote=not bound.is_loopback, hosts=[name, *allowed_hosts])
        yield Listener(opened, access, f"http://{f'[{name}]' if ':' in name else name}:{port}")


@contextmanager
def _only_server(experiment: Path) -> Iterator[None]:
    """Two servers would hand out the same views. The system frees the lock when its process dies."""
    lock = experiment.resolve().with_name(f".{experiment.resolve().name}.server.lock")
    with ExitStack() as held:
        try:
            held.enter_context(holding(lock, wait=0))
        except TimeoutError:
            raise InputError(
                f"{experiment} is being served already. Use that page, or stop its server."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write beside {experiment}: {error.strerror}. Label a copy.") from None
        yield


def serve_table(
    paths: Sequence[Path],
    layout: Layout,
    options: Mapping[str, Any],
    labels: Path | None,
    listener: Listener,
) -> None:
    page = open_session(paths, layout, options, labels)
    work, folder = page.work, page.work.ratings.folder.path
    with serving(folder, work.session.draws.id):
        desk = Desk(work, page.asked.twice)

        @lru_cache(maxsize=1)
        def results_after(changes: int, ending: str | None) -> list[object]:
            if work.session.draws.purpose.goal is None and ending is None:
                return ["The result is shown at the end. Stopping because it looks good would bias it."]
            try:
                return page.results()
            except InputError as error:
                return [str(error) if ending else "There are too few labels for a result yet."]

        def results() -> list[object]:
            with desk.lock:
                work.catch_up()
                changes, ending = work.changes, work.progress().ending
            return results_after(changes, ending)

        label = work.criteria[0]
        site = Site(
            ", ".join(path.name for path in paths),
            desk,
            results,
            Wording(label.ask, not label.lower_is_better),
        )
        try:
            _serve(site, listener, [_aim(page), f"Ratings go to {folder}, which every command reads."])
        finally:
            with desk.lock:
                work.catch_up()


def _aim(page: Page) -> str:
    purpose, most = page.work.session.draws.purpose, counted(page.work.progress().most or 0, "item")
    goal = purpose.stop or purpose.goal
    if goal is None or page.asked.until == "budget" or goal.width == UNREACHABLE_WIDTH * goal.span:
        return (
            f"Labeling {most}, {'which select drew' if page.work.keeping == 'never' else 'in random order'}."
        )
    aims = {
        "verdict": f"the verdict on {page.models[-1]} against {page.models[0]} is known",
        "best": "the best model is known",
        "width": f"the interval is {goal.width or 0:g} wide",
    }
    return f"Labeling until {aims[goal.until]}, or {most} at most."


def serve_experiment(path: Path, budget: int | None, team: Team, listener: Listener, with_api: bool) -> None:
    work = RequestWork(Ledger(ExperimentStore.open(path)), budget)
    with work.ledger.store.writing():
        pass  # A read-only experiment is refused now, and not at the first rating.
    ingest = listener.access.token_of("ingest")
    lines = [f"OpenAPI:      {listener.link('/openapi.json', ingest)}", f"Ingest token: {ingest}"]
    with _only_server(path), closing(work.test):
        wording = Wording(settle_question(work.ledger, path, team.ask), work.ledger.settings.higher_is_better)
        site = Site(path.name, RequestDesk(work, team.twice or 0.0), work.statuses, wording)
        _serve(site, listener, lines if with_api else [], api_of(work) if with_api else None)


def _serve(site: Site, listener: Listener, lines: Sequence[str], api: APIRouter | None = None) -> None:
    access, printed = listener.access, [""]

    def announce() -> None:
        if (text := "\n\n".join(map(printable, site.results()))) != printed[0]:
            printed[0] = text
            print(f"\nThe labeling is done. Press Ctrl-C to stop the server.\n{text}", flush=True)

    # No access log: it would hold the tokens.
    config = uvicorn.Config(
        application(site, access, announce, api),
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    lines = [
        listener.link("/", access.token),
        f"Status:       {listener.link('/status', access.token)}",
        f"For raters:   {listener.link('/', access.token_of('rater'))}",
        *lines,
    ]
    if not os.environ.get(TOKEN_VARIABLE):
        lines.append(f"To keep these addresses over a restart, set {TOKEN_VARIABLE} and give --port.")
    if access.remote:
        lines.append("This is plain HTTP. Beyond a network that you trust, put TLS in front.")
    print(printable("\n".join(lines)), flush=True)
    if site.desk.work.progress().ending:
        announce()
    gc.freeze()  # A sweep of the libraries' objects would hold up a rater for a tenth of a second.
    # A request to stop ends as Ctrl-C does, so that the caller can still put its files in order.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener.socket])
