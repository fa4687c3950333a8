"""CSV output, and the error for a file that cannot be written."""

import csv
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stream_lv.core.text import escape_control_characters, escape_csv_text
from stream_lv.errors import LocalFaultError


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Name `path` in the error for a full disk or a denied permission. A failed `write` names no file."""
    try:
        yield
    except OSError as error:
        raise LocalFaultError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f".{secrets.token_hex(4)}-{path.name}")
    try:
        with wrap_write_errors(path):
            yield temporary_path
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def escape_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row with each string as one line that a spreadsheet does not evaluate."""
    return {
        key: escape_csv_text(escape_control_characters(value)) if isinstance(value, str) else value
        for key, value in row.items()
    }


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows from `escape_row` as UTF-8 with a byte order mark, which Excel requires."""
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8-sig") as file,
    ):
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
