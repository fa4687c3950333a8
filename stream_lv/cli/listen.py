"""`stream-lv listen`"""

import gc
import logging
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from stream_lv.cli import options
from stream_lv.errors import InputError

_ENDPOINT_LABELS = {
    "dicom": "DICOM at",
    "igtl_client": "OpenIGTLink from",
    "igtl_server": "OpenIGTLink at",
    "watch": "files in",
    "igtl_out": "mesh clients at",
}


def _make_option(panel: str, metavar: str, text: str, *names: str, **keywords: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, **keywords)


def listen(
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="Gets a directory for each result.")
    ],
    dicom: Annotated[
        str | None,
        _make_option("Input", "[AE@][HOST:]PORT", "Receive DICOM here, as STREAM_LV on loopback by default."),
    ] = None,
    igtl: Annotated[
        str | None, _make_option("Input", "HOST:PORT", "Connect to this OpenIGTLink server.")
    ] = None,
    igtl_server: Annotated[
        str | None, _make_option("Input", "[HOST:]PORT", "Wait for OpenIGTLink senders.")
    ] = None,
    watch: Annotated[Path | None, _make_option("Input", "DIR", "Analyze the files that appear here.")] = None,
    idle: Annotated[
        float, _make_option("Streams", "SECONDS", "The timeout that ends a stream.", min=0.1)
    ] = 5.0,
    roll_over: Annotated[
        float, _make_option("Streams", "SECONDS", "Start a new result this often.", min=1)
    ] = 300.0,
    record: Annotated[
        bool, _make_option("Streams", "", "Keep OpenIGTLink images, for replay.", "--record")
    ] = False,
    igtl_out: Annotated[
        str | None, _make_option("Output", "[HOST:]PORT", "Serve the meshes to 3D Slicer.")
    ] = None,
    send_sr: Annotated[
        str | None, _make_option("Output", "URL", "Send each result as DICOM SR to dicom://AE@HOST:PORT.")
    ] = None,
    web: Annotated[
        str | None, _make_option("Output", "[HOST:]PORT", "Serve the results and live streams to a browser.")
    ] = None,
    min_free_gb: Annotated[
        float,
        _make_option("Disk", "GB", "With less free disk, store no images or live meshes.", min=0, max=1e9),
    ] = 2.0,
    keep_days: Annotated[
        float | None,
        _make_option("Disk", "DAYS", "Delete received files that have a result after this long.", min=0),
    ] = None,
    allow: Annotated[
        list[str] | None,
        _make_option("Access", "[AE@]ADDRESS", "A peer that may connect. Needed off loopback."),
    ] = None,
    tls_cert: Annotated[
        Path | None, _make_option("Access", "PEM", "Use TLS for --dicom and --web, with this certificate.")
    ] = None,
    tls_key: Annotated[
        Path | None, _make_option("Access", "PEM", "Its key, unless that is in the same file.")
    ] = None,
    tls_ca: Annotated[
        Path | None, _make_option("Access", "PEM", "Ask DICOM peers for a certificate signed by this.")
    ] = None,
    publish: options.Publish = None,
    keys: options.Keys = None,
    spacing: options.Spacing = None,
    frame_rate: options.FrameRate = None,
    config: options.Config = "default",
    overrides: options.Set = None,
) -> None:
    """Run beside a scanner until Ctrl-C, with a result for each loop or stream that arrives."""
    from stream_lv.files.limits import check_overrides
    from stream_lv.pipeline.broadcast import Broadcast
    from stream_lv.pipeline.config import load_config
    from stream_lv.runtime.network import Address
    from stream_lv.scanner import memory
    from stream_lv.scanner.listener import Listener, ListenerEndpoints
    from stream_lv.scanner.logger import log
    from stream_lv.scanner.settings import ListenSettings
    from stream_lv.scanner.sockets import create_tls_context

    def parse_address(text: str | None) -> Address | None:
        return None if text is None else Address.parse(text)

    if (tls_key or tls_ca or tls_cert) and not (tls_cert and (dicom or web)):
        raise InputError("TLS needs --tls-cert, with --dicom or --web")
    if tls_ca and not dicom:
        raise InputError("--tls-ca applies only to --dicom")
    tls = create_tls_context(tls_cert, tls_key, tls_ca, server=True) if tls_cert else None
    endpoints = ListenerEndpoints(
        parse_address(dicom),
        parse_address(igtl),
        parse_address(igtl_server),
        watch,
        parse_address(igtl_out),
        allow or (),
        tls,
        send_sr,
    )
    spacing_mm = options.parse_spacing_mm(spacing)
    check_overrides(spacing_mm, frame_rate)
    settings = ListenSettings(
        idle, roll_over, record, int(min_free_gb * 1e9), keep_days, spacing_mm, frame_rate
    )
    graph = load_config(config, overrides or [])
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    memory.limit_malloc_arenas()
    with Broadcast(publish or "127.0.0.1:0", keys) as broadcast, ExitStack() as stack:
        if web:
            from stream_lv.web.launch import WebProcess

            out.mkdir(parents=True, exist_ok=True)
            server = WebProcess(
                out,
                Address.parse(web),
                live_address=broadcast.address,
                keys=keys,
                tls_cert=tls_cert,
                tls_key=tls_key,
            )
            log.info("review at %s", stack.enter_context(server).url)
        listener = stack.enter_context(Listener(endpoints, out, graph, settings, broadcast))
        received_signals = _install_signal_handlers()
        gc.freeze()  # a full collection of the libraries' objects would delay a live frame
        for name, address in listener.addresses.items():
            log.info("listening for %s %s", _ENDPOINT_LABELS[name], address)
        log.info("watch with: stream-lv view %s", broadcast.address)
        log.info("ready; Ctrl-C stops")
        listener.run(lambda: bool(received_signals))
        log.info("finishing the results in progress; Ctrl-C again leaves received loops for the next start")


def _install_signal_handlers() -> list[int]:
    """Returns a list that gets the first stop signal. A second kills the process, losing no received loop."""
    received_signals: list[int] = []
    signal_numbers = [
        getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)
    ]

    def stop(number: int, _: object) -> None:
        received_signals.append(number)
        for handled_number in signal_numbers:
            signal.signal(handled_number, signal.SIG_DFL)

    for number in signal_numbers:
        signal.signal(number, stop)
    return received_signals
