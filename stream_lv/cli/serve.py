import html
import tempfile
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from stream_lv.cli.options import Images, Keys, make_flag_option


def serve(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A result, or the output of `batch` or `listen`.")
    ],
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 selects a free port.")] = 0,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to bind. Off loopback, it needs --tls-cert.")
    ] = "127.0.0.1",
    no_browser: Annotated[bool, make_flag_option("--no-browser", help="Only print the URL.")] = False,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Serve HTTPS with this certificate.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Its key, unless that is in the same file.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A further DNS name of this machine.")
    ] = None,
    live: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Also show the graph that publishes here.")
    ] = None,
    keys: Keys = None,
    images: Images = None,
    show_patient_names: Annotated[
        bool, make_flag_option("--show-patient-names", help="Show the DICOM patient name on each case page.")
    ] = False,
) -> None:
    """Review, correct and sign off results in a browser, until Ctrl-C."""
    from stream_lv.web.server import WebServer
    from stream_lv.web.settings import WebSettings

    settings = WebSettings(
        directory=directory,
        host=host,
        port=port,
        tls_cert=tls_cert,
        tls_key=tls_key,
        allowed_hosts=tuple(allow_host or ()),
        live_address=live,
        keys=keys,
        images=images,
        show_patient_names=show_patient_names,
    )
    with suppress(KeyboardInterrupt), WebServer(settings) as server, tempfile.TemporaryDirectory() as private:
        print(server.url, flush=True)
        if not no_browser:
            # Other accounts can read a browser's command line, so the token goes in a private file.
            redirect = Path(private, "stream-lv.html")
            redirect.write_text(
                f'<meta http-equiv="refresh" content="0;url={html.escape(server.url)}">', "utf-8"
            )
            webbrowser.open(redirect.as_uri())
        server.wait()
