"""Runs the `remote` graph across three network namespaces, with delay, cut links and killed workers.

    sudo python -m tools.reliability.network_faults [--kills 20] [--delay-ms 5]

It needs Linux, `ip` and the cluster extra. The namespaces are joined only to each other, by a switch inside
this script, and are removed at the end. The exit status is 1 if a check fails.
"""

import argparse
import csv
import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from pathlib import Path

from stream_lv import Frame, files
from stream_lv.runtime.distributed.keys import make_keys
from stream_lv.simulate import SimulatedLoop

HOSTS = {"scanner": "10.77.0.1", "server": "10.77.0.2", "spare": "10.77.0.3"}
SCHEDULER = f"tls://{HOSTS['server']}:8786"
RECOVERY_S, CUT_S, TIMEOUT_S = 5.0, 8.0, 600.0
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


def get_namespace(host: str) -> str:
    return f"stream-lv-{os.getpid()}-{host}"


def run_ip(*arguments: str) -> None:
    subprocess.run(["ip", *arguments], check=True)


class Switch:
    """Carries packets between the namespaces after a delay. It silently drops those of hosts in `cut`."""

    def __init__(self, stack: ExitStack, delay_s: float) -> None:
        self.cut: set[str] = set()
        self._delay_s, self._hosts = delay_s, {}
        for number, (host, address) in enumerate(HOSTS.items()):
            namespace, device = get_namespace(host), f"slv{os.getpid()}-{number}"
            run_ip("netns", "add", namespace)
            stack.callback(run_ip, "netns", "delete", namespace)
            descriptor = os.open("/dev/net/tun", os.O_RDWR)
            fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH", device.encode(), IFF_TUN | IFF_NO_PI))
            run_ip("link", "set", device, "netns", namespace)
            run_ip("-n", namespace, "address", "add", f"{address}/24", "dev", device)
            run_ip("-n", namespace, "link", "set", device, "mtu", "16000", "up")
            run_ip("-n", namespace, "link", "set", "lo", "up")
            self._hosts[descriptor] = host
        threading.Thread(target=self._forward_packets, daemon=True).start()

    def _forward_packets(self) -> None:
        routes = {socket.inet_aton(HOSTS[host]): descriptor for descriptor, host in self._hosts.items()}
        in_flight: deque[tuple[float, int, bytes]] = deque()
        while True:
            wait_s = max(0.0, in_flight[0][0] - time.monotonic()) if in_flight else None
            for origin in select.select(list(self._hosts), [], [], wait_s)[0]:
                packet = os.read(origin, 1 << 16)
                target = routes.get(packet[16:20])
                if target and not self.cut & {self._hosts[origin], self._hosts[target]}:
                    in_flight.append((time.monotonic() + self._delay_s, target, packet))
            while in_flight and in_flight[0][0] <= time.monotonic():
                os.write(*in_flight.popleft()[1:])


def wait_until(condition: Callable[[], object], description: str) -> float:
    start_s = time.monotonic()
    while not condition():
        if time.monotonic() - start_s > TIMEOUT_S:
            raise TimeoutError(f"timed out waiting for {description}")
        time.sleep(0.02)
    return time.monotonic() - start_s


class NamespaceCluster:
    """The programs on the three hosts."""

    def __init__(self, stack: ExitStack, directory: Path) -> None:
        self._stack, self._directory, self._log_count = stack, directory, 0
        make_keys(directory / "keys", list(HOSTS))
        self._start_dask("server", "scheduler", "--port", "8786")

    def start(self, host: str, *arguments: object) -> tuple[subprocess.Popen[bytes], Path]:
        keys, self._log_count = self._directory / "keys" / host, self._log_count + 1
        variables = os.environ | {"STREAM_LV_KEYS": str(keys), "DASK_CONFIG": str(keys / "dask.yaml")}
        command = ["ip", "netns", "exec", get_namespace(host), sys.executable, "-m", *map(str, arguments)]
        with open(log := self._directory / f"{self._log_count:02d}-{host}.log", "w") as file:
            process = subprocess.Popen(command, env=variables, stdout=file, stderr=file, cwd=self._directory)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process, log

    def add_worker(self, host: str) -> subprocess.Popen[bytes]:
        """Returns once the scheduler knows the worker."""
        process, log = self._start_dask(host, "worker", SCHEDULER, "--no-nanny", "--resources", "tracker=1")
        wait_until(lambda: "Registered to" in log.read_text(), "a worker")
        return process

    def _start_dask(self, host: str, *arguments: str) -> tuple[subprocess.Popen[bytes], Path]:
        keys = self._directory / "keys" / host
        tls = "--tls-ca-file", keys / "ca.pem", "--tls-cert", keys / "tls.pem", "--tls-key", keys / "tls.key"
        dashboard = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        return self.start(
            host, "dask", *arguments, "--protocol", "tls", "--host", HOSTS[host], *dashboard, *tls
        )


