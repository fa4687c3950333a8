"""The 3D B-mode loops of the EchoXFlow data set: beam-space volumes and an ECG in Zarr stores."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from stream_lv.core.acquisition import EcgTrace
from stream_lv.errors import InputError
from stream_lv.files.beat_stitching import BeatStitcher
from stream_lv.files.frustum import Frustum, build_beam_space_recording
from stream_lv.files.limits import NotVolumetricError, check_size
from stream_lv.files.recording import RawRecording, TruncatedFileError, wrap_read_errors
from stream_lv.files.zarr_store import ROOT_FILES, ZarrArray, ZarrStore

FORMAT = "EchoXFlow Zarr store"
VOLUMES = "data/3d_brightness_mode"
CATALOG = "croissant.json"

_MAX_CATALOG_BYTES = 2**30
_MAX_STITCHED_BEATS = 16
_MAX_PITCH_RATIO = 1.9


def is_store(path: Path) -> bool:
    """Whether `path` is a Zarr store, of any content."""
    if path.is_dir():
        return any((path / name).is_file() for name in ROOT_FILES)
    return path.name.lower().endswith((".zarr", ".zarr.zip")) and path.is_file()


def is_zipped_store(path: Path) -> bool:
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
        return any(name.rpartition("/")[2] in ROOT_FILES for name in archive.namelist())
    return is_store(path)


def has_volumes(path: Path) -> bool:
    """Whether a store has a 3D loop. True if it is damaged, so that opening it reports the damage."""
    with suppress(InputError), wrap_read_errors(path):
        return ZarrStore(path).has_array(VOLUMES)
    return True


def list_sample_files(path: Path, *, every_chunk: bool) -> Iterator[Path]:
    """The root attributes and the image chunks of a directory store, for its fingerprint."""
    yield from filter(Path.is_file, (path / ".zattrs", path / "zarr.json"))
    files = sorted(filter(Path.is_file, (path / VOLUMES).rglob("*")))
    yield from files if every_chunk else files[:: max(len(files) // 8, 1)]


@dataclass(frozen=True)
class Catalog:
    """What `croissant.json` adds to the stores.

    Attributes
    ----------
    stitch_beat_counts, source_paths
        By store path: the number of stitched beats, and the store of the volumes that a mesh annotates.
    paths
        By recording ID.
    """

    stitch_beat_counts: dict[Path, int]
    source_paths: dict[Path, Path]
    paths: dict[str, Path]


def find_catalog(store_path: Path) -> Catalog:
    """The catalog in the nearest directory above a store, or an empty one."""
    for directory in Path(os.path.abspath(store_path)).parents:
        if (path := directory / CATALOG).is_file():
            return _load_catalog(path, path.stat().st_mtime_ns)
    return Catalog({}, {}, {})


@lru_cache(maxsize=1)
def _load_catalog(path: Path, _modified_ns: int) -> Catalog:
    with wrap_read_errors(Path(CATALOG)):
        if path.stat().st_size > _MAX_CATALOG_BYTES:
            raise InputError(f"it exceeds the limit of {_MAX_CATALOG_BYTES} bytes.")
        record_sets = json.loads(path.read_bytes()).get("recordSet", [])
        tables = {each.get("@id"): each.get("data", []) for each in record_sets}
        catalog = Catalog({}, {}, {})
        links = [
            (row.get("recording_links/source_recording_id"), row.get("recording_links/linked_recording_id"))
            for row in tables.get("recording_links", [])
        ]
        for row in tables.get("recordings", []):
            store_path = Path(os.path.normpath(path.parent / row["recordings/zarr_path"]))
            if not store_path.is_relative_to(path.parent):
                continue
            recording_id = row.get("recordings/recording_id")
            catalog.paths[recording_id] = store_path
            links.append((recording_id, row.get("recordings/source_recording_id")))
            if beat_count := row.get("recordings/stitch_beat_count"):
                catalog.stitch_beat_counts[store_path] = int(beat_count)
        for derived_id, source_id in links:
            if source_id and derived_id in catalog.paths and source_id in catalog.paths:
                catalog.source_paths[catalog.paths[derived_id]] = catalog.paths[source_id]
        return catalog


def get_manifest(store: ZarrStore) -> dict[str, Any]:
    return dict(store.attributes.get("recording_manifest") or {})


def get_array_name(reference: Any) -> str | None:
    """The array that a manifest entry refers to."""
    keys = ("array_path", "zarr_path", "path") if isinstance(reference, dict) else ()
    return next((str(reference[key]).strip("/") for key in keys if reference.get(key)), None)


def subtract_time_origin(times_s: np.ndarray, manifest: dict[str, Any]) -> np.ndarray:
    """Times relative to the manifest's origin. Those of which any precedes it are relative already."""
    reference = (manifest.get("metadata") or {}).get("time_reference") or {}
    origin_s = float(reference.get("volume_time_origin_s") or reference.get("origin_s") or 0)
    return times_s - origin_s if len(times_s) and times_s.min() >= origin_s - 1e-6 else times_s


