"""The ground truth of the left atrium's cavity."""

import math

import numpy as np

from stream_lv.simulate.anatomy import AZIMUTHS, LEFT_ATRIUM, Anatomy
from stream_lv.simulate.tissue import compute_atrium_mask

_RING_COUNT = 24
_RADII_MM = np.arange(0, 60, 0.2)
_FUNNEL_MM = 10.0
"""The depth below the mitral plane over which the rings' centers pass from the long axis to the body's."""


def compute_atrium_origins(anatomy: Anatomy) -> np.ndarray:
    """(rings + 1, COLUMNS, 3) undeformed points in mm, from the roof (repeated) to the mitral annulus.

    Rings run counterclockwise seen from beyond the roof. The veins and the appendage are excluded.
    """
    is_atrial = anatomy.chambers[:, 12] == LEFT_ATRIUM
    body = anatomy.chambers[is_atrial][0]
    anatomy = anatomy._replace(chambers=np.vstack([anatomy.chambers[~is_atrial], body]))
    roof = body[2] - 1 / body[11]
    heights = roof * np.cos(np.linspace(0, math.pi / 2, _RING_COUNT + 1)) - 1e-3
    centers = np.column_stack([np.outer(np.minimum(-heights / _FUNNEL_MM, 1), body[:2]), heights])
    directions = np.column_stack([np.cos(AZIMUTHS), -np.sin(AZIMUTHS), 0 * AZIMUTHS])
    inside = compute_atrium_mask(anatomy, centers[:, None, None] + directions[:, None] * _RADII_MM[:, None])
    radii = (inside.sum(axis=-1) - 0.5).clip(0) * _RADII_MM[1]
    return centers[:, None] + radii[..., None] * directions
