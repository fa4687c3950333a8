"""Parse an NRRD header. pynrrd merges fields with key/value pairs, and drops non-ASCII characters."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stream_lv.files.limits import MAX_HEADER_BYTES


@dataclass(frozen=True)
class NrrdHeader:
    """The text of a header.

    Attributes
    ----------
    fields
        The `name: value` lines, by name in lower case and without spaces.
    pairs
        The `key:=value` lines.
    listed_names
        The lines that follow `data file: LIST`.
    """

    fields: dict[str, str]
    pairs: dict[str, str]
    listed_names: list[str]
    byte_count: int

    def parse_numbers(self, name: str) -> np.ndarray | None:
        return np.array(self.fields[name].split(), float) if name in self.fields else None

    def parse_strings(self, name: str) -> dict[int, str]:
        """A per-axis field in lower case, by axis."""
        items = re.findall(r'"((?:\\.|[^"\\])*)"|(\S+)', self.fields.get(name, "").lower())
        return {axis: quoted or bare for axis, (quoted, bare) in enumerate(items)}

    def parse_vectors(self, name: str) -> np.ndarray | None:
        """(vectors, components), with a row of NaN for `none`."""
        items = re.findall(r"\(([^()]*)\)|none", self.fields.get(name, ""), re.IGNORECASE)
        rows = [item.split(",") for item in items]
        width = max(map(len, rows), default=0)
        return np.array([row if row[0] else ["nan"] * width for row in rows], float) if width > 1 else None


def read_nrrd_header(path: Path) -> NrrdHeader:
    fields: dict[str, str] = {}
    pairs: dict[str, str] = {}
    listed_names: list[str] = []
    with path.open("rb") as file:
        file.readline(MAX_HEADER_BYTES)  # the magic
        while file.tell() < MAX_HEADER_BYTES and (
            raw_line := file.readline(MAX_HEADER_BYTES).rstrip(b"\r\n")
        ):
            line = raw_line.decode(errors="surrogateescape")
            if line.startswith("#"):
                continue
            key, pair_separator, pair_value = line.partition(":=")
            name, field_separator, value = line.partition(":")
            name = name.lower().replace(" ", "")
            if re.fullmatch(r"LIST(\s+\d)?", fields.get("datafile", "")):
                listed_names.append(line)
            elif pair_separator and ": " not in key:
                pairs[key] = pair_value.strip()
            elif field_separator and name not in fields:
                fields[name] = value.strip()
            else:
                raise ValueError(f"invalid or duplicate header line {line[:40]!r}")
        return NrrdHeader(fields, pairs, listed_names, file.tell())
