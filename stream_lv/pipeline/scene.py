"""Everything that the window or the browser shows of one frame, and the feed that supplies it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Patches, Result
from stream_lv.core.summary import SummaryDocument
from stream_lv.core.surface import RINGS, SECTORS, Ventricle
from stream_lv.measures.beat import MEASURES, STRAIN_COMPONENTS, Beat
from stream_lv.measures.segments import SEGMENTS, Orientation, assign_vertex_segments, estimate_orientation
from stream_lv.pipeline.viewer_message import Overlays, StreamRates, make_curve_row
from stream_lv.results.bulls_eye import SEGMENT_SCALES, SegmentScale
from stream_lv.results.records import StoredFrames
from stream_lv.results.reslicing import Plane

UNTIMED_STEP_S = 1 / 15
MAX_STEP_S = 0.5
_CONFIDENCE = "segment_confidence"
VOLUME_VIEWS = {"Volume x–z": (2, 0), "Volume y–z": (1, 0), "Volume x–y": (2, 1)}
"""The array axes that run to the right and down."""


@dataclass(frozen=True, eq=False)
class StrainChart:
    """Named (n,) curves over the (n,) `frames` of one beat, ED first. NaN where a value is missing."""

    title: str
    frames: np.ndarray
    series: dict[str, np.ndarray]


def build_strain_charts(beat: Beat | None) -> tuple[StrainChart, ...]:
    """The charts that have values, speckle strain first."""
    if beat is None:
        return ()
    charts = {}
    if speckle := beat.speckle:
        charts["Speckle strain, %"] = dict(zip(STRAIN_COMPONENTS, speckle.global_percent.T, strict=True))
        names = [segment.name for segment in SEGMENTS]
        for component, curves in zip(STRAIN_COMPONENTS, speckle.segment_percent.T, strict=True):
            charts[f"Segmental {component} strain, %"] = dict(zip(names, curves, strict=True))
        charts["Twist, °"] = {
            "twist": speckle.twist_deg,
            "basal rotation": speckle.basal_rotation_deg,
            "apical rotation": speckle.apical_rotation_deg,
        }
    components = ("longitudinal", "circumferential", "area")
    if beat.gls_percent is not None:
        charts["Surface strain, %"] = dict(zip(components, beat.strain_percent.T, strict=True))
    return tuple(
        StrainChart(title, beat.frames, series)
        for title, series in charts.items()
        if np.isfinite(list(series.values())).any()
    )


@dataclass(frozen=True, eq=False)
class Scene:
    """One frame with its measures.

    Attributes
    ----------
    state
        A frame's or a result's status, or "waiting", "paused", "finished" or "disconnected".
    final_status
        The status of a live stream that has finished, shown beside the state.
    stale
        The numbers are no longer live, and are drawn in gray.
    reference
        The ventricle that the views are aligned to. It stays still while the heart beats.
    curve
        As in `ViewerMessage`.
    caption
        Which beats the numbers come from.
    marks
        The indices of the frames to label on the curve.
    source
        The name of a live stream's sender.
    edited_points
        (n, 3) the points that the user has fixed in this frame.
    """

    title: str
    state: str
    reasons: tuple[str, ...] = ()
    stale: bool = False
    image: Frame | None = None
    result: Result | None = None
    overlays: Overlays = field(default_factory=Overlays)
    patches: Patches | None = None
    reference: Ventricle | None = None
    orientation: Orientation = field(default_factory=Orientation)
    curve: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    caption: str = ""
    values: dict[str, float | None] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)
    regional: dict[str, np.ndarray] = field(default_factory=dict)
    marks: dict[str, int | None] = field(default_factory=dict)
    edited_points: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    rates: StreamRates | None = None
    final_status: str = ""
    source: str = ""
    strain_charts: tuple[StrainChart, ...] = ()

    @property
    def available_scales(self) -> list[SegmentScale]:
        """The regional measures that have values, in order of preference."""
        return [
            scale for scale in SEGMENT_SCALES if np.isfinite(self.regional.get(scale.field, np.nan)).any()
        ]

    def select_scale(self, field_name: str) -> SegmentScale:
        """The scale with this `field`, or else the first that has values, or else that of confidence."""
        scales = self.available_scales or [scale for scale in SEGMENT_SCALES if scale.field == _CONFIDENCE]
        return next((scale for scale in scales if scale.field == field_name), scales[0])

    @property
    def grayed_out(self) -> bool:
        """Stale, and neither paused nor finished. The color maps are then gray too."""
        return self.stale and self.state not in ("paused", "finished")


def compute_axis_shift_mm(one: Ventricle, other: Ventricle) -> float:
    """The larger of the distances between their apices and between their bases."""
    return float(
        np.linalg.norm([one.endo.apex - other.endo.apex, one.endo.base - other.endo.base], axis=1).max()
    )


def build_volume_planes(image: Frame) -> dict[str, Plane]:
    """Three planes along the array axes, for when there is no ventricle to align the views to."""
    shape, geometry = np.array(image.voxels.shape), image.geometry
    center, size_mm = geometry.to_mm((shape - 1) / 2), float((shape * geometry.spacing_mm).max())
    planes = {}
    for name, axes in VOLUME_VIEWS.items():
        right, down = np.array(geometry.direction)[list(axes)]
        down = down - (down @ right) * right
        planes[name] = Plane(center, right, down / np.linalg.norm(down), size_mm, 1)
    return planes


def compute_vertex_values(scene: Scene, key: str) -> np.ndarray:
    """(1 + RINGS·SECTORS,) a regional measure at the endocardial vertices, smoothed across segment borders.

    Confidence is that of the scene's own frame.
    """
    if scene.grayed_out:
        return np.full(1 + RINGS * SECTORS, np.nan)
    if key == _CONFIDENCE and scene.result and scene.result.quality:
        rings = scene.result.quality.confidence
    else:
        segment_values = scene.regional.get(key, np.full(len(SEGMENTS), np.nan))
        rings = segment_values[assign_vertex_segments(scene.orientation)[1:-1]].reshape(RINGS, SECTORS)
        for _ in range(8):
            padded = np.vstack([rings[:1], rings, rings[-1:]])
            neighbors = np.array([padded[:-2], padded[2:], np.roll(rings, 1, 1), np.roll(rings, -1, 1)])
            rings = (rings + np.where(np.isnan(neighbors), rings, neighbors).sum(axis=0)) / 5
    return np.concatenate([[rings[0].mean()], rings.ravel()])


def build_result_scene(
    title: str, results: Sequence[Result], summary: SummaryDocument, *, corrected: bool
) -> Scene:
    """The part of a stored result's scene that is the same in every frame. `curve` omits dropped frames."""
    if isinstance(results, StoredFrames):  # read the table, not every frame's surfaces
        cells = [[row[name] or "nan" for name in ("frame", "time_s", "endo_ml")] for row in results.rows]
        curve, statuses = np.array(cells, float), [row["status"] for row in results.rows]
    else:
        curve, statuses = (
            np.array([make_curve_row(each) for each in results]),
            [each.status for each in results],
        )
    curve = curve.reshape(-1, 3)
    rows = np.flatnonzero(np.isin(curve[:, 0], summary.segment_frames))
    beat = [
        results[int(row)] for row in (rows if len(rows) else np.flatnonzero(np.isfinite(curve[:, 2]))[:64])
    ]
    largest = max(beat, key=lambda result: result.endo_ml or 0, default=None)
    return Scene(
        title=title,
        state=summary.status,
        reasons=(*summary.reasons, *summary.notes),
        reference=largest.ventricle if largest else None,
        orientation=estimate_orientation(beat),
        curve=curve[np.array([status != "dropped" for status in statuses], bool)],
        caption=" · ".join(filter(None, ["Corrected" if corrected else "Automatic", summary.caption])),
        values={key: summary.get_measure(key) for key in MEASURES},
        unavailable=summary.unavailable,
        regional={
            scale.field: np.array([getattr(each, scale.key, None) for each in summary.segments], float)
            for scale in SEGMENT_SCALES
            if summary.segments
        },
        marks={"ED": summary.ed_frame, "ES": summary.es_frame},
    )


