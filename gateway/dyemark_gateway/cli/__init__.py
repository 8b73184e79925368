"""The command line. Each command imports what it needs when it runs, so that start-up stays quick."""

import atexit
import gc
import io
import os
import signal
import sys
import threading

import typer

from dyemark_gateway.cli import (
    detecting,
    evidence,
    findings,
    keys,
    marking,
    rehearsing,
    showing,
    suspects,
    watching,
    works,
)

app = typer.Typer(
    help="Watermark your LLM's replies, then catch the models that were trained on them.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(marking.app)
app.add_typer(keys.app, name="keys")
app.add_typer(detecting.app)
app.add_typer(suspects.app, name="suspects")
app.add_typer(watching.app)
app.add_typer(findings.app)
app.add_typer(works.app, name="works")
app.add_typer(evidence.app)
app.add_typer(rehearsing.app)
app.add_typer(showing.app)


def main() -> None:
    # Libraries load millions of lasting objects, and collecting among them would take a third of a command.
    gc.set_threshold(100_000)
    status = 1
    # Taking them apart would take seconds more. Later handlers run before this one.
    atexit.register(lambda: _leave(status))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="dyemark", standalone_mode=False) or 0
    except Exception as error:
        message, status = _explain(error)
        from dyemark.printing import printable

        print(f"dyemark: {printable(message)}", file=sys.stderr)
        # Output that found no room would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    # The watcher's rounds go on from the database, and their threads would hold up the exit until they end.
    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        _leave(status)
    sys.exit(status)


def _leave(status: int) -> None:
    sys.stdout.flush()
    os._exit(status)


def _explain(error: Exception) -> tuple[str, int]:
    """One line and an exit status. A fault of our own keeps its traceback."""
    from dyemark_gateway.failures import explained

    if isinstance(error, typer.TyperException):
        return f"{error.format_message()} (see --help)", 2
    if (ours := explained(error)) is None:
        raise error
    return str(ours), ours.exit_status
