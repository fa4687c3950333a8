"""The process that `launch.WebProcess` starts. It reads a line of JSON settings, and prints its URL."""

import json
import signal
import sys

from stream_lv.errors import InputError
from stream_lv.pipeline.child_process import lower_priority
from stream_lv.web.server import WebServer
from stream_lv.web.settings import WebSettings


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and then closes the pipe
    lower_priority()
    try:
        server = WebServer(WebSettings.model_validate(json.loads(sys.stdin.readline())))
    except InputError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        return
    with server:
        print(json.dumps({"url": server.url}), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
