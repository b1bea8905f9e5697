"""The `llmeval` command. Each module named in COMMANDS holds a `command`: a function or a Typer group."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand

from llmeval import __version__
from llmeval.errors import InputError
from llmeval.text import printable

COMMANDS = (
    "demo",
    "run",
    "estimate",
    "compare",
    "gate",
    "diff",
    "rank",
    "diagnose",
    "plan",
    "select",
    "label",
    "add-labels",
    "agreement",
    "export",
    "report",
    "ab",
)
# Collecting garbage at the usual pace takes a tenth of a fast run's time.
_ALLOCATIONS_PER_COLLECTION = 100_000


class _Notes(logging.Handler):
    _last = ""

    def emit(self, record: logging.LogRecord) -> None:
        if (note := record.getMessage()) != self._last:  # An analysis may open its table twice.
            print(printable(note), file=sys.stderr)
        self._last = note


class _Command(TyperCommand):
    """What all commands do alike."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a repeated option, of which the parser would keep only the last value."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        repeated = [param for param in given if given.count(param) > 1 and not param.multiple]
        if repeated:
            names = " or ".join([*repeated[0].opts, *repeated[0].secondary_opts])
            raise InputError(f"{names} is given more than once, but takes one value. Give it once.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            # The checks are shared with Python, and open with the keyword. Here the user typed an option.
            keyword, _, rest = str(error).partition(" ")
            option = f"--{keyword.replace('_', '-')}"
            if rest.startswith(("must ", "cannot ")) and any(option in param.opts for param in self.params):
                raise InputError(f"{option} {rest}") from None
            raise


def _show_version(asked: bool) -> None:
    if asked:
        print(f"llmeval {__version__}")
        raise typer.Exit


def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, help="Show the version and exit."
    ),
) -> None:
    """Evaluate LLMs with a few trusted labels and many judge scores."""


def build_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for name in names:
        command = import_module(f"llmeval.cli.{name.replace('-', '_')}").command
        if isinstance(command, typer.Typer):
            for member in command.registered_commands:
                member.cls = _Command
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=_Command)(command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        arguments = sys.argv[1:]
        # Sweeping the libraries' objects while they load, and again at exit, is a fifth of a short command.
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows, or an ASCII locale, cannot hold every model's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    notes, handler = logging.getLogger("llmeval"), _Notes()
    notes.setLevel(logging.INFO)
    notes.addHandler(handler)
    named = [name for name in arguments[:1] if name in COMMANDS]
    try:
        build_app(named or COMMANDS)(arguments, prog_name="llmeval")
    except (InputError, OSError) as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("Error: the input does not fit in memory. Use fewer rows, or more memory.", file=sys.stderr)
        sys.exit(2)
    finally:
        notes.removeHandler(handler)
