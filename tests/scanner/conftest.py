import csv
import json
import runpy
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from pynetdicom import AE, StoragePresentationContexts, evt

from stream_lv.files import read, write
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.session import track_recording
from stream_lv.scanner.listener import Listener, ListenerEndpoints
from stream_lv.scanner.settings import ListenSettings
from stream_lv.simulate import SimulatedLoop


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


class ListenerHarness:
    """A listener on a thread, and its output directory."""

    def __init__(self, out, graph):
        self.out, self.graph, self._stop = out, graph, None

    def start(self, endpoints, **settings):
        settings = ListenSettings(**{"idle_s": 60, "min_free_bytes": 0, **settings})
        listener, stop = (
            Listener(ListenerEndpoints(**endpoints), self.out, self.graph, settings),
            threading.Event(),
        )
        thread = threading.Thread(target=listener.run, args=(stop.is_set,))
        thread.start()
        self.addresses = listener.addresses
        self._stop = lambda: (stop.set(), thread.join(), listener.close())
        return self

    def stop(self):
        if self._stop:
            self._stop()
        self._stop = None

    def list_results(self):
        return sorted(path for path in self.out.iterdir() if path.is_dir() and not path.name.startswith("."))

    def read_summaries(self):
        return [json.loads((path / "summary.json").read_text()) for path in self.list_results()]

    def read_ingest_log(self):
        path = self.out / "listen.csv"
        return list(csv.DictReader(path.read_text("utf-8-sig").splitlines())) if path.exists() else []

    def read_outcomes(self):
        return sorted(row["outcome"] for row in self.read_ingest_log())

    def wait_for_rows(self, rows):
        wait_until(lambda: len(self.read_ingest_log()) >= rows)


@pytest.fixture(scope="session", name="wait_until")
def wait_until_fixture():
    return wait_until


@pytest.fixture(scope="session")
def graph():
    """The live queue holds a whole loop, so that a busy machine drops nothing."""
    return load_config("default", ["source.queue=64"])


@pytest.fixture
def harness(tmp_path, graph):
    harness = ListenerHarness(tmp_path / "out", graph)
    yield harness
    harness.stop()


@pytest.fixture(scope="session")
def qlab_recording(tmp_path_factory):
    """One simulated beat, as a QLAB export."""
    path = tmp_path_factory.mktemp("heart") / "heart.dcm"
    write(path, SimulatedLoop(frames=10, shape=(64, 56, 64), frame_rate=12.5, heart_rate=75))
    return read(path)


@pytest.fixture(scope="session")
def expected_summary(qlab_recording, graph, tmp_path_factory):
    """The summary that `track` gives."""
    summary = track_recording(qlab_recording, tmp_path_factory.mktemp("tracked") / "result", graph)
    assert summary["edv_ml"] > 50
    return summary


@pytest.fixture(scope="session")
def sample_builders():
    return SimpleNamespace(
        **runpy.run_path(str(Path(__file__).parents[2] / "tools/reliability/sample_files.py"))
    )


@pytest.fixture(scope="session")
def run_dcmtk():
    """Runs a DCMTK program, located beside dcmsend because pynetdicom has scripts of the same names."""
    if not (dcmsend := shutil.which("dcmsend")):
        pytest.skip("DCMTK is not installed")

    def run(name, *arguments, wait=True):
        command = [str(Path(dcmsend).with_stem(name)), *map(str, arguments)]
        if wait:
            return subprocess.run(command, capture_output=True, text=True, timeout=120)
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    return run


@pytest.fixture
def pacs(free_port):
    """A storage SCP on loopback. `start` opens its port, and `reports` holds what it has stored."""
    ae, reports = AE("MY PACS"), []
    ae.supported_contexts, ae.require_called_aet = StoragePresentationContexts, True
    handlers = [(evt.EVT_C_STORE, lambda event: reports.append(event.dataset) or 0)]
    yield SimpleNamespace(
        url=f"dicom://MY PACS@127.0.0.1:{free_port}",
        reports=reports,
        start=lambda: ae.start_server(("127.0.0.1", free_port), block=False, evt_handlers=handlers),
    )
    ae.shutdown()


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
