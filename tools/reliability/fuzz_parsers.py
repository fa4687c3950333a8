"""Feed each parser mutated input, and report any crash, hang or runaway allocation.

A file parser may only succeed or raise `InputError`. The socket parsers are fed through connections on
loopback to receivers started here, and must leave no thread with an uncaught exception and no file behind.
Inputs that fail are saved in the directory given as --keep.
"""

import argparse
import bz2
import faulthandler
import gzip
import json
import logging
import random
import re
import socket
import struct
import sys
import tempfile
import threading
import time
import traceback
import tracemalloc
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import fastcrc
import numpy as np
from pydicom import dcmread, uid
from pydicom.dataset import Dataset
from pynetdicom import AE, evt

from stream_lv.core.frame import Frame, Geometry
from stream_lv.errors import InputError
from stream_lv.evaluate.cases import find_cases
from stream_lv.files import qlab, read, write
from stream_lv.files.dicom import get_instance_time_s
from stream_lv.runtime.network import Address
from stream_lv.scanner.allowlist import PeerAllowlist
from stream_lv.scanner.dicom.receiver import DicomReceiver
from stream_lv.scanner.openigtlink import protocol
from stream_lv.scanner.openigtlink.receiver import PeerConnection
from stream_lv.scanner.settings import ListenSettings
from tools.reliability import beam_space_files
from tools.reliability.listener_process import wait_until
from tools.reliability.sample_files import build_clip, build_enhanced_us, build_native_clip

TIMEOUT_S = 30
MAX_ALLOCATED_BYTES = 600 * 2**20
"""Slightly more than the largest volume that the limits allow."""

VOXELS = np.arange(3 * 4 * 6 * 8).reshape(3, 4, 6, 8).astype(np.uint8) // 16
LOOP = [Frame(volume, k / 25, Geometry((0.5, 0.7, 0.9))) for k, volume in enumerate(VOXELS)]
TEXT_TOKENS = [
    b"0",
    b"-1",
    b"1",
    b"2048",
    b"99999999999",
    b"1e308",
    b"nan",
    b"inf",
    b"none",
    b"",
    b"\n",
    b"list",
]
BINARY_NUMBERS = [
    *(struct.pack(order + "H", n) for order in "<>" for n in (0, 1, 2, 2048, 0x7FFF, 0xFFFF)),
    *(struct.pack(order + "I", n) for order in "<>" for n in (0, 1, 2**20, 2**28, 2**31 - 1, 2**32 - 1)),
    *(struct.pack(order + kind, x) for order in "<>" for kind in "fd" for x in (np.nan, np.inf, 1e30, -1.0)),
]
SECTOR = beam_space_files.Sector((4, 4, 8))

Target = tuple[list[bytes], Callable[[bytes], str]]
"""Valid inputs, and a function that parses an input and returns the outcome."""


def mutate_input(data: bytes, rng: random.Random) -> bytes:
    mutated = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4, 16])):
        offset, span = rng.randrange(len(mutated) or 1), rng.choice([1, 2, 8, 64, 512])
        match rng.randrange(10):
            case 0 | 1 | 2:
                mutated[offset : offset + 1] = rng.randbytes(1)
            case 3 | 4 | 5:
                number = rng.choice(BINARY_NUMBERS)
                mutated[offset & ~1 : (offset & ~1) + len(number)] = number
            case 6 | 7:
                if token := re.compile(rb"[\w.-]+").search(mutated, offset):
                    mutated[token.start() : token.end()] = rng.choice(TEXT_TOKENS)
            case 8:
                mutated[offset : offset + span] = mutated[offset : offset + span] * rng.choice([0, 2, 50])
            case _:
                del mutated[offset:]
    return bytes(mutated)


