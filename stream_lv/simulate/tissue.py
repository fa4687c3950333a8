"""Tissue classification at points of a beating heart."""

import math
from enum import IntEnum

import numpy as np

from stream_lv.core.kernels import kernel
from stream_lv.simulate.anatomy import AORTA, COLUMNS, LEFT_ATRIUM, LOWEST_MM, RIGHT_HEART, STEP_MM, Anatomy
from stream_lv.simulate.motion import DECAY_MM, DeformationState


class Tissue(IntEnum):
    """The first four fill the cavity, and the next two the wall."""

    BLOOD = 0
    PAPILLARY = 1
    TRABECULAE = 2
    LEAFLET = 3
    INNER_MUSCLE = 4
    OUTER_MUSCLE = 5
    OTHER_BLOOD = 6
    RIGHT_BLOOD = 7
    RIGHT_WALL = 8
    THIN_WALL = 9
    OTHER_VALVE = 10
    ANNULUS = 11
    EFFUSION = 12
    PERICARDIUM = 13
    SURROUNDINGS = 14


@kernel
def _find_row(height: float, rows: int) -> tuple[int, float]:
    position = min(max((height - LOWEST_MM) / STEP_MM, 0.0), rows - 1.001)
    return int(position), position - int(position)


@kernel
def _interpolate_table(table: np.ndarray, height: float, azimuth: float) -> tuple[float, float]:
    """A table's value, and its slope along the axis."""
    row, row_fraction = _find_row(height, len(table))
    position = azimuth * (COLUMNS / (2 * math.pi)) + 2 * COLUMNS
    left, right, along = int(position) % COLUMNS, (int(position) + 1) % COLUMNS, position - int(position)
    low = table[row, left] + along * (table[row, right] - table[row, left])
    high = table[row + 1, left] + along * (table[row + 1, right] - table[row + 1, left])
    return low + row_fraction * (high - low), (high - low) / STEP_MM


@kernel
def _compute_wall_distance(table: np.ndarray, radius: float, azimuth: float, height: float) -> float:
    """The approximate signed distance in mm from a wall, positive outside. The sign is exact."""
    squared, slope = _interpolate_table(table, height, azimuth)
    across = radius + math.sqrt(max(squared, 0.0))
    return (radius * radius - squared) / math.sqrt(across * across + slope * slope + 1e-9)


@kernel
def _invert_deformation(anatomy: Anatomy, state: DeformationState, points: np.ndarray) -> np.ndarray:
    """End-diastolic radius, azimuth and height of the tissue now at each point."""
    endo, epi, radial_scales = anatomy.endo, anatomy.epi, state.radial_scale
    heights, twists, gains = state.origin_height, state.twist, state.area_gain
    shear_x, shear_y, bend_x, bend_y = state.shear[0], state.shear[1], state.bend[0], state.bend[1]
    origins = np.empty((len(points), 3), np.float32)
    for n in range(len(points)):
        z = points[n, 2] - shear_x * points[n, 0] - shear_y * points[n, 1]
        bend_weight = (z / anatomy.length) ** 2
        x, y = points[n, 0] - bend_x * bend_weight, points[n, 1] - bend_y * bend_weight
        row, row_fraction = _find_row(z, len(heights))
        height = z + (heights[row] - LOWEST_MM - STEP_MM * row) * (1 - row_fraction)
        height += (heights[row + 1] - LOWEST_MM - STEP_MM * (row + 1)) * row_fraction
        row, _ = _find_row(height, len(heights))
        azimuth, radius = math.atan2(y, x) - twists[row], math.sqrt(x * x + y * y)
        inner = max(_interpolate_table(endo, height, azimuth)[0], 0.0)
        outer = max(_interpolate_table(epi, height, azimuth)[0], inner)
        scale = _interpolate_table(radial_scales, height, azimuth)[0]
        deformed_inner = inner * scale * scale
        deformed_outer = math.sqrt(deformed_inner + (outer - inner) * gains[row])
        if radius * radius < deformed_inner:
            radius /= scale
        elif radius < deformed_outer:
            radius = math.sqrt(inner + (radius * radius - deformed_inner) / gains[row])
        else:
            radius += (math.sqrt(outer) - deformed_outer) / (1 + (radius - deformed_outer) / DECAY_MM)
        origins[n, 0], origins[n, 1], origins[n, 2] = radius, azimuth, height
    return origins


@kernel
def _is_in_bundle(rods: np.ndarray, x: float, y: float, z: float, radius_scale: float) -> bool:
    for n in range(len(rods)):
        px, py, pz = x - rods[n, 0], y - rods[n, 1], z - rods[n, 2]
        ax, ay, az = rods[n, 3] - rods[n, 0], rods[n, 4] - rods[n, 1], rods[n, 5] - rods[n, 2]
        t = min(max((px * ax + py * ay + pz * az) / (ax * ax + ay * ay + az * az), 0.0), 1.0)
        size = radius_scale * (rods[n, 6] + t * (rods[n, 7] - rods[n, 6]))
        if (px - t * ax) ** 2 + (py - t * ay) ** 2 + (pz - t * az) ** 2 < size * size:
            return True
    return False


