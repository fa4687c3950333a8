"""Texture and class maps on a frame's own grid, for export."""

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Classes
from stream_lv.texture.hurst import hurst_fit
from stream_lv.texture.stages import HurstSettings


def compute_texture_map(name: str, frame: Frame, settings: HurstSettings) -> np.ndarray:
    """The float32 `hurst`, `dimension`, `level` or `residual` of every voxel. NaN counts as background."""
    voxels = frame.voxels
    if voxels.dtype.kind == "f" and not (finite := np.isfinite(voxels)).all():
        voxels = np.where(finite, voxels, voxels[finite].min(initial=0))
    hurst, level, residual = hurst_fit(
        voxels, frame.spacing_mm, window=settings.window, window_mm=settings.window_mm
    )
    return 3 - hurst if name == "dimension" else {"hurst": hurst, "level": level, "residual": residual}[name]


def compute_class_map(name: str, frame: Frame, classes: Classes | None) -> np.ndarray:
    """The uint8 `classes` (1 myocardium, 2 cavity), or the float32 chance of `blood` (0.5 if unknown)."""
    from scipy.ndimage import affine_transform

    blood = name == "blood"
    unknown = np.float32(0.5) if blood else np.uint8(0)
    if classes is None:
        return np.full(frame.voxels.shape, unknown)
    turn = (frame.geometry.steps @ classes.geometry.inverse_steps).T
    first = classes.geometry.to_index(np.array(frame.geometry.origin_mm))
    cells = classes.blood if blood else classes.labels
    return affine_transform(cells, turn, first, frame.voxels.shape, order=int(blood), cval=unknown)