def read_times(store: ZarrStore, name: str) -> np.ndarray:
    return ZarrArray(store, name).read_all().astype(float).reshape(-1)


def open_echoxflow(path: Path) -> RawRecording:
    try:
        store = ZarrStore(path)
    except zipfile.BadZipFile:
        raise TruncatedFileError(
            "this zipped Zarr store is truncated or damaged. Download it again."
        ) from None
    if not store.has_array(VOLUMES):
        raise NotVolumetricError(f"this Zarr store has no {VOLUMES}, so it is a 2D clip, a trace or a mesh.")
    volumes, manifest = ZarrArray(store, VOLUMES), get_manifest(store)
    if len(volumes.shape) != 4 or volumes.dtype != np.uint8:
        raise InputError(
            f"{VOLUMES} must be uint8 with 4 axes, not {volumes.dtype} of shape {volumes.shape}."
        )
    count, *shape = volumes.shape
    check_size(count, shape, volumes.dtype)
    sector = _find_sector(manifest)
    times_s = _read_frame_times(store, manifest, sector)
    r_wave_times_s, ecg = _get_r_wave_times(manifest), _read_ecg(store, manifest)
    stated_beat_count = _get_stitch_beat_count(store, manifest)
    beat_count, load_beams = stated_beat_count or 1, volumes.read_frame
    if beat_count > 1:
        if times_s is None or len(times_s) != count or not (np.diff(times_s) > 0).all():
            raise InputError(f"it was acquired over {beat_count} beats, but has no valid frame times.")
        axis = int(shape[1] < shape[0])  # not recorded; a slab is thinnest along it
        shape[axis] *= beat_count
        check_size(1, shape, volumes.dtype)
        stitcher = BeatStitcher(volumes.read_frame, times_s, r_wave_times_s, beat_count, axis)
        count, load_beams, times_s = len(stitcher.times_s), stitcher.load_volume, stitcher.times_s
        r_wave_times_s, ecg = stitcher.r_wave_times_s, ecg and stitcher.select_ecg(ecg)
    frustum = _build_frustum(sector["geometry"], shape)
    recording = build_beam_space_recording(FORMAT, count, frustum, load_beams)
    context = replace(recording.context, r_wave_times_s=tuple(r_wave_times_s.tolist()), ecg=ecg)
    recording = replace(recording, times_s=times_s, context=context)
    if beat_count > 1:
        recording = recording.add_note(
            f"Each volume was stitched from {beat_count} beats, in an order estimated from the seams."
        )
        if stitcher.is_order_ambiguous:
            recording = recording.add_review_reason(
                "the images do not show in which order the stitched slabs belong"
            )
    pitches = [np.diff(angles).mean() for angles in (frustum.plane_angles, frustum.beam_angles)]
    if stated_beat_count is None and max(pitches) > _MAX_PITCH_RATIO * min(pitches):
        recording = recording.add_review_reason(
            f"the sparse volumes may be unstitched slabs; keep the store below its {CATALOG}"
        )
    if missing_count := sum(not store.has_key(key) for key in volumes.iterate_chunk_keys()):
        recording = recording.add_review_reason(
            f"{missing_count} image chunks are missing from the store, and are black"
        )
    return recording


