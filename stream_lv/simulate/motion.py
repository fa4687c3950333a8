"""A heart's deformation through the beat. The myocardium is incompressible."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage
from scipy.interpolate import PchipInterpolator

from stream_lv.core.surface import build_ring_faces
from stream_lv.simulate.anatomy import (
    AZIMUTHS,
    COLUMNS,
    HEIGHTS,
    LOWEST_MM,
    STEP_MM,
    Anatomy,
    Range,
    sample_smooth_noise,
)

TRUTH_RINGS = 48
TRUTH_FACES = build_ring_faces(TRUTH_RINGS, COLUMNS)

DECAY_MM = 25.0
"""The distance outside the epicardium at which tissue has half of its radial displacement."""


class Scar(NamedTuple):
    """An akinetic region: center and half width in degrees, and along the axis (apex = 1)."""

    azimuth: float
    spread: float
    along: float
    extent: float

    def compute_weights(self, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From 0 to 1: the scar at each of `AZIMUTHS`, and (n, COLUMNS) at axial fractions `along` (n,)."""
        offset_deg = np.degrees(np.angle(np.exp(1j * (AZIMUTHS - math.radians(self.azimuth)))))
        azimuthal = np.exp(-((offset_deg / self.spread) ** 4))
        return azimuthal, np.exp(-(((along - self.along) / self.extent) ** 4))[:, None] * azimuthal


class DeformationState(NamedTuple):
    """The heart at one instant. Tables are indexed like the anatomy's, by end-diastolic position.

    Attributes
    ----------
    radial_scale
        (HEIGHTS, COLUMNS) the endocardial radius as a fraction of its end-diastolic value.
    height, area_gain, twist
        Per height: where it has moved to, the growth of the wall's section, and its rotation.
    origin_height
        The inverse of `height`.
    bend, shear
        The long axis's curve, in mm at the apex, and the slope of the mitral plane.
    contraction, opening
        From 0 to 1: the progress of systole, and the mitral valve's opening.
    """

    radial_scale: np.ndarray
    height: np.ndarray
    origin_height: np.ndarray
    area_gain: np.ndarray
    twist: np.ndarray
    bend: np.ndarray
    shear: np.ndarray
    contraction: float
    opening: float


@dataclass(frozen=True, eq=False)
class BeatMotion:
    """One heart's motion. Phase runs from 0 to 1 and starts at end diastole."""

    anatomy: Anatomy
    radial: np.ndarray
    delay: np.ndarray
    shortening: float
    twist: float
    bend: np.ndarray
    shear: np.ndarray
    activation: PchipInterpolator
    systole: float

    def replace_twist(self, twist_deg: float) -> Self:
        """A copy with this peak rotation at 75% of the mid-wall's length, relative to that at 25%."""
        separation = (self.anatomy.length + self.anatomy.epi_length) / (4 * self.anatomy.length)
        return replace(self, twist=math.radians(twist_deg) / separation)

    def delay_lateral_wall(self, phase_delay: float) -> Self:
        """A copy whose lateral wall contracts radially `phase_delay` of a beat after the septum."""
        return replace(self, delay=self.delay + phase_delay * (1 - np.cos(AZIMUTHS)) / 2)

    def get_state(self, phase: float) -> DeformationState:
        length, top = self.anatomy.length, self.anatomy.epi_length
        contraction = float(self.activation(phase % 1))
        stretch = 1 - self.shortening * contraction
        apex = top - (top - length) * (1 + 1.2 * (1 - stretch))
        base = apex - stretch * length
        ends = HEIGHTS[0], HEIGHTS[-1]
        height = np.interp(HEIGHTS, (ends[0], 0, length, top, ends[1]), (ends[0], base, apex, top, ends[1]))
        ventricular = np.interp(HEIGHTS, (-25, 0, length, top, top + 20), (0, 1, 1, 0.3, 0))
        activation = self.activation((phase - self.delay) % 1)
        filling = (phase % 1 - self.systole) / (1 - self.systole)
        return DeformationState(
            radial_scale=1 - self.radial * activation,
            height=height,
            origin_height=np.interp(HEIGHTS, height, HEIGHTS),
            area_gain=1 + (1 / stretch - 1) * ventricular,
            twist=self.twist * contraction * ventricular * (HEIGHTS / length - 0.3),
            bend=self.bend[0] + contraction * self.bend[1],
            shear=self.shear[0] + contraction * self.shear[1],
            contraction=contraction,
            opening=float(np.interp(filling, (0.05, 0.25, 0.55, 0.85, 1), (0, 1, 0.35, 0.8, 0))),
        )


