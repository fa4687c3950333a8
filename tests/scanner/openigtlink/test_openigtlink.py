import asyncio
import csv
import json
import signal
import socket
import struct
import subprocess
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyigtl
import pytest
from pyigtl.messages import CRC64, PolyDataMessage

from stream_lv.core.frame import Frame, Geometry
from stream_lv.errors import InputError
from stream_lv.files import read
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.feeds import LiveFeed
from stream_lv.results.stored import load
from stream_lv.runtime.network import Address
from stream_lv.scanner.openigtlink import protocol
from stream_lv.scanner.openigtlink.frame_clock import FrameClock
from stream_lv.scanner.openigtlink.receiver import ARRIVAL_TIMES_NOTE, receive_frames
from stream_lv.scanner.replay import replay_recording
from stream_lv.scanner.sockets import receive_into

LOOPBACK = Address("127.0.0.1", 0)
TILTED = Geometry((0.5, 0.75, 1.0), (10.0, -20.0, 30.0), ((1.0, 0.0, 0.0), (0.0, 0.0, -1.0), (0.0, 1.0, 0.0)))


def build_message(frame, *, space="lps", version=1, timestamp=None):
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([*frame.geometry.steps[::-1], frame.geometry.origin_mm])
    matrix[:2] *= -1 if space == "ras" else 1
    image = pyigtl.ImageMessage(frame.voxels, matrix, space, device_name="US")
    image.timestamp = 1e9 + frame.time_s if timestamp is None else timestamp
    image.header_version, image.metadata = version, {"depth": "14 cm"} if version == 2 else {}
    return image


def pack_slab(frame, first, last):
    """pyigtl cannot make sub-volumes, so its message is cut down."""
    whole = build_message(frame).pack()
    _, y, x = frame.voxels.shape
    body = (
        whole[58:118]
        + struct.pack(">6H", 0, 0, first, x, y, last - first)
        + frame.voxels[first:last].tobytes()
    )
    return whole[:42] + struct.pack(">QQ", len(body), CRC64(body)) + body


def unpack(packed):
    return protocol.unpack_image(protocol.MessageHeader.unpack(packed[:58]), memoryview(packed)[58:])


def make_small_frame(value, time_s):
    return Frame(np.full((6, 4, 5), value, np.uint8), time_s, TILTED)


def connect(harness, name="igtl_server"):
    return socket.create_connection(("127.0.0.1", harness.addresses[name].port), 120)


def close_and_wait(connection):
    """Returns once the listener has read everything."""
    connection.shutdown(socket.SHUT_WR)
    assert connection.recv(1) == b""


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize(("space", "version"), [("lps", 1), ("ras", 2)])
def test_reads_what_pyigtl_packs(dtype, space, version):
    frame = Frame(np.arange(120).reshape(6, 4, 5).astype(dtype), 0.25, TILTED)
    sub_volume = unpack(build_message(frame, space=space, version=version).pack())
    np.testing.assert_array_equal(sub_volume.voxels, frame.voxels)
    assert sub_volume.grid == ((6, 4, 5), TILTED)
    assert sub_volume.timestamp_s == pytest.approx(1e9 + 0.25, abs=1e-6)


def test_packs_what_pyigtl_packs():
    frame = make_small_frame(7, 0.0)
    packed = b"".join(protocol.pack_image(frame, "US", 1e9))
    assert unpack(packed).grid == ((6, 4, 5), TILTED)
    assert packed[:50] == build_message(frame, space="ras").pack()[:50]
    assert int.from_bytes(packed[50:58]) == CRC64(packed[58:])
    points, faces = np.arange(1.0, 13).reshape(4, 3), np.array([[0, 1, 2], [3, 2, 1]])
    reference = PolyDataMessage(points=points * [-1, -1, 1], polygons=np.array([3, 0, 1, 2, 3, 3, 2, 1]))
    reference.timestamp, reference.device_name = 1e9, "LV"
    assert b"".join(protocol.pack_polydata(points, faces, "LV", 1e9)) == reference.pack()


def test_invalid_images():
    good = build_message(make_small_frame(1, 0)).pack()
    flat = replace(make_small_frame(1, 0), voxels=np.ones((1, 4, 5), np.uint8))
    meters = replace(make_small_frame(1, 0), geometry=Geometry((0.001,) * 3))
    cases = {
        "checksum": good[:-1] + b"x",
        "2D": build_message(flat).pack(),
        "--spacing": build_message(meters).pack(),
    }
    for cause, packed in {**cases, "outside": pack_slab(make_small_frame(1, 0), 4, 8)}.items():
        with pytest.raises(InputError, match=cause):
            unpack(packed)


