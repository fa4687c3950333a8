"""The settings of the web server."""

from pathlib import Path

from stream_lv.core.settings import Settings
from stream_lv.runtime.network import LOOPBACK


class WebSettings(Settings):
    """
    Attributes
    ----------
    directory
        A result, or a directory that holds results.
    port
        0 selects a free one.
    allowed_hosts
        Further DNS names by which browsers may reach the server.
    live_address, keys
        The publisher that the live page subscribes to, and its CURVE keys.
    images
        The recording of a single result, if it cannot be found.
    """

    directory: Path
    host: str = LOOPBACK
    port: int = 0
    tls_cert: Path | None = None
    tls_key: Path | None = None
    allowed_hosts: tuple[str, ...] = ()
    live_address: str | None = None
    keys: Path | None = None
    images: Path | None = None
    show_patient_names: bool = False