def sample_beat_motion(
    rng: np.random.Generator, anatomy: Anatomy, radial: Range, shortening: Range, scar: Scar | None = None
) -> BeatMotion:
    """Random motion. `radial` and `shortening` bound the fraction of radius and length lost in systole."""
    along = HEIGHTS / anatomy.length
    contractility = rng.random()
    profile = np.interp(along, (-0.4, 0, 0.25, 1), (0, rng.uniform(0.3, 0.9), 1, rng.uniform(0.9, 1.3)))
    inward = np.interp(contractility, (0, 1), radial) * profile[:, None]
    inward = inward * (1 + sample_smooth_noise(rng, along.clip(0, 1), (0.04, 0.05, 0.03)))
    delay = rng.normal(0, 0.01) * np.cos(AZIMUTHS - rng.uniform(0, 2 * math.pi))
    if scar is not None:
        azimuthal_weight, weakness = scar.compute_weights(along)
        inward = inward * (1 - rng.uniform(0.85, 1.05) * weakness)
        delay = delay + 0.05 * azimuthal_weight
    systole = rng.uniform(0.33, 0.44)
    phases = np.array([0, 0.04, systole, systole + 0.05, systole + 0.24, 0.86, 1])
    activation = np.array([0, 0.03, 1, 0.97, rng.uniform(0.25, 0.4), rng.uniform(0.14, 0.24), 0])
    periodic = PchipInterpolator(
        np.r_[phases[-2] - 1, phases, 1.04], np.r_[activation[-2], activation, activation[1]]
    )
    return BeatMotion(
        anatomy=anatomy,
        radial=inward.clip(-0.1, 0.65),
        delay=delay,
        shortening=float(np.interp(contractility + rng.normal(0, 0.2), (0, 1), shortening)),
        twist=math.radians(rng.uniform(4, 14)),
        bend=rng.normal(size=(2, 2)) * ((4.0,), (1.5,)),
        shear=rng.normal(size=(2, 2)) * ((0.07,), (0.03,)),
        activation=periodic,
        systole=systole,
    )


def _interpolate_table(table: np.ndarray, height: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
    """Bilinear values of a (HEIGHTS, COLUMNS) table."""
    rows = ((height - LOWEST_MM) / STEP_MM).clip(0, len(HEIGHTS) - 1)
    return ndimage.map_coordinates(table, [rows, azimuth / AZIMUTHS[1]], order=1, mode="grid-wrap")


def deform_points(anatomy: Anatomy, state: DeformationState, origins: np.ndarray) -> np.ndarray:
    """The positions (..., 3) in mm of the tissue whose undeformed positions are `origins` (..., 3).

    This is the inverse of the map that `classify_tissue` applies.
    """
    x, y, height = np.moveaxis(origins, -1, 0)
    radius, azimuth = np.hypot(x, y), np.arctan2(y, x)
    inner = _interpolate_table(anatomy.endo, height, azimuth).clip(0)
    outer = _interpolate_table(anatomy.epi, height, azimuth).clip(inner)
    scale = _interpolate_table(state.radial_scale, height, azimuth)
    z, area_gain, twist = (
        np.interp(height, HEIGHTS, values) for values in (state.height, state.area_gain, state.twist)
    )
    squared = radius**2
    moved = np.sqrt(np.minimum(squared, inner) * scale**2 + (squared.clip(inner, outer) - inner) * area_gain)
    # Outside the epicardium, its displacement decays with the deformed distance d as 1 / (1 + d / DECAY_MM).
    distance = (radius - np.sqrt(outer)).clip(0)
    half_slope = (DECAY_MM + moved - np.sqrt(outer) - distance) / 2
    moved += np.where(distance > 0, np.sqrt(half_slope**2 + DECAY_MM * distance) - half_slope, 0)
    planar = moved[..., None] * np.stack([np.cos(azimuth + twist), np.sin(azimuth + twist)], axis=-1)
    planar += state.bend * (z[..., None] / anatomy.length) ** 2
    return np.concatenate([planar, (z + planar @ state.shear)[..., None]], axis=-1)


def compute_wall_origins(anatomy: Anatomy) -> np.ndarray:
    """(2, TRUTH_RINGS + 1, COLUMNS, 3) undeformed endo and epi rings. The first ring is the apex."""
    fraction = np.linspace(1, 0, TRUTH_RINGS + 1)
    levels = 0.75 * np.sin(fraction * math.pi / 2) + 0.25 * fraction * (2 - fraction)
    walls = []
    for table, length in (anatomy.endo, anatomy.length), (anatomy.epi, anatomy.epi_length):
        height, azimuth = np.meshgrid(length * levels, AZIMUTHS, indexing="ij")
        squared = np.maximum(*(_interpolate_table(each, height, azimuth) for each in (table, anatomy.endo)))
        radius = np.sqrt(squared.clip(0))
        radius[0] = 0
        walls.append(np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), height], axis=-1))
    return np.array(walls)


def close_rings(rings: np.ndarray) -> np.ndarray:
    """Vertices for `build_ring_faces` from (rings + 1, COLUMNS, 3) points whose first ring is the pole."""
    return np.vstack([rings[0, 0], rings[1:].reshape(-1, 3), rings[-1].mean(axis=0)])


def compute_true_walls(anatomy: Anatomy, state: DeformationState) -> tuple[np.ndarray, np.ndarray]:
    """Endo and epi vertices for `TRUTH_FACES`, in the heart's coordinates. They are material points."""
    endo, epi = deform_points(anatomy, state, compute_wall_origins(anatomy))
    return close_rings(endo), close_rings(epi)
