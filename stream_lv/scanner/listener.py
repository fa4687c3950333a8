"""Builds a listener from its input sources, and polls them until it is stopped."""

import itertools
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from stream_lv.errors import InputError
from stream_lv.pipeline.broadcast import Broadcast
from stream_lv.pipeline.warmup import warm_up
from stream_lv.runtime.graph import Graph
from stream_lv.runtime.network import Address
from stream_lv.scanner import memory
from stream_lv.scanner.allowlist import PeerAllowlist
from stream_lv.scanner.dicom.delivery_queue import PacsDeliveryQueue
from stream_lv.scanner.dicom.receiver import DicomReceiver
from stream_lv.scanner.dicom.sender import DicomDestination
from stream_lv.scanner.directory_watcher import DirectoryWatcher
from stream_lv.scanner.ingest_queue import IngestQueue
from stream_lv.scanner.logger import log
from stream_lv.scanner.openigtlink.device_stream import DeviceStream
from stream_lv.scanner.openigtlink.receiver import IgtlClient, IgtlServer
from stream_lv.scanner.openigtlink.sender import IgtlSender
from stream_lv.scanner.output_directory import OutputDirectory
from stream_lv.scanner.scheduler import AnalysisScheduler
from stream_lv.scanner.settings import ListenSettings

_POLL_INTERVAL_S = 0.1
_POLLS_PER_TRIM = 100


class InputSource(Protocol):
    def poll(self) -> None:
        """Handle timeouts and new input."""

    def close(self) -> None:
        """Stop accepting input, and submit the work in progress."""


@dataclass(frozen=True)
class ListenerEndpoints:
    """Where a listener gets its input and sends its results. Any number may be set."""

    dicom: Address | None = None
    igtl_client: Address | None = None
    igtl_server: Address | None = None
    watch: Path | None = None
    igtl_out: Address | None = None
    allow: Sequence[str] = ()
    tls: ssl.SSLContext | None = None
    send_sr: str | None = None

    def __post_init__(self) -> None:
        if not (self.dicom or self.igtl_client or self.igtl_server or self.watch):
            raise InputError(
                "no input is given. Use --dicom PORT, --igtl HOST:PORT, --igtl-server PORT or --watch DIR"
            )
        for address in filter(None, (self.dicom, self.igtl_server, self.igtl_out)):
            self.build_allowlist(address)
        if self.send_sr:
            DicomDestination(self.send_sr)

    def build_allowlist(self, address: Address) -> PeerAllowlist:
        return PeerAllowlist(self.allow, address.host, use_titles=address is self.dicom)


class Listener(ExitStack):
    """It is warmed up and listening once constructed. Closing it finishes every result in progress.

    Attributes
    ----------
    addresses
        The bound address of each source and of `igtl_out`, by the field names of `ListenerEndpoints`.
    """

    def __init__(
        self,
        endpoints: ListenerEndpoints,
        output_directory: Path,
        graph: Graph,
        settings: ListenSettings,
        broadcast: Broadcast | None = None,
    ) -> None:
        super().__init__()
        self.addresses: dict[str, Address | Path] = {}
        self._sources: list[InputSource] = []
        with ExitStack() as stack:
            output = OutputDirectory(output_directory, settings.min_free_bytes, bool(endpoints.send_sr))
            stack.callback(output.close)
            if endpoints.send_sr:
                stack.callback(PacsDeliveryQueue(endpoints.send_sr, output, settings).close)
            scheduler = AnalysisScheduler(graph, output, settings, broadcast)
            if endpoints.igtl_out:
                mesh_sender = IgtlSender(endpoints.igtl_out, endpoints.build_allowlist(endpoints.igtl_out))
                stack.callback(mesh_sender.close)
                scheduler.on_mesh, self.addresses["igtl_out"] = mesh_sender.send_meshes, mesh_sender.address
            stack.callback(scheduler.close)
            self._sources.append(scheduler)

            def add_source(
                name: str, source: DicomReceiver | IgtlClient | IgtlServer | DirectoryWatcher
            ) -> None:
                stack.callback(source.close)
                self._sources.append(source)
                self.addresses[name] = source.address

            if endpoints.watch:
                add_source("watch", DirectoryWatcher(endpoints.watch, scheduler))
            warm_up(graph)
            open_stream = partial(DeviceStream, scheduler)
            if endpoints.dicom:
                add_source(
                    "dicom",
                    DicomReceiver(
                        endpoints.dicom,
                        IngestQueue(scheduler),
                        endpoints.build_allowlist(endpoints.dicom),
                        endpoints.tls,
                    ),
                )
            if endpoints.igtl_server:
                add_source(
                    "igtl_server",
                    IgtlServer(
                        endpoints.igtl_server,
                        endpoints.build_allowlist(endpoints.igtl_server),
                        open_stream,
                        settings,
                    ),
                )
            if endpoints.igtl_client:
                add_source("igtl_client", IgtlClient(endpoints.igtl_client, open_stream, settings))
            stack.callback(scheduler.stopping.set)
            if not output.has_free_space():
                log.warning(
                    "%s: DICOM objects are rejected, and live streams keep only measures",
                    output.disk_full_message,
                )
            self.push(stack.pop_all())

    def run(self, until: Callable[[], bool]) -> None:
        for poll_count in itertools.count(1):
            if until():
                return
            if poll_count % _POLLS_PER_TRIM == 0:
                memory.trim_heap()
            for source in self._sources:
                source.poll()
            time.sleep(_POLL_INTERVAL_S)
