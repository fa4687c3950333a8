"""Track one simulated heart stored as Cartesian, native Philips, EchoXFlow and Kretz files.

Prints each format's volumes and its time per frame, relative to the Cartesian QLAB file:

    python -m tools.benchmarks.beam_space
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from stream_lv import Tracker
from stream_lv.files import Recording, read, write
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.session import track_recording
from stream_lv.simulate import FULL_SIZE, SimulatedLoop
from tools.reliability import beam_space_files

BEAM_SHAPE = (56, 64, 404)
"""Beams in elevation and in azimuth, and samples per beam, as in a native Philips file."""


def write_formats(directory: Path, loop: SimulatedLoop) -> dict[str, Path]:
    frames, times_s = list(loop), loop.times_s.tolist()
    scene, first = beam_space_files.create_loop_scene(frames), frames[0]
    x, y, z = (
        first.geometry.to_mm(np.argwhere(first.voxels)) - beam_space_files.get_probe_position_mm(first)
    ).T
    half_angles = (
        float(np.quantile(np.arctan2(np.abs(y), z), 0.999)),
        float(np.quantile(np.arctan2(np.abs(x), z), 0.999)),
    )
    sector = beam_space_files.Sector(BEAM_SHAPE, half_angles, (0.0, float(z.max())))
    names = {"Cartesian": "qlab.dcm", "Philips": "native.dcm", "EchoXFlow": "loop.zarr", "Kretz": "loop.vol"}
    paths = {format_name: directory / name for format_name, name in names.items()}
    write(paths["Cartesian"], frames)
    beam_space_files.build_philips_native(scene, times_s, (), sector).save_as(
        paths["Philips"], enforce_file_format=True
    )
    beam_space_files.write_echoxflow(paths["EchoXFlow"], scene, times_s, (), sector)
    paths["Kretz"].write_bytes(beam_space_files.build_kretz(scene, len(frames), sector))
    return paths


def time_frames_ms(recording: Recording) -> tuple[float, float]:
    """The median CPU time to read a frame, and to read it and pass it to `Tracker.update`."""
    read_s, total_s = [], []
    with Tracker() as tracker:
        for index in range(len(recording)):
            start_s = time.process_time()
            frame = recording[index]
            read_s.append(time.process_time() - start_s)
            tracker.update(frame)
            total_s.append(time.process_time() - start_s)
    return 1000 * statistics.median(read_s), 1000 * statistics.median(total_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    loop, graph = (
        SimulatedLoop(seed=options.seed, frames=options.frames, shape=FULL_SIZE),
        load_config("default"),
    )
    print("Times are CPU ms per frame, and ratios are to the Cartesian file.")
    print(f"{'Format':<10} {'Grid':>16} {'EDV':>14} {'ESV':>14} {'read':>6} {'Tracker':>14} {'track':>14}")
    with tempfile.TemporaryDirectory() as directory:
        paths, baseline = write_formats(Path(directory), loop), None
        track_recording(read(paths["Cartesian"]), Path(directory, "warm-up"), graph)
        for name, path in paths.items():
            recording = read(path, frame_rate=loop.frame_rate)
            read_ms, tracker_ms = time_frames_ms(recording)
            start_s = time.process_time()
            summary = track_recording(recording, Path(directory, name), graph)
            track_ms = 1000 * (time.process_time() - start_s) / len(recording)
            values = np.array([summary["edv_ml"], summary["esv_ml"], tracker_ms, track_ms], float)
            baseline = values if baseline is None else baseline
            cells = [
                f"{value:6.1f} ({ratio:5.3f})" for value, ratio in zip(values, values / baseline, strict=True)
            ]
            print(
                f"{name:<10} {recording.shape!s:>16}",
                *cells[:2],
                f"{read_ms:6.1f}",
                *cells[2:],
                flush=True,
            )


if __name__ == "__main__":
    main()
