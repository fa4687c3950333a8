"""Options that several commands share. Use one as `force: Force = False`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from stream_lv.errors import InputError


def make_flag_option(name: str, **options: Any) -> Any:
    """An option that takes no value. Without an empty metavar, the help shows `<bool>` after it."""
    return typer.Option(name, metavar="", **options)


Out = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="Directory for the result.")]
OptionalOut = Annotated[
    Path | None, typer.Option("--out", "-o", metavar="DIR", help="Keep the result, in this directory.")
]
Input = Annotated[
    Path, typer.Argument(metavar="INPUT", help="A 4D echo file, or a directory of its volumes.")
]
View = Annotated[bool, make_flag_option("--view", help="Follow the tracking in a window.")]
Config = Annotated[
    str, typer.Option("--config", metavar="NAME|FILE", help="A shipped graph, or your own TOML file.")
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NODE.KEY=VALUE", help="Change one setting. May be repeated."),
]
Force = Annotated[bool, make_flag_option("--force", help="Replace an existing result.")]
Json = Annotated[bool, make_flag_option("--json", help="Print JSON, for scripts.")]
Spacing = Annotated[
    str | None,
    typer.Option(
        "--spacing",
        metavar="X,Y,Z",
        help="Voxel size in mm along columns, rows and slices, where the file's is missing or wrong.",
    ),
]
FrameRate = Annotated[
    float | None,
    typer.Option("--frame-rate", metavar="HZ", help="Volumes a second, where the file has no time unit."),
]
Images = Annotated[
    Path | None,
    typer.Option("--images", metavar="PATH", help="The result's recording, if it cannot be found."),
]
Publish = Annotated[
    str | None,
    typer.Option(
        "--publish",
        metavar="HOST:PORT",
        help="Serve `view` and `status` at this address. Off loopback it needs --keys.",
    ),
]
Keys = Annotated[
    Path | None,
    typer.Option(
        "--keys",
        metavar="DIR",
        envvar="STREAM_LV_KEYS",
        help="This machine's directory from `stream-lv keys`.",
    ),
]
Scheduler = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, as tls://HOST:PORT.")
]


def parse_spacing_mm(text: str | None) -> tuple[float, float, float] | None:
    """`--spacing X,Y,Z`, or one number for all three, in array order (z, y, x)."""
    if text is None:
        return None
    parts = text.lower().replace("x", ",").split(",")
    try:
        x, y, z = map(float, parts * 3 if len(parts) == 1 else parts)
    except ValueError:
        raise InputError(f"--spacing needs three lengths in mm, such as 0.7,0.9,0.6, not {text!r}") from None
    return z, y, x
