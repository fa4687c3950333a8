"""Random hearts at end diastole.

Coordinates are in mm for an adult-sized, straight heart: the mitral plane is z = 0, the apex lies
toward +z, and the mid septum toward +x. Seen from the apex, the anterior wall is at azimuth −90°.
"""

import math
from typing import NamedTuple

import numpy as np

COLUMNS = 48
LOWEST_MM, STEP_MM = -80.0, 0.5
HEIGHTS = np.arange(LOWEST_MM, 150.0, STEP_MM)
AZIMUTHS = 2 * math.pi * np.arange(COLUMNS) / COLUMNS

AORTA, LEFT_ATRIUM, RIGHT_HEART = range(3)

Range = tuple[float, float]


class VentricleDimensions(NamedTuple):
    """The ranges from which a ventricle's dimensions are sampled, in mm."""

    radius: Range
    length: Range
    wall: Range


class Anatomy(NamedTuple):
    """One heart, as arrays and scalars that numba kernels accept.

    Attributes
    ----------
    endo, epi
        (HEIGHTS, COLUMNS) squared radius of each wall, negative beyond its apex.
    chambers
        (n, 13) ellipsoids: center, 3 × 3 map to the unit ball, and group index.
    chamber_walls
        Wall thickness of each group.
    rods
        (n, 8) muscle bundles: both ends, and the radius at each.
    leaflets
        Closed angle, bow, half thickness, and open length as a fraction of the annulus radius.
    aortic_valve
        Center and normal.
    outflow
        The azimuth of the outflow tract.
    outflow_reach
        The height in mm up to which the aorta replaces the basal wall.
    trabeculae
        Depth of the layer, and the fraction of it that is muscle.
    pericardium
        The gap beneath it, and its thickness.
    """

    endo: np.ndarray
    epi: np.ndarray
    length: float
    epi_length: float
    chambers: np.ndarray
    chamber_walls: np.ndarray
    rods: np.ndarray
    leaflets: np.ndarray
    aortic_valve: np.ndarray
    outflow: float
    outflow_reach: float
    tricuspid_height: float
    trabeculae: tuple[float, float]
    pericardium: tuple[float, float]
    annulus_radius: float


def sample_anatomy(rng: np.random.Generator, dimensions: VentricleDimensions) -> Anatomy:
    """A random heart with a ventricle sampled from `dimensions`."""
    radius, length, wall = (rng.uniform(*bounds) for bounds in dimensions)
    endo, epi, epi_length = _sample_walls(rng, radius, length, wall)
    outflow = math.radians(rng.uniform(-55, -20))
    tricuspid = rng.uniform(-2, 10)
    aorta, aortic_valve = _sample_aorta(rng, get_radius_at(endo, 0.0, outflow), outflow)
    right = _sample_right_heart(rng, get_radius_at(epi, 0.3 * length, 0.0), length, tricuspid)
    return Anatomy(
        endo=endo,
        epi=epi,
        length=length,
        epi_length=epi_length,
        chambers=np.array(
            [*aorta, *_sample_left_atrium(rng, get_radius_at(endo, 0.0, math.pi), outflow), *right]
        ),
        chamber_walls=np.array([rng.uniform(1.5, 3.5), rng.uniform(1.5, 6), 2.5 + 7 * rng.random() ** 2]),
        rods=_sample_muscle_bundles(rng, endo, length, right[0][:3]),
        leaflets=np.array(
            [rng.uniform(-0.08, 0.4), rng.uniform(-3, 2), rng.uniform(0.6, 1.6), rng.uniform(0.4, 0.85)]
        ),
        aortic_valve=aortic_valve,
        outflow=outflow,
        outflow_reach=rng.uniform(0, 12) * (rng.random() < 0.5),
        tricuspid_height=tricuspid,
        trabeculae=(rng.uniform(1.5, 5), rng.uniform(0.25, 0.6)),
        pericardium=(12 * rng.random() ** 2 * (rng.random() < 0.3), rng.uniform(1.2, 4)),
        annulus_radius=rng.uniform(0, 4.5),
    )


def get_radius_at(wall: np.ndarray, height: float, azimuth: float) -> float:
    """A wall's radius at the nearest entry of its table."""
    column = round(azimuth / AZIMUTHS[1]) % COLUMNS
    return math.sqrt(max(wall[round((height - LOWEST_MM) / STEP_MM), column], 0.0))


def sample_smooth_noise(
    rng: np.random.Generator, axial_fraction: np.ndarray, sizes: tuple[float, ...]
) -> np.ndarray:
    """(len(along), COLUMNS) smooth noise. `sizes[m]` scales the harmonics of azimuthal order m."""
    orders = np.arange(len(sizes))[:, None]
    azimuthal_modes = np.vstack([np.cos(orders * AZIMUTHS), np.sin(orders * AZIMUTHS)])
    axial_modes = np.cos(math.pi * np.outer(axial_fraction, np.arange(4))) * (1.0, 0.7, 0.45, 0.25)
    return axial_modes @ (rng.normal(size=(4, len(azimuthal_modes))) * np.tile(sizes, 2)) @ azimuthal_modes


