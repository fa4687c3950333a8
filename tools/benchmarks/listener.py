"""Time a listener on full-size simulated loops: receiving, results, live latency and idling.

Receiving is compared with a bare pynetdicom receiver that writes to the same disk without flushing it.
It needs DCMTK's dcmsend, and a machine with nothing else running.
"""

import argparse
import csv
import json
import multiprocessing
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import harmonic_mean, median
from typing import Any

from pynetdicom import AE, _config, evt

from stream_lv.files import read, write
from stream_lv.results.stored import load
from stream_lv.scanner.replay import replay_recording
from stream_lv.simulate import FULL_SIZE, SimulatedLoop
from tools.reliability.listener_process import ListenerProcess, make_unique_loop, wait_until


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run_bare_receiver(port: int, directory: str, ready: Any) -> None:
    tempfile.tempdir = directory
    _config.UNRESTRICTED_STORAGE_SERVICE = _config.STORE_RECV_CHUNKED_DATASET = True

    def store(event: evt.Event) -> int:
        event.dataset_path.rename(event.dataset_path.with_suffix(".kept"))
        return 0

    ae = AE()
    ae.maximum_pdu_size = 2**20
    handlers: Any = [(evt.EVT_C_STORE, store)]
    ae.start_server(("127.0.0.1", port), block=False, evt_handlers=handlers)
    ready.set()
    time.sleep(3600)


def measure_send_mb_s(path: Path, port: object) -> float:
    if hasattr(os, "sync"):  # so that neither receiver flushes the other's dirty pages
        os.sync()
    start_s = time.perf_counter()
    subprocess.run(["dcmsend", "--no-uid-checks", "127.0.0.1", str(port), path], check=True)
    return path.stat().st_size / 1e6 / (time.perf_counter() - start_s)


def wait_for_result(listener: ListenerProcess, known: set[Path]) -> Path:
    wait_until(lambda: set(listener.list_results()) - known, interval_s=0.005)
    (result,) = set(listener.list_results()) - known
    known.add(result)
    return result


def read_latencies_ms(result: Path) -> list[float]:
    rows = csv.DictReader((result / "frames.csv").read_text("utf-8-sig").splitlines())
    return [float(row["latency_ms"] or "inf") for row in rows]


def run_benchmark(directory: Path, repeats: int) -> dict[str, Any]:
    frames = list(SimulatedLoop(frames=20, shape=FULL_SIZE, frame_rate=20, heart_rate=60))
    bare_port, igtl_port, path = find_free_port(), find_free_port(), directory / "loop.dcm"
    spawn_context = multiprocessing.get_context("spawn")
    bare = spawn_context.Process(
        target=run_bare_receiver,
        args=(bare_port, str(directory), ready := spawn_context.Event()),
        daemon=True,
    )
    bare.start()
    ready.wait()
    (directory / "watched").mkdir()
    sources = ("--dicom", 0, "--igtl", f"127.0.0.1:{igtl_port}", "--watch", directory / "watched")
    with ListenerProcess(directory / "out", *sources, "--idle", 1) as listener:
        address, known = listener.get_address("DICOM at"), set[Path]()
        listener_mb_s, bare_mb_s, delays_s = [], [], []
        for repeat in range(repeats):
            write(path, make_unique_loop(frames, repeat))
            if repeat % 2:  # Alternate the order: the second receiver incurs more page faults.
                bare_mb_s.append(measure_send_mb_s(path, bare_port))
            listener_mb_s.append(measure_send_mb_s(path, address.rpartition(":")[2]))
            result, published_s = wait_for_result(listener, known), time.time()
            loop_summary = json.loads((result / "summary.json").read_text())
            delays_s.append(published_s - load(result).images().path.stat().st_mtime)
            if not repeat % 2:
                bare_mb_s.append(measure_send_mb_s(path, bare_port))
        bare.kill()

        write(directory / "watched" / "loop.dcm", make_unique_loop(frames, repeats))
        start_s = time.time()
        wait_for_result(listener, known)
        watched_s = time.time() - start_s

        write(path, make_unique_loop(frames, repeats + 1))
        replay_recording(read(path), f"dicom://{address}?per=volume")
        stream = wait_for_result(listener, known)
        stream_summary, per_volume = (
            json.loads((stream / "summary.json").read_text()),
            read_latencies_ms(stream),
        )
        replay_recording(read(path), f"igtl://127.0.0.1:{igtl_port}")
        live = read_latencies_ms(wait_for_result(listener, known))

        listener.process.cpu_percent()
        time.sleep(10)
        idle_percent = listener.process.cpu_percent()
    measures = [
        key for key in ("edv_ml", "esv_ml", "ef_percent") if loop_summary[key] and stream_summary[key]
    ]
    return {
        "receive_mb_s": harmonic_mean(listener_mb_s),
        "bare_pynetdicom_mb_s": harmonic_mean(bare_mb_s),
        "receive_percent_of_bare": 100 * harmonic_mean(listener_mb_s) / harmonic_mean(bare_mb_s),
        "last_byte_to_result_ms": 1000 * median(delays_s),
        "watched_file_to_result_ms": 1000 * watched_s,
        "dicom_volume_first_latency_ms": per_volume[0],
        "dicom_volume_median_latency_ms": median(per_volume),
        "dicom_volumes_later_than_50_ms": sum(latency > 50 for latency in per_volume),
        "dicom_volumes_against_loop_percent": max(
            (100 * abs(stream_summary[key] / loop_summary[key] - 1) for key in measures), default=None
        ),
        "igtl_median_latency_ms": median(live),
        "idle_percent_of_a_core": idle_percent,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    with tempfile.TemporaryDirectory() as directory:
        figures = run_benchmark(Path(directory), parser.parse_args().repeats)
    print(json.dumps({name: value and round(value, 2) for name, value in figures.items()}, indent=2))


if __name__ == "__main__":
    main()