def test_sub_volumes():
    assembler = protocol.VolumeAssembler()

    def add(value, time_s, first, last):
        frames = assembler.add(unpack(pack_slab(make_small_frame(value, time_s), first, last)))
        return [frame.voxels[:, 0, 0].tolist() for frame in frames]

    assert add(1, 0, 3, 6) + add(1, 0, 0, 3) == [[1] * 6]
    assert add(2, 1, 0, 2) == []
    assert add(3, 2, 2, 4) == [[2, 2, 1, 1, 1, 1]]
    assembler.invalidate(1e9 + 2)
    assert add(4, 3, 0, 6) == [[4] * 6]


def test_a_client_of_pyigtl_records_and_matches_the_loop(
    harness, qlab_recording, expected_summary, free_port, wait_until
):
    harness.start({"igtl_client": Address("127.0.0.1", free_port)}, record=True, idle_s=3)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    server = pyigtl.OpenIGTLinkServer(free_port)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    try:
        wait_until(server.is_connected)
        server.send_message(pyigtl.StringMessage("hello", device_name="Text"))
        for frame in qlab_recording:
            server.send_message(build_message(frame, space="ras", version=2))
        harness.wait_for_rows(1)
    finally:
        server.stop()
    (summary,) = harness.read_summaries()
    assert summary["edv_ml"] == pytest.approx(expected_summary["edv_ml"], rel=0.01)
    assert summary["messages_skipped"] == {"bad": 0, "other": 1}
    images = load(harness.list_results()[0]).images()
    assert images.times_s == pytest.approx(qlab_recording.times_s, abs=2e-6)
    assert (images[9].voxels == qlab_recording[9].voxels).all()


def test_reconnection_continues_the_stream(harness, qlab_recording):
    with socket.create_server(("127.0.0.1", 0)) as server:
        harness.start({"igtl_client": Address(*server.getsockname())})
        for frames, tail in (qlab_recording[:2], 1000), (qlab_recording[2:4], 0):
            with server.accept()[0] as connection:
                connection.sendall(b"".join(build_message(frame).pack() for frame in frames))
                connection.sendall(build_message(qlab_recording[5]).pack()[:tail])
                close_and_wait(connection)
    harness.stop()
    (summary,) = harness.read_summaries()
    assert (summary["frames"], summary["messages_skipped"]) == (4, {"bad": 1, "other": 0})


def test_a_server_skips_bad_messages_and_serves_meshes(harness, qlab_recording):
    harness.start({"igtl_server": LOOPBACK, "igtl_out": LOOPBACK})
    with connect(harness, "igtl_out") as slicer, connect(harness) as scanner:
        scanner.sendall(build_message(qlab_recording[0]).pack()[:-1] + b"\xff")
        for frame in qlab_recording[:3]:
            scanner.sendall(pack_slab(frame, 0, 20) + pack_slab(frame, 20, 64))
        receive_into(slicer, head := memoryview(bytearray(58)))
        header = protocol.MessageHeader.unpack(head)
        receive_into(slicer, body := memoryview(bytearray(header.size)))
        close_and_wait(scanner)
    harness.stop()
    assert (header.kind, header.device, header.crc) == ("POLYDATA", "LV_endo", CRC64(bytes(body)))
    results = load(harness.list_results()[0]).results
    points = np.frombuffer(body, ">f4", results[0].endo.vertices.size, 40).reshape(-1, 3) * [-1, -1, 1]
    assert min(np.abs(points - result.endo.vertices).max() for result in results) < 0.01
    assert (len(results), harness.read_summaries()[0]["messages_skipped"]) == (3, {"bad": 1, "other": 0})


def stream_frames(harness, frames, **settings):
    with connect(harness.start({"igtl_server": LOOPBACK}, **settings)) as scanner:
        for frame in frames:
            scanner.sendall(frame if isinstance(frame, bytes) else build_message(frame).pack())
        close_and_wait(scanner)
    harness.stop()
    return harness.read_summaries()


def test_roll_over_by_time_and_by_a_new_grid(harness, qlab_recording, monkeypatch):
    # With the clock stopped, only the frames' times count, however slow the machine is.
    monkeypatch.setattr("stream_lv.scanner.stream_segment.time", SimpleNamespace(monotonic=lambda: 0.0))
    deeper = replace(qlab_recording[5], geometry=Geometry((3.0, 3.0, 3.0)))
    assert sorted(
        summary["frames"]
        for summary in stream_frames(harness, [*qlab_recording[:5], deeper], roll_over_s=0.2)
    ) == [
        1,
        2,
        3,
    ]


def test_roll_over_when_the_probe_lifts(harness, qlab_recording, wait_until):
    def frames():
        blank = np.zeros(qlab_recording.shape, np.uint8)
        yield from qlab_recording[:4]
        yield from (Frame(blank, time_s, qlab_recording.geometry) for time_s in (1, 2, 3, 4, 5, 6))
        wait_until(lambda: any("\n8," in path.read_text() for path in harness.out.glob(".live*/frames.csv")))
        yield from (replace(frame, time_s=7 + frame.time_s) for frame in qlab_recording[:2])

    assert sorted(summary["frames"] for summary in stream_frames(harness, frames()))[0] >= 2
    assert len(harness.list_results()) == 2


