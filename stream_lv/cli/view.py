from pathlib import Path
from typing import Annotated

import typer

from stream_lv.cli.options import Images, Keys
from stream_lv.errors import InputError


def view(
    target: Annotated[
        str, typer.Argument(metavar="DIR|ADDRESS", help="A result directory, or a running graph's HOST:PORT.")
    ],
    keys: Keys = None,
    images: Images = None,
) -> None:
    """Show a result and correct it, or watch a running graph. The keys are listed in the window."""
    from stream_lv.pipeline.child_process import lower_priority
    from stream_lv.pipeline.live_scene_feed import LiveSceneFeed
    from stream_lv.pipeline.warmup import notify_on_compile
    from stream_lv.runtime.network import Address
    from stream_lv.viewer.launch import NO_DISPLAY, has_display
    from stream_lv.viewer.stored_feed import StoredSceneFeed

    path = Path(target)
    if not path.exists():
        try:
            Address.parse(target)
        except InputError:
            raise InputError(f"{target} is neither a result directory nor an address (HOST:PORT)") from None
        lower_priority()
    feed = StoredSceneFeed(path, images) if path.exists() else LiveSceneFeed(target, keys)
    try:
        if not has_display():
            raise InputError(NO_DISPLAY)
        from stream_lv.viewer.window import ViewerWindow

        with notify_on_compile():
            ViewerWindow(feed).run()
    finally:
        feed.close()
