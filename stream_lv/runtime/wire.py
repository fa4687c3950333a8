"""Serializes messages as a versioned msgpack header followed by one raw buffer for each array.

A message is a dataclass of numbers, text, arrays, tuples, lists, dicts and other such dataclasses. The
receiver names the expected class, and every field is validated against its annotation. Received data
cannot select a class or run code.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import lz4.block
import msgspec
import numpy as np

from stream_lv.runtime.errors import WireError

VERSION = 2
MAX_BYTES = 1 << 30
"""The maximum total size of one message's arrays."""

_DTYPES = {dtype.str: dtype for dtype in map(np.dtype, "?BHIQbhiqefd")}
_MIN_COMPRESSED_BYTES = 1 << 15

_Shape = Annotated[list[Annotated[int, msgspec.Meta(ge=0)]], msgspec.Meta(max_length=8)]
_Layout = list[tuple[str, _Shape]]
_header_decoder = msgspec.msgpack.Decoder(tuple[int, str, _Layout, msgspec.Raw])


class Codec[Message]:
    """Encodes and decodes one message class. With `compress`, arrays that LZ4 shrinks are compressed."""

    def __init__(self, message_type: type[Message], *, compress: bool = False) -> None:
        self._type, self._compress = message_type, compress

    def encode(self, message: Message) -> list[Any]:
        """The header, then the buffers. Contiguous arrays are not copied."""
        arrays: list[np.ndarray] = []

        def encode_numpy(value: Any) -> Any:
            """A scalar's value, or an array's index among the buffers."""
            if isinstance(value, np.generic):
                return value.item()
            if isinstance(value, np.ndarray):
                arrays.append(np.asarray(value, value.dtype.newbyteorder("="), order="C"))
                if arrays[-1].dtype.str in _DTYPES:
                    return len(arrays) - 1
            raise TypeError(f"{getattr(value, 'dtype', type(value))} cannot be sent between processes")

        body = msgspec.Raw(msgspec.msgpack.encode(message, enc_hook=encode_numpy))
        layout = [(array.dtype.str, array.shape) for array in arrays]
        header = msgspec.msgpack.encode([VERSION, self._type.__name__, layout, body])
        return [header, *map(self._encode_array, arrays)]

    def decode(self, frames: Sequence[Any]) -> Message:
        """The message in these buffers. Raises `WireError` with the cause if they are invalid."""
        try:
            version, name, layout, body = _header_decoder.decode(frames[0])
            if version != VERSION:
                raise ValueError(f"it has wire version {version}, and this program reads {VERSION}")
            if name != self._type.__name__:
                raise ValueError(f"it is a {name!r}")
            arrays = _decode_arrays(layout, frames[1:])
            return msgspec.msgpack.decode(body, type=self._type, dec_hook=lambda _, index: arrays[index])
        except (ValueError, TypeError, LookupError, RecursionError, lz4.block.LZ4BlockError) as error:
            raise WireError(f"received an invalid {self._type.__name__}: {error}") from error

    def _encode_array(self, array: np.ndarray) -> Any:
        raw = array.reshape(-1).view(np.uint8).data
        if self._compress and array.nbytes > _MIN_COMPRESSED_BYTES:
            compressed = lz4.block.compress(raw, store_size=False)
            if len(compressed) < 0.9 * array.nbytes:  # a buffer shorter than its array is compressed
                return compressed
        return raw


def _decode_arrays(layout: _Layout, buffers: Sequence[Any]) -> list[np.ndarray]:
    arrays, total_bytes = [], 0
    for (code, shape), buffer in zip(layout, buffers, strict=True):
        if code not in _DTYPES:
            raise ValueError(f"an array has the unknown type {code!r}")
        size = math.prod(shape) * _DTYPES[code].itemsize
        if (total_bytes := total_bytes + size) > MAX_BYTES:
            raise ValueError(f"its arrays exceed {MAX_BYTES} bytes")
        if memoryview(buffer).nbytes < size:
            buffer = lz4.block.decompress(buffer, uncompressed_size=size, return_bytearray=True)
        # Numba would compile its kernels again for unaligned or read-only arrays.
        array = np.frombuffer(buffer, _DTYPES[code]).reshape(shape)
        arrays.append(array if array.flags.behaved else array.copy())
    return arrays
