"""Running the web server in a separate process, so that serving a page never delays tracking."""

import json
import os
from pathlib import Path

from stream_lv.errors import InputError
from stream_lv.pipeline.child_process import ChildProcess
from stream_lv.runtime.network import Address
from stream_lv.web.settings import WebSettings


class WebProcess(ChildProcess):
    """The server as a child process. `url` includes the token."""

    def __init__(
        self,
        directory: Path,
        address: Address,
        *,
        live_address: str | None = None,
        keys: Path | None = None,
        tls_cert: Path | None = None,
        tls_key: Path | None = None,
    ) -> None:
        settings = WebSettings(
            directory=directory,
            host=address.host,
            port=address.port,
            live_address=live_address,
            keys=keys,
            tls_cert=tls_cert,
            tls_key=tls_key,
        )
        super().__init__("stream_lv.web")
        print(json.dumps(settings.model_dump(), default=os.fspath), file=self._input, flush=True)
        response = json.loads(self._output.readline() or '{"error": "the web server did not start"}')
        if "error" in response:
            self.close()
            raise InputError(response["error"])
        self.url: str = response["url"]
