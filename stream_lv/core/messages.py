"""The messages that pass between stages.

    Arrival ─► locate ─► Evidence ─► hurst ─► classify ─► ellipses ─► mesh ─► Result ─► motion ─► atrium
                  ▲                  (each adds its field to the Evidence)  │   (each adds its field)
                  └──────────────────────── Feedback ───────────────────────┘

Arrays in a message are immutable by convention, so messages are shared without copies.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.surface import Pose, Surface, Ventricle, build_ring_faces, compute_enclosed_volume_ml

Status = Literal["tracking", "doubtful", "lost", "dropped"]

LEFT_ATRIUM = "la"
"""The left atrium's key in `Result.chambers`, and its prefix in file names and summary keys."""


@dataclass(frozen=True, eq=False)
class Arrival:
    """A frame entering the graph.

    Attributes
    ----------
    index
        The zero-based frame index in the input. Dropped frames leave gaps.
    received_s
        `time.time()` when it arrived, for latency only.
    start
        Initial surfaces for this frame, which replace automatic initialization.
    trusted
        `start` comes from the user, and not from an earlier pass.
    refining
        The frame belongs to the refining pass, which measures each frame on its own.
    """

    index: int
    frame: Frame
    received_s: float = 0.0
    start: Ventricle | None = None
    trusted: bool = True
    refining: bool = False


@dataclass(frozen=True, eq=False)
class Feedback:
    """The predicted ventricle for the next frame (None when lost), and the prediction's maximum error.

    `index` is that of the frame which the prediction comes from.
    """

    ventricle: Ventricle | None
    reach_mm: float = 0.0
    index: int | None = None


@dataclass(frozen=True, eq=False)
class Texture:
    """Float32 maps of the variogram fit on the region's grid. `band` marks the voxels that hold values.

    The maps hold every `stride`-th voxel of the region along each axis.
    """

    hurst: np.ndarray
    level: np.ndarray
    residual: np.ndarray
    band: np.ndarray
    stride: int = 1


@dataclass(frozen=True, eq=False)
class Boundaries:
    """The segmenter's output along the rays of `pose`. Positions count samples from the rays' center.

    Attributes
    ----------
    gray
        (samples, rays) float32 profiles of the region.
    crossings
        (2, rays, samples) float32 distributions of where each ray leaves the cavity, and the myocardium.
    mean, variance
        (2, rays) their moments.
    is_base
        (rays,) the probability that the ray leaves the cavity through the mitral plane.
    measured_pose, normal
        The pose that the distributions imply, and the mitral plane's unit normal on the side of the apex.
    bearings
        (2, columns) distributions of the azimuth of the mid septum and of the outflow tract.
    lv_probability
        The probability that the rays start inside a left ventricle.
    """

    pose: Pose
    gray: np.ndarray
    crossings: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    is_base: np.ndarray
    measured_pose: Pose
    normal: np.ndarray
    bearings: np.ndarray
    lv_probability: float


@dataclass(frozen=True, eq=False)
class Classes:
    """Tissue classes on their own grid, `geometry`.

    Attributes
    ----------
    blood
        Float32 probability of blood against muscle, 0.5 where there is no evidence.
    labels
        Uint8, holes filled and islands removed: 0 elsewhere, 1 myocardium, 2 cavity.
    boundaries
        The segmenter's output, or None where none ran.
    from_tissue_model
        `blood` and `labels` come from a naive Bayes model, and not from `boundaries`.
    """

    blood: np.ndarray
    labels: np.ndarray
    geometry: Geometry
    boundaries: Boundaries | None = None
    from_tissue_model: bool = False


@dataclass(frozen=True, eq=False)
class EllipseStack:
    """One wall's moment ellipses on n evenly spaced short-axis slices, from base to apex.

    Attributes
    ----------
    centres
        (n, 3) LPS mm.
    semi_axes
        (n, 2, 3) major and minor semi-axes, as LPS vectors in mm. Zero for an empty slice.
    fit
        (n,) from 0 to 1: how well each ellipse describes its region, and 0 for an outlying slice.
    volume_ml
        The volume by the method of disks.
    """

    centres: np.ndarray
    semi_axes: np.ndarray
    fit: np.ndarray
    volume_ml: float


@dataclass(frozen=True, eq=False)
class Ellipses:
    endo: EllipseStack
    epi: EllipseStack


@dataclass(frozen=True, eq=False)
class Evidence:
    """The region of interest around the ventricle in one frame, and each stage's output for it.

    Attributes
    ----------
    region
        A C-contiguous uint8 crop of the frame, binned to the working voxel size, in which 0 means
        outside the sector. Its grid is constant until the ventricle nears its boundary.
    guide
        The predicted walls. None when no ventricle is in view, in which case stages add nothing.
    reach_mm
        The maximum expected distance from `guide` to the true walls.
    fresh
        `guide` is an initialization, not a prediction, so stages reset their state.
    trusted
        The user initialized the track, so its status may be doubtful but never lost.
    signature
        A fixed-size digest of the frame's image, for detecting discontinuities between frames.
    refining
        As in `Arrival`. Stages may spend more time on the frame.
    """

    index: int
    received_s: float
    region: Frame
    guide: Ventricle | None
    reach_mm: float
    fresh: bool
    texture: Texture | None = None
    classes: Classes | None = None
    ellipses: Ellipses | None = None
    trusted: bool = False
    signature: np.ndarray | None = None
    refining: bool = False