def encode_dataset(
    dataset: Dataset, syntax: uid.UID = uid.ExplicitVRLittleEndian, *, undefined_length: bool = False
) -> bytes:
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    for element in dataset.iterall():
        element.is_undefined_length |= undefined_length and element.VR == "SQ"
    dataset.save_as(buffer := BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def draw_ramp(points_mm: np.ndarray, index: int) -> np.ndarray:
    return (100 + points_mm[..., 1] + index).astype(np.uint8)


def build_file_seeds(name: str, directory: Path) -> list[bytes]:
    def encode_loop(suffix: str, frames: list[Frame] = LOOP, **attributes: str) -> bytes:
        write(path := directory / f"seed{suffix}", frames, attributes=attributes)
        return path.read_bytes()

    syntaxes = uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian
    if name == "qlab":
        single_volume = encode_loop(
            ".dcm", LOOP[:1], FrameTime="40", AcquisitionDateTime="20200101120000.5+0100"
        )
        return [
            single_volume,
            *(encode_dataset(dcmread(BytesIO(encode_loop(".dcm"))), syntax) for syntax in syntaxes),
        ]
    if name == "enhanced":
        seeds = [encode_dataset(build_enhanced_us(LOOP), syntax) for syntax in (*syntaxes, uid.RLELossless)]
        return [
            *seeds,
            encode_dataset(
                build_enhanced_us(LOOP, gated=True, flow=True, shuffle=True), undefined_length=True
            ),
        ]
    if name == "philips":
        build = partial(beam_space_files.build_philips_native, draw_ramp, [0, 0.01], [0], SECTOR)
        return [
            *(encode_dataset(build(), syntax) for syntax in syntaxes),
            encode_dataset(build(compress=False), undefined_length=True),
        ]
    if name == "kretz":
        contents = [beam_space_files.build_kretz(draw_ramp, count, SECTOR) for count in (1, 3)]
        return [*contents, encode_dataset(beam_space_files.build_kretz_dicom(contents[1]))]
    if name == "vendors":
        vendors = "Philips", "Affiniti", "GE Vivid", "Kretz", "Siemens", "Canon"
        return [
            encode_dataset(build_native_clip(vendor), undefined_length=end)
            for vendor in vendors
            for end in (False, True)
        ]
    if name == "nifti":
        return [encode_loop(".nii"), encode_loop(".nii.gz")]
    if name == "nrrd":
        header = encode_loop(".nrrd").partition(b"\n\n")[0] + b"\n\n"
        first = (
            b"NRRD0004\ntype: short\nendian: big\ndimension: 4\nsizes: 3 4 6 4\n"
            b"kinds: list domain domain domain\n"
            b'spacings: 40 2 2 2\nunits: "ms" "mm" "mm" "mm"\nbyte skip: 0\nencoding: raw\n\n'
        )
        return [
            encode_loop(".nrrd"),
            header.replace(b"gzip", b"raw") + VOXELS.tobytes(),
            first + VOXELS.tobytes(),
            first.replace(b"raw", b"bzip2") + bz2.compress(VOXELS),
            first.replace(b"raw", b"hex\nline skip: 1") + b"\n" + VOXELS.data.hex().encode(),
            header.replace(b"gzip", b"text") + " ".join(map(str, VOXELS.flat)).encode(),
            first.replace(b"\n\n", b"\nSegment0_Layer:=0\nSegment1_Layer:=2\n\n") + VOXELS.tobytes(),
        ]
    header = (
        b"ObjectType = Image\nNDims = 4\nDimSize = 8 6 4 3\nElementSpacing = 1 1 1 1\nOffset = 0 0 0 0\n"
        b"TransformMatrix = 1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1\nElementType = MET_UCHAR\nCompressedData = %s\n"
        b"Seq_Frame0000_Timestamp = 1\nSeq_Frame0001_Timestamp = 1.1\nSeq_Frame0002_Timestamp = 1.2\n"
        b"Seq_Frame0000_ImageToProbeTransform = 2 0 0 0 0 2 0 0 0 0 2 0 0 0 0 1\n"
        b"Seq_Frame0001_ImageStatus = OK\nElementDataFile = LOCAL\n"
    )
    return [header % b"False" + VOXELS.tobytes(), header % b"True" + zlib.compress(VOXELS.tobytes())]


@contextmanager
def open_file_target(name: str, directory: Path) -> Iterator[Target]:
    def run_input(data: bytes) -> str:
        should_compress = data[344:347] == b"n+1" and len(data) % 3 == 0  # mutations under a valid checksum
        (path := directory / "case").write_bytes(gzip.compress(data, 1) if should_compress else data)
        try:
            recording = read(path)
            for frame in recording[:20]:
                assert frame.voxels.shape == recording.shape
                assert np.isfinite(frame.geometry.inverse_steps).all()
            if recording.attributes:
                get_instance_time_s(
                    recording.attributes, {"InstanceNumber": "0", "AcquisitionDateTime": "20200101120000"}
                )
        except InputError:
            return "refused"
        return "read"

    yield build_file_seeds(name, directory), run_input


@contextmanager
def open_echoxflow_target(directory: Path) -> Iterator[Target]:
    """An input replaces one file of a data set with a catalog. Its first byte selects the file."""
    write_store = partial(
        beam_space_files.write_echoxflow,
        scene=draw_ramp,
        times_s=np.arange(10) / 5,
        r_wave_times_s=[0, 1, 2],
        sector=SECTOR,
    )
    write_store(
        directory / "0/volume.zarr", stitch_beat_count=2, states_beat_count=False, chunks=(5, 2, 4, 8)
    )
    write_store(directory / "1/volume.zarr", zarr_format=3, chunks=(10, 4, 4, 8))
    write_store(directory / "2/volume.zarr", zipped=True)
    row = {"recordings/zarr_path": "volume.zarr", "recordings/stitch_beat_count": 2}
    (directory / "0/croissant.json").write_text(
        json.dumps({"recordSet": [{"@id": "recordings", "data": [row]}]})
    )
    vertices_mm = np.array([[[0, 0, 80], [scale, 0, 80], [0, scale, 80], [0, 0, 90]] for scale in (20, 10)])
    for name in "012":
        beam_space_files.write_echoxflow_mesh(
            directory / name / "mesh.zarr",
            "volume",
            vertices_mm,
            np.array([[0, 1, 3], [1, 2, 3], [2, 0, 3]]),
            [0, 0.4],
        )
    paths = [path for path in sorted(directory.rglob("*")) if path.is_file() and path.stat().st_size > 2]
    contents = [path.read_bytes() for path in paths]

    def run_input(data: bytes) -> str:
        index = int.from_bytes(data[:1]) % len(paths)
        paths[index].write_bytes(data[1:])
        try:
            for case in find_cases([directory / paths[index].relative_to(directory).parts[0]]):
                for frame in case.open().frames[:20]:
                    assert np.isfinite(frame.geometry.inverse_steps).all()
        except InputError:
            return "refused"
        finally:
            paths[index].write_bytes(contents[index])
        return "read"

    yield [bytes([index]) + content for index, content in enumerate(contents)], run_input


@contextmanager
def open_igtl_target(_: Path) -> Iterator[Target]:
    messages = [b"".join(protocol.pack_image(frame, "US", 1e9 + k)) for k, frame in enumerate(LOOP)]

    def pack_message(body: bytes, version: int = 1) -> bytes:
        return (
            protocol.HEADER.pack(version, b"IMAGE", b"US", 10**9, 0, len(body), fastcrc.crc64.ecma_182(body))
            + body
        )

    def pack_slab(first: int) -> bytes:
        return pack_message(messages[0][58:118] + struct.pack(">6H", 0, 0, first, 8, 6, 2) + bytes(96))

    def recompute_checksums(data: bytes) -> bytes:
        mutated, offset = bytearray(data), 0
        while offset + 58 <= len(mutated):
            end = offset + 58 + int.from_bytes(mutated[offset + 42 : offset + 50])
            mutated[offset + 50 : offset + 58] = fastcrc.crc64.ecma_182(
                bytes(mutated[offset + 58 : end])
            ).to_bytes(8)
            offset = end
        return bytes(mutated)

    def run_input(data: bytes) -> str:
        times: list[float] = []
        sink: Any = SimpleNamespace(
            put=lambda frame, _: times.append(frame.time_s), add_remarks=lambda *_: None, stop=lambda: None
        )
        peer = PeerConnection("fuzz", lambda *_: sink, ListenSettings())
        sender, receiver = socket.socketpair()
        with sender, receiver:
            sender.sendall((recompute_checksums(data) if len(data) % 5 else data)[:100_000])
            sender.shutdown(socket.SHUT_WR)
            peer.listen(receiver, threading.Event())
        peer.end_streams()
        assert np.isfinite(times).all()
        return "read" if times else "refused"

    version_2_message = pack_message(
        struct.pack(">HHII", 12, 2, 0, 0) + messages[0][58:] + bytes(2), version=2
    )
    matrix = struct.pack(">12f", *(2 * np.eye(4, 3)).flat)
    transform = protocol.HEADER.pack(1, b"TRANSFORM", b"ImageToProbe", 10**9, 0, len(matrix), 0) + matrix
    mesh = b"".join(protocol.pack_polydata(np.eye(3), np.array([[0, 1, 2]]), "LV", 1e9))
    yield (
        [
            transform + b"".join(messages),
            version_2_message + mesh + version_2_message,
            pack_slab(0) + pack_slab(2) + pack_slab(0) + messages[1],
        ],
        run_input,
    )


@contextmanager
def open_receiver_target(directory: Path) -> Iterator[Target]:
    """pynetdicom parses the protocol. This covers the reading and spooling that replace its own."""
    stored: list[Path] = []
    (incoming := directory / "incoming").mkdir()
    output = SimpleNamespace(has_free_space=lambda: True, log_outcome=lambda *_: None)
    ingest_queue: Any = SimpleNamespace(incoming=incoming, output=output, close=lambda: None)
    ingest_queue.poll = lambda: None
    ingest_queue.accept = lambda path, *_: stored.append(path)
    with closing(
        DicomReceiver(Address("127.0.0.1", 0), ingest_queue, PeerAllowlist([], "127.0.0.1"))
    ) as receiver:
        address, sent_pdus = (receiver.address.host, receiver.address.port), []
        ae = AE()
        ae.add_requested_context(qlab.SOP_CLASS, uid.ExplicitVRLittleEndian)
        dataset = build_clip()
        dataset.SOPClassUID, dataset.PixelData = qlab.SOP_CLASS, bytes(16)
        handlers: Any = [(evt.EVT_DATA_SENT, lambda event: sent_pdus.append(bytes(event.data)))]
        association = ae.associate(*address, evt_handlers=handlers)
        association.send_c_store(dataset)
        association.release()

        def run_input(data: bytes) -> str:
            stored.clear()
            with socket.create_connection(address, 0.05) as connection, suppress(OSError):
                for part in data[: len(sent_pdus[0])], data[len(sent_pdus[0]) :]:
                    connection.sendall(part)
                    connection.recv(65536)
            wait_until(lambda: not any(incoming.iterdir()) and threading.active_count() < 40, TIMEOUT_S / 2)
            return "read" if stored else "refused"

        yield [b"".join(sent_pdus[:-1])], run_input


TARGETS: dict[str, Any] = {
    **{
        name: partial(open_file_target, name)
        for name in ("qlab", "enhanced", "philips", "kretz", "vendors", "nrrd", "nifti", "metaimage")
    },
    "echoxflow": open_echoxflow_target,
    "igtl": open_igtl_target,
    "receiver": open_receiver_target,
}


def fuzz_parser(name: str, seconds: float, seed: int, failure_directory: Path) -> Counter[str]:
    rng, outcomes, causes = random.Random(seed), Counter[str](), set[str]()
    uncaught: list[Any] = []
    threading.excepthook = lambda failure: uncaught.append(failure.exc_value)
    with ExitStack() as stack:
        seeds, run_input = stack.enter_context(
            TARGETS[name](Path(stack.enter_context(tempfile.TemporaryDirectory())))
        )
        assert name == "vendors" or all(run_input(data) == "read" for data in seeds)
        tracemalloc.start()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            data = mutate_input(rng.choice(seeds), rng)
            faulthandler.dump_traceback_later(TIMEOUT_S, exit=True)
            tracemalloc.reset_peak()
            try:
                outcome = run_input(data)
                if uncaught:
                    raise uncaught.pop()
                if (peak := tracemalloc.get_traced_memory()[1]) > MAX_ALLOCATED_BYTES:
                    raise MemoryError(f"{peak} bytes were allocated")
            except Exception as error:
                outcome = "FAILED"
                if (cause := str(traceback.extract_tb(error.__traceback__)[-1])) not in causes:
                    causes.add(cause)
                    failure_directory.mkdir(parents=True, exist_ok=True)
                    (failure_directory / f"{name}-{seed}-{outcomes.total()}").write_bytes(data)
                    traceback.print_exception(error, limit=-3)
            outcomes[outcome] += 1
        faulthandler.cancel_dump_traceback_later()
        tracemalloc.stop()
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="*", metavar="PARSER", help=f"of {', '.join(TARGETS)}; default: all")
    parser.add_argument("--seconds", type=float, default=600, help="for each parser")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("fuzz-failures"))
    options = parser.parse_args()
    faulthandler.enable()
    logging.disable()
    warnings.simplefilter("ignore")
    failure_count = 0
    for name in options.parsers or TARGETS:
        outcomes = fuzz_parser(name, options.seconds, options.seed, options.keep)
        print(f"{name}: {outcomes.total()} inputs in {options.seconds:g} s, {dict(outcomes)}", flush=True)
        failure_count += outcomes["FAILED"]
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
