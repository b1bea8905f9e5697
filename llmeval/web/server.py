"""Serve the application for a table or an experiment, until it is interrupted."""

import gc
import ipaddress
import os
import socket
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

import uvicorn
from fastapi import APIRouter

from llmeval.errors import InputError
from llmeval.guard import holding
from llmeval.labels.old_store import RatingStore
from llmeval.labels.sessions.session import Session
from llmeval.online.ledger import Ledger
from llmeval.online.store import ExperimentStore
from llmeval.scores.columns import Layout
from llmeval.text import counted, printable
from llmeval.web.access import TOKEN_VARIABLE, Access
from llmeval.web.api import api_of
from llmeval.web.app import Site, application
from llmeval.web.buttons import Wording
from llmeval.web.desk import Desk
from llmeval.web.requests import RequestDesk, RequestWork
from llmeval.web.sessions import Asked, open_session, results_of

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
def _only_server(source: Path, beside: Path) -> Iterator[None]:
    """Two servers would hand out the same views. The system frees the lock when its process dies."""
    if not source.exists():
        raise InputError(f"There is no table, run or experiment at {source}.")
    with ExitStack() as held:
        try:
            held.enter_context(holding(beside.with_name(f".{beside.name}.server.lock"), wait=0))
        except TimeoutError:
            raise InputError(
                f"{source} is being served already. Use that page, or stop its server."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot keep ratings beside {source}: {error.strerror}. Label a copy."
            ) from None
        yield


def serve_table(
    paths: Sequence[Path],
    layout: Layout,
    options: Mapping[str, Any],
    labels: Path | None,
    listener: Listener,
) -> None:
    store = RatingStore(paths[0])
    with _only_server(paths[0], store.path):
        session = open_session(paths, layout, options, labels)
        settings, asked = session.settings, Asked(**session.settings.options)
        desk = Desk(session, asked.twice)

        def results() -> list[object]:
            with desk.lock:
                table, ending = session.labeled(), session.progress().ending
            if settings.goal is None and ending is None:
                return ["The result is shown at the end. Stopping because it looks good would bias it."]
            try:
                return results_of(settings, table)
            except InputError as error:
                return [str(error) if ending else "There are too few labels for a result yet."]

        wording = Wording(asked.ask, asked.higher_is_better)
        site = Site(", ".join(it.name for it in paths), desk, results, wording)
        _serve(site, listener, [_aim(session), f"Ratings go to {store.path}, which every command reads."])


def _aim(session: Session) -> str:
    settings, most = session.settings, counted(session.progress().most or 0, "item")
    if settings.goal is None:
        return f"Labeling {most}, {'which select drew' if settings.selected else 'in random order'}."
    aims = {
        "verdict": f"the verdict on {settings.models[-1]} against {settings.models[0]} is known",
        "best": "the best model is known",
        "width": f"the interval is {settings.goal.width or 0:g} wide",
    }
    return f"Labeling until {aims[settings.goal.until]}, or {most} at most."


def serve_experiment(path: Path, budget: int | None, team: Team, listener: Listener, with_api: bool) -> None:
    work = RequestWork(Ledger(ExperimentStore.open(path)), budget)
    with work.ledger.store.writing():
        pass  # A read-only experiment is refused now, and not at the first rating.
    wording = Wording(team.ask, work.ledger.settings.higher_is_better)
    site, ingest = (
        Site(path.name, RequestDesk(work, team.twice or 0.0), work.statuses, wording),
        listener.access.token_of("ingest"),
    )
    lines = [f"OpenAPI:      {listener.link('/openapi.json', ingest)}", f"Ingest token: {ingest}"]
    with _only_server(path, path.resolve()), closing(work.test):
        _serve(site, listener, lines * with_api, api_of(work) if with_api else None)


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
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener.socket])
