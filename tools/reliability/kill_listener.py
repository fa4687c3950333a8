"""Kill `listen --send-sr` at random while it receives, and check that nothing acknowledged is lost.

Each round sends whole loops and a stream of volumes concurrently, and ends with a kill at a random time or
at a random rename or deletion. After every kill, each visible result must be complete. After a final,
undisturbed start, each acknowledged loop must have exactly one result, each acknowledged volume must be a
frame of one, and each result must have one row and one SR, under one UID.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pynetdicom import AE, StoragePresentationContexts, evt

from stream_lv.errors import InputError
from stream_lv.files import read, write
from stream_lv.files.fingerprint import LoopFingerprint
from stream_lv.results.stored import load
from stream_lv.scanner.dicom.sender import send_files
from stream_lv.simulate import SimulatedLoop
from tools.reliability.kill_process import build_kill_environment, is_complete_result
from tools.reliability.listener_process import (
    ListenerExitError,
    ListenerProcess,
    make_unique_loop,
    wait_until,
)

LOOPS_PER_ROUND = 2
ROWS_PER_ROUND = 7
"""Three results, their SRs and a duplicate."""
MAX_OPERATION_NUMBER = 60


def send_until_failure(paths: list[Path], url: str, interval_s: float) -> list[Path]:
    """Returns the paths that were acknowledged."""
    acknowledged = []
    with suppress(InputError):
        for path in paths:
            send_files([path], url)
            acknowledged.append(path)
            time.sleep(interval_s)
    return acknowledged


def wait_for_rows(listener: ListenerProcess, row_count: int) -> None:
    """Wait for its exit or for `row_count` new rows, so that kills reach every phase on any machine."""
    target_count = len(listener.read_ingest_log()) + row_count
    with suppress(TimeoutError):
        wait_until(lambda: listener.process.poll() or len(listener.read_ingest_log()) >= target_count, 60)


def start_pacs(stack: ExitStack, reports: set[tuple[str, str]]) -> str:
    """Returns its URL. `reports` receives each SR's Study and SOP Instance UID."""

    def store(event: evt.Event) -> int:
        reports.add((event.dataset.StudyInstanceUID, event.dataset.SOPInstanceUID))
        time.sleep(0.1)  # so that some kills come between storing and acknowledging
        return 0

    ae = AE()
    ae.supported_contexts = StoragePresentationContexts
    handlers: Any = [(evt.EVT_C_STORE, store)]
    server: Any = ae.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
    stack.callback(ae.shutdown)
    return f"dicom://127.0.0.1:{server.server_address[1]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, frames = random.Random(options.seed), list(SimulatedLoop(frames=6, shape=(56, 48, 56), frame_rate=8))
    loop_fingerprints: set[str] = set()
    volume_counts: Counter[str] = Counter()
    reports: set[tuple[str, str]] = set()
    is_complete: dict[Path, bool] = {}
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool, ExitStack() as stack:
        directory = Path(name).resolve()
        os.environ["XDG_STATE_HOME"] = str(directory / "state")
        out, pacs_url = directory / "out", start_pacs(stack, reports)
        arguments = "--dicom", 0, "--idle", 0.3, "--min-free-gb", 0, "--send-sr", pacs_url
        for index in range(options.kills):
            loops = [directory / f"loop{k}.dcm" for k in range(LOOPS_PER_ROUND)]
            for k, path in enumerate(loops):
                write(path, make_unique_loop(frames, index * LOOPS_PER_ROUND + k))
            volumes, uid = [directory / f"volume{k}.dcm" for k in range(len(frames))], f"1.2.{index + 1}"
            for k, frame in enumerate(frames):  # each is marked, so that no part of a stream is a duplicate
                attributes = {"StudyInstanceUID": uid, "SeriesInstanceUID": uid, "FrameTime": "125"}
                attributes["InstanceNumber"] = str(k + 1)
                write(volumes[k], make_unique_loop([frame], 10**6 + index), attributes=attributes)
            by_hook = rng.random() < 0.5
            env = build_kill_environment(out, rng.randint(1, MAX_OPERATION_NUMBER)) if by_hook else None
            try:
                listener = ListenerProcess(out, *arguments, env=env)
            except ListenerExitError as error:
                if error.status >= 0:
                    raise
                continue
            with listener:
                url = f"dicom://{listener.get_address('DICOM at')}"
                # The first loop is sent twice, so that kills also hit the handling of duplicates.
                sent_loops = pool.submit(send_until_failure, [*loops, loops[0]], url, 0.1)
                sent_volumes = pool.submit(send_until_failure, volumes, url, 0.02)
                wait_for_rows(listener, ROWS_PER_ROUND if by_hook else rng.randint(0, ROWS_PER_ROUND))
                time.sleep(rng.uniform(0, 0.5))
            loop_fingerprints |= {str(LoopFingerprint(read(path))) for path in sent_loops.result()}
            volume_counts[uid] = len(sent_volumes.result())
            is_complete |= {
                path: is_complete_result(path) for path in listener.list_results() if path not in is_complete
            }
        with ListenerProcess(out, *arguments) as listener:
            listener.stop()
        is_complete |= {
            path: is_complete_result(path) for path in listener.list_results() if path not in is_complete
        }
        result_counts = Counter(path.name.rpartition("-")[2] for path in is_complete)
        tracked_counts: Counter[str] = Counter()
        expected_reports: Counter[str] = Counter()
        for result in (load(path) for path, complete in is_complete.items() if complete):
            attributes = result.images().attributes
            tracked_counts[attributes["SeriesInstanceUID"]] += result.document.frames
            expected_reports[attributes["StudyInstanceUID"]] += result.document.status != "no-lv"
        rows, report_counts = listener.read_ingest_log(), Counter(study for study, _ in reports)
        row_counts = Counter(row["result"] for row in rows if row["outcome"] == "analysed")
        faults = {
            "loops lost": len(loop_fingerprints - result_counts.keys()),
            "loops analyzed twice": sum(count > 1 for count in result_counts.values()),
            "volumes lost": (volume_counts - tracked_counts).total(),
            "incomplete results": sum(not complete for complete in is_complete.values()),
            "results without exactly one row": sum(row_counts[path.name] != 1 for path in is_complete),
            "SRs lost": (expected_reports - report_counts).total(),
            "SRs sent under a second UID": (report_counts - expected_reports).total(),
            "stale files": len([*out.glob(".working*"), *out.glob(".received/incoming/*")]),
            "failures": sum(row["outcome"] in ("failed", "refused") for row in rows),
        }
    acknowledged = f"{len(loop_fingerprints)} loops and {volume_counts.total()} volumes"
    print(f"{options.kills} kills; acknowledged {acknowledged}; {len(reports)} SRs")
    print(", ".join(f"{count} {fault}" for fault, count in faults.items()))
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())