def test_overload_drops_the_oldest_frames_and_counts_them(harness, qlab_recording, monkeypatch):
    """The graph reads no frame until the connection has ended, so exactly the last four are tracked."""
    received, get_arrival = threading.Event(), LiveFeed.get_arrival

    async def get_arrival_late(feed):
        await asyncio.to_thread(received.wait, 120)
        return await get_arrival(feed)

    monkeypatch.setattr(LiveFeed, "get_arrival", get_arrival_late)
    harness.graph = load_config("default", ["source.queue=4"])
    with connect(harness.start({"igtl_server": LOOPBACK})) as scanner:
        for frame in list(qlab_recording) * 4:
            scanner.sendall(build_message(frame, timestamp=0).pack())
        close_and_wait(scanner)
    received.set()
    harness.stop()
    (summary,) = harness.read_summaries()
    rows = list(csv.DictReader((harness.list_results()[0] / "frames.csv").read_text().splitlines()))
    assert [row["status"] == "dropped" for row in rows] == [True] * 36 + [False] * 4
    assert summary["frames_dropped"] == 36
    assert (np.diff([float(row["time_s"]) for row in rows]) > 0).all()
    assert ARRIVAL_TIMES_NOTE in summary["notes"]


@pytest.mark.parametrize("resolution_s", [1, 0.25])
@pytest.mark.parametrize("phase_s", [0, 0.5, 0.99])
def test_coarse_timestamps_yield_to_arrival(resolution_s, phase_s):
    clock, arrivals_s = FrameClock(None), np.arange(66) * 0.08
    timestamps_s = 1.8e9 + (arrivals_s + phase_s) // resolution_s * resolution_s
    intervals_s = np.diff(list(map(clock.advance, timestamps_s, arrivals_s, strict=True)))
    # Until a timestamp repeats, one with a fraction cannot be known to be coarse.
    np.testing.assert_allclose(intervals_s[int(resolution_s < 1) :], 0.08)
    assert clock.used_arrival


@pytest.mark.parametrize("frame_rate", [None, 12.5])
def test_a_timestamp_gap_is_preserved(frame_rate):
    clock, indices = FrameClock(frame_rate), [0, 1, 2, 8, 9]
    times_s = [clock.advance(1.8e9 + 0.08 * index, arrival_s=0) for index in indices]
    assert times_s == pytest.approx([0.08 * index for index in indices], abs=1e-5)
    assert not clock.used_arrival


def test_a_hole_in_the_timestamps_at_end_systole_gives_no_ef(harness, qlab_recording):
    (summary,) = stream_frames(harness, qlab_recording[:3] + qlab_recording[6:])
    assert (summary["status"], summary["frames_missing"], summary["ef_percent"]) == ("review", 3, None)


def test_an_invalid_image_leaves_a_gap_under_a_given_frame_rate(harness, qlab_recording):
    packed = [build_message(frame, timestamp=0).pack() for frame in qlab_recording[:3]]
    stream_frames(harness, [packed[0], packed[1][:-1] + b"\xff", packed[2]], frame_rate=10)
    assert [result.time_s for result in load(harness.list_results()[0]).results] == [0, 0.2]


def test_a_crc_of_zero_is_not_checked():
    packed = build_message(make_small_frame(3, 0)).pack()
    assert (unpack(packed[:50] + bytes(8) + packed[58:]).voxels == 3).all()


@pytest.mark.parametrize("calibration", ["none", "transform", "option"])
def test_a_placeholder_spacing_needs_a_transform_or_an_option(
    harness, qlab_recording, expected_summary, calibration
):
    spacing_mm = qlab_recording.geometry.spacing_mm
    frames = [replace(frame, geometry=Geometry((1.0, 1.0, 1.0))) for frame in qlab_recording]
    if calibration == "transform":
        matrix = np.diag([*spacing_mm[::-1], 1])[[1, 2, 0, 3]]
        frames.insert(0, pyigtl.TransformMessage(matrix, device_name="ImageToProbe").pack())
    (summary,) = stream_frames(harness, frames, spacing_mm=spacing_mm if calibration == "option" else None)
    if calibration == "none":
        assert summary["status"] != "ok" and any("--spacing" in reason for reason in summary["reasons"])
    else:
        assert summary["edv_ml"] == pytest.approx(expected_summary["edv_ml"], rel=0.1)
        assert not any("--spacing" in reason for reason in summary["reasons"])


