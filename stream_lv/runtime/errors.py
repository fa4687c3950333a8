"""The errors of a running graph."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stream_lv.errors import InputError, LocalFaultError


class NodeError(RuntimeError):
    """A node failed. The message gives its name and the cause."""


class WireError(ValueError):
    """Received bytes are not a valid message."""


class LinkLostError(ConnectionError):
    """A link to another process timed out or lost a message."""


class EndOfStream(Exception):
    """Raised by a source's `process` when it has nothing more to send."""


def format_exception(error: BaseException) -> str:
    """One line: an exception's type, its text, and where it was raised."""
    frames = traceback.extract_tb(error.__traceback__)
    location = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"


@contextmanager
def wrap_node_errors(node: str) -> Iterator[None]:
    """Re-raise a failure with the node's name. Bad input and I/O errors become an `InputError`."""
    try:
        yield
    except EndOfStream:
        raise
    except (LocalFaultError, OSError) as error:
        raise LocalFaultError(f"{node}: {error}") from error
    except InputError as error:
        raise InputError(f"{node}: {error}") from error
    except (Exception, SystemExit) as error:
        raise NodeError(f"node '{node}' failed: {format_exception(error)}") from error