@kernel
def _compute_group_distance(chambers: np.ndarray, group: int, x: float, y: float, z: float) -> float:
    nearest = 1e3
    for n in range(len(chambers)):
        if chambers[n, 12] == group:
            px, py, pz = x - chambers[n, 0], y - chambers[n, 1], z - chambers[n, 2]
            squared = 1e-9
            for k in range(3, 12, 3):
                squared += (chambers[n, k] * px + chambers[n, k + 1] * py + chambers[n, k + 2] * pz) ** 2
            nearest = min(nearest, math.sqrt(px * px + py * py + pz * pz + 1e-6) * (1 - squared**-0.5))
    return nearest


@kernel
def _compute_atrium_distance(chambers: np.ndarray, rim: float, x: float, y: float, z: float) -> float:
    """The approximate signed distance from the left atrium, which a funnel joins to the annulus at `rim`."""
    outside_rim = math.hypot(x, y) - rim
    body = max(_compute_group_distance(chambers, LEFT_ATRIUM, x, y, z), outside_rim + 1.2 * z)
    return min(body, max(outside_rim, -z - 10))


@kernel
def _mask_atrium(anatomy: Anatomy, origins: np.ndarray, mask: np.ndarray) -> None:
    endo, chambers, aortic_wall = anatomy.endo, anatomy.chambers, anatomy.chamber_walls[AORTA]
    for n in range(len(origins)):
        x, y, z = float(origins[n, 0]), float(origins[n, 1]), float(origins[n, 2])
        rim = math.sqrt(_interpolate_table(endo, 0.0, math.atan2(y, x))[0])
        in_aorta = _compute_group_distance(chambers, AORTA, x, y, z) < aortic_wall
        mask[n] = z < 0 and not in_aorta and _compute_atrium_distance(chambers, rim, x, y, z) < 0


@kernel
def _is_on_leaflet(
    leaflets: np.ndarray, opening: float, rim: float, inset: float, z: float, anterior: float
) -> bool:
    """`inset` is the distance inside the annulus, and `anterior` is 1 at the long anterior leaflet."""
    angle = leaflets[0] + opening * (1.35 - leaflets[0])
    leaflet_length = rim * (1 + min(2 * opening, 1.0) * (leaflets[3] * (1 + 0.3 * anterior) - 1))
    leaflet_length /= math.cos(leaflets[0])
    along = inset * math.cos(angle) + z * math.sin(angle)
    bow = 4 * leaflets[1] * (along / leaflet_length) * (1 - along / leaflet_length)
    return (
        -2 < along < leaflet_length and abs(z * math.cos(angle) - inset * math.sin(angle) - bow) < leaflets[2]
    )


