"""The four speckle filters compared by Santiago, Nascimento and Marques (doi 10.1109/JBHI.2014.2308424)."""

from typing import Literal

import numpy as np

Method = Literal["none", "median2d", "median3d", "total_variation", "squeeze_box"]

_SQUEEZE_ITERATIONS = 20


def denoise_volume(
    voxels: np.ndarray, method: Method, *, axis: int = 0, width: int = 5, weight: float = 0.2
) -> np.ndarray:
    """Filter a (z, y, x) uint8 volume in which 0 means outside the sector, and still does afterwards.

    Parameters
    ----------
    axis
        All filters but `median3d` run on each slice across this array axis.
    width
        The medians' window, in voxels.
    weight
        Total variation's strength, for gray values from 0 to 1.
    """
    if method == "none":
        return voxels
    slices = np.moveaxis(voxels, axis, 0)
    if method == "total_variation":
        from skimage.restoration import denoise_tv_chambolle

        smooth = 255 * denoise_tv_chambolle(slices / np.float32(255), weight=weight, channel_axis=0)
    elif method == "squeeze_box":
        smooth = _apply_squeeze_box(slices)
    else:
        from scipy.ndimage import median_filter

        smooth = median_filter(slices, (width if method == "median3d" else 1, width, width))
    gray = np.clip(np.rint(np.moveaxis(smooth, 0, axis)), 1, 255)
    return np.ascontiguousarray(np.where(voxels > 0, gray, 0), np.uint8)


def _apply_squeeze_box(slices: np.ndarray) -> np.ndarray:
    """Tay, Acton and Hossack's filter: iteratively replace local extrema by their neighbors' mean."""
    _, height, width = slices.shape
    smooth = slices.astype(np.float32)
    for plane in smooth:
        for _ in range(_SQUEEZE_ITERATIONS):
            padded = np.pad(plane, 1, mode="reflect")
            neighborhood = np.stack(
                [padded[j : j + height, i : i + width] for j, i in np.ndindex(3, 3) if (j, i) != (1, 1)]
            )
            extreme = (plane >= neighborhood.max(axis=0)) | (plane <= neighborhood.min(axis=0))
            np.copyto(plane, neighborhood.mean(axis=0), where=extreme)
    return smooth
