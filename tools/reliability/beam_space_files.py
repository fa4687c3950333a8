"""Write look-alikes of native Philips, Kretz and EchoXFlow files, for the tests, the fuzzer and a benchmark.

The sample positions are computed from each format's own equations, independently of the scan converter.
"""

import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.dataset import Dataset
from scipy import ndimage

from stream_lv.core.frame import Frame
from stream_lv.files import philips_native, qlab

Scene = Callable[[np.ndarray, int], np.ndarray]
"""The uint8 gray values at (..., 3) points in a frame. Points are in mm from the probe, and z is depth."""

ECG_RATE_HZ = 200


@dataclass(frozen=True)
class Sector:
    """The beams to sample: (along y, along x, along the range), with half angles in radians."""

    shape: tuple[int, int, int] = (48, 56, 160)
    half_angles: tuple[float, float] = (0.6, 0.65)
    ranges_mm: tuple[float, float] = (2.0, 150.0)

    def build_grids(self) -> tuple[np.ndarray, ...]:
        """The angle along y, the angle along x and the range, which broadcast to `shape`."""
        limits = [
            (-self.half_angles[0], self.half_angles[0]),
            (-self.half_angles[1], self.half_angles[1]),
            self.ranges_mm,
        ]
        return np.ix_(*(np.linspace(*each, count) for each, count in zip(limits, self.shape, strict=True)))


DEFAULT_SECTOR = Sector()


def get_probe_position_mm(frame: Frame) -> np.ndarray:
    """Of a simulated loop with its depth along z: the center of the first slice."""
    _, height, width = frame.voxels.shape
    return frame.geometry.to_mm(np.array([0, (height - 1) / 2, (width - 1) / 2]))


def create_loop_scene(frames: Sequence[Frame]) -> Scene:
    """A scene that repeats the frames of a simulated loop."""
    probe_mm = get_probe_position_mm(frames[0])

    def sample(points_mm: np.ndarray, index: int) -> np.ndarray:
        frame = frames[index % len(frames)]
        indices = np.moveaxis(frame.geometry.to_index(points_mm + probe_mm), -1, 0)
        return ndimage.map_coordinates(frame.voxels, indices, order=1)

    return sample


def _stack_points(*coordinates: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*coordinates), axis=-1)


def _synthesize_ecg(times_s: np.ndarray, r_wave_times_s: Sequence[float]) -> np.ndarray:
    return sum((1000 * np.exp(-(((times_s - each) / 0.012) ** 2)) for each in r_wave_times_s), 0 * times_s)


def _add_philips_elements(dataset: Dataset, elements: dict[int, tuple[str, Any]]) -> Dataset:
    creators = {0x30: 33, 0x31: 34, 0x32: 35, 0x33: 36, 0x3C: 45}
    for element, (vr, value) in elements.items():
        dataset.add_new((0x200D, element >> 8), "LO", f"Philips US Imaging DD {creators[element >> 8]:03d}")
        dataset.add_new((0x200D, element), vr, value)
    return dataset


def _build_philips_stream(
    name: str, payloads: list[bytes], times_s: Sequence[float], flags: Sequence[int], compress: bool
) -> Dataset:
    headers = [
        struct.pack("<QHHBBHI12x", 7_000_000_000 + round(time_s * 1e6), 0, 0, 0, 0, flag, len(payload))
        for payload, time_s, flag in zip(payloads, times_s, flags, strict=True)
    ]
    records = [
        header + (zlib.compress(payload, 1) if compress else payload)
        for header, payload in zip(headers, payloads, strict=True)
    ]
    *offsets, length = np.cumsum([8 + 4 * len(records), *map(len, records)]).tolist()
    data = struct.pack(f"<II{len(records)}I", length, len(records), *offsets) + b"".join(records)
    content = {
        0x3010: ("IS", len(records)),
        0x3011: ("IS", len(payloads[0]) + 32),
        0x3CF3: ("OB", data + bytes(length % 2)),
        0x3CFA: ("LO", "ZLib" if compress else "None"),
        0x3CFB: ("OB", b"".join(headers)),
    }
    return _add_philips_elements(
        Dataset(), {0x300D: ("LO", name), 0x3CF1: ("SQ", [_add_philips_elements(Dataset(), content)])}
    )


