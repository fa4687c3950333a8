"""The reduction of a frame's result to what the measures need."""

import math
from dataclasses import dataclass

import numpy as np

from stream_lv.core.kernels import kernel
from stream_lv.core.messages import MaterialPoints, Result
from stream_lv.core.signature import compute_dissimilarity
from stream_lv.core.surface import RINGS, SECTORS
from stream_lv.measures.segments import RING_LEVELS

# The last axis of `FrameSample.cells`. All but the first two are multiplied by area, so that cells add up.
VOLUME, AREA, THICKNESS, CONFIDENCE, VISIBLE = range(5)
CENTER, NORMAL = slice(5, 8), slice(8, 11)


@dataclass(frozen=True, eq=False)
class FrameSample:
    """One tracked frame, without its meshes.

    Attributes
    ----------
    base, apex
        (3,) the center of the mitral plane and the endocardial apex, in LPS mm.
    wall_axes
        (2, 3, 3) the endocardium's and epicardium's `Surface.axes`, times their mean radius.
    annulus_mm2
        The area inside the basal ring.
    sizes
        (3,) the endocardium's mean length from apex to base and mean ring length in mm, and its area in mm².
    cells
        (4·SECTORS, 11) sums over each (level, sector) of the wall, in mm. A cell's volume is that of the
        wedge between it and the long axis.
    reasons
        Why the frame is doubtful. Empty if it is not.
    motion
        The material points, or the reason that there are none.
    chamber_ml
        The volume of each further chamber that was tracked. None outside the sector.
    dissimilarity
        Between this frame's signature and that of the previous sample. NaN if either has none.
    """

    index: int
    time_s: float | None
    endo_ml: float
    epi_ml: float
    base: np.ndarray
    apex: np.ndarray
    wall_axes: np.ndarray
    annulus_mm2: float
    sizes: np.ndarray
    cells: np.ndarray
    epi_visible: float
    epi_error_mm: float
    volume_error: float | None
    septum: tuple[float, float]
    outflow: tuple[float, float]
    reasons: tuple[str, ...]
    motion: MaterialPoints | str
    chamber_ml: dict[str, float | None]
    signature: np.ndarray | None
    dissimilarity: float

    @property
    def length_mm(self) -> float:
        return math.dist(self.apex, self.base)


def sample_result(result: Result, previous: FrameSample | None = None) -> FrameSample | None:
    """None for a frame with no surfaces. `previous` is the stream's latest sample."""
    endo, epi, quality = result.endo, result.epi, result.quality
    if endo is None or epi is None:
        return None
    support = np.ones((2, RINGS, SECTORS))
    if quality is None:
        support[0] = result.confidence
    else:
        support[0], support[1] = quality.confidence, quality.visible
    sizes, cells = compute_wall_sums(endo.vertices, epi.vertices, RING_LEVELS, support)
    cells = cells.reshape(4 * SECTORS, -1)
    dissimilarity = math.nan
    if previous is not None and previous.signature is not None and result.signature is not None:
        dissimilarity = float(compute_dissimilarity(previous.signature, result.signature))
    return FrameSample(
        index=result.index,
        time_s=result.time_s,
        endo_ml=endo.volume_ml,
        epi_ml=epi.volume_ml,
        base=endo.base,
        apex=endo.apex,
        wall_axes=np.array([wall.axes * wall.radii.mean() for wall in (endo, epi)]),
        # The area vectors of a closed surface sum to zero, so the wall's sum is the opening's.
        annulus_mm2=math.hypot(*cells[:, NORMAL].sum(axis=0)),
        sizes=sizes,
        cells=cells,
        epi_visible=quality.epi_visible if quality else 1.0,
        epi_error_mm=quality.epi_error_mm if quality else 0.0,
        volume_error=quality.volume_error if quality else None,
        septum=result.septum,
        outflow=result.outflow,
        reasons=(result.reasons or ("the walls are poorly seen",)) if result.status == "doubtful" else (),
        motion=result.motion or result.motion_reason or "speckle tracking did not run",
        chamber_ml={key: mesh.volume_ml if mesh else None for key, mesh in result.chambers.items()},
        signature=result.signature,
        dissimilarity=dissimilarity,
    )


@kernel
def compute_wall_sums(
    endo: np.ndarray, epi: np.ndarray, levels: np.ndarray, support: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A `FrameSample`'s sizes and cells. `support` is (2, rings, sectors): confidence and visibility."""
    _, rings, sectors = support.shape
    sizes, cells = np.zeros(3), np.zeros((4, sectors, 11))
    ox, oy, oz = endo[-1, 0], endo[-1, 1], endo[-1, 2]
    lx, ly, lz = endo[0, 0] - ox, endo[0, 1] - oy, endo[0, 2] - oz
    inverse_length_squared = 1 / (lx * lx + ly * ly + lz * lz)
    for ring in range(rings):
        for sector in range(sectors):
            # The quadrilateral has a, b on the ring above and c, d on this one. At the apex a and b coincide.
            c, d = 1 + ring * sectors + sector, 1 + ring * sectors + (sector + 1) % sectors
            a, b = max(c - sectors, 0), max(d - sectors, 0)
            cell = cells[levels[ring], sector]
            longitudinal = circumferential = 0.0
            ux, uy, uz = endo[d, 0] - endo[a, 0], endo[d, 1] - endo[a, 1], endo[d, 2] - endo[a, 2]
            vx, vy, vz = endo[b, 0] - endo[c, 0], endo[b, 1] - endo[c, 1], endo[b, 2] - endo[c, 2]
            normal = ((uy * vz - uz * vy) / 2, (uz * vx - ux * vz) / 2, (ux * vy - uy * vx) / 2)
            area = math.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2)
            x = (endo[a, 0] + endo[b, 0] + endo[c, 0] + endo[d, 0]) / 4
            y = (endo[a, 1] + endo[b, 1] + endo[c, 1] + endo[d, 1]) / 4
            z = (endo[a, 2] + endo[b, 2] + endo[c, 2] + endo[d, 2]) / 4
            for k, center in enumerate((x, y, z)):
                longitudinal += (endo[c, k] - endo[a, k]) ** 2
                circumferential += (endo[d, k] - endo[c, k]) ** 2
                cell[THICKNESS] += (epi[c, k] - endo[c, k]) * normal[k]
                cell[5 + k] += center * area
                cell[8 + k] += normal[k]
            # Half the offset from the long axis has divergence 1, and no flux through a plane of that axis.
            height = ((x - ox) * lx + (y - oy) * ly + (z - oz) * lz) * inverse_length_squared
            x, y, z = x - ox - height * lx, y - oy - height * ly, z - oz - height * lz
            cell[VOLUME] += (x * normal[0] + y * normal[1] + z * normal[2]) / 2
            cell[AREA] += area
            cell[CONFIDENCE] += support[0, ring, sector] * area
            cell[VISIBLE] += support[1, ring, sector] * area
            sizes[0] += math.sqrt(longitudinal) / sectors
            sizes[1] += math.sqrt(circumferential) / rings
            sizes[2] += area
    return sizes, cells
