"""The mesh files of a result, and their time series."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from stream_lv.core.messages import LEFT_ATRIUM, ChamberMesh, Result
from stream_lv.core.surface import Surface
from stream_lv.measures.segments import SEGMENTS, assign_vertex_segments
from stream_lv.measures.summary import Summary
from stream_lv.results import layout, vtk_xml
from stream_lv.results.curves import SEGMENT_STRAIN_KEYS, get_segment_strain
from stream_lv.results.records import StoredFrames

_PARTS = (*layout.WALLS, LEFT_ATRIUM)


def get_meshes(result: Result) -> dict[str, Surface | ChamberMesh]:
    """The surfaces that a frame has, by the prefix of their file names."""
    meshes = zip(_PARTS, (result.endo, result.epi, result.chambers.get(LEFT_ATRIUM)), strict=True)
    return {name: mesh for name, mesh in meshes if mesh is not None}


def write_frame_meshes(directory: Path, result: Result, wall_data: Mapping[str, np.ndarray]) -> None:
    """Write a frame's meshes. `wall_data` holds per-vertex arrays for both walls of the LV."""
    for name, mesh in get_meshes(result).items():
        point_data = dict(wall_data) if name in layout.WALLS else {}
        if name == "endo" and result.quality:
            rings = result.quality.confidence
            point_data["confidence"] = np.concatenate([[rings[0].mean()], rings.ravel(), [rings[-1].mean()]])
        content = vtk_xml.encode_vtp(mesh.vertices, mesh.faces, point_data)
        (directory / layout.MESHES / layout.format_mesh_name(name, result.index)).write_bytes(content)


def write_annotated_meshes(directory: Path, results: Iterable[Result], summary: Summary) -> None:
    """Write meshes with each vertex's AHA segment number, and that segment's speckle strain.

    The center of the base has segment 0. Strain is NaN there, and in frames outside the measured beats.
    """
    segment_numbers = np.append(assign_vertex_segments(summary.orientation)[:-1] + 1, 0)
    strain_by_frame = {
        index: {key: values[n] for key, values in strain.items()}
        for beat in [*summary.beats, *filter(None, [summary.typical])]
        if (strain := get_segment_strain(beat))
        for n, index in enumerate(beat.frames.tolist())
    }
    unknown = dict.fromkeys(SEGMENT_STRAIN_KEYS if strain_by_frame else (), np.full(len(SEGMENTS), np.nan))
    for result in results:
        strain = strain_by_frame.get(result.index, unknown)
        point_data = {key: np.append(np.nan, values)[segment_numbers] for key, values in strain.items()}
        write_frame_meshes(directory, result, {"segment": segment_numbers, **point_data})


def write_series(directory: Path, frames: StoredFrames) -> None:
    def list_entries() -> Iterator[tuple[float, int, str]]:
        for row in frames.rows:
            if frames.has_surfaces(index := int(row["frame"])):
                for part, name in enumerate(_PARTS if row["la_ml"] else layout.WALLS):
                    yield float(row["time_s"] or index), part, layout.format_mesh_name(name, index)

    (directory / layout.SERIES).write_text(vtk_xml.encode_pvd(list_entries()), encoding="utf-8")