class SceneFeed(ABC):
    """A sequence of frames, and a position in it.

    Attributes
    ----------
    frames, times_s
        The ascending indices of the frames that can be shown, and their times or NaN.
    notices
        Messages for the user, which the window removes as it shows them.
    """

    def __init__(self) -> None:
        self.frames = np.empty(0, int)
        self.times_s = np.empty(0)
        self.position = 0
        self.playing = True
        self.notices: list[str] = []

    @abstractmethod
    def advance(self, now_s: float) -> bool:
        """Advance to the monotonic time `now_s`. True if a redraw is needed."""

    @abstractmethod
    def build_scene(self, *, with_overlays: bool = False) -> Scene:
        """The frame at the current position."""

    @abstractmethod
    def close(self) -> None: ...

    def get_frame_duration_s(self) -> float:
        """The playback duration of the current frame. The last frame has that of the one before."""
        step_s = np.diff(self.times_s[max(0, min(self.position, len(self.frames) - 2)) :][:2]).sum()
        return float(np.clip(step_s, 1e-3, MAX_STEP_S)) if step_s > 0 else UNTIMED_STEP_S

    def step(self, count: int) -> None:
        self.playing = False
        self.position = (self.position + count) % max(len(self.frames), 1)

    def seek(self, frame: float) -> None:
        """Pause at the frame nearest to this index."""
        self.playing = False
        if len(self.frames):
            self.position = int(np.abs(self.frames - frame).argmin())
