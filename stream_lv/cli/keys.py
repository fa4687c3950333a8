"""`stream-lv keys`."""

from pathlib import Path
from typing import Annotated

import typer

from stream_lv.errors import InputError


def keys(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="Where the keys of the whole site are kept.")
    ],
    names: Annotated[list[str], typer.Argument(metavar="NAME", help="A name for each new machine.")],
) -> None:
    """Make the keys and certificates with which machines trust each other. Run it again to add more."""
    from stream_lv.runtime.distributed.worker_pools import NEEDS_EXTRA

    try:
        from stream_lv.runtime.distributed.keys import AUTHORITY_FILE, make_keys
    except ImportError:
        raise InputError(NEEDS_EXTRA) from None

    make_keys(directory, names)
    print(*(directory / name for name in names), sep="\n")
    print(
        "Copy each directory to its machine, and name it there with --keys or STREAM_LV_KEYS.\n"
        "Machines that had keys before need their directory again, to trust the new ones.\n"
        f"Keep {directory / AUTHORITY_FILE} here: it signs certificates."
    )
