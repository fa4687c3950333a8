"""True walls as closed meshes, from the simulator's files, label volumes and mesh files."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.surface import SECTORS, compute_enclosed_volume_ml
from stream_lv.errors import InputError
from stream_lv.files import Recording
from stream_lv.measures.strain import compute_peak_strains


class TriangleMesh(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray

    @property
    def volume_ml(self) -> float:
        return abs(compute_enclosed_volume_ml(self.vertices, self.faces))


class WallMeshes(NamedTuple):
    endo: TriangleMesh
    epi: TriangleMesh | None = None


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The true surfaces in the labelled frames with the largest and smallest cavity, which may be one frame.

    Attributes
    ----------
    walls, atria
        The left ventricle and the left atrium by frame index. `atria` has only the frames that label one.
    """

    ed_frame: int
    es_frame: int
    walls: dict[int, WallMeshes] = field(repr=False)
    gls_percent: float | None = None
    atria: dict[int, TriangleMesh] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class LabelValues:
    """The label value of each structure. Without `cavity`, it is the value that the other one encloses."""

    cavity: int | None = None
    myocardium: int | None = None
    atrium: int | None = None

    def __post_init__(self) -> None:
        if self.myocardium is not None and self.cavity is None:
            raise InputError("--myocardium needs --cavity as well")


ARCHIVE_LABEL_VALUES = LabelValues(cavity=1, myocardium=2, atrium=3)
"""The values of a `.labels.npz` archive, which are those of CAMUS."""


def build_truth_from_vertices(endo: np.ndarray, epi: np.ndarray, faces: np.ndarray) -> GroundTruth:
    """From material points (frames, vertices, 3): the apex, rings of 48, and the base center."""
    endo, epi = np.asarray(endo, float), np.asarray(epi, float)
    volumes = [TriangleMesh(vertices, faces).volume_ml for vertices in endo]
    ed, es = int(np.argmax(volumes)), int(np.argmin(volumes))
    walls = {n: WallMeshes(TriangleMesh(endo[n], faces), TriangleMesh(epi[n], faces)) for n in (ed, es)}
    has_rings = len(endo) > 2 and (endo.shape[1] - 2) % SECTORS == 0
    return GroundTruth(ed, es, walls, compute_peak_strains(endo, ed=ed)[0] if has_rings else None)


def load_archive_truth(path: Path, images: Recording, values: LabelValues) -> GroundTruth:
    """From an .npz archive of `labels` (frames, z, y, x), or of the simulator's `endo`, `epi` and `faces`."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            if "labels" not in archive:
                return _build_simulator_truth(archive, len(images))
            labels = archive["labels"]
        if labels.shape != (expected_shape := (len(images), *images.shape)):
            raise ValueError(f"its labels have shape {labels.shape}, and the images {expected_shape}")
        frames = [Frame(volume, None, images.geometry) for volume in labels]
        return build_truth_from_labels(frames, ARCHIVE_LABEL_VALUES if values.cavity is None else values)
    except (OSError, EOFError, ValueError, KeyError, IndexError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not valid ground truth for {images.path.name}: {error}") from None


def _build_simulator_truth(archive: Mapping[str, np.ndarray], frame_count: int) -> GroundTruth:
    endo, epi = archive["endo"], archive["epi"]
    if not (endo.shape == epi.shape == (frame_count, endo.shape[1], 3) and np.isfinite([endo, epi]).all()):
        raise ValueError(f"it has vertices of shape {endo.shape} for {frame_count} frames")
    return build_truth_from_vertices(endo, epi, archive["faces"])


def build_truth_from_labels(labels: Sequence[Frame], values: LabelValues) -> GroundTruth:
    """From a label volume for each frame. An empty volume is an unlabeled frame."""
    cavity_sizes = {}
    for index, frame in enumerate(labels):
        if frame.voxels.any():
            values = values if values.cavity is not None else _infer_label_values(frame.voxels)
            if voxel_count := np.count_nonzero(frame.voxels == values.cavity):
                cavity_sizes[index] = voxel_count * abs(np.linalg.det(frame.geometry.steps))
    if not cavity_sizes:
        raise InputError(
            f"the labels contain no cavity{f' (value {values.cavity})' if values.cavity else ''}"
        )
    ed, es = max(cavity_sizes, key=cavity_sizes.__getitem__), min(cavity_sizes, key=cavity_sizes.__getitem__)
    walls, atria = {}, {}
    for index in sorted({ed, es}):
        frame = labels[index]
        cavity, myocardium, atrium = (frame.voxels == value for value in astuple(values))
        epi = _extract_surface(cavity | myocardium, frame.geometry) if myocardium.any() else None
        walls[index] = WallMeshes(_extract_surface(cavity, frame.geometry), epi)
        if atrium.any():
            atria[index] = _extract_surface(atrium, frame.geometry)
    return GroundTruth(ed, es, walls, atria=atria)


def _infer_label_values(voxels: np.ndarray) -> LabelValues:
    from scipy import ndimage

    values = np.unique(voxels[voxels != 0]).tolist()
    if len(values) > 2:
        listing = ", ".join(f"{value:g}" for value in values[:6]) + (", ..." if len(values) > 6 else "")
        raise InputError(f"the labels contain the values {listing}. Specify --cavity and --myocardium.")
    boundary_values = voxels[(voxels != 0) & ~ndimage.binary_erosion(voxels != 0)]
    return LabelValues(*sorted(values, key=lambda value: np.count_nonzero(boundary_values == value)))


def _extract_surface(mask: np.ndarray, geometry: Geometry) -> TriangleMesh:
    """The surface of a (z, y, x) mask in LPS mm. A slight blur removes voxel steps, which would add area."""
    from scipy import ndimage
    from skimage.measure import marching_cubes

    (box,) = ndimage.find_objects(mask.astype(np.uint8))
    step = max(1, int(1.3 / max(geometry.spacing_mm)))
    margin = 3 + step
    filled = ndimage.binary_fill_holes(np.pad(mask[box], margin))
    smoothed = ndimage.gaussian_filter(filled.astype(np.float32), 0.6)
    if not (smoothed[::step, ::step, ::step] > 0.5).any():
        raise InputError(f"a label of {np.count_nonzero(mask)} voxels is too small to have a surface")
    vertices, faces, _, _ = marching_cubes(smoothed, 0.5, step_size=step)
    return TriangleMesh(geometry.to_mm(vertices + [edge.start - margin for edge in box]), faces)


def read_mesh(path: Path) -> TriangleMesh:
    """Read a legacy VTK polygon file."""
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkFiltersCore import vtkTriangleFilter
    from vtkmodules.vtkIOLegacy import vtkPolyDataReader

    reader: Any = vtkPolyDataReader(file_name=str(path))
    mesh = (reader >> vtkTriangleFilter())() if path.is_file() and reader.IsFilePolyData() else None
    if mesh is None or not mesh.GetNumberOfPolys():
        raise InputError(f"{path} is missing, or is not a VTK surface")
    faces = vtk_to_numpy(mesh.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    return TriangleMesh(vtk_to_numpy(mesh.GetPoints().GetData()).astype(float), faces.copy())
