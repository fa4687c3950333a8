"""Terminal messages, progress bars and the viewer window, shared by the tracking commands."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from stream_lv.cli.options import parse_spacing_mm
from stream_lv.core.text import escape_control_characters

if TYPE_CHECKING:
    from stream_lv.files import Recording
    from stream_lv.pipeline.broadcast import Broadcast
    from stream_lv.viewer.launch import ViewerProcess


def print_message(text: str) -> None:
    """Print one line to standard error. Standard output is reserved for results."""
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def open_recording(path: Path, spacing: str | None, frame_rate: float | None) -> Recording:
    from stream_lv.files import read

    recording = read(path, spacing_mm=parse_spacing_mm(spacing), frame_rate=frame_rate)
    for note in recording.notes:
        print_message(note)
    return recording


@contextmanager
def open_progress_bar(label: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Yields `show(completed_count, label=None)`. The bar is drawn only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda completed_count, label=None: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn() if total else progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=5
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda completed_count, label=None: bar.update(
            task, completed=completed_count, description=label
        )


def iterate_with_progress[Item](label: str, items: Collection[Item]) -> Iterator[Item]:
    with open_progress_bar(label, len(items)) as show:
        for completed_count, item in enumerate(items, 1):
            yield item
            show(completed_count)


@contextmanager
def open_observers(
    view: bool, publish: str | None = None, keys: Path | None = None
) -> Iterator[tuple[Broadcast | None, ViewerProcess | None]]:
    """An address for `view` and `status`, and an open window, each only if requested and available."""
    if not (view or publish):
        yield None, None
        return
    from stream_lv.pipeline.broadcast import Broadcast
    from stream_lv.viewer.launch import NO_DISPLAY, ViewerProcess, has_display

    if view and not has_display():
        print_message(NO_DISPLAY)
        view = False
    with ExitStack() as stack:
        broadcast = stack.enter_context(Broadcast(publish or "0", keys)) if view or publish else None
        window = stack.enter_context(ViewerProcess(broadcast.address, keys)) if broadcast and view else None
        if broadcast and publish:
            print_message(
                f"Watch with `stream-lv view {broadcast.address}` or `stream-lv status {broadcast.address}`"
            )
        yield broadcast, window if window and window.wait_until_open() else None
