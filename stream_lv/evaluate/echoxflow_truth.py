"""Ground truth from the clinical LV meshes of the EchoXFlow data set."""

import os
from pathlib import Path

import numpy as np

from stream_lv.errors import InputError
from stream_lv.evaluate.ground_truth import GroundTruth, TriangleMesh, WallMeshes
from stream_lv.files import Recording, echoxflow
from stream_lv.files.recording import wrap_read_errors
from stream_lv.files.zarr_store import ZarrArray, ZarrStore

MESH = "data/3d_left_ventricle_mesh"
_MESH_TIMES = "timestamps/3d_left_ventricle_mesh"
_MESH_METERS_TO_IMAGE_MM = 1000 * np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]])
_MAX_MESH_FRAMES = 2000


def find_annotated_store(mesh_path: Path) -> Path | None:
    """The store of the volumes that the LV mesh in `mesh_path` annotates. None if it has no such mesh."""
    mesh_path = Path(os.path.abspath(mesh_path))
    with wrap_read_errors(mesh_path):
        store = ZarrStore(mesh_path)
        if not store.has_array(f"{MESH}/point_values"):
            return None
        if store.has_array(echoxflow.VOLUMES):
            return mesh_path
        link = echoxflow.get_manifest(store).get("linked_volume") or {}
        recording_id, catalog = str(link.get("recording_id", "")), echoxflow.find_catalog(mesh_path)
        # Only the last component of a stored path is used, so that a store cannot name any other file.
        names = (link.get("relative_zarr_path"), link.get("recording_zarr_path"), f"{recording_id}.zarr")
        candidates = [
            catalog.paths.get(recording_id),
            catalog.source_paths.get(mesh_path),
            *(mesh_path.parent / Path(name).name for name in names if name),
        ]
        if volume_path := next((path for path in candidates if path and echoxflow.is_store(path)), None):
            return volume_path
        raise InputError(f"the recording that its mesh annotates, {recording_id[:80]!r}, was not found.")


def load_mesh_truth(mesh_path: Path, images: Recording) -> GroundTruth:
    """The endocardium at the frames of one beat whose meshes are the largest and the smallest."""
    with wrap_read_errors(mesh_path):
        meshes, mesh_times_s = _read_meshes(ZarrStore(mesh_path))
        by_frame = {frame: meshes[index] for frame, index in _match_meshes(mesh_times_s, images).items()}
        volumes_ml = {frame: mesh.volume_ml for frame, mesh in by_frame.items()}
    ed, es = max(volumes_ml, key=volumes_ml.__getitem__), min(volumes_ml, key=volumes_ml.__getitem__)
    return GroundTruth(ed, es, {frame: WallMeshes(by_frame[frame]) for frame in (ed, es)})


def _read_meshes(store: ZarrStore) -> tuple[list[TriangleMesh], np.ndarray]:
    """The closed endocardial meshes in the images' mm, and their times."""
    points, faces, point_offsets, face_offsets = (
        ZarrArray(store, f"{MESH}/{name}").read_all()
        for name in ("point_values", "face_values", "point_frame_offsets", "face_frame_offsets")
    )
    times_s, count = echoxflow.read_times(store, _MESH_TIMES), len(point_offsets) - 1
    if not (0 < count <= _MAX_MESH_FRAMES and count == len(times_s) == len(face_offsets) - 1):
        raise InputError(f"its mesh has {count} frames and {len(times_s)} times.")
    if (np.diff([point_offsets, face_offsets]) <= 0).any() or not np.isfinite(points).all():
        raise InputError("its mesh has an empty frame or an invalid point.")
    indices = _select_component(store, count)
    meshes = [
        _close_mesh(
            points[point_offsets[index] : point_offsets[index + 1]] @ _MESH_METERS_TO_IMAGE_MM,
            faces[face_offsets[index] : face_offsets[index + 1]],
        )
        for index in indices
    ]
    return meshes, times_s[indices]


def _select_component(store: ZarrStore, frame_count: int) -> range:
    """The mesh frames of the endocardium."""
    name = f"{MESH}/point_component_offsets"
    offsets = ZarrArray(store, name).read_all() if store.has_array(name) else np.zeros(0)
    if len(offsets) <= 2:
        return range(frame_count)
    names = [each.lower() for each in ZarrArray(store, f"{MESH}/component_names").read_all().astype(str)]
    matches = [index for index, each in enumerate(names) if "endo" in each or each == "lv"]
    if len(matches) != 1:
        raise InputError(f"its mesh has the components {names[:8]}, of which the endocardium is ambiguous.")
    return range(frame_count)[offsets[matches[0]] : offsets[matches[0] + 1]]


def _close_mesh(vertices: np.ndarray, faces: np.ndarray) -> TriangleMesh:
    """Triangulate quadrilaterals, merge coincident vertices, and cap an open base with a fan."""
    if faces.min() < 0 or faces.shape[1] not in (3, 4):
        raise InputError("its mesh has an invalid face.")
    triangles = faces if faces.shape[1] == 3 else np.vstack([faces[:, :3], faces[:, [0, 2, 3]]])
    vertices, merged_indices = np.unique(vertices, axis=0, return_inverse=True)
    triangles = merged_indices.reshape(-1)[triangles]
    triangles = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
    starts, ends = triangles.reshape(-1), np.roll(triangles, -1, axis=1).reshape(-1)
    is_boundary = ~np.isin(ends * len(vertices) + starts, starts * len(vertices) + ends)
    if not is_boundary.any():
        return TriangleMesh(vertices, triangles)
    starts, ends = starts[is_boundary], ends[is_boundary]
    cap = np.column_stack([ends, starts, np.full(len(starts), len(vertices))])
    return TriangleMesh(np.vstack([vertices, vertices[starts].mean(axis=0)]), np.vstack([triangles, cap]))


def _match_meshes(mesh_times_s: np.ndarray, images: Recording) -> dict[int, int]:
    """The mesh index for each frame of one beat. The meshes span one R-R interval."""
    if images.times_s is None:
        raise InputError(f"{images.path.name} has no frame times to match its meshes by.")
    times_s, r_wave_times_s = np.array(images.times_s), np.array(images.context.r_wave_times_s)
    if len(r_wave_times_s) < 2:
        frames = np.flatnonzero((times_s >= mesh_times_s[0] - 1e-3) & (times_s <= mesh_times_s[-1] + 1e-3))
        targets_s = times_s[frames]
    else:
        firsts = np.searchsorted(times_s, r_wave_times_s - 1e-6)
        frame_counts = np.diff(firsts)
        coverage = frame_counts / np.diff(r_wave_times_s)
        # Among the complete beats, the one nearest to the meshes' own time is the one that was traced.
        complete = np.flatnonzero(coverage >= 0.85 * coverage.max())
        beat = complete[np.abs(r_wave_times_s[complete] - mesh_times_s[0]).argmin()]
        frames = np.arange(firsts[beat], firsts[beat + 1])
        targets_s = np.interp(times_s[frames], r_wave_times_s[beat : beat + 2], mesh_times_s[[0, -1]])
    if not len(frames):
        raise InputError(f"its meshes do not overlap the frames of {images.path.name} in time.")
    nearest = np.abs(targets_s[:, None] - mesh_times_s).argmin(axis=1)
    return dict(zip(frames.tolist(), nearest.tolist(), strict=True))
