"""The `stream-lv` command. Each subcommand is the function of its name in the module of its name."""

import signal
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Annotated

import typer

from stream_lv import __version__
from stream_lv.cli.options import make_flag_option
from stream_lv.core.text import escape_control_characters
from stream_lv.errors import InputError
from stream_lv.runtime.errors import NodeError, WireError

PANELS = {
    "Track": ("demo", "track", "batch", "listen", "replay", "run"),
    "Look and share": ("info", "compare", "view", "serve", "correct", "maps", "export"),
    "Test and train": ("simulate", "evaluate", "train"),
    "Several machines": ("keys", "status"),
}
COMMANDS = {name: panel for panel, names in PANELS.items() for name in names}


def _show_version(requested: bool) -> None:
    if requested:
        print(f"stream-lv {__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool, make_flag_option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Track the left ventricle in 4D echo, live or from files. For research, not diagnosis.

    Exit status: 0 for a result, 2 for bad usage or input, 3 when no left ventricle was found.
    """


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    """The application with the named subcommands."""
    app = typer.Typer(
        callback=_handle_global_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        command = getattr(import_module(f"{__name__}.{name}"), name)
        app.command(name, rich_help_panel=COMMANDS[name])(command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit with its status."""
    argument_list = sys.argv[1:] if arguments is None else [str(argument) for argument in arguments]
    if arguments is None:  # this is the whole process, which a service manager may stop as Ctrl-C does
        # A script's background jobs begin with SIGINT ignored, and would never close their result.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.default_int_handler)
    app = build_app(argument_list[:1] if argument_list and argument_list[0] in COMMANDS else COMMANDS)
    try:
        app(argument_list, prog_name="stream-lv")
    except (InputError, OSError, NodeError, WireError) as error:
        lines = map(escape_control_characters, str(error).split("\n"))
        print("stream-lv:", "\n  ".join(lines), file=sys.stderr)
        sys.exit(1 if isinstance(error, NodeError) else 2)