class RemoteRun:
    """`stream-lv run remote` on the scanner's host, watched through the rows that it writes."""

    def __init__(self, cluster: NamespaceCluster, path: Path, out: Path, *options: str) -> None:
        self._out = out
        arguments = "run", "remote", path, "--scheduler", SCHEDULER, "--out", out, *options
        self.process, _ = cluster.start("scanner", "stream_lv", *arguments)

    def _count_tracked(self) -> int:
        text = ""
        for table in self._out.glob("**/frames.csv"):  # a recording's is in the staging directory at first
            with suppress(FileNotFoundError):
                text = table.read_text()
        return max(0, text.count("\n") - 1 - text.count(",dropped,"))

    def wait_for_frames(self, frames: int) -> float:
        """Wait until this many more frames are tracked, and return how long that took."""
        target_count = self._count_tracked() + frames
        elapsed_s = wait_until(
            lambda: self._count_tracked() >= target_count or self.process.poll(), "tracked frames"
        )
        if self.process.returncode:
            raise RuntimeError("the run failed. Use --keep to see its log")
        return elapsed_s

    def wait_for_result(self) -> tuple[dict, list[dict[str, str]]]:
        if self.process.wait(TIMEOUT_S):
            raise RuntimeError(f"the run ended with status {self.process.returncode}")
        with open(self._out / "frames.csv", newline="") as table:
            return json.loads((self._out / "summary.json").read_text()), list(csv.DictReader(table))


def run_checks(stack: ExitStack, directory: Path, kills: int, delay_s: float) -> dict[str, bool]:
    beat = list(SimulatedLoop(seed=7, frames=20, shape=(64, 64, 64), heart_rate=60))
    count = 20 * (kills // 2 + 4)
    frames = (
        Frame(frame.voxels, n / 20, frame.geometry) for n, frame in enumerate(islice(cycle(beat), count))
    )
    files.write(path := directory / "loop.dcm", frames)
    subprocess.run([sys.executable, "-m", "stream_lv", "track", path, "-o", directory / "alone"], check=True)

    switch, cluster, hosts = (
        Switch(stack, delay_s),
        NamespaceCluster(stack, directory),
        cycle(["server", "spare"]),
    )

    def cut(host: str) -> None:
        switch.cut.add(host)
        time.sleep(CUT_S)
        switch.cut.remove(host)

    def replace_worker(worker: subprocess.Popen[bytes], host: str) -> subprocess.Popen[bytes]:
        worker.kill()
        return cluster.add_worker(host)

    run = RemoteRun(cluster, path, directory / "recording")
    worker = cluster.add_worker(next(hosts))
    run.wait_for_frames(5)
    cut("scanner")
    for _ in range(kills // 2):
        run.wait_for_frames(5)
        worker = replace_worker(worker, next(hosts))
    _, rows = run.wait_for_result()
    same = (directory / "alone/surfaces.bin").read_bytes() == (
        directory / "recording/surfaces.bin"
    ).read_bytes()
    checks = {
        "the recording has each frame once": [int(row["frame"]) for row in rows] == list(range(count)),
        "its surfaces are those of one process": same,
    }

    run, after_kill_s = RemoteRun(cluster, path, directory / "live", "--set", "source.loop=true"), []
    for remaining in reversed(range(kills - kills // 2)):
        run.wait_for_frames(20)
        worker = replace_worker(worker, "server" if remaining % 2 else "spare")
        after_kill_s.append(run.wait_for_frames(1))
    cut("scanner")
    after_cut_s = run.wait_for_frames(1)
    cluster.add_worker("server")
    run.wait_for_frames(20)
    switch.cut.add("spare")
    time.sleep(0.5)
    failover_s = 0.5 + run.wait_for_frames(1)
    run.wait_for_frames(20)
    run.process.send_signal(signal.SIGINT)
    summary, rows = run.wait_for_result()
    dropped = sum(row["status"] == "dropped" for row in rows)
    counted = [int(row["frame"]) for row in rows] == list(range(len(rows)))
    return checks | {
        f"live again at most {max(after_kill_s):.1f} s after a new worker": max(after_kill_s) < RECOVERY_S,
        f"live again {after_cut_s:.1f} s after a cut link returns": after_cut_s < RECOVERY_S,
        f"live on the other worker {failover_s:.1f} s after its own is cut off": failover_s < RECOVERY_S,
        f"{dropped} of {len(rows)} live frames missed, and counted": counted
        and 0 < dropped == summary["frames_dropped"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20, choices=range(2, 51), metavar="2..50")
    parser.add_argument("--delay-ms", type=float, default=5, help="added each way")
    parser.add_argument("--keep", type=Path, help="a new directory in which to leave the logs and results")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        directory = (arguments.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
        directory.mkdir(exist_ok=True)
        checks = run_checks(stack, directory, arguments.kills, arguments.delay_ms / 1000)
    for check, passed in checks.items():
        print("ok    " if passed else "FAILED", check)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
