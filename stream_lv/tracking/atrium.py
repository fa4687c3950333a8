"""The left atrium, segmented from the ventricle's pose and closed by its mitral plane."""

from functools import cache

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.messages import ChamberMesh
from stream_lv.core.surface import Ventricle
from stream_lv.models.onnx_models import OnnxSegmenter
from stream_lv.models.protocols import Segmenter
from stream_lv.models.ray_grid import ATRIUM_RAYS, GRAY_OVERSAMPLING
from stream_lv.tracking.profiles import sample_rays
from stream_lv.tracking.region import RegionCropper
from stream_lv.tracking.segmentation import compute_moments

_VOXEL_MM = 1.8
_STEPS = ATRIUM_RAYS.build_vectors() / ATRIUM_RAYS.samples


@cache
def _load_default_segmenter() -> Segmenter:
    return OnnxSegmenter("default", "atrium", ATRIUM_RAYS)


def segment_atrium(
    frame: Frame, ventricle: Ventricle, segmenter: Segmenter | None = None
) -> ChamberMesh | None:
    """The atrium behind a ventricle's mitral plane, or None unless it lies within the sector."""
    pose, rays = ventricle.pose, ATRIUM_RAYS
    region = RegionCropper(_VOXEL_MM, rays).crop(frame, pose)
    gray = sample_rays(region.voxels, region.geometry, pose, rays, rays.samples, GRAY_OVERSAMPLING)
    output = (segmenter or _load_default_segmenter()).segment(gray)
    if output.presence[0] < 0.5:
        return None
    mean, _ = compute_moments(output.crossings.reshape(1, -1, rays.samples))
    rings = pose.to_mm(rays.center + mean.reshape(rays.rows, rays.columns, 1) * _STEPS)
    vertices = np.vstack([rings[0].mean(axis=0), rings.reshape(-1, 3), rings[-1].mean(axis=0)])
    normal = ventricle.endo.normal
    vertices -= np.outer(np.maximum((vertices - pose.base) @ normal, 0), normal)
    return ChamberMesh(vertices, rays.columns)
