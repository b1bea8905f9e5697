"""Options of the two commands that start a server."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option


def _server(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="The server", **more)


@dataclass(frozen=True)
class Serving:
    ask: Annotated[
        str | None, Option(metavar="QUESTION", help='What raters are asked, such as "Is it polite?".')
    ] = None
    twice: Annotated[
        float | None, Option(min=0, max=1, metavar="SHARE", help="The share of items that two people rate.")
    ] = None
    port: Annotated[
        int, _server("By default, any that is free.", min=0, max=65535, metavar="N", show_default=False)
    ] = 0
    host: Annotated[str, _server("The address to listen on; 0.0.0.0 lets other machines in.")] = "127.0.0.1"
    allowed_hosts: Annotated[
        list[str] | None,
        _server("Another name of this server, such as a proxy's; repeatable.", "--allow-host"),
    ] = None
