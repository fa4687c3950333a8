"""Decode streams of bytes in chunks of bounded size."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from isal import isal_zlib

CHUNK_BYTES = 4 * 2**20
GZIP_MAGIC = b"\x1f\x8b"
GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_MAX_NUMBER_LENGTH = 400


def read_chunks(path: Path, offset: int) -> Iterator[bytes]:
    """A file's bytes from `offset`. The file is closed between chunks."""
    while True:
        with path.open("rb") as file:
            file.seek(offset)
            chunk = file.read(CHUNK_BYTES)
        if not chunk:
            return
        offset += len(chunk)
        yield chunk


def inflate_chunks(chunks: Iterator[bytes], window_bits: int = GZIP_OR_ZLIB) -> Iterator[bytes]:
    """Decompress a deflate stream. Raises `EOFError` if it is truncated."""
    stream = isal_zlib.decompressobj(window_bits)
    for chunk in chunks:
        while chunk:
            if stream.eof:
                if not GZIP_MAGIC.startswith(chunk[:2]):
                    return
                stream = isal_zlib.decompressobj(window_bits)  # parallel gzip tools write several members
            yield stream.decompress(chunk, CHUNK_BYTES)
            chunk = stream.unused_data if stream.eof else stream.unconsumed_tail
    if not stream.eof:
        yield stream.flush()
    if not stream.eof:
        raise EOFError("the compressed data is truncated")


def read_bzip2_chunks(path: Path, offset: int) -> Iterator[bytes]:
    """Decompress the bzip2 stream at `offset`. Raises `EOFError` if it is truncated."""
    import bz2

    with path.open("rb") as file:
        file.seek(offset)
        with bz2.open(file) as stream:
            while chunk := stream.read(CHUNK_BYTES):
                yield chunk


def decode_hex_chunks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    remainder = b""
    for chunk in chunks:
        digits = remainder + chunk.translate(None, b" \t\r\n")
        end = len(digits) & ~1
        remainder = digits[end:]
        yield bytes.fromhex(digits[:end])


def decode_text_chunks(chunks: Iterator[bytes], dtype: np.dtype) -> Iterator[bytes]:
    """Convert decimal numbers, separated by white space or commas, to binary values of `dtype`."""
    remainder = b""
    for chunk in chunks:
        text = remainder + chunk.replace(b",", b" ")
        numbers = text.split()
        remainder = b"" if text[-1:].isspace() else numbers.pop()
        if len(remainder) > _MAX_NUMBER_LENGTH:
            raise ValueError("the voxels are not decimal numbers")
        yield np.fromiter(map(float, numbers), float).astype(dtype).tobytes()
    if remainder:
        yield np.array(float(remainder)).astype(dtype).tobytes()