def _build_preview() -> Dataset:
    dataset = qlab.create_instance("1.2.840.10008.5.1.4.1.1.3.1", {})
    dataset.Rows, dataset.Columns, dataset.NumberOfFrames = 16, 16, 1
    dataset.add_new("PixelData", "OB", bytes(256))
    return dataset


def build_philips_native(
    scene: Scene,
    times_s: Sequence[float],
    r_wave_times_s: Sequence[float] = (),
    sector: Sector = DEFAULT_SECTOR,
    *,
    compress: bool = True,
) -> Dataset:
    """A native 3D object with padded pitches and an ECG. Save it with `enforce_file_format=True`."""
    a, b, r = sector.build_grids()
    points_mm = _stack_points(r * np.sin(b), r * np.sin(a) * np.cos(b), r * np.cos(a) * np.cos(b)).swapaxes(
        0, 1
    )
    count_a, count_b, count_r = sector.shape
    padding = [(0, 0), (0, 2), (0, 12)]
    volumes = [
        np.pad(scene(points_mm, index), padding, constant_values=255).tobytes()
        for index in range(len(times_s))
    ]
    ecg_times_s = (
        np.arange(round((times_s[0] - 0.05) * ECG_RATE_HZ), (times_s[-1] + 0.15) * ECG_RATE_HZ) / ECG_RATE_HZ
    )
    flags = np.zeros(len(ecg_times_s), int)
    flags[[np.abs(ecg_times_s - each).argmin() for each in r_wave_times_s if each <= ecg_times_s[-1]]] = 0x40
    samples = [struct.pack("<hh", int(value), 7) for value in _synthesize_ecg(ecg_times_s, r_wave_times_s)]
    streams = [
        _build_philips_stream(
            philips_native.ECG_STREAM, samples, ecg_times_s.tolist(), flags.tolist(), compress
        ),
        _build_philips_stream(philips_native.VOLUME_STREAM, volumes, times_s, [0] * len(volumes), compress),
    ]
    key = 0x5A17
    numbers = {
        0x3102: [r.min()],
        0x3103: [r.max()],
        0x3104: [a.min()],
        0x3105: [a.max()],
        0x3203: [b.min()],
        0x3204: [b.max()],
        0x3207: [1 / np.median(np.diff(times_s)) if len(times_s) > 1 else 0],
        0x3315: [count_r ^ key, count_a ^ key, count_b ^ key, key],
        0x3316: [(count_r + 12) ^ key, (count_a + 2) ^ key, count_b ^ key, key],
    }
    dataset = _build_preview()
    dataset.Manufacturer, dataset.ManufacturerModelName = "Philips Medical Systems", "Look-alike"
    if len(r_wave_times_s) > 1:
        dataset.HeartRate = round(60 / np.median(np.diff(r_wave_times_s)))
    elements = {element: ("LO", [f"{value:.9g}" for value in values]) for element, values in numbers.items()}
    return _add_philips_elements(dataset, {**elements, 0x3CF5: ("SQ", streams)})


def build_kretz(
    scene: Scene, frame_count: int, sector: Sector = DEFAULT_SECTOR, pivot_mm: float = -8.0
) -> bytes:
    """The content of a .vol file, whose sweep axis is at `pivot_mm` and whose angles are unevenly spaced."""
    phi, theta, r = sector.build_grids()
    phi = phi + 0.01 * np.sin(np.pi * phi / phi.max())
    radius = r * np.cos(theta) - pivot_mm
    points_mm = _stack_points(r * np.sin(theta), -radius * np.sin(phi), pivot_mm + radius * np.cos(phi))
    volumes = [scene(points_mm, index).tobytes() for index in range(frame_count)]
    step_mm = np.ptp(r) / (r.size - 1)
    items = {
        **{(0xC000, element): struct.pack("<H", size) for element, size in enumerate(sector.shape[::-1], 1)},
        (0xC100, 1): struct.pack("<d", step_mm / 1000),
        (0xC200, 1): struct.pack("<d", r.min() / step_mm),
        (0xC200, 2): struct.pack("<d", -pivot_mm / step_mm),
        (0xC300, 1): (phi + np.pi / 2).astype("<f8").tobytes(),
        (0xC300, 2): (theta + np.pi / 2).astype("<f8").tobytes(),
        (0xD000, 1): volumes[0],
        **({(0xD600, 1): b"".join(volumes)} if frame_count > 1 else {}),
    }
    return b"KRETZFILE 1.0   " + b"".join(
        struct.pack("<HHI", *tag, len(value)) + value for tag, value in items.items()
    )