def _sample_walls(
    rng: np.random.Generator, radius: float, length: float, wall: float
) -> tuple[np.ndarray, np.ndarray, float]:
    axial_fraction = np.concatenate(
        [np.linspace(-0.3, 0, 8, endpoint=False), np.sin(np.linspace(0, math.pi / 2, 90))]
    )
    widest_fraction, narrowing = rng.uniform(0.15, 0.45), rng.uniform(0.02, 0.36)
    profile_exponent, apex_exponent = rng.uniform(1.7, 3.2), rng.uniform(0.42, 0.72)
    toward_apex = np.clip((axial_fraction - widest_fraction) / (1 - widest_fraction), 0, 1)
    toward_base = np.clip((widest_fraction - axial_fraction) / widest_fraction, 0, 1.4)
    profile = (1 - toward_apex**profile_exponent) ** apex_exponent * (1 - narrowing * toward_base**2).clip(
        0.4
    )
    clipped_fraction = axial_fraction.clip(0, 1)
    radius_noise = sample_smooth_noise(
        rng, clipped_fraction, (0.025, 0.02, 0.035, 0.018, 0.008)
    ) * rng.uniform(0.2, 1.4)
    flat_septum = rng.uniform(0, 0.14) * np.exp(3 * (np.cos(AZIMUTHS) - 1))
    inner = radius * profile[:, None] * (1 + radius_noise - flat_septum)
    height = np.broadcast_to(length * axial_fraction[:, None], inner.shape)

    shape = 1 - rng.uniform(0, 0.55) * np.exp(-((clipped_fraction / rng.uniform(0.1, 0.3)) ** 2))
    shape *= 1 - rng.uniform(0.05, 0.55) * clipped_fraction ** rng.uniform(1.5, 4)
    septal = rng.uniform(-0.1, 0.4) * np.exp(2 * (np.cos(AZIMUTHS) - 1))
    log_variation = (septal + sample_smooth_noise(rng, clipped_fraction, (0.05, 0.07, 0.05, 0.02))) * np.sqrt(
        profile
    )[:, None]
    thickness = (wall * shape[:, None] * np.exp(log_variation)).clip(3.0)
    slope = np.arctan2(-np.gradient(inner, axis=0), np.gradient(height, axis=0))
    slope[-1] = math.pi / 2
    outer = inner + thickness * np.cos(slope)
    epi_length = length + float(thickness[-1, 0])
    outer_height = np.minimum(np.maximum.accumulate(height + thickness * np.sin(slope)), epi_length)
    return _tabulate_wall(height, inner, length), _tabulate_wall(outer_height, outer, epi_length), epi_length


def _tabulate_wall(height: np.ndarray, radius: np.ndarray, top: float) -> np.ndarray:
    columns = [np.interp(HEIGHTS, height[:, j], radius[:, j] ** 2) for j in range(COLUMNS)]
    return np.where((top > HEIGHTS)[:, None], np.stack(columns, axis=1), 20 * (top - HEIGHTS)[:, None])


def _convert_polar(radius: float, azimuth: float, height: float) -> np.ndarray:
    return np.array([radius * math.cos(azimuth), radius * math.sin(azimuth), height])


def _build_ellipsoid(
    group: int, center: np.ndarray, semi_axes: tuple[float, ...], pole: np.ndarray | None = None
) -> np.ndarray:
    third_axis = np.array([0.0, 0.0, 1.0]) if pole is None else pole / np.linalg.norm(pole)
    first_axis = np.cross((0.0, 1.0, 0.01), third_axis)
    first_axis /= np.linalg.norm(first_axis)
    to_ball = (
        np.array([first_axis, np.cross(third_axis, first_axis), third_axis]) / np.array(semi_axes)[:, None]
    )
    return np.concatenate([center, to_ball.ravel(), [group]])


def _sample_aorta(
    rng: np.random.Generator, rim: float, outflow: float
) -> tuple[list[np.ndarray], np.ndarray]:
    radius, tilt = rng.uniform(8, 14), rng.uniform(0.25, 0.85)
    direction = _convert_polar(math.sin(tilt), outflow + rng.normal(0, 0.25), -math.cos(tilt))
    # Some roots lie beside the mitral ring, and the others share the ventricle's base with it.
    orifice = _convert_polar(rim + radius * rng.uniform(-0.6, 1.2), outflow, 0.0)
    valve = orifice + direction * rng.uniform(8, 16)
    sinus = radius * rng.uniform(1.05, 1.55)
    parts = [
        _build_ellipsoid(AORTA, orifice + 2 * direction, (radius, radius, 20), direction),
        _build_ellipsoid(AORTA, valve + 10 * direction, (sinus, sinus, rng.uniform(13, 20)), direction),
        _build_ellipsoid(AORTA, valve + 50 * direction, (1.25 * radius, 1.25 * radius, 45), direction),
    ]
    return parts, np.concatenate([valve, direction])


