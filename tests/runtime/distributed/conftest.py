import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import toy_nodes

from stream_lv.runtime.distributed.keys import make_keys


@pytest.fixture(scope="session")
def keys_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    make_keys(directory, ["scanner", "server"])
    return directory


@pytest.fixture(scope="session")
def untrusted_keys(tmp_path_factory, keys_directory):
    """Keys from another site, which know the server's public key but are not on its list."""
    directory = tmp_path_factory.mktemp("stranger")
    make_keys(directory, ["stranger"])
    (directory / "stranger/allowed/server.key").write_bytes(
        (keys_directory / "server/curve.key").read_bytes()
    )
    return directory / "stranger"


class Cluster:
    """A real Dask scheduler and workers on loopback, started as the manual says, with mutual TLS."""

    def __init__(self, keys, directory):
        self._keys, self._directory, self._processes = keys, directory, []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.address = f"tls://127.0.0.1:{port}"
        self._start("scheduler", "--port", str(port))

    def add_worker(self, resources):
        return self._start("worker", self.address, "--no-nanny", "--nthreads", "2", "--resources", resources)

    def _start(self, *arguments):
        keys = self._keys
        command = [sys.executable, "-m", "dask", *arguments, "--protocol", "tls", "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--tls-ca-file", keys / "ca.pem"]
        command += ["--tls-cert", keys / "tls.pem", "--tls-key", keys / "tls.key"]
        variables = {
            "DASK_CONFIG": str(keys / "dask.yaml"),
            "STREAM_LV_KEYS": str(keys),
            "PYTHONPATH": str(Path(toy_nodes.__file__).parent),
        }
        with open(self._directory / f"{arguments[0]}-{len(self._processes)}.log", "w") as log:
            process = subprocess.Popen(command, env=os.environ | variables, stderr=log, cwd=self._directory)
        self._processes.append(process)
        return process

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="session")
def cluster(keys_directory, tmp_path_factory):
    cluster = Cluster(keys_directory / "server", tmp_path_factory.mktemp("dask"))
    cluster.add_worker("tracker=2")
    yield cluster
    cluster.close()
