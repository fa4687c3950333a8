"""Pools that run functions: processes on this machine, or the workers of a Dask scheduler."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from stream_lv.errors import InputError
from stream_lv.runtime.errors import NodeError, format_exception

NEEDS_EXTRA = 'this needs the cluster extra. In the stream-lv clone, run: pip install -e ".[cluster]"'
CA_FILE, CERTIFICATE_FILE, KEY_FILE = "ca.pem", "tls.pem", "tls.key"

_THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"


class WorkerPool(Protocol):
    host: str
    """This machine's address, as the workers reach it."""

    def submit(self, function: Callable[..., Any], *arguments: Any, resource: str | None = None) -> Future:
        """Call the function on a worker, which must offer one unit of the resource if one is named."""

    def count_slots(self) -> int:
        """How many calls can run concurrently at present."""

    def is_worker_failure(self, future: Future) -> bool:
        """Whether this finished call failed because its worker died, and not by raising."""

    def close(self) -> None: ...


@contextmanager
def open_worker_pool(count: int, scheduler: str | None, keys: Path | None) -> Iterator[WorkerPool]:
    """The scheduler's workers, or without one `count` local processes."""
    with closing(DaskWorkerPool(scheduler, keys) if scheduler else LocalWorkerPool(count)) as workers:
        yield workers


def get_future_result(future: Future, origin: str) -> Any:
    """A finished call's value. A failure that does not name its origin is attributed to `origin`."""
    error = future.exception()
    if error and not isinstance(error, InputError | NodeError):
        raise NodeError(f"{origin} failed: {format_exception(error)}") from error
    return future.result()


class LocalWorkerPool:
    """Processes on this machine. A crash fails only the call that was running in that process."""

    host = "127.0.0.1"

    def __init__(self, count: int) -> None:
        from pebble import ProcessPool

        self._count = count
        thread_count = max(1, (os.cpu_count() or 1) // max(count, 1))
        spawn: Any = multiprocessing.get_context("spawn")
        self._pool = ProcessPool(
            count, initializer=_initialize_worker, initargs=[thread_count], context=spawn
        )

    def submit(self, function: Callable[..., Any], *arguments: Any, resource: str | None = None) -> Future:
        return self._pool.schedule(function, arguments)

    def count_slots(self) -> int:
        return self._count

    def is_worker_failure(self, future: Future) -> bool:
        from pebble import ProcessExpired

        return future.cancelled() or isinstance(future.exception(), ProcessExpired)

    def close(self) -> None:
        """Terminate the processes, also during a call."""
        self._pool.stop()
        self._pool.join()


def _initialize_worker(thread_count: int) -> None:
    """Limit the numerical libraries' threads, and exit with the parent process."""
    for variable in _THREAD_VARIABLES:
        os.environ.setdefault(variable, str(thread_count))
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # pebble's handler cannot interrupt a compiled kernel

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


class DaskWorkerPool:
    """The workers of a running scheduler. Off loopback it must use mutual TLS."""

    def __init__(self, address: str, keys: Path | None) -> None:
        from stream_lv.runtime.network import KEYS_VARIABLE, get_keys_directory, is_loopback

        try:
            from distributed import Client, Security
        except ImportError:
            raise InputError(f"--scheduler: {NEEDS_EXTRA}") from None

        keys = get_keys_directory(keys)
        address = address if "://" in address else f"{'tls' if keys else 'tcp'}://{address}"
        parts, security = urlsplit(address), None
        if not parts.hostname:
            raise InputError(f"{address!r} names no host. Write the scheduler as tls://HOST:PORT")
        if parts.scheme != "tcp" or not is_loopback(parts.hostname):
            if parts.scheme != "tls" or keys is None:
                raise InputError(
                    "a scheduler off loopback must use TLS. Write tls://HOST:PORT, and give this machine's "
                    f"directory from `stream-lv keys` as --keys or {KEYS_VARIABLE}"
                )
            if not all((keys / name).is_file() for name in (CA_FILE, CERTIFICATE_FILE, KEY_FILE)):
                raise InputError(f"{keys} is not one machine's directory from `stream-lv keys`")
            security = Security(
                require_encryption=True,
                tls_ca_file=str(keys / CA_FILE),
                tls_client_cert=str(keys / CERTIFICATE_FILE),
                tls_client_key=str(keys / KEY_FILE),
            )
        try:
            self._client = Client(address, security=security, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot reach the scheduler at {address}: {error.__cause__ or error}"
            ) from error
        self.host: str = urlsplit(self._client.scheduler_comm.comm.local_address).hostname or ""

    def submit(self, function: Callable[..., Any], *arguments: Any, resource: str | None = None) -> Future:
        if self._client.status not in ("running", "connecting"):
            raise InputError("the connection to the scheduler was lost")
        resources = {resource: 1} if resource else None
        future: Future = self._client.get_executor(pure=False, resources=resources).submit(
            function, *arguments
        )
        return future

    def count_slots(self) -> int:
        return sum(self._client.nthreads().values())

    def is_worker_failure(self, future: Future) -> bool:
        from distributed import KilledWorker

        return future.cancelled() or isinstance(future.exception(), KilledWorker | CancelledError)

    def close(self) -> None:
        self._client.close()
