import json
from pathlib import Path
from typing import Annotated

import typer

from stream_lv.cli.options import Images, Json, make_flag_option
from stream_lv.errors import InputError


def correct(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A result directory.")],
    edits: Annotated[
        Path | None,
        typer.Option("--edits", metavar="FILE", help="Edits to apply, instead of DIR/edits.json."),
    ] = None,
    undo: Annotated[bool, make_flag_option("--undo", help="Remove the last edit.")] = False,
    reader: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The name for the audit log. The default is the account name."),
    ] = None,
    images: Images = None,
    as_json: Json = False,
) -> None:
    """Replay edits into DIR/corrected. The automatic result stays as it is."""
    from stream_lv.corrections.corrector import Corrector
    from stream_lv.pipeline.batch_table import refresh_batch_row
    from stream_lv.pipeline.warmup import notify_on_compile
    from stream_lv.results.audit_log import get_current_directory
    from stream_lv.results.stored import load
    from stream_lv.results.text import format_summary

    corrector = Corrector(directory, images)
    if edits is None and not corrector.path.exists():
        raise InputError(
            f"{directory} has no edits. Make them with `stream-lv serve` or `view`, or give --edits FILE."
        )
    with notify_on_compile():
        corrector.replay(edits, undo=undo, reader=reader)
    refresh_batch_row(corrector.directory)
    current_directory = get_current_directory(corrector.directory)
    summary = load(current_directory).document
    if as_json:
        print(json.dumps(summary.to_json(), indent=2))
    else:
        print(format_summary(summary))
        written = f"Edits: {summary.edits}. Written to {current_directory}"
        print(written if summary.edits else "No edits: the automatic result stands.")
    if summary.status == "no-lv":
        raise typer.Exit(3)