def build_kretz_dicom(content: bytes) -> Dataset:
    dataset = _build_preview()
    dataset.add_new(0x7FE10011, "LO", "KRETZ_US")
    dataset.add_new(0x7FE11101, "OB", content + bytes(len(content) % 2))
    return dataset


def write_zarr(
    path: Path,
    arrays: dict[str, np.ndarray],
    attributes: dict[str, Any],
    *,
    zipped: bool = False,
    zarr_format: int = 2,
    **volume_options: Any,
) -> Path:
    """Write a store with the zarr package. `volume_options` go to `create_array` for 4D arrays."""
    import zarr

    path.parent.mkdir(parents=True, exist_ok=True)
    with zarr.storage.ZipStore(path, mode="w") if zipped else zarr.storage.LocalStore(path) as store:
        group = zarr.create_group(store, zarr_format=zarr_format, attributes=attributes)
        for name, values in arrays.items():
            options = {"chunks": (1, *values.shape[1:]), **volume_options} if values.ndim == 4 else {}
            group.create_array(name, data=values, config={"write_empty_chunks": True}, **options)
    return path


def write_echoxflow(
    path: Path,
    scene: Scene,
    times_s: Sequence[float],
    r_wave_times_s: Sequence[float] = (),
    sector: Sector = DEFAULT_SECTOR,
    *,
    stitch_beat_count: int = 1,
    first_slab: int = 0,
    states_beat_count: bool = True,
    **zarr_options: Any,
) -> Path:
    """With several stitched beats, each frame stores one slab of the elevations, which changes at each R."""
    e, a, r = sector.build_grids()
    points_mm = _stack_points(r * np.sin(a), r * np.cos(a) * np.sin(e), r * np.cos(a) * np.cos(e))
    slabs = np.split(points_mm, stitch_beat_count)
    beats = np.searchsorted(r_wave_times_s, np.add(times_s, 1e-9)) - 1
    volumes = [
        scene(slabs[(first_slab - beat) % stitch_beat_count], index) for index, beat in enumerate(beats)
    ]
    origin_s, ecg_times_s = 500.0, np.arange(0, times_s[-1] + 0.1, 1 / ECG_RATE_HZ)
    geometry = {
        "coordinate_system": "spherical_sector_3d",
        "DepthStart": r.min() / 1000,
        "DepthEnd": r.max() / 1000,
        "Width": 2 * a.max(),
        "ElevationWidth": 2 * e.max(),
    }
    metadata = {
        "qrs_trigger_times": list(map(float, r_wave_times_s)),
        "time_reference": {"basis": "relative_to_volume_origin", "volume_time_origin_s": origin_s},
        **({"stitch_beat_count": stitch_beat_count} if states_beat_count else {}),
    }
    arrays = {
        "data/3d_brightness_mode": np.stack(volumes),
        "timestamps/3d_brightness_mode": origin_s + np.array(times_s),
        "data/ecg": _synthesize_ecg(ecg_times_s, r_wave_times_s).astype(np.float32),
        "timestamps/ecg": ecg_times_s,
    }
    manifest = {"sectors": [{"geometry": geometry}], "metadata": metadata}
    return write_zarr(path, arrays, {"recording_manifest": manifest}, **zarr_options)


def write_echoxflow_mesh(
    path: Path, recording_id: str | None, vertices_mm: np.ndarray, faces: np.ndarray, times_s: Sequence[float]
) -> Path:
    """A mesh store for (frames, vertices, 3) points in a scene's coordinates, linked to `recording_id`."""
    frame_count, vertex_count, _ = vertices_mm.shape
    x, y, z = vertices_mm.reshape(-1, 3).T / 1000
    group = "data/3d_left_ventricle_mesh"
    arrays = {
        f"{group}/point_values": np.column_stack([-x, z, y]).astype(np.float32),
        f"{group}/face_values": np.tile(faces, (frame_count, 1)).astype(np.int32),
        f"{group}/point_frame_offsets": np.arange(frame_count + 1) * vertex_count,
        f"{group}/face_frame_offsets": np.arange(frame_count + 1) * len(faces),
        "timestamps/3d_left_ventricle_mesh": np.array(times_s),
    }
    manifest = {"linked_volume": {"recording_id": recording_id}} if recording_id else {}
    return write_zarr(path, arrays, {"recording_manifest": manifest})