def test_near_a_full_disk_only_measures_are_kept(harness, qlab_recording):
    (summary,) = stream_frames(harness, qlab_recording[:4], record=True, min_free_bytes=2**62)
    assert summary["frames"] == 4
    assert "--min-free-gb" in json.dumps(summary)
    assert not [*harness.out.glob("*/images*"), *harness.out.glob("*/meshes/*")]


def test_replay_serves_pyigtl_and_our_own_client(qlab_recording, free_port):
    frames, feed = [], LiveFeed(1)
    feed.put = lambda frame, _: frames.append(frame) or (frame.time_s > 0.7 and feed.stop())
    replay_thread = threading.Thread(
        target=replay_recording, args=(qlab_recording, f"igtl://127.0.0.1:{free_port}")
    )
    replay_thread.start()
    receive_frames(f"127.0.0.1:{free_port}", feed)
    replay_thread.join()
    assert [frame.time_s for frame in frames] == pytest.approx(qlab_recording.times_s, abs=1e-5)

    replay_thread = threading.Thread(
        target=replay_recording, args=(qlab_recording, f"igtl://127.0.0.1:{free_port}")
    )
    replay_thread.start()
    client = pyigtl.OpenIGTLinkClient("127.0.0.1", free_port)
    image = client.wait_for_message("Image", timeout=60)
    replay_thread.join()
    client.stop()
    assert any((image.image == frame.voxels).all() for frame in qlab_recording)
    assert np.diag(image.ijk_to_world_matrix)[:3] == pytest.approx(
        np.array(qlab_recording.geometry.spacing_mm[::-1]) * [-1, -1, 1]
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_closes_the_result(harness, qlab_recording, free_port):
    command = [sys.executable, "-m", "stream_lv", "listen", "--igtl-server", str(free_port), "--idle", "100"]
    with subprocess.Popen([*command, "--out", harness.out], stderr=subprocess.PIPE, text=True) as listener:
        try:
            assert any("ready" in line for line in listener.stderr)
            with socket.create_connection(("127.0.0.1", free_port)) as scanner:
                scanner.sendall(b"".join(build_message(frame).pack() for frame in qlab_recording[:3]))
                assert any("tracking" in line for line in listener.stderr)
                listener.send_signal(signal.SIGINT)
                assert listener.wait(120) == 0
        finally:
            listener.kill()
    assert harness.read_summaries()[0]["frames"] >= 1


def test_a_recording_can_be_read_after_a_kill(harness, qlab_recording, free_port, wait_until):
    command = [sys.executable, "-m", "stream_lv", "listen", "--igtl-server", str(free_port), "--idle", "100"]
    command += ["--record", "--min-free-gb", "0", "--out", harness.out]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as listener:
        try:
            assert any("ready" in line for line in listener.stderr)
            with socket.create_connection(("127.0.0.1", free_port)) as scanner:
                scanner.sendall(b"".join(build_message(frame).pack() for frame in qlab_recording[:4]))
                journal = wait_until(lambda: next(harness.out.glob(".live-*/images.journal"), None))
                wait_until(lambda: journal.read_text().count("\n") == 5)
                listener.kill()
                listener.wait()
        finally:
            listener.kill()
    with next(harness.out.glob(".live-*/images.raw")).open("ab") as voxels:
        voxels.write(b"the start of another frame")
    harness.start({"igtl_server": LOOPBACK}).stop()
    (directory,) = harness.out.glob(".unfinished/*")
    images = read(directory / "images.seq.nhdr")
    assert images.times_s == pytest.approx(qlab_recording.times_s[:4], abs=2e-6)
    assert (images[3].voxels == qlab_recording[3].voxels).all()
    assert images.geometry.spacing_mm == pytest.approx(qlab_recording.geometry.spacing_mm)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_run_uses_the_given_spacing(qlab_recording, expected_summary, tmp_path, wait_until):
    spacing = ",".join(map(str, qlab_recording.geometry.spacing_mm[::-1]))
    in_meters = Geometry(tuple(step / 1000 for step in qlab_recording.geometry.spacing_mm))
    table = tmp_path / "frames.csv"
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        arguments = "run", "default", "--igtl", f"127.0.0.1:{server.getsockname()[1]}", "--spacing", spacing
        arguments += "--set", "source.queue=64", "--out", tmp_path
        with subprocess.Popen([sys.executable, "-m", "stream_lv", *arguments]) as run:
            try:
                with server.accept()[0] as link:
                    link.sendall(
                        b"".join(
                            build_message(replace(frame, geometry=in_meters)).pack()
                            for frame in qlab_recording
                        )
                    )
                    wait_until(
                        lambda: table.exists() and len(table.read_text().splitlines()) > len(qlab_recording)
                    )
                    run.send_signal(signal.SIGINT)
                    assert run.wait(120) == 0
            finally:
                run.kill()
    assert max(result.endo_ml for result in load(tmp_path).results) == pytest.approx(
        expected_summary["edv_ml"], rel=0.1
    )
