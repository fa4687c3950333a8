"""Prints `Tracker.update`'s times in ms as JSON. It uses documented names only, so any release can run it.

python tools/benchmarks/tracker_timing.py RECORDING FRAME_COUNT
"""

import json
import sys
import time

import stream_lv

RATE_HZ = 35


def main(path: str, frame_count: int) -> None:
    volumes = [(frame.voxels.copy(), frame.geometry) for frame in stream_lv.read(path)]
    with stream_lv.Tracker() as tracker:
        tracker.update(stream_lv.Frame(volumes[0][0], 0.0, volumes[0][1]))
    times_ms = []
    with stream_lv.Tracker() as tracker:
        for n in range(frame_count):
            voxels, geometry = volumes[n % len(volumes)]
            start_s = time.perf_counter()
            tracker.update(stream_lv.Frame(voxels, n / RATE_HZ, geometry))
            times_ms.append(1000 * (time.perf_counter() - start_s))
    print(json.dumps(times_ms))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
