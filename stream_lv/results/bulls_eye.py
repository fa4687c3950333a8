"""The 17-segment bull's-eye, seen from the apex. The reports, the viewer and the browser draw this."""

from dataclasses import dataclass
from functools import cache
from html import escape

import numpy as np

from stream_lv.measures.segments import SEGMENTS

RING_RADII = (100, 76, 50, 23, 0)
"""From the base inward. The origin is the apex, x runs to the right, and y runs down."""
WALL_LABELS = {"anterior": (0, -109), "inferior": (0, 109), "septal": (-109, 0), "lateral": (109, 0)}
PALETTE = ("#a8322a", "#eea46f", "#f6efd9", "#8fc4c9", "#1d6184")
"""From weak to strong."""
UNKNOWN_COLOR = "#e2e2e2"


@dataclass(frozen=True)
class SegmentScale:
    """The color scale of one regional measure.

    Attributes
    ----------
    field, key
        Its name in `Summary.regional`, and in each of `summary.json`'s `segments`.
    weak, strong
        The values, in `unit`, at the two ends of `PALETTE`.
    factor
        Converts stored values to `unit`.
    """

    field: str
    title: str
    unit: str
    weak: float
    strong: float
    factor: float = 1
    decimals: int = 0

    @property
    def key(self) -> str:
        return self.field.removeprefix("segment_")

    def compute_colors(self, values: np.ndarray) -> np.ndarray:
        """(n, 3) uint8 RGB for (n,) stored values. NaN gives `UNKNOWN_COLOR`."""
        *palette, unknown = (list(bytes.fromhex(color[1:])) for color in (*PALETTE, UNKNOWN_COLOR))
        fractions = (self.factor * np.asarray(values, float) - self.weak) / (self.strong - self.weak)
        stops = np.linspace(0, 1, len(palette))
        colors = np.column_stack([np.interp(fractions, stops, channel) for channel in np.transpose(palette)])
        return np.where(np.isnan(colors), unknown, colors).round().astype(np.uint8)

    def format_value(self, value: float) -> str:
        return "–" if np.isnan(value) else f"{self.factor * value:z.{self.decimals}f}".replace("-", "−")


SEGMENT_SCALES = (
    SegmentScale("longitudinal_strain_percent", "Longitudinal strain", "%", 0, -25),
    SegmentScale("circumferential_strain_percent", "Circumferential strain", "%", 0, -30),
    SegmentScale("radial_strain_percent", "Radial strain", "%", 0, 60),
    SegmentScale("area_strain_percent", "Area strain", "%", 0, -45),
    SegmentScale("speckle_quality", "Speckle quality", "%", 0, 100, factor=100),
    SegmentScale("motion_mm", "Inward motion", "mm", 0, 10, decimals=1),
    SegmentScale("thickening_percent", "Thickening", "%", 0, 60),
    SegmentScale("segment_ef_percent", "Regional EF", "%", 0, 70),
    SegmentScale("segment_confidence", "Confidence", "%", 30, 100, factor=100),
)
"""In order of preference: the default is the first that has values."""


@dataclass(frozen=True, eq=False)
class Wedge:
    """One segment. `polygon` is (k, 2) and closed, and `center` is (2,), in the units of `RING_RADII`."""

    name: str
    polygon: np.ndarray
    center: np.ndarray
    text: str
    fill_color: str
    text_color: str


@cache
def _build_outlines() -> list[tuple[np.ndarray, np.ndarray]]:
    """Each segment's polygon and center."""
    outlines = []
    for segment in SEGMENTS:
        outer, inner = RING_RADII[segment.level : segment.level + 2]
        angles = np.radians(np.linspace(segment.start_deg, segment.end_deg, 15 if inner else 37))
        arc = np.column_stack([np.cos(angles), -np.sin(angles)])
        polygon = np.vstack([outer * arc, inner * arc[::-1], outer * arc[:1]]) if inner else outer * arc
        outlines.append((polygon, (outer + inner) / 2 * arc[len(arc) // 2] * bool(inner)))
    return outlines


def build_wedges(values: np.ndarray, scale: SegmentScale) -> list[Wedge]:
    """The wedges for (17,) stored values, which are NaN or None where unknown."""
    values = np.asarray(values, float)
    return [
        Wedge(
            segment.name,
            *outline,
            scale.format_value(value),
            f"#{color.tobytes().hex()}",
            "#ffffff" if color @ (0.3, 0.59, 0.11) < 135 else "#1b2733",
        )
        for segment, outline, value, color in zip(
            SEGMENTS, _build_outlines(), values, scale.compute_colors(values), strict=True
        )
    ]


def render_bulls_eye_svg(values: np.ndarray, scale: SegmentScale, *, label_walls: bool = True) -> str:
    """A self-contained `<svg>` element with a legend. Labels take the surrounding text color."""
    parts = []
    for wedge in build_wedges(values, scale):
        points = " ".join(map(str, wedge.polygon.round(1).ravel().tolist()))
        x, y = wedge.center.round(1)
        parts.append(
            f'<polygon points="{points}" fill="{wedge.fill_color}" stroke="#fff" stroke-width="1.5">'
            f'<title>{wedge.name}</title></polygon><text x="{x}" y="{y + 4}" fill="{wedge.text_color}">'
            f"{wedge.text}</text>"
        )
    for name, (x, y) in WALL_LABELS.items() if label_walls else ():
        parts.append(f'<text y="3" transform="translate({x} {y}) rotate({90 * np.sign(x)})">{name}</text>')
    for n, color in enumerate(PALETTE):
        parts.append(f'<rect x="{20 * n - 50}" y="126" width="20" height="7" fill="{color}"/>')
    for x, value in (-66, scale.weak), (66, scale.strong):
        parts.append(f'<text x="{x}" y="133">{scale.format_value(value / scale.factor)}</text>')
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" class="bulls-eye" viewBox="-118 -118 236 258" role="img" '
        f'aria-label="{escape(scale.title)}" font-size="11" text-anchor="middle" fill="currentColor">'
        f"{''.join(parts)}</svg>"
    )
