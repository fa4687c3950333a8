"""The process that `launch.ViewerProcess` starts. Each line of its input names a result to switch to."""

import json
import os
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

from stream_lv.errors import InputError
from stream_lv.pipeline.child_process import lower_priority
from stream_lv.pipeline.live_scene_feed import LiveSceneFeed
from stream_lv.viewer.launch import OPENED
from stream_lv.viewer.stored_feed import StoredSceneFeed
from stream_lv.viewer.window import ViewerWindow


def main(address: str, keys: str | None = None) -> None:
    lines: SimpleQueue[str | None] = SimpleQueue()
    # On Windows, importing SciPy hangs while a thread waits on standard input (NumPy issue 24290).
    command_descriptor = os.dup(0)
    with open(os.devnull, "rb") as null_file:
        os.dup2(null_file.fileno(), 0)

    def read_commands() -> None:
        # Unbuffered, since a daemon thread that holds a buffer's lock aborts the interpreter's exit.
        with open(command_descriptor, "rb", buffering=0) as pipe:
            for line in pipe:
                lines.put(json.loads(line))
        lines.put(None)

    def handle_command() -> None:
        if lines.empty():
            return
        if (directory := lines.get()) is None:  # the parent process closed the pipe, or exited
            window.is_open = False
        else:
            window.controller.switch_feed(StoredSceneFeed(Path(directory)))
            window.draw()

    lower_priority()
    threading.Thread(target=read_commands, daemon=True).start()
    window = ViewerWindow(LiveSceneFeed(address, Path(keys) if keys else None))
    print(OPENED, flush=True)
    window.run(handle_command)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (InputError, OSError) as error:
        print(f"stream-lv: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