@dataclass(frozen=True, eq=False)
class Patches:
    """The endocardial edge patches: `points` (n, 3) in mm, their patch indices, and P(valid) of each."""

    points: np.ndarray
    patch: np.ndarray
    probability: np.ndarray


@dataclass(frozen=True, eq=False)
class Quality:
    """The estimated errors of one frame's surfaces.

    Attributes
    ----------
    error_mm
        (RINGS, SECTORS) expected distance from each endocardial ring vertex to the true wall.
    visible
        (RINGS, SECTORS) whether that vertex lies inside the imaged sector.
    epi_error_mm, epi_visible
        The epicardium's mean expected error, and the fraction of it inside the sector.
    base_error_mm
        The expected error of the mitral plane.
    volume_error
        The expected error of the cavity's volume, as a fraction of it. None where it was not estimated.
    """

    error_mm: np.ndarray
    visible: np.ndarray
    epi_error_mm: float
    epi_visible: float
    base_error_mm: float
    volume_error: float | None = None

    @property
    def confidence(self) -> np.ndarray:
        """(RINGS, SECTORS) from 0 to 1: the probability that the wall is within 2 mm, for Laplace errors."""
        return 1 - np.exp(-2.0 / self.error_mm)


@dataclass(frozen=True, eq=False)
class MaterialPoints:
    """Points of the myocardium, tracked by their speckle. `stream_lv.motion.strain` derives strain from them.

    Attributes
    ----------
    positions
        Float32 (3, rings, sectors, 3) LPS mm in this frame. The layers are the endocardium, the mid-wall
        and the epicardium. Rings run from apex to base, and sectors counterclockwise seen from the apex.
    quality
        Float32 (rings, sectors) from 0 to 1: how well the speckle around each point was matched.
    previous_positions, previous_index
        In the causal pass, the same tissue in the preceding tracked frame, and that frame's index. Points
        are seeded on the wall for each step, so that drift cannot accumulate in a long stream. None in a
        refined recording, where an array index identifies the same tissue in every frame.
    drift_mm
        In a refined recording, the mean distance by which the points failed to return after a beat, before
        that drift was removed. None where the recording holds no whole beat, and in the causal pass.
    """

    positions: np.ndarray
    quality: np.ndarray
    previous_positions: np.ndarray | None = None
    previous_index: int | None = None
    drift_mm: float | None = None


@dataclass(frozen=True, eq=False)
class ChamberMesh:
    """The closed surface of a chamber other than the LV, with the same topology in every frame.

    Attributes
    ----------
    vertices
        (2 + rings·sector_count, 3) LPS mm, ordered as `build_ring_faces` requires.
    """

    vertices: np.ndarray
    sector_count: int

    @property
    def faces(self) -> np.ndarray:
        """(2·rings·sector_count, 3) triangles with outward normals."""
        return build_ring_faces((len(self.vertices) - 2) // self.sector_count, self.sector_count)

    @property
    def volume_ml(self) -> float:
        return compute_enclosed_volume_ml(self.vertices, self.faces)


@dataclass(frozen=True, eq=False)
class Result:
    """One frame's output. The surfaces and their quality are None when it is lost or dropped.

    Attributes
    ----------
    confidence
        From 0 to 1, for the whole frame.
    reasons
        Human-readable reasons for a doubtful or lost status.
    septum, outflow
        This frame's estimate of the azimuth of the mid septum and of the outflow tract, as (cos, sin) in
        the surfaces' own coordinates. The length, from 0 to 1, is the estimate's certainty.
    motion, motion_reason
        The speckle-tracked points, or why there are none. Both are None where no `motion` node ran.
    chambers
        Further chambers by key, such as `LEFT_ATRIUM`. The value is None where the chamber is outside the
        sector, and the key is absent where it was not tracked.
    signature
        The frame's `Evidence.signature`.
    """

    index: int
    time_s: float | None
    status: Status
    endo: Surface | None = None
    epi: Surface | None = None
    confidence: float = 0.0
    reasons: tuple[str, ...] = ()
    quality: Quality | None = None
    septum: tuple[float, float] = (0.0, 0.0)
    outflow: tuple[float, float] = (0.0, 0.0)
    patches: Patches | None = None
    received_s: float = 0.0
    motion: MaterialPoints | None = None
    motion_reason: str | None = None
    chambers: dict[str, ChamberMesh | None] = field(default_factory=dict)
    signature: np.ndarray | None = None

    @property
    def ventricle(self) -> Ventricle | None:
        return Ventricle(self.endo, self.epi) if self.endo and self.epi else None

    @property
    def endo_ml(self) -> float | None:
        return None if self.endo is None else self.endo.volume_ml

    @property
    def epi_ml(self) -> float | None:
        return None if self.epi is None else self.epi.volume_ml