def _find_sector(manifest: dict[str, Any]) -> dict[str, Any]:
    for sector in manifest.get("sectors") or []:
        geometry = sector.get("geometry") or {}
        is_3d = (
            geometry.get("coordinate_system") == "spherical_sector_3d"
            or get_array_name(sector.get("frames")) == VOLUMES
        )
        if is_3d and {"DepthStart", "DepthEnd", "Width"} <= set(geometry):
            return dict(sector)
    raise InputError("its recording_manifest has no spherical_sector_3d geometry. Download the store again.")


def _build_frustum(geometry: dict[str, Any], shape: list[int]) -> Frustum:
    def get_number(key: str) -> float:
        return float(np.ravel(geometry[key])[0])

    azimuth = get_number("Width")
    elevation = azimuth if geometry.get("ElevationWidth") is None else get_number("ElevationWidth")
    if not min(azimuth, elevation) > 0:
        raise InputError(f"its sector widths of {azimuth:g} and {elevation:g} rad are impossible.")
    return Frustum(
        np.linspace(-elevation / 2, elevation / 2, shape[0]),
        np.linspace(-azimuth / 2, azimuth / 2, shape[1]),
        np.linspace(1000 * get_number("DepthStart"), 1000 * get_number("DepthEnd"), shape[2]),
    )


def _read_frame_times(
    store: ZarrStore, manifest: dict[str, Any], sector: dict[str, Any]
) -> np.ndarray | None:
    references = (sector.get("timestamps"), (manifest.get("timelines") or {}).get("frame_timestamps"))
    for name in (*map(get_array_name, references), "timestamps/3d_brightness_mode"):
        if name and store.has_array(name):
            return subtract_time_origin(read_times(store, name), manifest)
    return None


def _get_r_wave_times(manifest: dict[str, Any]) -> np.ndarray:
    metadata = manifest.get("metadata") or {}
    times_s = np.unique(np.array(metadata.get("qrs_trigger_times") or [], float))
    times_s = times_s[np.isfinite(times_s)]
    is_relative = (metadata.get("time_reference") or {}).get("basis") == "relative_to_volume_origin"
    return times_s if is_relative else subtract_time_origin(times_s, manifest)


def _read_ecg(store: ZarrStore, manifest: dict[str, Any]) -> EcgTrace | None:
    if not (store.has_array("data/ecg") and store.has_array("timestamps/ecg")):
        return None
    times_s = subtract_time_origin(read_times(store, "timestamps/ecg"), manifest)
    values = ZarrArray(store, "data/ecg").read_all().astype(np.float32).reshape(-1)
    is_valid = len(values) == len(times_s) > 1 and np.isfinite(times_s).all() and (np.diff(times_s) > 0).all()
    return EcgTrace(times_s, np.nan_to_num(values, posinf=0, neginf=0)) if is_valid else None


def _get_stitch_beat_count(store: ZarrStore, manifest: dict[str, Any]) -> int | None:
    """From the store, or else from the catalog, which is large. None if neither states it."""
    sources = (manifest, manifest.get("metadata") or {}, store.attributes)
    stated = next(
        (source["stitch_beat_count"] for source in sources if source.get("stitch_beat_count")), None
    )
    stated = stated or find_catalog(store.path).stitch_beat_counts.get(Path(os.path.abspath(store.path)))
    if stated is not None and not 1 <= int(stated) <= _MAX_STITCHED_BEATS:
        raise InputError(
            f"its stitch_beat_count of {int(stated)} is not between 1 and {_MAX_STITCHED_BEATS}."
        )
    return None if stated is None else int(stated)