def _sample_left_atrium(rng: np.random.Generator, rim: float, outflow: float) -> list[np.ndarray]:
    half_width, half_height = rim * rng.uniform(0.85, 1.3) + rng.uniform(0, 6), rng.uniform(17, 40)
    center = _convert_polar(
        rng.uniform(0, 9), outflow + math.pi + rng.normal(0, 0.8), -half_height * rng.uniform(0.6, 0.95)
    )
    parts = [
        _build_ellipsoid(LEFT_ATRIUM, center, (half_width, half_width * rng.uniform(0.8, 1.2), half_height))
    ]
    for _ in range(rng.integers(0, 4)):  # veins and the appendage
        direction = _convert_polar(1.0, rng.uniform(1.2, 4.6), rng.uniform(-1.2, 0))
        vessel_radius = rng.uniform(4, 8)
        parts.append(
            _build_ellipsoid(
                LEFT_ATRIUM,
                center + 0.9 * half_width * direction,
                (vessel_radius, vessel_radius, 20),
                direction,
            )
        )
    return parts


def _sample_right_heart(
    rng: np.random.Generator, septum: float, length: float, valve: float
) -> list[np.ndarray]:
    width = rng.uniform(12, 48)
    # A crescent wraps around the septum. A fetal or loaded ventricle is a second cone beside it.
    overlap = rng.uniform(0.5, 1.0) if rng.random() < 0.65 else rng.uniform(0.15, 0.5)
    semi_axis = width / (2 - 2 * overlap + overlap**2)
    center = np.array([septum + width - semi_axis, rng.normal(0, 2), length * rng.uniform(0.05, 0.3)])
    breadth = septum * rng.uniform(0.65, 0.95) + 14 * overlap
    half_height = length * rng.uniform(0.72, 1.05) - center[2]
    pole = np.array([rng.uniform(-0.3, 0.05), 0.0, 1.0])
    size = rng.uniform(14, 26)
    atrium = np.array([septum + 0.5 * width, rng.uniform(0, 12), valve - 0.75 * size])
    direction = np.array([rng.uniform(-0.9, -0.2), -0.6, -1.0])
    vessel_radius = rng.uniform(6, 13)
    return [
        _build_ellipsoid(RIGHT_HEART, center, (semi_axis, breadth, half_height), pole),
        _build_ellipsoid(RIGHT_HEART, atrium, (size, size, size * rng.uniform(1, 1.5))),
        _build_ellipsoid(
            RIGHT_HEART,
            _convert_polar(septum + vessel_radius, rng.uniform(-1.2, -0.8), 5),
            (vessel_radius, vessel_radius, 35),
            direction,
        ),
    ]


def _sample_muscle_bundles(
    rng: np.random.Generator, endo: np.ndarray, length: float, right_center: np.ndarray
) -> np.ndarray:
    def get_wall_point(axial_fraction: float, azimuth: float, inset: float) -> np.ndarray:
        return _convert_polar(
            get_radius_at(endo, axial_fraction * length, azimuth) - inset, azimuth, axial_fraction * length
        )

    rods = []
    for degrees in (-130, 105):  # the papillary muscles, some with two heads
        for _ in range(rng.integers(1, 3)):
            azimuth, size = math.radians(rng.normal(degrees, 16)), rng.uniform(2.5, 6.5)
            root = get_wall_point(rng.uniform(0.52, 0.75), azimuth, rng.uniform(0, 3))
            tip = get_wall_point(rng.uniform(0.22, 0.42), azimuth + rng.normal(0, 0.12), rng.uniform(2, 11))
            rods.append([*root, *tip, size, size * rng.uniform(0.5, 1)])
            if rng.random() < 0.4:  # a chord
                rods.append([*tip, *(tip * (0.4, 0.4, 0.25)), 0.9, 0.7])
    if rng.random() < 0.15:  # a false tendon
        ends = [
            get_wall_point(rng.uniform(0.5, 0.85), azimuth, 0) for azimuth in (rng.normal(), rng.normal(3.1))
        ]
        rods.append([*ends[0], *ends[1], 1.0, 1.0])
    for _ in range(rng.integers(0, 4)):  # the moderator band and the right ventricle's coarse trabeculae
        ends = [
            right_center + np.array([x, rng.normal(0, 10), length * rng.uniform(0.2, 0.6)]) for x in (0, 35)
        ]
        ends[0][0] = get_radius_at(endo, ends[0][2], 0.0) + 7
        rods.append([*ends[0], *ends[1], *rng.uniform(1.5, 4.5, 2)])
    return np.array(rods)