@kernel
def _classify_origins(
    anatomy: Anatomy, state: DeformationState, origins: np.ndarray, labels: np.ndarray
) -> None:
    """Fill `labels`, and convert `origins` from cylindrical coordinates to x, y, z."""
    endo, epi, rods, chambers = anatomy.endo, anatomy.epi, anatomy.rods, anatomy.chambers
    walls, leaflets, aortic_valve = anatomy.chamber_walls, anatomy.leaflets, anatomy.aortic_valve
    effusion_mm, pericardium_mm = anatomy.pericardium
    radius_scale = 1 + 0.3 * state.contraction
    for n in range(len(origins)):
        radius, azimuth, z = float(origins[n, 0]), float(origins[n, 1]), float(origins[n, 2])
        x, y = radius * math.cos(azimuth), radius * math.sin(azimuth)
        origins[n, 0], origins[n, 1] = x, y
        labels[n] = Tissue.SURROUNDINGS
        if radius > 110 or z > anatomy.epi_length + 20:
            continue
        inner, outer = (
            _compute_wall_distance(endo, radius, azimuth, z),
            _compute_wall_distance(epi, radius, azimuth, z),
        )
        aorta = _compute_group_distance(chambers, AORTA, x, y, z) if z < anatomy.outflow_reach + 4 else 1e3
        rim = math.sqrt(_interpolate_table(endo, 0.0, azimuth)[0])
        if -8 < z < 30 and radius < rim + 2 and aorta > 0:
            anterior = math.cos(azimuth - anatomy.outflow)
            if _is_on_leaflet(leaflets, state.opening, rim, rim - radius, z, anterior):
                labels[n] = Tissue.LEAFLET if z >= 0 and inner < 0 else Tissue.OTHER_VALVE
                continue
        if z >= 0 and inner < 0:
            depth = (
                anatomy.trabeculae[0]
                * min(0.35 + 1.3 * z / anatomy.length, 1.0)
                * (1 - 0.3 * x / (radius + 1))
            )
            labels[n] = Tissue.BLOOD
            if _is_in_bundle(rods, x, y, z, radius_scale):
                labels[n] = Tissue.PAPILLARY
            elif inner > -depth:
                pattern = math.sin(0.9 * x + 2 * math.sin(0.3 * z)) * math.sin(
                    0.8 * y + 2 * math.sin(0.4 * z)
                )
                if 0.5 + 0.5 * pattern < 2 * anatomy.trabeculae[1] * (1 + inner / depth):
                    labels[n] = Tissue.TRABECULAE
            continue
        if aorta < 0 and z < anatomy.outflow_reach:
            valve_distance = (
                (x - aortic_valve[0]) * aortic_valve[3]
                + (y - aortic_valve[1]) * aortic_valve[4]
                + (z - aortic_valve[2]) * aortic_valve[5]
            )
            is_closed = state.opening > 0 or aorta > -3
            labels[n] = (
                Tissue.OTHER_VALVE if is_closed and abs(valve_distance) < leaflets[2] else Tissue.OTHER_BLOOD
            )
            continue
        if z >= 0 and outer < 0:
            labels[n] = Tissue.INNER_MUSCLE if inner < -outer else Tissue.OUTER_MUSCLE
            continue
        if (radius - rim - anatomy.annulus_radius) ** 2 + (z + 1) ** 2 < anatomy.annulus_radius**2:
            labels[n] = Tissue.ANNULUS
            continue
        atrium = 1e3
        if z < 0:
            atrium = _compute_atrium_distance(chambers, rim, x, y, z)
            outer = math.hypot(max(outer, 0.0), z)
        right = _compute_group_distance(chambers, RIGHT_HEART, x, y, z)
        ventricular = z > anatomy.tricuspid_height
        right += 5 * state.contraction * min(max((z - anatomy.tricuspid_height) / 15, 0.0), 1.0)
        right_wall = walls[RIGHT_HEART] if ventricular else walls[LEFT_ATRIUM]
        if aorta < walls[AORTA] or 0 <= atrium < walls[LEFT_ATRIUM]:
            labels[n] = Tissue.THIN_WALL
        elif atrium < 0:
            labels[n] = Tissue.OTHER_BLOOD
        elif right < 0:
            labels[n] = Tissue.RIGHT_BLOOD
            if (
                abs(z - anatomy.tricuspid_height) < leaflets[2]
                and min(-right, outer) < 30 - 28 * state.opening
            ):
                labels[n] = Tissue.OTHER_VALVE
            elif _is_in_bundle(rods, x, y, z, 1.0):
                labels[n] = Tissue.RIGHT_WALL
        elif right < right_wall:
            labels[n] = Tissue.RIGHT_WALL if ventricular else Tissue.THIN_WALL
        else:
            clearance = min(outer, right - right_wall, atrium - walls[LEFT_ATRIUM])
            if clearance < effusion_mm + pericardium_mm:
                labels[n] = Tissue.EFFUSION if clearance < effusion_mm else Tissue.PERICARDIUM


@kernel
def _compute_level_sets(anatomy: Anatomy, origins: np.ndarray) -> np.ndarray:
    endo, epi = anatomy.endo, anatomy.epi
    for n in range(len(origins)):
        radius, azimuth, z = float(origins[n, 0]), float(origins[n, 1]), float(origins[n, 2])
        origins[n, 0], origins[n, 1] = (
            _compute_wall_distance(endo, radius, azimuth, z),
            _compute_wall_distance(epi, radius, azimuth, z),
        )
    return origins


def _flatten_points(points: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(points, np.float32).reshape(-1, 3)


def classify_tissue(
    anatomy: Anatomy, state: DeformationState, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `Tissue` (...) at points (..., 3) in heart coordinates, and its position at end diastole."""
    origins = _invert_deformation(anatomy, state, _flatten_points(points))
    labels = np.empty(len(origins), np.uint8)
    _classify_origins(anatomy, state, origins, labels)
    return labels.reshape(points.shape[:-1]), origins.reshape(points.shape)


def compute_wall_level_sets(anatomy: Anatomy, state: DeformationState, points: np.ndarray) -> np.ndarray:
    """(..., 3) values that rise through zero at the endo, at the epi, and at the mitral plane.

    The walls are continued past the base, and the plane past the walls.
    """
    return _compute_level_sets(anatomy, _invert_deformation(anatomy, state, _flatten_points(points))).reshape(
        points.shape
    )


def compute_atrium_mask(anatomy: Anatomy, origins: np.ndarray) -> np.ndarray:
    """Whether each undeformed point (..., 3) lies in the left atrium's cavity."""
    mask = np.empty(origins.shape[:-1], bool)
    _mask_atrium(anatomy, _flatten_points(origins), mask.ravel())
    return mask
