"""Surface strain: the global deformation of the endocardial mesh. `motion.strain` has speckle strain."""

import numpy as np

from stream_lv.measures.frame_sample import compute_wall_sums


def compute_strain_curves(sizes: np.ndarray, ed: int = 0) -> np.ndarray:
    """(n, 3) longitudinal, circumferential and area strain in percent, from (n, 3) `FrameSample.sizes`."""
    return 100 * (sizes / sizes[ed] - 1)


def compute_peak_strains(
    vertices: np.ndarray, *, sectors: int = 48, ed: int = 0
) -> tuple[float, float, float]:
    """Peak longitudinal, circumferential and area strain in percent, negative for shortening.

    Parameters
    ----------
    vertices
        (frames, 2 + rings·sectors, 3) mm: the apex, the rings from apex to base, the base center.
    ed
        The frame index of end diastole.
    """
    rings, remainder = divmod(vertices.shape[1] - 2, sectors)
    if remainder:
        raise ValueError(
            f"{vertices.shape[1]} vertices are not an apex, rings of {sectors} and a base center"
        )
    levels, support = np.zeros(rings, np.int64), np.zeros((2, rings, sectors))
    sizes = [
        compute_wall_sums(mesh, mesh, levels, support)[0] for mesh in np.array(vertices, float, order="C")
    ]
    longitudinal, circumferential, area = compute_strain_curves(np.array(sizes), ed).min(axis=0).tolist()
    return longitudinal, circumferential, area
